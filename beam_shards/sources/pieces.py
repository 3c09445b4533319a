"""What sources plan their pieces with: the size to cut to, a place for copies, and stamps."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import xxhash

from beam_shards import storage

MOST_SHARES = 8
"""A share is a piece that is planned without opening its file, and found by reading from the file's start."""

_NO_END = 1 << 62


@dataclass(frozen=True)
class Cut:
    """How large pieces may be. Each row weighs `row_bytes` more, for the files that it names."""

    scratch: str
    most_bytes: int = _NO_END
    row_bytes: int = 0
    _copies: Iterator[int] = field(default_factory=itertools.count)

    def sized(self, most_bytes: int, row_bytes: int = 0) -> "Cut":
        """Return the cut of one file, whose copies are numbered on from those of the others."""
        return dataclasses.replace(self, most_bytes=most_bytes, row_bytes=row_bytes)

    def shares(self, likely_bytes: int) -> list[tuple[int, int]]:
        """Divide about so many bytes into a few even ranges. The last takes all that is left."""
        count = min(max(-(-likely_bytes // self.most_bytes), 1), MOST_SHARES)
        return list(itertools.pairwise([*(likely_bytes * n // count for n in range(count)), _NO_END]))

    def new_copy(self) -> str:
        return storage.join(self.scratch, f"chunk-{next(self._copies):06}")


def stamp_of(*facts: Any) -> str:
    """Return a short stamp that changes with any of these JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
