"""The records of one split in one format, by position, each checked against its index."""

import functools
import itertools
import os
import resource
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import xxhash

from beam_shards import kernels, storage
from beam_shards.errors import CorruptDataError, NotFoundError
from beam_shards.features.schema import Schema
from beam_shards.formats.base import Format
from beam_shards.formats.registry import format_from_json
from beam_shards.ragged import Array, Ints, Ragged, offsets_of
from beam_shards.reader.cache import Cache
from beam_shards.reader.shard import OpenShard, Shard
from beam_shards.sidecars import index
from beam_shards.sidecars.manifest import File, Version, damaged

_OPEN_REMOTE_SHARDS = 24  # Each holds its whole index in memory.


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


class SplitReader:
    """Opens nothing until it is asked, keeps a bounded number of files open, and can be pickled."""

    def __init__(
        self,
        shards: Sequence[Shard],
        schema: Schema,
        format: Format,
        formats: Sequence[str],
        store: storage.Store,
        cache: Cache,
    ) -> None:
        """`formats` names all those that the index has places for."""
        self.shards, self.schema, self.format, self.formats = shards, schema, format, formats
        self.store, self.cache = store, cache
        self.starts = offsets_of(np.array([shard.count for shard in shards], np.int64))
        self.remote = any(storage.is_remote(shard.path) for shard in shards[:1])
        self.record_bytes = max(sum(shard.file["size"] for shard in shards) // max(len(self), 1), 1)
        self._row = index.row_type(formats)
        self._opener: tuple[int, Callable[[int], OpenShard]] | None = None

    @classmethod
    def of(
        cls, version: Version, split: str, schema: Schema, format: str, store: storage.Store, cache: Cache
    ) -> "SplitReader":
        sinks = {sink["type"]: format_from_json(sink) for sink in version.manifest["sinks"]}

        def whole(file: File) -> File:
            return {**file, "path": storage.join(version.path, file["path"])}

        shards = [
            Shard(s["records"], whole(s["files"][format]), whole(s["files"]["index"]), sinks[format].gzipped)
            for s in version.manifest["splits"][split]["shards"]
        ]
        return cls(shards, schema, sinks[format], list(sinks), store, cache)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opener": None}

    @functools.cached_property
    def identity(self) -> str:
        """Is the same for two readers just when they have the same examples in the same order."""
        return xxhash.xxh3_64_hexdigest(repr([(s.count, s.index["crc32c"]) for s in self.shards]).encode())

    def _open(self) -> Callable[[int], OpenShard]:
        if self._opener is None or self._opener[0] != os.getpid():
            shards, store, cache = self.shards, self.store, self.cache
            checked: set[int] = set()

            def open_shard(number: int) -> OpenShard:
                shard = shards[number]
                if number in checked:  # Read its index through only once.
                    return OpenShard(store.ranges(shard.index["path"]), store.ranges(shard.path))
                opened = shard.open(store, cache)
                if type(shard) is Shard and not (opened.fault or shard.gzipped or storage.is_remote(shard.path)):
                    checked.add(number)
                return opened

            most = min(max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 16, 4), 64)
            self._opener = (os.getpid(), functools.lru_cache(_OPEN_REMOTE_SHARDS if self.remote else most)(open_shard))
        return self._opener[1]

    def read_index(self, number: int) -> tuple[Array, Ragged]:
        """Return a shard's index rows and keys."""
        shard = self.shards[number]
        data = _read_fully(shard.open_index(self.store, self.cache), shard.index["size"], 0)
        return index.parse(data, shard.count, self.formats)

    def all_keys(self, start: int, stop: int) -> Iterator[Ragged]:
        """Yield the keys at these positions, a shard at a time."""
        for number, (first, last) in enumerate(itertools.pairwise(self.starts.tolist())):
            if first < stop and last > start:
                yield self.read_index(number)[1][max(start - first, 0) : stop - first]

    def read(self, positions: Ints, on_damage: OnDamage = None) -> Raw:
        """Return the records at these positions. Neighbours are fetched together."""
        numbers = self.starts.searchsorted(positions, "right") - 1
        begins = np.ones(len(positions), bool)
        begins[1:] = (positions[1:] != positions[:-1] + 1) | (numbers[1:] != numbers[:-1])
        firsts = begins.nonzero()[0]
        counts = np.append(firsts[1:], len(positions)) - firsts
        runs = numbers[firsts].tolist(), (positions - self.starts[numbers])[firsts].tolist(), counts.tolist()
        rows, keys, records, faults = self._fetch(*runs, on_damage)

        # Each run brings the row before its first, so a record's own row is at its place plus its run's number.
        own = np.arange(len(positions)) + begins.cumsum()
        table = np.frombuffer(rows, self._row)
        places, key_ends = table[self.format.name], table["key_end"].view(np.int64)
        ends, crcs = places["end"].view(np.int64), places["crc"]
        raw = Raw(
            positions,
            Ragged.of_offsets(np.frombuffer(keys, np.uint8), offsets_of(key_ends[own] - key_ends[own - 1])),
            Ragged.of_offsets(np.frombuffer(records, np.uint8), offsets_of(ends[own] - ends[own - 1])),
        )
        sound = np.empty(len(positions), bool)
        kernels.spans.check_crcs(*raw.records.spans, crcs[own - 1], crcs[own], sound)
        sound &= raw.records.lengths > 0
        if sound.all():
            return raw
        skipped = []
        for row, key in zip(np.flatnonzero(~sound).tolist(), raw.keys[~sound].to_texts(), strict=True):
            path = self.shards[numbers[row]].path
            error = faults.get(numbers[row]) or damaged(path, f"is damaged in the record {key!r}")
            if on_damage is None:
                raise error
            skipped.append(Skipped(storage.redact(path), key or None, int(positions[row]), str(error)))
        on_damage(skipped)  # type: ignore[misc]
        return raw.select(sound)

    def _fetch(
        self, numbers: list[int], firsts: list[int], counts: list[int], on_damage: OnDamage
    ) -> tuple[bytes, bytes, bytes, dict[int, CorruptDataError]]:
        """Return the index rows, keys and records of some runs. What cannot be had comes as zeros."""
        row_bytes, at = self._row.itemsize, self._row.fields[self.format.name][1]  # type: ignore[index]
        unpack = struct.Struct(f"<8xQ{at - 16}xQI").unpack_from
        open_shard, cached = self._open(), self.remote and self.cache.keeps_remote and not self.format.gzipped
        all_rows, all_keys, all_records = [], [], []
        faults: dict[int, CorruptDataError] = {}
        for number, first, count in zip(numbers, firsts, counts, strict=True):
            rows = keys = records = b""
            size = 0
            try:
                read_index, read_records, fault = open_shard(number)
                rows = read_index((count + 1) * row_bytes, first * row_bytes)
                (key_start, start, before), (key_stop, stop, after) = (unpack(rows), unpack(rows, count * row_bytes))
                keys = read_index(key_stop - key_start, (self.shards[number].count + 1) * row_bytes + key_start)
                size = stop - start
                if fault and on_damage is None:
                    raise fault
                if cached:
                    records = self._cached(number, read_records, size, start, before, after)
                else:
                    records = read_records(size, start)
                if len(records) < size and len(records := _read_fully(read_records, size, start)) < size:
                    raise damaged(self.shards[number].path, "is cut short")
            except (CorruptDataError, NotFoundError, OSError, struct.error) as error:
                problem = "is missing" if isinstance(error, NotFoundError) else f"cannot be read ({error})"
                faults[number] = (
                    error if isinstance(error, CorruptDataError) else damaged(self.shards[number].path, problem)
                )
                if on_damage is None:
                    raise faults[number] from None
                rows, records = rows if keys else bytes((count + 1) * row_bytes), records.ljust(size, b"\0")
            all_rows.append(rows)
            all_keys.append(keys)
            all_records.append(records)
        return b"".join(all_rows), b"".join(all_keys), b"".join(all_records), faults

    def _cached(
        self, number: int, read: Callable[[int, int], bytes], size: int, start: int, before: int, after: int
    ) -> bytes:
        name = f"{storage.redact(self.shards[number].path)} {size} {start} {after}"
        return self.cache.content(
            name, lambda: read(size, start), lambda data: google_crc32c.extend(before, data) == after
        )

    def columns(self, raw: Raw, fields: Sequence[str]) -> dict[str, Ragged]:
        return self.format.decode(raw.records, self.schema, fields)


def _read_fully(read: Callable[[int, int], bytes], size: int, start: int) -> bytes:
    """The kernel cuts a read short at about 2 GB."""
    step = 1 << 30
    return b"".join(read(min(step, size - at), start + at) for at in range(0, size, step))
