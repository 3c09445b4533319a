"""What GCS, S3 and HTTP share: clients, retries, error messages and reading."""

import contextlib
import functools
import gzip
import io
import os
import threading
import zlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, ClassVar, Generic, TypeVar

from beam_shards.errors import NotFoundError, StorageError
from beam_shards.storage.base import RangeReader, Store
from beam_shards.storage.download import BUFFER_BYTES, Body, Download, Pin, RemoteFile
from beam_shards.storage.faults import Fault, retry
from beam_shards.storage.options import parse
from beam_shards.storage.urls import redact

Client = TypeVar("Client")
Item = TypeVar("Item")
T = TypeVar("T")

THREADS = 32
# Open files and prefetching readers hold connections beside those of `read_each`.
CONNECTIONS = 2 * THREADS

# Keyed by process id: a client used on both sides of a fork hands one process the other's bytes.
_clients: dict[tuple[object, ...], Any] = {}
_connecting: dict[int, threading.Lock] = {}


def concurrently(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Return the results in order. A failure cancels the items that have not started."""
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(work, items))


class RemoteStore(Store, Generic[Client]):
    """A store that holds only its options, so it is cheap to make and safe to pickle.

    A file kept with `Content-Encoding: gzip` is expanded when it is read whole. Its size, its ranges and
    `open` are those of the stored bytes, which the readers of streams tell by their content.
    """

    scheme: ClassVar[str]
    known_options: ClassVar[tuple[str, ...]]
    client_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables that a client reads when it is made."""
    access_advice: ClassVar[str]

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = parse(options, self.known_options, self.scheme)

    @abstractmethod
    def _connect(self) -> Client:
        """Make a client that threads can share."""

    @abstractmethod
    def _fetch(self, path: str, start: int, stop: int | None) -> Body | None:
        """Make one request for a range. Return None if it starts past the end of the file."""

    @property
    def _client(self) -> Client:
        process = os.getpid()
        key = (process, type(self), self.options, *map(os.environ.get, self.client_variables))
        if key not in _clients:
            with _connecting.setdefault(process, threading.Lock()):
                if key not in _clients:
                    _clients[key] = self._connect()
        client: Client = _clients[key]
        return client

    def _persist(self, action: str, path: str, attempt: Callable[[], T]) -> T:
        """Call `attempt` with retries, and explain the fault that ends them."""
        try:
            return retry(attempt, self.options.retries)
        except Fault as fault:
            raise self._explain(action, redact(path), fault) from None

    def _explain(self, action: str, path: str, fault: Fault) -> StorageError:
        if action == "read" and fault.status in (404, 410):
            return NotFoundError(f"{path}: no such file")
        message = f"cannot {action} {path}: {redact(str(fault))}"
        if fault.status == 404:
            return NotFoundError(f"{message}; check that the bucket exists")
        if fault.status in (401, 403):
            return StorageError(f"{message}; {self.access_advice}")
        if fault.passing:
            return StorageError(
                f"{message}, on attempt {self.options.retries + 1}; check the address and the network, or "
                "raise BEAM_SHARDS_STORAGE_TIMEOUT or BEAM_SHARDS_STORAGE_RETRIES"
            )
        return StorageError(message)

    def _download(self, path: str, pin: Pin, ahead_bytes: int = 0) -> Download:
        fetch, persist = functools.partial(self._fetch, path), functools.partial(self._persist, "read", path)
        return Download(fetch, persist, pin, ahead_bytes)

    def _read(self, path: str, pin: Pin, start: int, stop: int | None) -> bytes:
        with contextlib.closing(self._download(path, pin)) as download:
            return download.read(start, stop)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        data = self._read(path, pin := Pin(), start, stop)
        # Some uploads carry the header with no reason.
        if not (pin.gzipped and (start, stop) == (0, None) and data.startswith(b"\x1f\x8b")):
            return data
        try:
            return gzip.decompress(data)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise StorageError(f"{redact(path)} is stored as gzip, but damaged ({error}); upload it again") from None

    def read_each(self, paths: Sequence[str]) -> list[bytes]:
        return concurrently(self.read, paths)

    def ranges(self, path: str) -> RangeReader:
        pin = Pin()
        return lambda size, start: self._read(path, pin, start, start + size)

    def open(self, path: str) -> BinaryIO:
        file = io.BufferedReader(RemoteFile(self._download(path, Pin(), BUFFER_BYTES)), BUFFER_BYTES)
        file.peek()  # Finds a missing file now, and pins the version.
        return file
