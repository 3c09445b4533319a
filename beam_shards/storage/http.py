"""Files on a web server, which can only be read."""

import contextlib
from collections.abc import Iterable
from typing import NoReturn

import requests
import xxhash

from beam_shards.errors import UsageError
from beam_shards.storage.base import Entry
from beam_shards.storage.download import PIECE_BYTES, Body, Pin
from beam_shards.storage.remote import RemoteStore
from beam_shards.storage.session import Session
from beam_shards.storage.urls import redact


class HttpStore(RemoteStore[Session]):
    scheme = "https"
    known_options = ("headers", "timeout", "retries")
    access_advice = (
        "if the address is signed, it may have expired; otherwise pass what the server asks for, "
        "e.g. storage_options={'headers': {'Authorization': 'Bearer ...'}}"
    )

    def _connect(self) -> Session:
        session = requests.Session()
        # A server that compresses as it sends would give sizes and ranges of something else.
        session.headers.update({"Accept-Encoding": "identity", **dict(self.options.headers)})
        return Session(session, self.options.timeout)

    def _fetch(self, path: str, start: int, stop: int | None) -> Body | None:
        return self._client.fetch(path, start, stop, {})

    def stat(self, path: str) -> Entry:
        # A GET of one byte, because many servers refuse HEAD and a URL is signed for one method only.
        pin = Pin()
        if not self._read(path, pin, 0, 1):
            return Entry(path, 0, "0:")
        if pin.version and pin.size is not None:
            return Entry(path, pin.size, f"{pin.size}:{xxhash.xxh3_64_hexdigest(pin.version.encode())}")
        # The server does not tell the size or the version, so only the content can.
        size, digest = 0, xxhash.xxh3_64()
        with contextlib.closing(self._download(path, pin, PIECE_BYTES)) as download:
            while piece := download.read(size, size + PIECE_BYTES):
                size += len(piece)
                digest.update(piece)
        return Entry(path, size, f"{size}:{digest.hexdigest()}")

    def walk(self, folder: str, depth: int | None = None) -> NoReturn:
        raise UsageError(
            f"cannot list {redact(folder)}: a web server does not list its files; "
            "name them with braces, as in shard-{000..099}.tar"
        )

    def children(self, folder: str) -> NoReturn:
        self.walk(folder)

    def create(self, path: str) -> NoReturn:
        raise UsageError(f"cannot change {redact(path)}: a web address is read-only; use a local path, gs:// or s3://")

    def put_new(self, path: str, data: bytes) -> NoReturn:
        self.create(path)

    def move(self, source: str, target: str) -> NoReturn:
        self.create(target)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.create(path)
