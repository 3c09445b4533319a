"""Examples on their way from a source to the features, and the account kept of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from beam_shards.features.base import Values, select, to_list
from beam_shards.ragged import Ragged

KEY = "__key__"

Example = dict[str, Any]


class Reject(NamedTuple):
    """An example that was left out. `place` is its file and line, where the key does not say."""

    key: str
    reason: str
    place: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        return f"example {self.key!r}{f' ({self.place})' if self.place else ''}: {self.reason}"


@dataclass
class Tally:
    """What became of some examples. In the end, read + made = written + filtered + rejected."""

    read: int = 0
    made: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)


class Batch:
    """Examples with their keys, held as rows or as columns, whichever they came in.

    A column is a list, a NumPy array, an Arrow array or a `Stored` column. `rejects` are further
    examples that a source found but could not read, and `place` says where a row came from.
    """

    def __init__(
        self,
        keys: Ragged | Sequence[str],
        data: Mapping[str, Values] | list[Example],
        rejects: Sequence[Reject] = (),
        place: Callable[[int], str] | None = None,
    ) -> None:
        self._keys = keys
        self._data = data
        self.rejects = rejects
        self.place = place

    @classmethod
    def of_examples(cls, examples: list[Example]) -> "Batch":
        """Make a batch of examples that hold their keys."""
        return cls([example[KEY] for example in examples], examples)

    def __len__(self) -> int:
        return len(self._keys)

    @cached_property
    def keys(self) -> Ragged:
        return self._keys if isinstance(self._keys, Ragged) else Ragged.of_texts(self._keys)

    @cached_property
    def key_texts(self) -> Sequence[str]:
        return self._keys.to_texts() if isinstance(self._keys, Ragged) else self._keys

    @cached_property
    def columns(self) -> Mapping[str, Values]:
        """Each field's values. A field that only some examples have is None in the others."""
        if not isinstance(self._data, list):
            return self._data
        rows = self._data
        names = dict.fromkeys(rows[0] if rows else ())
        if len(set().union(*rows)) > len(names):
            names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names if name != KEY}

    def examples(self) -> list[Example]:
        """Return a new plain dict for each example, with its key."""
        if isinstance(self._data, list):
            return [{**row, KEY: key} for row, key in zip(self._data, self.key_texts, strict=True)]
        return to_examples(
            {**{name: to_list(values) for name, values in self._data.items()}, KEY: self.key_texts}
        )

    def select(self, rows: Sequence[int] | np.ndarray[Any, Any]) -> "Batch":
        """Return the examples at these positions, without the batch's rejects."""
        chosen = np.asarray(rows, np.int64)
        place = self.place
        return Batch(
            select(self._keys, chosen),
            select(self._data, chosen)
            if isinstance(self._data, list)
            else {name: select(values, chosen) for name, values in self._data.items()},
            place=place and (lambda row: place(int(chosen[row]))),
        )


def to_examples(columns: Mapping[str, Sequence[Any]]) -> list[Example]:
    """Turn columns into rows."""
    examples: list[Example] = [{} for _ in range(len(next(iter(columns.values()))))]
    for name, values in columns.items():  # Twice as quick as a dict(zip(...)) for each row.
        for example, value in zip(examples, values, strict=True):
            example[name] = value
    return examples


def numbered_keys(prefix: str, start: int, count: int) -> Ragged:
    """Return the keys `<prefix>:<start>`, `<prefix>:<start + 1>` and so on."""
    return Ragged.join(f"{prefix}:".encode(), Ragged.of_decimals(np.arange(start, start + count)))
