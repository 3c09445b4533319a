"""What indexed datasets and streams have in common."""

import copy
import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from beam_shards.batch import Example, keep_freed_memory
from beam_shards.errors import UsageError, choices
from beam_shards.features.schema import Schema
from beam_shards.reader.decode import Collation, Decoder
from beam_shards.reader.records.fetch import OnDamage, Skipped
from beam_shards.transforms.base import Step, Transform
from beam_shards.transforms.functions import Filter, Map


@dataclass(frozen=True)
class BatchOptions(Collation):
    """The arguments that `batches`, `to_torch` and `to_tf` share. docs/reading.md describes them."""

    batch_size: int = 1
    shuffle: bool = False
    seed: int = 0
    epoch: int = 0
    rank: int = 0
    world_size: int = 1
    drop_remainder: bool = False
    shuffle_buffer: int = 1000
    steps: int | None = None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def of(cls, batch_size: int, given: dict[str, Any]) -> "BatchOptions":
        for name in given.keys() - cls.names():
            raise UsageError(f"batches have no option {name!r}; {choices(name, cls.names())}")
        values = {"batch_size": batch_size, **given}
        least = {"batch_size": 1, "seed": None, "epoch": 0, "rank": 0, "world_size": 1, "shuffle_buffer": 0, "steps": 1}
        for name, bound in least.items():
            value: Any = values.get(name)
            if value is None and name != "batch_size":
                values.pop(name, None)
            elif not hasattr(value, "__index__") or (bound is not None and value < bound):
                raise UsageError(
                    f"{name} is a whole number{'' if bound is None else f' from {bound} up'}, not {value!r}"
                )
            else:
                values[name] = int(value)
        options = cls(**values)
        if options.rank >= options.world_size:
            raise UsageError(f"rank {options.rank} is not one of {options.world_size}; pass world_size too")
        return options


class Batches(Iterator[Any]):
    """One rank's batches of one epoch. It is an iterator, and can say how far it has come."""

    def __init__(self, dataset: "Readable", options: BatchOptions, lanes: int = 1) -> None:
        """`lanes` is the number of loader workers that will take turns at the steps."""
        self.dataset, self.options, self.lanes = dataset, options, lanes
        self.set_epoch(options.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch."""
        self.epoch = int(epoch)
        self.step = self.first_step = 0
        self._running: Iterator[Any] | None = None

    @property
    @abstractmethod
    def steps(self) -> int | None:
        """The number of the step after the last, if it is known."""

    @abstractmethod
    def take(self, step: int, stride: int, threads: bool) -> Iterator[Any]:
        """Yield the batch of this step and of every `stride`-th after it; None if all of one is damaged."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON-safe record of the position, which is the same on every rank."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with the rest of the epoch that the state was saved in."""

    def __len__(self) -> int:
        """The number of batches from where the iterator began, or was restored, to the end of the epoch."""
        if self.steps is None:
            raise TypeError("a stream has no length; pass steps= to give it one")
        return self.steps - self.first_step

    def __next__(self) -> Any:
        running, self._running = self._running or self.take(self.step, 1, threads=True), None
        while True:
            batch = next(running)  # After an error, the next call tries the same step again.
            self.step += 1
            if batch is not None:
                self._running = running
                return batch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None}


class Readable(ABC):
    """Examples that can be iterated, transformed and batched."""

    def __init__(self, decoder: Decoder, on_error: str) -> None:
        if on_error not in ("raise", "warn"):
            raise UsageError(f"on_error is 'raise' or 'warn', not {on_error!r}")
        keep_freed_memory()
        self.decoder = decoder
        self.on_error = on_error
        self.epoch = 0
        self._skipped: dict[Skipped, None] = {}

    @property
    def schema(self) -> Schema:
        """The stored features of the fields that are read."""
        return self.decoder.schema

    @property
    def skipped(self) -> list[Skipped]:
        """What `on_error="warn"` has passed over so far."""
        return list(self._skipped)

    def note_skipped(self, skipped: list[Skipped]) -> None:
        new = [entry for entry in skipped if entry not in self._skipped]
        self._skipped.update(dict.fromkeys(new))
        for reason in {entry.shard: entry.reason for entry in new}.values():
            warnings.warn(f"skipping: {reason}", stacklevel=2)

    @property
    def on_damage(self) -> OnDamage:
        return self.note_skipped if self.on_error == "warn" else None

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch that random transforms follow in plain iteration and indexing."""
        self.epoch = int(epoch)

    def map(self, transform: Transform | Callable[[Example], Example]) -> Self:
        """Return these examples, each passed through a transform or a function as it is read."""
        step = transform if isinstance(transform, Transform) else Map(transform)
        if not isinstance(step, Step) or isinstance(step, Filter):
            raise UsageError(f"{step} can change the number of examples, and so belongs in a builder, not in ds.map")
        mapped = copy.copy(self)
        mapped.decoder = dataclasses.replace(self.decoder, steps=(*self.decoder.steps, step))
        return mapped

    @abstractmethod
    def __iter__(self) -> Iterator[Example]: ...

    @abstractmethod
    def make_batches(self, options: BatchOptions, lanes: int = 1) -> Batches: ...

    def batches(self, batch_size: int, **options: Any) -> Batches:
        """Return an iterator over one epoch's batches, each a dict of NumPy arrays.

        The options are `shuffle`, `seed`, `epoch`, `rank`, `world_size`, `drop_remainder`, `pad`,
        `collate`, `x_keys`, `y_keys`, `shuffle_buffer` and `steps`.
        """
        return self.make_batches(BatchOptions.of(batch_size, options))

    def to_torch(self, batch_size: int, **options: Any) -> Any:
        """Return a `DataLoader`. It takes the options of `batches` and of `DataLoader`, and finds its rank."""
        from beam_shards.reader.adapters.pytorch import Loader

        return Loader(self, batch_size, options)

    def to_tf(self, batch_size: int, **options: Any) -> Any:
        """Return a `tf.data.Dataset` that moves on an epoch with each pass. It takes the options of `batches`."""
        from beam_shards.reader.adapters.tensorflow import to_tf

        return to_tf(self, BatchOptions.of(batch_size, options))

    def to_hf(self) -> Any:
        """Return a `datasets.Dataset` with matching features, backed by a temporary file."""
        from beam_shards.reader.adapters.hugging_face import to_hf

        return to_hf(self)

    def _repr_html_(self) -> str:
        """Show the fields and the first examples in a notebook."""
        from beam_shards.report.page import render_short

        return render_short(self)
