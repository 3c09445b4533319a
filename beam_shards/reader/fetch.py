"""One read of some records: their index rows, then their keys and their bytes, then the check."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import google_crc32c
import numpy as np

from beam_shards import kernels, storage
from beam_shards.errors import CorruptDataError, NotFoundError
from beam_shards.ragged import Array, Ints, Ragged
from beam_shards.reader.shard import OpenShard
from beam_shards.sidecars.manifest import damaged
from beam_shards.storage.spans import Files

if TYPE_CHECKING:
    from beam_shards.reader.split import SplitReader


class Skipped(NamedTuple):
    """A record that could not be read. Its key is None if the index is what is damaged."""

    shard: str
    key: str | None
    position: int
    reason: str


OnDamage = Callable[[list[Skipped]], None] | None
"""Is told of damaged records, which are then left out. None means that damage is an error."""


class Raw(NamedTuple):
    """Sound records, still in their format's framing."""

    positions: Ints
    keys: Ragged
    records: Ragged

    def select(self, rows: Array) -> "Raw":
        return Raw(self.positions[rows], self.keys[rows], self.records[rows])


_NOTHING = OpenShard(lambda size, start: b"", lambda size, start: b"")


class Fetch:
    """Neighbouring records make a run, and are read together. What cannot be had comes as zeros, and so is unsound."""

    def __init__(self, reader: "SplitReader", positions: Ints, on_damage: OnDamage) -> None:
        self._reader, self._positions, self._on_damage = reader, positions, on_damage
        self._faults: dict[int, CorruptDataError] = {}
        self._table = np.empty((7, len(positions)), np.int64)
        self._runs = self._table[:, : kernels.index.find_runs(positions, reader.starts, self._table)]
        self._numbers = sorted(set(self._runs[kernels.index.SHARD].tolist()))
        self._owners = np.array(self._numbers, np.int64).searchsorted(self._runs[kernels.index.SHARD])
        self._opened = list(map(self._open, self._numbers))

    def _open(self, number: int) -> OpenShard:
        try:
            opened = self._reader.open(number)
        except CorruptDataError as error:
            opened = _NOTHING._replace(fault=error)
        if opened.fault:
            self._note(number, opened.fault)
        return opened

    def _note(self, number: int, fault: CorruptDataError) -> None:
        if self._on_damage is None:
            raise fault from None
        self._faults.setdefault(number, fault)

    def _fetch(self, run: int, part: int, start: int, size: int) -> bytes:
        """Read from the index (part 0) or the shard (1). A copy in the cache may have gone, and is made again."""
        owner = self._owners[run]
        number, data = self._numbers[owner], b""
        path = self._reader.shards[number].path
        try:
            try:
                data = self._opened[owner][part](size, start)
            except NotFoundError:
                self._opened[owner] = self._reader.open(number, again=True)
                data = self._opened[owner][part](size, start)
            if len(data) < size:
                raise damaged(path, "is cut short")
        except (CorruptDataError, NotFoundError) as error:
            self._note(number, error if isinstance(error, CorruptDataError) else damaged(path, "is missing"))
        return data

    def _read(self, part: int, starts: Ints, sizes: Ints, total: int, files: Files) -> Array:
        return files.read(starts, sizes, total, lambda run: self._fetch(run, part, int(starts[run]), int(sizes[run])))

    def raw(self) -> Raw:
        code, reader, runs, count = kernels.index, self._reader, self._runs, len(self._positions)
        indexes = Files([opened.read_index for opened in self._opened], self._owners)
        row_size, run_count = reader.row_bytes, len(self._owners)
        starts, sizes = runs[code.FIRST] * row_size, runs[code.COUNT] * row_size + row_size
        rows = self._read(0, starts, sizes, (count + run_count) * row_size, indexes)
        places = np.empty((4, count + 1), np.int64)
        if (run := code.place_runs(rows, row_size, reader.end_at, reader.starts, self._table, run_count, places)) >= 0:
            raise damaged(reader.shards[runs[code.SHARD, run]].path, "has an index that changed while it was read")
        key_bytes, record_bytes = places[: code.OFFSET + 1, -1].tolist()
        keys = self._read(0, runs[code.KEY_START], runs[code.KEY_SIZE], key_bytes, indexes)
        shards = Files([opened.read_records for opened in self._opened], self._owners)
        if reader.keeps_copies:
            records = shards.read(
                runs[code.START], runs[code.SIZE], record_bytes, lambda run: self._cached(run, places)
            )
        else:
            records = self._read(1, runs[code.START], runs[code.SIZE], record_bytes, shards)
        raw = Raw(
            self._positions,
            Ragged.of_offsets(keys, places[code.KEY_OFFSET]),
            Ragged.of_offsets(records, places[code.OFFSET]),
        )
        sound = np.empty(count, bool)
        if kernels.spans.check_crcs(*raw.records.spans, places[code.CRC_BEFORE], places[code.CRC_AFTER], sound):
            return raw
        self._skip(raw.select(~sound))
        return raw.select(sound)

    def _cached(self, run: int, places: Array) -> bytes:
        code = kernels.index
        number, _, count, _, _, start, size = self._runs[:, run].tolist()
        first = int(self._runs[code.COUNT, :run].sum())
        before, after = int(places[code.CRC_BEFORE, first]), int(places[code.CRC_AFTER, first + count - 1])
        return self._reader.cache.content(
            f"{storage.redact(self._reader.shards[number].path)} {size} {start} {after}",
            lambda: self._fetch(run, 1, start, size),
            lambda data: google_crc32c.extend(before, data) == after,
        )

    def _skip(self, unsound: Raw) -> None:
        numbers = self._reader.starts.searchsorted(unsound.positions, "right") - 1
        skipped = []
        for number, position, data in zip(
            numbers.tolist(), unsound.positions.tolist(), unsound.keys.to_bytes(), strict=True
        ):
            path, key = self._reader.shards[number].path, data.decode(errors="replace")
            fault = self._faults.get(number) or damaged(path, f"is damaged in the record {key!r}")
            if self._on_damage is None:
                raise fault
            skipped.append(Skipped(storage.redact(path), key or None, position, str(fault)))
        if self._on_damage:
            self._on_damage(skipped)
