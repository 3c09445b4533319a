"""One pass over a shard: its sound records in chunks, and what is lost between them."""

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from beam_shards import storage
from beam_shards.batch import BATCH_BYTES, BATCH_ROWS, numbered_keys
from beam_shards.errors import CorruptDataError
from beam_shards.formats.records import MOST_RECORD_BYTES
from beam_shards.ragged import Array, Ragged, offsets_of
from beam_shards.reader.fetch import Skipped
from beam_shards.reader.foreign.compression import BrokenError, CutError, expand
from beam_shards.reader.foreign.files import compression_of
from beam_shards.reader.foreign.layout import TOO_LARGE, Layout, sift
from beam_shards.reader.foreign.survey import Survey
from beam_shards.storage.listing import File

MOST_DAMAGED_RECORDS = 1000


class Chunk(NamedTuple):
    """Sound records that follow each other from `row` of their shard."""

    row: int
    keys: Ragged
    records: Ragged
    survey: Survey


class Loss(NamedTuple):
    """A damaged record, or with no key, all from `row` on. If it `spoils`, those before are in doubt too."""

    row: int
    key: str | None
    problem: str
    spoils: bool = False

    def skipped(self, path: str) -> Skipped:
        path = storage.redact(path)
        if self.key is not None:
            return Skipped(path, self.key, self.row, f"{path} is damaged in the record {self.key!r}: {self.problem}")
        doubt = ", and the records before cannot be trusted" * self.spoils
        return Skipped(path, None, self.row, f"{path} {self.problem} after {self.row:,} whole records{doubt}")

    def error(self, path: str) -> CorruptDataError:
        return CorruptDataError(f"{self.skipped(path).reason}; copy it again, or load it with on_error='warn'")


class ScatteredError(CorruptDataError):
    """The members of one example lie apart in a tar."""


def frames(blocks: Iterable[bytes], layout: Layout) -> Iterator[Ragged]:
    """Yield the whole records in some bytes, and raise `BrokenError` where they cannot be followed."""
    source, rest, last, broken = iter(blocks), b"", False, None
    while not last:
        parts, size = [rest], 0
        try:
            while size < max(BATCH_BYTES, len(rest)):  # Doubling keeps a huge record from being copied often.
                parts.append(next(source))
                size += len(parts[-1])
        except StopIteration:
            last = True
        except BrokenError as error:
            last, broken = True, error
        data = np.frombuffer(b"".join(parts), np.uint8)
        del parts
        ends, fault = layout.cut(data, last)
        bounds = np.append(0, ends)
        for start in range(0, len(ends), BATCH_ROWS):
            yield Ragged.of_offsets(data, bounds[start : start + BATCH_ROWS + 1])
        if fault and not (broken and isinstance(fault, CutError)):
            raise fault
        if broken:
            raise broken
        if len(rest := data[bounds[-1] :].tobytes()) > MOST_RECORD_BYTES:
            raise BrokenError(TOO_LARGE)


def scan_blocks(
    blocks: Iterable[bytes], layout: Layout, name: str, row: int = 0, watch: "_KeyWatch | None" = None
) -> Generator[Chunk | Loss, None, None]:
    """Read records that begin at `row` of the shard with this relative name."""
    damaged = 0
    try:
        for records in frames(blocks, layout):
            names = layout.names(records)
            if names and watch:
                watch.add(*names)
            keys = names[0] if names else numbered_keys(name, row, len(records))
            for rows, survey in sift(partial(_survey, layout, records), 0, len(records)):
                if isinstance(survey, Survey):
                    yield Chunk(row, keys[rows], records[rows], survey)
                elif (damaged := damaged + 1) > MOST_DAMAGED_RECORDS:
                    raise BrokenError(f"has more than {MOST_DAMAGED_RECORDS:,} damaged records")
                else:
                    yield Loss(row, keys[rows].to_bytes()[0].decode(errors="backslashreplace"), survey)
                row += rows.stop - rows.start
    except BrokenError as error:
        yield Loss(row, None, str(error), spoils=not isinstance(error, CutError))


def _survey(layout: Layout, records: Ragged, rows: slice) -> Survey:
    return layout.survey(records[rows])


def scan(
    store: storage.Store, file: File, layout: Layout, regroup: bool = False
) -> Generator[Chunk | Loss, None, None]:
    """Read a whole shard. Without `regroup`, a tar whose members lie apart raises `ScatteredError`."""
    with store.open(file.path) as opened:
        codec = compression_of(opened)
        blocks, watch = expand(opened, codec), None if regroup else _KeyWatch(file.path)
        for item in scan_blocks(_regrouped(blocks, layout) if regroup else blocks, layout, file.name, 0, watch):
            # Damage to compressed data shows only some way on, unless each record has its own checksum.
            doubtful = codec is not None and not layout.checksummed
            yield item._replace(spoils=item.spoils and doubtful) if isinstance(item, Loss) else item


class _KeyWatch:
    """Notices a key that comes back with other fields. With the same ones it is a new example, as in webdataset."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._levels: list[tuple[Array, Array]] = []  # Each sorted by hash, and less than half the one before.

    def add(self, keys: Ragged, fields: Array) -> None:
        hashes = keys.hashes()
        level = _sorted(hashes, fields)
        for known, known_fields in [*self._levels, level]:
            places = known.searchsorted(hashes).clip(max=len(known) - 1)
            for key in keys[(known[places] == hashes) & (known_fields[places] != fields)][:1].to_bytes():
                raise ScatteredError(
                    f"{storage.redact(self._path)}: the members of {key.decode(errors='replace')!r} lie apart, and a "
                    "stream cannot bring them together; load a local copy, convert the shards with bs.Shards, or "
                    "pack them with tar --sort=name"
                )
        while self._levels and len(self._levels[-1][0]) <= 2 * len(level[0]):
            level = _sorted(*map(np.concatenate, zip(self._levels.pop(), level, strict=True)))
        self._levels.append(level)


def _sorted(hashes: Array, fields: Array) -> tuple[Array, Array]:
    order = hashes.argsort(kind="stable")
    return hashes[order], fields[order]


def _regrouped(blocks: Iterable[bytes], layout: Layout) -> Iterator[bytes]:
    """Yield the same tar with each example's members together, where its first one was."""
    parts, broken = [], None
    with tempfile.TemporaryFile() as copy:
        try:
            for records in frames(blocks, layout):
                copy.write(records.flat())
                if names := layout.names(records):
                    parts.append((names[0].hashes(), names[1], records.lengths))
        except BrokenError as error:
            broken = error
        copy.flush()
        if parts:
            keys, fields, sizes = map(np.concatenate, zip(*parts, strict=True))
            starts = offsets_of(sizes)
            for place in _first_of_example(keys, fields).argsort(kind="stable"):
                yield os.pread(copy.fileno(), sizes[place], starts[place])
    yield layout.trailer
    if broken:
        raise broken


def _first_of_example(keys: Array, fields: Array) -> Array:
    """Return, for each run of members, the first run of its example. Fields that come again begin another."""
    order, places = np.lexsort((fields, keys)), np.arange(len(keys))
    new = np.append(True, (np.diff(keys[order]) != 0) | (np.diff(fields[order]) != 0))
    repeats = np.empty(len(keys), np.uint64)
    repeats[order] = places - np.maximum.accumulate(places * new)
    _, firsts, examples = np.unique(keys + repeats, return_index=True, return_inverse=True)
    return firsts[examples]
