"""A split with an index: it has a length, and any record can be had alone."""

import copy
import dataclasses
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from beam_shards import storage
from beam_shards.batch import BATCH_BYTES, BATCH_ROWS, Example, batch_bytes
from beam_shards.errors import OutOfRangeError, UnknownKeyError, UsageError
from beam_shards.prefetch import map_ahead
from beam_shards.ragged import Array, Ints, Ragged
from beam_shards.reader import order
from beam_shards.reader.decode import LARGE_RECORD_BYTES, Begun, Decoder, UndecodableError
from beam_shards.reader.plan import Division, Schedule
from beam_shards.reader.readable import Batches, BatchOptions, Readable
from beam_shards.reader.records.blocks import BLOCK_BYTES, read_by_blocks
from beam_shards.reader.records.fetch import Raw, Skipped
from beam_shards.reader.records.split import SplitReader
from beam_shards.sidecars.manifest import Manifest

_DECODED_ROWS = 16  # Decoded images are many times their records' size.
_SMALL_BATCH_BYTES = 256 << 10  # Up to here a batch takes less time than handing it to a thread.
_ROW_WORK_BYTES = 512  # A record's fixed cost, as so many bytes more.
_RAISE: Any = object()


class Dataset(Readable):
    """One split, or a slice of it, as `bs.load` returns it. It also serves PyTorch as a map-style dataset.

    `manifest` is None for somebody else's shards.
    """

    def __init__(
        self, reader: SplitReader, decoder: Decoder, on_error: str, path: str, split: str, manifest: Manifest | None
    ) -> None:
        super().__init__(decoder, on_error)
        self.reader, self.path, self.split, self.manifest = reader, path, split, manifest
        self.positions = range(len(reader))

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"<Dataset {storage.redact(self.path)} {self.split}: {len(self):,} examples of {self.schema}>"

    @overload
    def __getitem__(self, where: int) -> Example: ...
    @overload
    def __getitem__(self, where: slice) -> "Dataset": ...
    def __getitem__(self, where: int | slice) -> "Example | Dataset":
        if not isinstance(where, slice):
            return self.__getitems__((where,))[0]
        if where.step not in (None, 1):
            raise UsageError("a dataset cannot be sliced with a step; use batches(rank=..., world_size=...)")
        part = copy.copy(self)
        part.positions = self.positions[where]
        vars(part).pop("_key_table", None)
        return part

    def __getitems__(self, places: Sequence[int]) -> list[Example]:
        """Return several examples for the price of little more than one. Damage here is always an error."""
        try:
            positions = np.fromiter(map(self.positions.__getitem__, map(operator.index, places)), np.int64)
        except IndexError:
            raise OutOfRangeError(f"{max(places, key=abs)} is outside the {len(self):,} examples") from None
        except TypeError:
            raise UsageError("a dataset is indexed by position; for a key use ds.get(key)") from None
        begun = self.begin(self.decoder, 0, self.epoch, True, False, self.reader.read(positions))
        return self.decoder.examples(begun, 0, self.epoch)

    def keys(self) -> list[str]:
        """Return the keys, in the stored order."""
        return [key for keys in self._all_keys() for key in keys.to_texts()]

    def _all_keys(self) -> Iterator[Ragged]:
        return self.reader.all_keys(self.positions.start, self.positions.stop)

    @cached_property
    def _key_table(self) -> tuple[Array, Array]:
        hashes = np.concatenate([np.empty(0, np.uint64), *(keys.hashes() for keys in self._all_keys())])
        places = hashes.argsort(kind="stable")
        return hashes[places], places

    def get(self, key: str, default: Any = _RAISE) -> Any:
        """Return the example with this key. The first call reads all of the split's indexes."""
        (hashes, places), wanted = self._key_table, Ragged.of_texts([str(key)]).hashes()[0]
        for place in places[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]:
            if (example := self[place])["__key__"] == str(key):
                return example
        if default is _RAISE:
            raise UnknownKeyError(f"{self.split} has no example with the key {key!r}; ds.keys() lists them")
        return default

    def __iter__(self) -> Iterator[Example]:
        decoder, record_bytes = self.decoder, self.reader.record_bytes
        # Small records are mostly work for Python, which threads cannot share.
        threads = decoder.decodes_media or record_bytes >= LARGE_RECORD_BYTES
        most_rows = _DECODED_ROWS if decoder.decodes_media else BATCH_ROWS // 4
        rows = min(max(2 * batch_bytes(len(self.schema)) // record_bytes, 1), most_rows)
        start, stop, epoch = self.positions.start, self.positions.stop, self.epoch
        chunks = (np.arange(at, min(at + rows, stop)) for at in range(start, stop, rows))
        for begun in self.begin_each(chunks, decoder, 0, epoch, True, self.block_records, threads):
            yield from self.decoder.examples(begun, 0, epoch)

    def make_batches(self, options: BatchOptions, lanes: int = 1) -> "IndexedBatches":
        return IndexedBatches(self, options, lanes)

    @property
    def block_records(self) -> int:
        """How many records to fetch at a time where single ones are dear, and otherwise 0."""
        reader = self.reader
        return max(BLOCK_BYTES // reader.record_bytes, 1) if reader.remote or reader.overflows_cache else 0

    def block_bounds(self, block_records: int) -> Ints:
        return order.block_bounds(self.reader.starts, block_records, self.positions.start, self.positions.stop)

    def begin_each(
        self,
        batches: Iterable[Ints],
        decoder: Decoder,
        seed: int,
        epoch: int,
        rows: bool,
        block: int,
        threads: bool,
        group: int = 1,
    ) -> Iterator[Begun]:
        """Read each batch of positions and begin to decode it, on threads if that is allowed and pays."""
        begin = partial(self.begin, decoder, seed, epoch, rows, self.on_error == "warn")
        count = decoder.threads(self.reader.record_bytes) if threads else 1
        if block and self.reader.remote:
            return map_ahead(
                begin, read_by_blocks(self.reader, self.block_bounds(block), batches, self.on_damage), count
            )
        return map_ahead(lambda positions: begin(self.reader.read(positions, self.on_damage)), batches, count, group)

    def begin(self, decoder: Decoder, seed: int, epoch: int, rows: bool, skip: bool, raw: Raw) -> Begun:
        while True:
            try:
                return decoder.begin(raw.keys, self.reader.columns(raw, decoder.schema.names), seed, epoch, rows)
            except UndecodableError as error:
                row = raw.keys.to_texts().index(error.key)
                position = int(raw.positions[row])
                number = int(self.reader.starts.searchsorted(position, "right")) - 1
                path = storage.redact(self.reader.shards[number].path)
                if not skip:
                    raise UndecodableError(error.key, f"{path}, {error}") from None
                self.note_skipped([Skipped(path, error.key, position, f"{path}, {error}")])
                raw = raw.select(np.arange(len(raw.positions)) != row)


class IndexedBatches(Batches):
    """Every example comes exactly once, and every rank gets the same number of batches."""

    dataset: Dataset

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._block_records = self.dataset.block_records
        self._deal([])

    def _deal(self, history: list[tuple[Division, int]]) -> None:
        options = self.options
        # Workers that took turns within one stretch would each fetch every block of it.
        lanes = self.lanes if self._block_records else 1
        division = Division(options.world_size, options.batch_size, bool(options.drop_remainder), lanes)
        self.step = self.first_step = history.pop()[1] if history and history[-1][0] == division else 0
        self._history = history
        self._schedule = Schedule.after(len(self.dataset), history, division)
        self._decoder = self.dataset.decoder.for_batches(options)
        if options.steps is not None and options.steps > self._schedule.steps and not history:
            raise UsageError(
                f"an epoch has only {self._schedule.steps:,} steps, not {options.steps:,}; leave steps out"
            )

    @property
    def steps(self) -> int:
        if self.options.steps is None:
            return self._schedule.steps
        return min(self._schedule.steps, max(self.options.steps - sum(steps for _, steps in self._history), self.step))

    def _order(self) -> order.Order:
        positions, seed = self.dataset.positions, order.epoch_seed(self.options.seed, self.epoch)
        if not self.options.shuffle:
            return order.in_order(positions.start)
        if not self._block_records:
            return order.shuffled(positions.start, positions.stop, seed)
        bounds = self.dataset.block_bounds(self._block_records)
        return order.shuffled_by_blocks(self.dataset.reader.starts, bounds, seed)

    def take(self, step: int, stride: int, threads: bool) -> Iterator[Any]:
        if step >= self.steps:
            return
        options, decoder, seed, epoch, position_at = (
            self.options,
            self._decoder,
            self.options.seed,
            self.epoch,
            self._order(),
        )
        batches = (position_at(self._schedule.places(options.rank, at)) for at in range(step, self.steps, stride))
        rows = options.collate is not None
        size = options.batch_size * (self.dataset.reader.record_bytes + _ROW_WORK_BYTES)
        group = 1 if decoder.decodes_media or size > _SMALL_BATCH_BYTES else min(BATCH_BYTES // size, 64)
        for begun in self.dataset.begin_each(batches, decoder, seed, epoch, rows, self._block_records, threads, group):
            yield decoder.batch(begun, seed, epoch) if begun.keys else None

    @property
    def _identity(self) -> str:
        return f"{self.dataset.reader.identity}[{self.dataset.positions.start}:{self.dataset.positions.stop}]"

    def state_dict(self) -> dict[str, Any]:
        history = [*self._history, (self._schedule.division, self.step)]
        return {
            "dataset": self._identity,
            "seed": self.options.seed,
            "epoch": self.epoch,
            "shuffle": bool(self.options.shuffle),
            "shuffle_version": order.SHUFFLE_VERSION,
            "block_records": self._block_records,
            "done": [{**division._asdict(), "steps": steps} for division, steps in history if steps],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict) or state.get("dataset") != self._identity:
            raise UsageError(
                "this state was saved from another dataset, version, split or slice; "
                "load that one, or begin a new epoch with set_epoch"
            )
        if state["shuffle"] and state["done"]:
            order.check_resumable(state)
        Batches.set_epoch(self, state["epoch"])
        self.options = dataclasses.replace(self.options, seed=state["seed"], shuffle=state["shuffle"])
        # An order that is under way must be kept, wherever the data now lies.
        self._block_records = state["block_records"] if state["done"] else self.dataset.block_records
        self._deal([(Division(*(done[name] for name in Division._fields)), done["steps"]) for done in state["done"]])
