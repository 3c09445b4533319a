"""The order of an epoch: which record comes at each place. Every rank computes the same."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from beam_shards import kernels
from beam_shards.errors import UsageError
from beam_shards.ragged import Ints, offsets_of

WINDOW_BLOCKS = 12
"""How many blocks a shuffle by blocks mixes at a time."""

SHUFFLE_VERSION = 2
"""Goes into every state, and must change whenever the order for some seed does."""

_GROUP_SHARDS = 8

Order = Callable[[Ints], Ints]


def permute(places: Ints, sizes: int | Ints, seeds: int | Ints) -> Ints:
    out = np.empty(len(places), np.int64)
    kernels.order.permute(places, np.full(len(places), sizes), np.full(len(places), seeds), out)
    return out


def check_resumable(state: Mapping[str, Any]) -> None:
    """Refuse to go on with a shuffled epoch in another order, which would repeat some examples and miss others."""
    if state.get("shuffle_version") != SHUFFLE_VERSION:
        raise UsageError(
            "this state was saved within an epoch by a release of beam_shards that shuffled in another order; "
            "finish that epoch with that release, or begin a new one with set_epoch"
        )


def epoch_seed(seed: int, epoch: int) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed}:{epoch}".encode()) >> 2


def in_order(start: int) -> Order:
    return lambda places: start + places


def shuffled(start: int, stop: int, seed: int) -> Order:
    """A permutation of all records."""
    return lambda places: start + permute(places, stop - start, seed)


def block_bounds(shard_starts: Ints, block_records: int, start: int, stop: int) -> Ints:
    """Cut each shard into blocks, and return the bounds of those between `start` and `stop`."""
    cuts = [np.arange(a, b, block_records) for a, b in pairwise(shard_starts.tolist())]
    return np.unique(np.concatenate([*cuts, [stop]]).clip(start, stop))


def shuffled_by_blocks(shard_starts: Ints, bounds: Ints, seed: int) -> Order:
    """A permutation that reads in large pieces, for storage where each request is dear.

    The shards are shuffled, then the blocks within each group of shards, then the records within
    each window of blocks.
    """
    shard_count, block_count = len(shard_starts) - 1, len(bounds) - 1
    groups = permute(np.arange(shard_count), shard_count, seed) // _GROUP_SHARDS
    mixed = permute(np.arange(block_count), block_count, seed + 1)
    blocks = np.lexsort((mixed, groups[shard_starts.searchsorted(bounds[:-1], "right") - 1]))
    ends = offsets_of(np.diff(bounds)[blocks])
    windows = np.append(ends[:-1:WINDOW_BLOCKS], ends[-1])

    def order(places: Ints) -> Ints:
        window = windows.searchsorted(places, "right") - 1
        first = windows[window]
        moved = first + permute(places - first, windows[window + 1] - first, seed + 2 + window)
        block = ends.searchsorted(moved, "right") - 1
        return bounds[blocks[block]] + moved - ends[block]

    return order
