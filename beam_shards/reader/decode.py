"""Stored columns to examples or to a batch, through the transforms of `ds.map`."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beam_shards.batch import KEY, Example, to_examples
from beam_shards.errors import CorruptDataError, Error, SchemaError, UsageError, choices
from beam_shards.features.base import Padded
from beam_shards.features.image import Image
from beam_shards.features.padding import stack_any
from beam_shards.features.schema import Schema
from beam_shards.prefetch import usable_cores
from beam_shards.ragged import Ragged
from beam_shards.transforms.base import Run, Step, Steps, runs_for
from beam_shards.transforms.functions import Calls

_MOST_THREADS = 8
LARGE_RECORD_BYTES = 8192  # From here on, copying and checking outweigh Python, and they need no GIL.


@dataclass(frozen=True)
class Collation:
    """How examples become a batch."""

    pad: Mapping[str, float] | float = 0
    collate: Callable[[list[Example]], Any] | None = None
    x_keys: Sequence[str] | str | None = None
    y_keys: Sequence[str] | str | None = None

    @property
    def chosen(self) -> list[str] | None:
        """The names in `x_keys` and `y_keys`, or None if the batch is to have all."""
        groups = [[keys] if isinstance(keys, str) else keys for keys in (self.x_keys, self.y_keys) if keys]
        return [name for group in groups for name in group] or None

    @property
    def required(self) -> list[str]:
        return [*(self.chosen or ()), *(self.pad if isinstance(self.pad, Mapping) else ())]

    def pad_for(self, name: str) -> float:
        return self.pad.get(name, 0) if isinstance(self.pad, Mapping) else self.pad

    def arrange(self, batch: dict[str, Any]) -> Any:
        """Return the batch, or `(x, y)`: each a dict for a list of names, and the bare value for one name."""
        for name in self.required:
            if name not in batch:
                raise UsageError(f"a batch has no {name!r}; {choices(name, batch)}")
        parts = [
            batch[keys] if isinstance(keys, str) else {name: batch[name] for name in keys}
            for keys in (self.x_keys, self.y_keys)
            if keys
        ]
        return tuple(parts) if len(parts) == 2 else parts[0] if parts else batch


class Begun(NamedTuple):
    """Examples of which all is decoded that threads may decode: rows, or else a batch's fields."""

    keys: list[str]
    data: list[Example] | dict[str, Any]


@dataclass(frozen=True)
class Decoder:
    """Works in two halves. `begin` may run on any thread; the user's functions run in the second half."""

    schema: Schema
    media: bool = True
    steps: tuple[Step, ...] = ()
    collation: Collation = Collation()

    @property
    def decodes_media(self) -> bool:
        return bool(self.media or self.steps) and any(feature.is_media for feature in self.schema.values())

    def threads(self, record_bytes: int) -> int:
        """Return how many threads `begin` is worth."""
        return min(usable_cores(), _MOST_THREADS if self.decodes_media or record_bytes >= LARGE_RECORD_BYTES else 2)

    def for_batches(self, collation: Collation) -> "Decoder":
        """Return a decoder of these batches, and of only the fields that they will have."""
        if self.steps or collation.collate or not collation.chosen:
            return dataclasses.replace(self, collation=collation)
        chosen = collation.required
        made = {name: [name, f"{name}_length", f"{name}_rate", f"{name}_present"] for name in self.schema}
        for name in set(chosen).difference([KEY], *made.values()):
            raise UsageError(f"there is no field {name!r}; {choices(name, self.schema)}")
        schema = self.schema.only(name for name in made if set(made[name]) & set(chosen))
        return dataclasses.replace(self, schema=schema, collation=collation)

    def _halves(self, seed: int, epoch: int) -> tuple[list[tuple[Step, Run]], list[tuple[Step, Run]]]:
        runs = runs_for(self.steps, Run(self.schema, seed, epoch))
        features: Any = self.schema
        pairs = []
        for step, run in zip(self.steps, runs, strict=True):  # Here the features are those of the input.
            pairs.append((step, dataclasses.replace(run, features=features)))
            features = step.features_after(features)
        ours = list(itertools.takewhile(lambda pair: pair[0].takes_pictures and not isinstance(pair[0], Calls), pairs))
        return ours, pairs[len(ours) :]

    def begin(self, keys: Ragged, columns: Mapping[str, Ragged], seed: int, epoch: int, rows: bool) -> Begun:
        """`rows` says that examples will be asked for, not a batch of columns."""
        texts = keys.to_texts()
        if not self.steps:
            if rows:
                values = {name: self._decode(name, column, texts) for name, column in columns.items()}
                values[KEY] = texts
                return Begun(texts, to_examples(values))
            values = {n: self._decode(n, c, texts, together=True) if self._listed(n) else c for n, c in columns.items()}
            return Begun(texts, stack_columns(self.schema, values, self.collation))
        first = self._halves(seed, epoch)[0]
        # A step that is handed the file can decode just as much of it as it needs.
        undecoded = {step.field for step, _ in first if isinstance(self.schema.get(step.field), Image)}  # type: ignore[attr-defined]
        values = {name: self._decode(name, column, texts, name not in undecoded) for name, column in columns.items()}
        try:
            return Begun(texts, _applied(first, to_examples({**values, KEY: texts})))
        except SchemaError:
            for name in undecoded:  # If the file is at fault and not the step, say so.
                self._decode(name, columns[name], texts)
            raise

    def _listed(self, name: str) -> bool:
        return self.schema[name].optional or self.schema[name].is_media

    def _decode(self, name: str, column: Ragged, keys: list[str], media: bool = True, together: bool = False) -> Any:
        feature = self.schema[name]
        try:
            if together and self.media and isinstance(feature, Image) and not feature.optional:
                return feature.decode_together(column)
            return feature.decode(column, self.media and media)
        except (SchemaError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            if len(column) == 1:
                raise UndecodableError(keys[0], f"example {keys[0]!r}: {name!r} {error}") from None
        return [self._decode(name, column[n : n + 1], keys[n : n + 1], media)[0] for n in range(len(column))]

    def examples(self, begun: Begun, seed: int, epoch: int) -> list[Example]:
        assert isinstance(begun.data, list)
        return _applied(self._halves(seed, epoch)[1], begun.data) if self.steps else begun.data

    def batch(self, begun: Begun, seed: int, epoch: int) -> Any:
        fields, collation = begun.data, self.collation
        if isinstance(fields, list):
            examples = self.examples(begun, seed, epoch)
            if collation.collate:
                return collation.collate(examples)
            names = dict.fromkeys(name for example in examples for name in example if name != KEY)
            columns = {name: [example.get(name) for example in examples] for name in names}
            fields = stack_columns(self.features_after(self.schema), columns, collation)
        return collation.arrange({**fields, KEY: begun.keys})

    def features_after(self, features: Any) -> Any:
        for step in self.steps:
            features = step.features_after(features)
        return features


class UndecodableError(CorruptDataError):
    """A record is as it was written, and yet a value in it cannot be decoded."""

    def __init__(self, key: str, message: str | None = None) -> None:
        super().__init__(message or key)
        self.key = key


def stack_columns(features: Mapping[str, Any], columns: Mapping[str, Any], collation: Collation) -> dict[str, Any]:
    """Make a batch of stored columns or lists of values."""
    batch: dict[str, Any] = {}
    for name, column in columns.items():
        feature, pad = features.get(name), collation.pad_for(name)
        try:
            if isinstance(column, Ragged):
                stacked = features[name].stack(column, pad)
            elif (
                isinstance(column, np.ndarray)
                or (feature and feature.optional)
                or any(value is None for value in column)
            ):
                stacked = column
            else:
                stacked = feature.stack_values(column, pad) if feature else stack_any(column, pad)
        except UsageError as error:
            raise UsageError(f"{name!r} {error}") from None
        if isinstance(stacked, Padded):
            extras = {f"{name}_length": stacked.lengths, f"{name}_rate": stacked.rates}
            batch |= {extra: value for extra, value in extras.items() if value is not None and extra not in columns}
            stacked = stacked.values
        batch[name] = stacked
    return batch


def _applied(steps: list[tuple[Step, Run]], examples: list[Example]) -> list[Example]:
    if not steps:
        return examples
    chain = Steps(steps)
    return [chain.apply(example, _fail) for example in examples]  # type: ignore[misc]


def _fail(key: str, error: Exception, doer: str) -> None:
    if isinstance(error, Error):
        raise type(error)(f"example {key!r}: {doer}: {error}") from None
    error.add_note(f"in {doer}, on the example {key!r}")
    raise error
