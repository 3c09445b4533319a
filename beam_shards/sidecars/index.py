"""A shard's index: one row more than it has records, and then the keys, end to end.

Row 0 is zeros, and row i + 1 describes record i. Each `end` and `crc` runs from the start of the
shard, so two neighbouring rows give a record's place and its checksum.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_shards.ragged import Array, Ragged


def row_type(formats: Sequence[str]) -> np.dtype[Any]:
    places = [(name, [("end", "<u8"), ("crc", "<u4")]) for name in formats]
    return np.dtype([("hash", "<u8"), ("key_end", "<u8"), *places])


def parse(data: bytes, records: int, formats: Sequence[str]) -> tuple[Array, Ragged]:
    """Return an index's rows and its keys."""
    rows = np.frombuffer(data, row_type(formats), records + 1)
    keys = np.frombuffer(data, np.uint8, offset=rows.nbytes)
    return rows, Ragged.of_offsets(keys, rows["key_end"].astype(np.int64))
