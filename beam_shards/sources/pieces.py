"""What sources plan their pieces with: the size to cut to, a place for copies, and stamps."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import xxhash

from beam_shards import storage


@dataclass(frozen=True)
class Cut:
    """How large pieces may be. Each row weighs `row_bytes` more, for the files that it names."""

    most_bytes: int
    scratch: str
    row_bytes: int = 0
    _copies: Iterator[int] = field(default_factory=itertools.count)

    def new_copy(self) -> str:
        return storage.join(self.scratch, f"chunk-{next(self._copies):06}")


def stamp_of(*facts: Any) -> str:
    """Return a short stamp that changes with any of these JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
