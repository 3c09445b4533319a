"""What GCS and S3 share: folders made of prefixes, and writes that are checked."""

import contextlib
import functools
import os
from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from beam_shards.errors import NotFoundError, StorageError, UsageError
from beam_shards.storage.base import Entry, Writer
from beam_shards.storage.faults import Fault, unless_absent
from beam_shards.storage.remote import THREADS, Client, RemoteStore, concurrently
from beam_shards.storage.upload import PartWriter, Upload, aborting

WRITER_FIELD = "beam-shards-writer"
"""The metadata field by which a writer knows its own object after a response was lost."""

# Consoles and Hadoop make empty objects with such names to stand for folders.
_MARKER_ENDINGS = ("/", "_$folder$")


class Page(NamedTuple):
    """A part of a listing. `folders` are whole paths that end in a slash."""

    entries: list[Entry]
    folders: list[str]
    next_token: str | None


def split(path: str) -> tuple[str, str]:
    """Return the bucket and the key."""
    bucket, _, key = path.partition("://")[2].partition("/")
    if not bucket:
        raise UsageError(f"{path} names no bucket; write e.g. gs://bucket/folder or s3://bucket/folder")
    return bucket, key


def locate(path: str) -> tuple[str, str]:
    """Return the bucket and the key of a path that can name a file."""
    bucket, key = split(path)
    if not key or key.endswith("/"):
        raise NotFoundError(f"{path} is a folder, not a file")
    return bucket, key


def new_writer() -> str:
    return os.urandom(12).hex()


class BucketStore(RemoteStore[Client]):
    @abstractmethod
    def _page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        """Make one request for what is below a prefix; if `shallow`, only one level."""

    @abstractmethod
    def _upload(self, path: str) -> Upload: ...

    @abstractmethod
    def _put_new(self, path: str, data: bytes, writer: str) -> bool:
        """Make one create-only request, and say whether the store holds `data`. 412 if the object exists."""

    @abstractmethod
    def _holds(self, path: str, data: bytes, writer: str) -> bool | None:
        """Say whether an object is `data`; None if another writer made it."""

    @abstractmethod
    def _copy(self, source: Entry, target: str) -> None: ...

    def _pages(self, prefix: str, shallow: bool) -> Iterator[Page]:
        token = None
        while True:
            try:
                page = self._persist("list", prefix, functools.partial(self._page, prefix, shallow, token))
            except NotFoundError:
                if token:
                    raise
                return
            yield page
            if not (token := page.next_token):
                return

    def _levels(self, prefix: str, depth: int) -> Iterator[Page]:
        prefixes = [prefix]
        for _ in range(depth):
            level, prefixes = prefixes, []
            for first in range(0, len(level), THREADS):
                listed = concurrently(lambda one: list(self._pages(one, True)), level[first : first + THREADS])
                for page in chain.from_iterable(listed):
                    prefixes += page.folders
                    yield page

    def walk(self, folder: str, depth: int | None = None) -> Iterator[Entry]:
        prefix = _prefix(folder)
        for page in self._pages(prefix, False) if depth is None else self._levels(prefix, depth):
            yield from _files(page)

    def children(self, folder: str) -> list[str]:
        prefix = _prefix(folder)
        paths: list[str] = []
        for page in self._pages(prefix, True):
            paths += [*page.folders, *(entry.path for entry in _files(page))]
        return sorted({path[len(prefix) :].rstrip("/") for path in paths} - {""})

    def delete_folder(self, folder: str) -> None:
        # Not `walk`, which would leave the folder markers.
        for page in self._pages(_prefix(folder), False):
            self.delete([entry.path for entry in page.entries])

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[Writer]:
        upload = self._upload(path)
        file = PartWriter(upload)
        with aborting(upload):
            yield file
            intact = file.finish()
        self._keep_if(intact, path)

    def put_new(self, path: str, data: bytes) -> bool:
        writer, attempts = new_writer(), 0

        def attempt() -> bool | None:
            nonlocal attempts
            attempts += 1
            try:
                return self._put_new(path, data, writer)
            except Fault as fault:
                if fault.status != 412:
                    raise
            # An earlier attempt may have succeeded unheard. Equal content would not tell: rivals send it too.
            return unless_absent(lambda: self._holds(path, data, writer)) if attempts > 1 else None

        intact = self._persist("write", path, attempt)
        if intact is None:
            return False
        self._keep_if(intact, path)
        return True

    def move(self, source: str, target: str) -> None:
        if not target.startswith(f"{self.scheme}://"):
            raise UsageError(f"cannot move {source} to another kind of store; choose a {self.scheme}:// path")
        entry = self.stat(source)
        if source != target:
            self._copy(entry, target)
            self.delete([source])

    def _keep_if(self, intact: bool, path: str) -> None:
        if not intact:
            self.delete([path])
            raise StorageError(
                f"cannot write {path}: the store kept another size or checksum than was sent, "
                "so the object was removed; run the same build again"
            )


def _prefix(folder: str) -> str:
    split(folder)
    return folder.rstrip("/") + "/"


def _files(page: Page) -> Iterator[Entry]:
    return (entry for entry in page.entries if not entry.path.endswith(_MARKER_ENDINGS))
