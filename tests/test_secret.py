"""`bs.Secret`: where its value comes from, and where that never goes."""

import base64
import json
import pickle
import urllib.parse
from pathlib import Path

import google_crc32c
import pytest

import beam_shards as bs
from beam_shards import safe_text, secret
from beam_shards.cli.builder_file import load_builder
from tests.servers import gcs_server, s3_server
from tests.servers.static import http_server
from tests.support import build, cli, write_files

VALUE = "correct horse/battery"
NAME = "projects/p/secrets/s"

BUILDER = """
import urllib.parse
import beam_shards as bs

class Fetching(bs.Builder):
    pin: bs.Secret | None = None
    sources = bs.Generate(lambda n: [{"n": n}], range(2), stamp=1)

    def ask(self, example):
        if example["n"]:
            raise OSError(f"refused {urllib.parse.quote_plus(self.pin.get())}")
        return {"n": len(self.pin.get())}

    @property
    def transforms(self):
        return [bs.Map(self.ask)]
"""


@pytest.fixture(autouse=True)
def nothing_fetched(monkeypatch):
    monkeypatch.setattr(secret, "_kept", {})
    monkeypatch.setattr(safe_text, "_fetched", set())


@pytest.fixture
def manager(monkeypatch):
    """A mock of Secret Manager, to which Google's own client is pointed."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import secretmanager

    real = secretmanager.SecretManagerServiceClient
    with http_server() as server:

        def client(transport, client_options):
            server.client_options = client_options
            connect = real.get_transport_class(transport)
            return real(transport=connect(host=server.endpoint, credentials=AnonymousCredentials()))

        monkeypatch.setattr(secretmanager, "SecretManagerServiceClient", client)
        yield server


def store(manager, name, checked=VALUE):
    payload = {"data": base64.b64encode(VALUE.encode()).decode(), "dataCrc32c": google_crc32c.value(checked.encode())}
    manager.put(f"v1/{name}:access", json.dumps({"name": name, "payload": payload}).encode())


def test_value_comes_from_a_variable_or_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PIN", VALUE)
    monkeypatch.chdir(write_files(tmp_path, {"pin": f"{VALUE}\r\n"}))
    assert {bs.Secret(each).get() for each in ("env:PIN", "./pin", Path("pin"), f"{tmp_path}/pin")} == {VALUE}


@pytest.mark.parametrize("serve", [gcs_server, s3_server])
def test_value_from_a_bucket_is_kept_for_a_while(serve, monkeypatch):
    with serve() as server:
        pin = bs.Secret(f"{server.url}/pin")
        server.put("pin", b"first value")
        assert pin.get() == "first value"
        server.put("pin", b"second value")
        assert pin.get() == "first value"
        monkeypatch.setattr(secret, "_KEPT_SECONDS", 0)
        assert pin.get() == "second value"


def test_value_comes_from_secret_manager(manager):
    store(manager, f"{NAME}/versions/latest")
    assert (bs.Secret(NAME).get(), manager.client_options) == (VALUE, None)
    store(manager, regional := "projects/p/locations/us-east1/secrets/s/versions/3")
    assert bs.Secret(regional).get() == VALUE
    assert manager.client_options == {"api_endpoint": "secretmanager.us-east1.rep.googleapis.com"}


def test_faults_of_secret_manager_are_explained(manager):
    with pytest.raises(bs.UsageError, match=f"{NAME}.* does not exist"):
        bs.Secret(NAME).get()
    store(manager, f"{NAME}/versions/latest", checked="something else")
    with pytest.raises(bs.StorageError, match="wrong checksum"):
        bs.Secret(NAME).get()
    manager.fail(403, times=None)
    with pytest.raises(bs.StorageError, match="secretAccessor"):
        bs.Secret(NAME).get()


def test_fetched_value_is_neither_shown_nor_pickled(monkeypatch):
    monkeypatch.setenv("DSN", f"postgresql://me:{urllib.parse.quote(VALUE, safe='')}@host/db")
    dsn = bs.Secret("env:DSN")
    before = pickle.dumps(dsn)
    dsn.get()
    assert (pickle.dumps(dsn), pickle.loads(before), f"{dsn}") == (before, dsn, "Secret('env:DSN')")
    assert str(bs.InputError(f"{dsn.get()} refused {VALUE}")) == "<hidden> refused <hidden>"


@pytest.mark.parametrize("value", ["hunter2-hunter2", "env:hf_" + "a" * 34, "https://host/pin?sig=abc", b"bytes!"])
def test_value_in_place_of_an_address_is_refused_unseen(value):
    with pytest.raises(bs.UsageError, match="not its value") as caught:
        bs.Secret(value)
    assert str(value) not in str(caught.value)


@pytest.mark.parametrize(
    ("address", "message"),
    [("env:ABSENT", "not set"), ("./absent", "does not exist"), ("./empty", "is empty"), ("./binary", "base64")],
)
def test_unusable_secret_is_no_reject(tmp_path, monkeypatch, address, message):
    monkeypatch.chdir(write_files(tmp_path, {"empty": "\n", "binary": b"\xff"}))
    pin = bs.Secret(address)
    with pytest.raises(bs.UsageError, match=message):
        build("out", [{"n": 1}], transforms=[bs.Map(lambda example: {"n": len(pin.get())})], max_rejects="100%")


def test_set_takes_an_address(tmp_path):
    file = str(write_files(tmp_path, {"fetching.py": BUILDER}) / "fetching.py")
    assert load_builder(file, ["pin=env:PIN"]).pin == bs.Secret("env:PIN")
    assert load_builder(file, ["pin=none"]).pin is None
    with pytest.raises(bs.UsageError, match=r"^--set pin: bs.Secret takes the address"):
        load_builder(file, [f"pin={VALUE}"])


def test_workers_fetch_the_value_and_write_only_the_address(tmp_path, monkeypatch):
    monkeypatch.setenv("PIN", VALUE)
    write_files(tmp_path, {"fetching.py": BUILDER})
    command = ["build", "fetching.py", "--out=out", "--set=pin=env:PIN", "--workers=2"]
    refused = cli(*command, cwd=tmp_path)
    assert "refused <hidden>" in refused.stderr and "horse" not in refused.stderr
    assert cli(*command, "--max-rejects=1", cwd=tmp_path).returncode == 0
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert b"Secret('env:PIN')" in written and b"horse" not in written
    assert bs.load(tmp_path / "out/fetching")[0]["n"] == len(VALUE)
