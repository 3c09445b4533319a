"""Consecutive rows of a file, and how they become a batch with keys and rejects."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from beam_shards.batch import Batch, Example, Reject, numbered_keys
from beam_shards.features.base import Values, is_arrow, to_list
from beam_shards.features.text import Text
from beam_shards.ragged import Ragged, offsets_of
from beam_shards.sources.lines import Block


@dataclass(frozen=True)
class Rows:
    """`data` has an entry for every row, even those in `faults`. `ids` is the key column, if any."""

    name: str
    first: int
    count: int
    data: Mapping[str, Values] | list[Example]
    faults: Mapping[int, str]
    place: Callable[[int], str]
    ids: Values = None

    @classmethod
    def of_block(
        cls, block: Block, data: Mapping[str, Values] | list[Example], faults: Mapping[int, str], ids: Values = None
    ) -> "Rows":
        return cls(block.name, block.row, len(block), data, faults, block.place, ids)

    def batch(self, key: str | None = None) -> Batch:
        """Return the good rows, keyed by position or by the column `key`, with the others as rejects."""
        faults = dict(self.faults)
        if key is None:
            keys = numbered_keys(self.name, self.first, self.count)
        else:
            keys, unfit = Text().encode([None] * self.count if self.ids is None else _spelt(self.ids))
            for row in np.flatnonzero(keys.lengths == 0).tolist():
                unusable = row in unfit and self.ids is not None and to_list(self.ids[row : row + 1]) != [None]
                problem = "is neither valid text nor a number" if unusable else "is missing"
                faults.setdefault(row, f"the key {key!r} {problem}; fill it in, or choose another key=")
        batch = Batch(keys, self.data, place=self.place)
        if faults:
            batch = batch.select(np.delete(np.arange(self.count), list(faults)))
            batch.rejects = [
                Reject(keys[row : row + 1].to_texts()[0] or f"{self.name}:{self.first + row}", why, self.place(row))
                for row, why in sorted(faults.items())
            ]
        return batch


def _spelt(ids: Values) -> Values:
    if is_arrow(ids) and str(ids.type).startswith(("int", "uint", "string", "large_string")):
        return ids if "string" in str(ids.type) else ids.cast("string")
    return [id if isinstance(id, dict | list | bytes | None) else str(id) for id in to_list(ids)]


def arrow_texts(texts: Ragged) -> Any:
    """Return rows of bytes as Arrow strings, without the import of pandas that `pyarrow.array` costs."""
    import pyarrow as pa

    valid = None if texts.present.all() else pa.py_buffer(np.packbits(texts.present, bitorder="little"))
    buffers = [valid, pa.py_buffer(offsets_of(texts.lengths)), pa.py_buffer(texts.flat())]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def plain_column(column: Any) -> Values:
    """Return an Arrow column in a form that features take."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    if isinstance(column.type, pa.FixedShapeTensorType) and not column.null_count:
        return column.to_numpy_ndarray()
    if str(column.type) in ("string_view", "binary_view"):
        return column.cast(f"large_{str(column.type).removesuffix('_view')}")
    return column


def stamp_of(*facts: Any) -> str:
    """Return a short stamp that changes with any of these JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
