import os
import random
from pathlib import Path
from typing import NamedTuple

import pytest

from beam_shards import storage
from beam_shards.storage import faults, upload
from tests.servers import Server, gcs_server, http_server, s3_server


class Place(NamedTuple):
    """An empty folder in a store."""

    root: str
    server: Server | None

    @property
    def store(self):
        return storage.at(self.root)

    def put(self, name, data, **details):
        path = f"{self.root}/{name}"
        if self.server:
            return self.server.put(path.removeprefix(f"{self.server.url}/"), data, **details)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
        return path

    def names(self, depth=None):
        return sorted(entry.path.removeprefix(f"{self.root}/") for entry in self.store.walk(self.root, depth))


@pytest.fixture(scope="module")
def servers():
    with gcs_server() as gcs, s3_server() as s3, http_server() as http:
        yield {"gcs": gcs, "s3": s3, "http": http}


def _places(*kinds):
    @pytest.fixture(params=kinds)
    def place(request, servers, tmp_path):
        if request.param == "local":
            yield Place(str(tmp_path), None)
            return
        server = servers[request.param]
        yield Place(f"{server.url}/{os.urandom(4).hex()}", server)
        server.reset()

    return place


readable = _places("local", "gcs", "s3", "http")
writable = _places("local", "gcs", "s3")
remote = _places("gcs", "s3", "http")
bucket = _places("gcs", "s3")
gcs, s3, web = _places("gcs"), _places("s3"), _places("http")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_PAUSE_SECONDS", 0.0001)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 256 << 10)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 256 << 10)


@pytest.fixture(scope="session")
def data():
    """Enough for three small parts, and for several requests of an open file."""
    return random.Random(0).randbytes(700_000)
