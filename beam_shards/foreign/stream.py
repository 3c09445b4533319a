"""Remote shards, read in order as they arrive."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from beam_shards import storage
from beam_shards.batch import BATCH_ROWS, Example
from beam_shards.errors import UsageError
from beam_shards.foreign.files import ShardSet
from beam_shards.foreign.reading import Reading
from beam_shards.foreign.scan import Chunk, Loss, scan
from beam_shards.prefetch import chain_ahead, map_ahead
from beam_shards.ragged import Array, Ints, Ragged
from beam_shards.reader.decode import Begun, Decoder, UndecodableError
from beam_shards.reader.order import SHUFFLE_VERSION, check_resumable, epoch_seed, permute
from beam_shards.reader.readable import Batches, BatchOptions, Readable
from beam_shards.reader.records.fetch import Skipped

_SHARDS_AHEAD, _CHUNKS_AHEAD = 4, 4
_DECODED_ROWS = 16


class Part(NamedTuple):
    """Records, each with the number of its shard and its row there."""

    shards: Ints
    rows: Ints
    keys: Ragged
    records: Ragged

    def select(self, rows: slice | Array) -> "Part":
        return Part(self.shards[rows], self.rows[rows], self.keys[rows], self.records[rows])

    @classmethod
    def concat(cls, parts: Sequence["Part"]) -> "Part":
        shards, rows, keys, records = zip(*parts, strict=True)
        return cls(np.concatenate(shards), np.concatenate(rows), Ragged.concat(keys), Ragged.concat(records))


class Share(NamedTuple):
    """Some shards by number, and of each, the rows that leave `remainder` when divided by `sharers`."""

    shards: list[int]
    sharers: int = 1
    remainder: int = 0


class Stream(Readable):
    """Somebody else's remote shards. It has no length and no index; `files` lists the shards."""

    manifest = None

    def __init__(
        self,
        store: storage.Store,
        path: str,
        found: ShardSet,
        reading: Reading,
        decoder: Decoder,
        fields: Sequence[str] | None,
        on_error: str,
    ) -> None:
        super().__init__(decoder, on_error)
        self.store, self.path, self.reading, self._fields = store, path, reading, fields
        self.format, self.files, self.split = found

    def __repr__(self) -> str:
        return f"<Stream {storage.redact(self.path)} {self.split}: {len(self.files):,} shards of {self.schema}>"

    def __iter__(self) -> Iterator[Example]:
        decodes = self.decoder.decodes_media
        parts = _batched(self.read(Share(list(range(len(self.files))))), _DECODED_ROWS if decodes else BATCH_ROWS // 4)
        epoch = self.epoch
        for begun in self.begin_each(parts, self.decoder, 0, epoch, True, threads=True):
            yield from self.decoder.examples(begun, 0, epoch)

    def make_batches(self, options: BatchOptions, lanes: int = 1) -> "StreamBatches":
        return StreamBatches(self, options, lanes)

    def read(self, share: Share) -> Iterator[Part]:
        for number, item in chain_ahead(map(self._scan, share.shards), _SHARDS_AHEAD, _CHUNKS_AHEAD):
            path = self.files[number].path
            if isinstance(item, Loss):
                if self.on_error == "raise":
                    raise item.error(path)
                self.note_skipped([item.skipped(path)])
                continue
            rows = np.arange(item.row, item.row + len(item.keys))
            part = Part(np.full(len(rows), number), rows, item.keys, item.records)
            yield part.select(rows % share.sharers == share.remainder)

    def _scan(self, number: int) -> Iterator[tuple[int, Chunk | Loss]]:
        for item in scan(self.store, self.files[number], self.format):
            if isinstance(item, Chunk):
                self.reading.check_later(self.files[number].path, item, self._fields)
            yield number, item

    def begin_each(
        self, parts: Iterable[Part], decoder: Decoder, seed: int, epoch: int, rows: bool, threads: bool
    ) -> Iterator[Begun]:
        count = decoder.threads(0) if threads else 1
        return map_ahead(partial(self._begin, decoder, seed, epoch, rows), parts, count)

    def _begin(self, decoder: Decoder, seed: int, epoch: int, rows: bool, part: Part) -> Begun:
        while True:
            try:
                columns = self.reading.columns(part.keys, part.records, decoder.schema.names)
                return decoder.begin(part.keys, columns, seed, epoch, rows)
            except UndecodableError as error:
                row = part.keys.to_texts().index(error.key)
                path = storage.redact(self.files[part.shards[row]].path)
                if self.on_error == "raise":
                    raise UndecodableError(error.key, f"{path}, {error}") from None
                self.note_skipped([Skipped(path, error.key, int(part.rows[row]), f"{path}, {error}")])
                part = part.select(np.arange(len(part.rows)) != row)


class StreamBatches(Batches):
    """Each loader worker of each rank reads its own shards. Only `steps` makes their epochs equally long."""

    dataset: Stream

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._decoder = self.dataset.decoder.for_batches(self.options)

    @property
    def steps(self) -> int | None:
        return self.options.steps

    def _share(self, lane: int, seed: int) -> Share:
        count, options = len(self.dataset.files), self.options
        order = (permute(np.arange(count), count, seed) if options.shuffle else np.arange(count)).tolist()
        consumer, consumers = lane * options.world_size + options.rank, self.lanes * options.world_size
        if count >= consumers:
            return Share(order[consumer::consumers])
        return Share([order[consumer % count]], len(range(consumer % count, consumers, count)), consumer // count)

    def _parts(self, lane: int) -> Iterator[Part]:
        """Yield a lane's records. With `steps` they must not run out, so its share comes round again."""
        options, seed = self.options, epoch_seed(self.options.seed, self.epoch)
        share = self._share(lane, seed)
        random = np.random.default_rng([seed, options.rank, lane])
        while True:
            parts, count = self.dataset.read(share), 0
            for part in _mixed(parts, options.shuffle_buffer, random) if options.shuffle else parts:
                count += len(part.rows)
                yield part
            if self.steps is None:
                return
            if not count:
                raise UsageError(f"rank {options.rank} has a worker with no examples; use fewer ranks or workers")

    def take(self, step: int, stride: int, threads: bool) -> Iterator[Any]:
        options, decoder, epoch = self.options, self._decoder, self.epoch
        if self.steps is not None and step >= self.steps:
            return
        done, lane = divmod(step, stride)
        parts = _batched(self._parts(lane), options.batch_size)
        full = (part for part in parts if len(part.rows) == options.batch_size or not options.drop_remainder)
        # To resume, the batches that are done are read again, but not decoded.
        wanted = itertools.islice(full, done, self.steps and len(range(lane, self.steps, stride)))
        rows = options.collate is not None
        for begun in self.dataset.begin_each(wanted, decoder, options.seed, epoch, rows, threads):
            yield decoder.batch(begun, options.seed, epoch) if begun.keys else None

    @property
    def _identity(self) -> str:
        return xxhash.xxh3_64_hexdigest(repr([(file.name, file.size) for file in self.dataset.files]).encode())

    @property
    def _division(self) -> dict[str, int]:
        options = self.options
        return {"world_size": options.world_size, "workers": self.lanes, "batch_size": options.batch_size}

    def state_dict(self) -> dict[str, Any]:
        options = self.options
        order = {"seed": options.seed, "shuffle": bool(options.shuffle), "shuffle_buffer": options.shuffle_buffer}
        place = {"stream": self._identity, "epoch": self.epoch, "step": self.step}
        return {**place, "order": order, "shuffle_version": SHUFFLE_VERSION, **self._division}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict) or state.get("stream") != self._identity:
            raise UsageError("this state was saved from other shards; load those, or begin a new epoch with set_epoch")
        for name, value in self._division.items():
            if state["step"] and state[name] != value:
                raise UsageError(
                    f"a stream resumes only as it was divided, with {name}={state[name]} and not {value}; "
                    "go back to that, or begin a new epoch with set_epoch"
                )
        if state["step"] and state["order"]["shuffle"]:
            check_resumable(state)
        self.options = dataclasses.replace(self.options, **state["order"])
        self.set_epoch(state["epoch"])
        self.step = self.first_step = state["step"]


def _mixed(parts: Iterable[Part], size: int, random: np.random.Generator) -> Iterator[Part]:
    """Shuffle at least `size` records at a time, and hold half that many back to mix with the next."""
    held: list[Part] = []
    for part in parts:
        held.append(part)
        if (count := sum(len(each.rows) for each in held)) >= size:
            mixed = Part.concat(held).select(random.permutation(count) if size > 1 else slice(None))
            held = [mixed.select(slice(size // 2))]
            yield mixed.select(slice(size // 2, None))
    if held:
        rest = Part.concat(held)
        yield rest.select(random.permutation(len(rest.rows)))


def _batched(parts: Iterable[Part], size: int) -> Iterator[Part]:
    held: list[Part] = []
    room = size
    for part in parts:
        start = 0
        while len(part.rows) - start >= room:
            yield Part.concat([*held, part.select(slice(start, start + room))])
            held, start, room = [], start + room, size
        if start < len(part.rows):
            held.append(part.select(slice(start, None)))
            room -= len(part.rows) - start
    if held:
        yield Part.concat(held)
