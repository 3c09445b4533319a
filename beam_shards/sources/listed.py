"""What the sources share whose examples are whole files, named by a listing."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from beam_shards import storage
from beam_shards.batch import BATCH_BYTES, Batch, Reject
from beam_shards.errors import SchemaError
from beam_shards.formats.records import MOST_RECORD_BYTES
from beam_shards.sources.base import Context, Piece, Source
from beam_shards.storage.listing import File

_MOST_FILES_A_BATCH = 1024
_REMOTE_BATCH_BYTES = 32 << 20  # Enough files to keep many requests in the air.


def piece_of(key: str, files: Mapping[str, File], labels: Mapping[str, str] | None = None, fault: str = "") -> Piece:
    """Describe one example by its files. With a `fault` it will be rejected, unread."""
    size, stamp, paths = 0, key, {}
    for field, file in files.items():
        size += file.size
        stamp += f"/{file.stamp}"
        paths[field] = file.path
        if not file.stamp:
            fault = f"{file.name} is a link to nothing; repair or remove it"
    if size > MOST_RECORD_BYTES:
        fault = f"it is larger than the limit of {MOST_RECORD_BYTES >> 20:,} MB; cut it up"
    if not key.isascii() and (printable := key.encode(errors="backslashreplace").decode()) != key:
        key, fault, labels = printable, "its name is not valid UTF-8; rename it", None
    return Piece(fault or paths, 0 if fault else size, stamp, key, labels)


class ListedFiles(Source):
    @property
    def listed(self) -> bool:
        return True

    @abstractmethod
    def _value(self, field: str, path: str, data: bytes, context: Context) -> Any:
        """Return the value of one file."""

    def read(self, pieces: Sequence[Piece], context: Context) -> Iterator[Batch]:
        first = next((path for p in pieces if isinstance(p.data, dict) for path in p.data.values()), "")
        store = storage.at(first)
        most_bytes = _REMOTE_BATCH_BYTES if storage.is_remote(first) else BATCH_BYTES
        start = size = 0
        for stop, piece in enumerate(pieces, 1):
            size += piece.size
            if size >= most_bytes or stop - start == _MOST_FILES_A_BATCH or stop == len(pieces):
                yield self._load(store, pieces[start:stop], context)
                start, size = stop, 0

    def _load(self, store: storage.Store, pieces: Sequence[Piece], context: Context) -> Batch:
        rejects = [Reject(str(piece.key), piece.data) for piece in pieces if isinstance(piece.data, str)]
        sound = [piece for piece in pieces if isinstance(piece.data, dict)]
        contents = iter(store.read_each([path for piece in sound for path in piece.data.values()]))
        keys, rows = [], []
        for piece in sound:
            files = [(field, path, next(contents)) for field, path in piece.data.items()]
            try:
                row = {field: self._value(field, path, data, context) for field, path, data in files}
            except SchemaError as error:
                rejects.append(Reject(str(piece.key), str(error)))
            else:
                keys.append(str(piece.key))
                rows.append({**row, **piece.labels} if piece.labels else row)
        return Batch(keys, rows, rejects)
