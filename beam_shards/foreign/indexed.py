"""Local shards behind the reader of our own."""

import dataclasses
from collections.abc import Sequence

from beam_shards import storage
from beam_shards.features.schema import Schema
from beam_shards.foreign.files import ShardSet
from beam_shards.foreign.inventory import ForeignShard, take_inventory
from beam_shards.foreign.reading import Reading
from beam_shards.foreign.survey import Survey
from beam_shards.ragged import Ragged
from beam_shards.reader.records.cache import Cache
from beam_shards.reader.records.fetch import Raw, Skipped
from beam_shards.reader.records.split import SplitReader


class ForeignReader(SplitReader):
    """`lost` is the damage that the scans found. It has no positions here, and is not counted."""

    def __init__(
        self, store: storage.Store, cache: Cache, path: str, found: ShardSet, declared: Schema, strict: bool
    ) -> None:
        shards: list[ForeignShard] = []
        self.lost: list[Skipped] = []
        for shard in take_inventory(store, cache, found.layout, found.files):
            if shard.losses and strict:
                raise shard.losses[0].error(shard.path)
            self.lost += [loss.skipped(shard.path) for loss in shard.losses]
            shards.append(shard)
        self.reading = Reading(found.layout, Survey.total(shard.survey for shard in shards), declared, sampled=False)
        self.reading.check(path)
        layout = dataclasses.replace(found.layout, copied=not any(shard.in_place for shard in shards))
        super().__init__(shards, self.reading.schema, layout, [layout.name], store, cache)

    def columns(self, raw: Raw, fields: Sequence[str]) -> dict[str, Ragged]:
        return self.reading.columns(raw.keys, raw.records, fields)
