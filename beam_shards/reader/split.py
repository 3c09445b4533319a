"""The records of one split in one format, by position, each checked against its index."""

import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from beam_shards import storage
from beam_shards.errors import NotFoundError
from beam_shards.features.schema import Schema
from beam_shards.formats.base import Format
from beam_shards.formats.registry import format_from_json
from beam_shards.ragged import Array, Ints, Ragged, offsets_of
from beam_shards.reader.cache import Cache
from beam_shards.reader.fetch import Fetch, OnDamage, Raw
from beam_shards.reader.shard import OpenShard, Shard
from beam_shards.sidecars import index
from beam_shards.sidecars.manifest import MANIFEST, File, Version

_OPEN_REMOTE_SHARDS = 24  # Each holds its whole index in memory.


class SplitReader:
    """Opens nothing until it is asked, keeps no file open between reads, and can be pickled."""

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
        self.keeps_copies = self.remote and cache.keeps_remote and not format.gzipped
        row: Any = index.row_type(formats)
        self.row_bytes, self.end_at = row.itemsize, row.fields[format.name][1]
        self.manifest_path: str | None = None
        self._circumstances: object = None
        self._opened: dict[int, OpenShard] = {}
        self._opening: dict[tuple[int, int], threading.Lock] = {}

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
        reader = cls(shards, schema, sinks[format], list(sinks), store, cache)
        reader.manifest_path = None if reader.remote else storage.join(version.path, MANIFEST)
        return reader

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": {}, "_opening": {}}

    @functools.cached_property
    def identity(self) -> str:
        """Is the same for two readers just when they have the same examples in the same order."""
        return xxhash.xxh3_64_hexdigest(repr([(s.count, s.index["crc32c"]) for s in self.shards]).encode())

    def open(self, number: int, again: bool = False) -> OpenShard:
        """Return a shard's readers. Its index is read through and checked only the first time."""
        if not self.remote:
            return self._open(number, again)
        # The threads that fetch a shard's blocks would each fetch its index. A fork may inherit a held lock.
        with self._opening.setdefault((os.getpid(), number), threading.Lock()):
            return self._open(number, again)

    def _open(self, number: int, again: bool) -> OpenShard:
        opened = self._opened
        known = opened.pop(number, None) if self.remote or again else opened.get(number)
        opened[number] = known = self.shards[number].open(self.store, self.cache) if again or not known else known
        for oldest in list(opened)[:-_OPEN_REMOTE_SHARDS] if self.remote else ():
            opened.pop(oldest, None)
        return known

    def read_index(self, number: int) -> tuple[Array, Ragged]:
        """Return a shard's index rows and keys."""
        shard = self.shards[number]
        data = shard.open_index(self.store, self.cache)(shard.index["size"], 0)
        return index.parse(data, shard.count, self.formats)

    def all_keys(self, start: int, stop: int) -> Iterator[Ragged]:
        """Yield the keys at these positions, a shard at a time."""
        for number, (first, last) in enumerate(itertools.pairwise(self.starts.tolist())):
            if first < stop and last > start:
                yield self.read_index(number)[1][max(start - first, 0) : stop - first]

    def read(self, positions: Ints, on_damage: OnDamage = None) -> Raw:
        """Return the records at these positions. Neighbours are fetched together."""
        # A local file is opened anew for each read, and after an overwrite would be another version's.
        # A remote store's client must not cross a fork.
        circumstances = os.getpid(), self.manifest_path and self._manifest_stamp(self.manifest_path)
        if circumstances != self._circumstances:
            self._circumstances, self._opened = circumstances, {}
        return Fetch(self, positions, on_damage).raw()

    def _manifest_stamp(self, path: str) -> str | None:
        try:
            return self.store.stat(path).stamp
        except NotFoundError:
            return None

    def columns(self, raw: Raw, fields: Sequence[str]) -> dict[str, Ragged]:
        return self.format.decode(raw.records, self.schema, fields)
