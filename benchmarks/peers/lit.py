"""LitData, in its own chunk files."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import litdata

from benchmarks import parallel
from benchmarks.examples import Epochs, padded_batches, shuffled
from benchmarks.parallel import Photo, RowGroup


def photos(source: str, out: str) -> None:
    _optimize(partial(map, Photo.example), parallel.photo_shards(source), out)


def tokens(source: str, out: str) -> None:
    _optimize(RowGroup.arrays, parallel.row_groups(source), out)


def in_order(source: str, kind: str) -> Epochs:
    dataset = litdata.StreamingDataset(f"{source}/chunks")
    return Epochs(lambda _: dataset)


def by_index(source: str, kind: str) -> Epochs:
    # By default it decodes a window of neighbours with each record.
    dataset = litdata.StreamingDataset(f"{source}/chunks", batch_decode=0)
    return Epochs(lambda epoch: map(dataset.__getitem__, shuffled(len(dataset), epoch)))


def padded(source: str, kind: str) -> Epochs:
    dataset = litdata.StreamingDataset(f"{source}/chunks", shuffle=True)
    return Epochs(lambda _: padded_batches(dataset), batched=True)


def _examples(examples: Callable[..., Any], parts: list[Any], number: int) -> Iterator[dict[str, Any]]:
    yield from examples(parts[number])


def _optimize(examples: Callable[..., Any], parts: list[Any], out: str) -> None:
    # Its scratch files would otherwise go to a fixed folder, perhaps on another disk.
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{out}/scratch"
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{out}/scratch-data"
    litdata.optimize(
        # Tasks go by number: given paths, it would stage a copy of each file first.
        partial(_examples, examples, parts),
        list(range(len(parts))),
        output_dir=f"{out}/chunks",
        chunk_bytes="64MB",
        num_workers=min(parallel.CORES, len(parts)),
        start_method="fork",
    )
