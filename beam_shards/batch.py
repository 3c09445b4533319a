"""Examples on their way from a source to the features, and the account kept of them."""

import copy
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from beam_shards.errors import NotFoundError, SchemaError, StorageError, UsageError, users_traceback
from beam_shards.features.base import Values, as_array, select, to_list
from beam_shards.features.structured import MOST_DEPTH
from beam_shards.ragged import Ragged

KEY = "__key__"

BATCH_BYTES = 2 << 20
"""About what a batch should hold in memory: it stays in the processor's cache on its way to a sink."""

BATCH_ROWS = 8192
_GATHERED_ROWS = BATCH_ROWS // 4  # Python's objects are several times their content.

Example = dict[str, Any]


def batch_bytes(fields: int) -> int:
    """Each column of a batch has a fixed cost, so a wide table takes larger batches."""
    return min(max(BATCH_BYTES, fields << 14), 16 * BATCH_BYTES)


class Reject(NamedTuple):
    """An example that was left out. `place` is its file and line, where the key does not say."""

    key: str
    reason: str
    place: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        return f"example {self.key!r}{f' ({self.place})' if self.place else ''}: {self.reason}"


def reject_for(key: str, error: Exception, doer: str) -> Reject:
    """Describe an exception as a reject, or raise it again if no example can be its cause."""
    faulty_storage = isinstance(error, StorageError) and not isinstance(error, NotFoundError)
    if faulty_storage or isinstance(error, UsageError | MemoryError):
        raise error
    if isinstance(error, SchemaError):
        return Reject(key, f"{doer}: {error}")
    return Reject(key, f"{doer} raised {type(error).__name__}: {error}", traceback=users_traceback(error))


@dataclass
class Tally:
    """What became of some examples. In the end, read + made = written + filtered + rejected."""

    read: int = 0
    made: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)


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

    def __len__(self) -> int:
        return len(self._keys)

    @functools.cached_property
    def keys(self) -> Ragged:
        return self._keys if isinstance(self._keys, Ragged) else Ragged.of_texts(self._keys)

    @functools.cached_property
    def key_texts(self) -> Sequence[str]:
        return self._keys.to_texts() if isinstance(self._keys, Ragged) else self._keys

    @functools.cached_property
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
        return to_examples({**{name: to_list(values) for name, values in self._data.items()}, KEY: self.key_texts})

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


def gather(examples: Iterable[tuple[str, Example]], most_rows: int = _GATHERED_ROWS) -> Iterator[Batch]:
    """Put keyed examples into batches of bounded size. A smaller `most_rows` holds for the first few only.

    Dicts, lists, arrays and tensors are copied, since user code often fills the same one again for the next.
    """
    keys: list[str] = []
    rows: list[Example] = []
    size = 0
    for key, example in examples:
        row = dict(example)
        for name, value in row.items():
            kind = type(value)
            if kind is int or kind is float:
                continue
            if kind is str or kind is bytes:
                size += len(value)
            elif kind is list and (not value or type(value[0]) is int or type(value[-1]) is float):
                row[name] = value.copy()
                size += 8 * len(value)
            else:
                row[name], weight = snapshot(value)
                size += weight
        keys.append(key)
        rows.append(row)
        if size >= BATCH_BYTES or len(rows) >= most_rows:
            yield Batch(keys, rows)
            keys, rows, size, most_rows = [], [], 0, min(8 * most_rows, _GATHERED_ROWS)
    if rows:
        yield Batch(keys, rows)


def snapshot(value: Any) -> tuple[Any, int]:
    """Return a value that later changes to this one do not reach, and about how many bytes it stands for."""
    try:
        return _snapshot(value, 0)
    except (RecursionError, OSError):  # Endless nesting, or a damaged image. Its feature will say so.
        return value, 0


def _snapshot(value: Any, depth: int) -> tuple[Any, int]:
    if isinstance(value, str | bytes):
        return value, len(value)
    if isinstance(value, np.ndarray | bytearray) or (hasattr(value, "detach") and hasattr(value, "__array__")):
        copied = value.copy() if isinstance(value, np.ndarray | bytearray) else as_array(value).copy()
        return copied, getattr(copied, "nbytes", None) or copied.__sizeof__()
    if isinstance(value, os.PathLike):  # It is read only later.
        return value, BATCH_BYTES // 16
    if isinstance(value, PIL.Image.Image):
        return value.copy(), 4 * value.width * value.height
    if not isinstance(value, list | dict) and type(value) is not tuple:
        return value, getattr(value, "nbytes", 8)
    if depth > MOST_DEPTH:
        raise RecursionError
    items = value.values() if isinstance(value, dict) else value
    if set(map(type, items)) <= {int, float}:
        return copy.copy(value), 8 * len(value)
    copies, sizes = zip(*(_snapshot(item, depth + 1) for item in items), strict=True)
    if isinstance(value, dict):
        mapping = copy.copy(value)  # Of the same class, whose `update` may not mean a dict's.
        for name, item in zip(value, copies, strict=True):
            mapping[name] = item
        return mapping, sum(sizes)
    return copies if isinstance(value, tuple) else list(copies), sum(sizes)


def to_examples(columns: Mapping[str, Sequence[Any]]) -> list[Example]:
    """Turn columns into rows."""
    examples: list[Example] = [{} for _ in next(iter(columns.values()))]
    for name, values in columns.items():  # Twice as quick as a dict(zip(...)) for each row.
        for example, value in zip(examples, values, strict=True):
            example[name] = value
    return examples


def numbered_keys(prefix: str, start: int, count: int) -> Ragged:
    """Return the keys `<prefix>:<start>`, `<prefix>:<start + 1>` and so on."""
    return Ragged.join(f"{prefix}:".encode(), Ragged.of_decimals(np.arange(start, start + count)))


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from giving each batch's buffers back to the kernel, only to fault them in again.

    It keeps up to twice the largest block that it has seen freed, if that is under 32 MB.
    """
    np.empty(31 << 20, np.uint8)
