import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from beam_shards import storage
from beam_shards.storage import faults
from tests.servers import Server, gcs_server, http_server, s3_server


class Place(NamedTuple):
    """An empty folder on a server."""

    root: str
    server: Server

    def put(self, name, data, **details):
        return self.server.put(f"{self.root}/{name}".removeprefix(f"{self.server.url}/"), data, **details)

    def upload(self, folder, name):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{name}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.root}/{name}"

    def names(self, below):
        folder = f"{self.root}/{below}"
        return sorted(entry.path.removeprefix(f"{folder}/") for entry in storage.at(folder).walk(folder))

    def files(self, below):
        names = self.names(below)
        return dict(
            zip(names, storage.at(self.root).read_each([f"{self.root}/{below}/{n}" for n in names]), strict=True)
        )

    def published(self, below="out/data"):
        """Return what `support.published` does for a dataset's only version, with nothing left beside it."""
        files = self.files(below)
        assert {name.partition("/")[0] for name in files} == {"1.0.0"}
        return {n.removeprefix("1.0.0/"): data for n, data in files.items() if not n.startswith("1.0.0/build/")}


@pytest.fixture(scope="module")
def servers():
    with gcs_server() as gcs, s3_server() as s3, http_server() as http:
        yield {"gcs": gcs, "s3": s3, "http": http}


def _places(*kinds):
    @pytest.fixture(params=kinds)
    def place(request, servers):
        server = servers[request.param]
        yield Place(f"{server.url}/{os.urandom(4).hex()}", server)
        server.reset()

    return place


remote, bucket = _places("gcs", "s3", "http"), _places("gcs", "s3")
gcs, s3, web = _places("gcs"), _places("s3"), _places("http")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_PAUSE_SECONDS", 0.0001)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Fail a test in which this process so much as looks up another host."""
    look_up, others = socket.getaddrinfo, []

    def guarded(host, *args, **options):
        if host not in ("127.0.0.1", "localhost"):
            others.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not others


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    """Forget the builder files that a test has loaded, and their helpers."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
