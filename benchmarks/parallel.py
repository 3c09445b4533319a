"""Spread a peer's work over every core, a shard a task, as its users do."""

import math
import multiprocessing
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_PHOTOS_A_SHARD = 2000

T = TypeVar("T")


class Photo(NamedTuple):
    path: str
    label: int

    @property
    def key(self) -> str:
        return Path(self.path).stem

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            return file.read()

    def example(self) -> dict[str, Any]:
        return {"image": self.read(), "label": self.label}


class RowGroup(NamedTuple):
    path: str
    number: int

    def read(self) -> Any:
        import pyarrow.parquet as pq

        return pq.ParquetFile(self.path).read_row_group(self.number, use_threads=False)

    def lists(self) -> Iterator[dict[str, Any]]:
        """Yield rows of plain Python values."""
        for batch in self.read().to_batches(1000):
            yield from batch.to_pylist()

    def arrays(self) -> Iterator[dict[str, Any]]:
        """Yield rows whose lists are NumPy arrays."""
        table = self.read()
        names = table.column_names
        for values in zip(*(column.to_numpy() for column in table.columns), strict=True):
            yield dict(zip(names, values, strict=True))


def photos(source: str) -> list[Photo]:
    """List a folder of classes, shuffled."""
    found = [
        Photo(f"{source}/{folder}/{name}", label)
        for label, folder in enumerate(sorted(os.listdir(source)))
        for name in sorted(os.listdir(f"{source}/{folder}"))
    ]
    random.Random(0).shuffle(found)
    return found


def photo_shards(source: str) -> list[list[Photo]]:
    """Cut the shuffled list into equal shards, the same number for each core."""
    found = photos(source)
    count = min(len(found), CORES * math.ceil(len(found) / _PHOTOS_A_SHARD / CORES))
    return [found[number::count] for number in range(count)]


def row_groups(source: str) -> list[RowGroup]:
    import pyarrow.parquet as pq

    paths = sorted(map(str, Path(source).glob("*.parquet")))
    return [RowGroup(path, n) for path in paths for n in range(pq.read_metadata(path).num_row_groups)]


def spread(function: Callable[..., T], tasks: Iterable[Sequence[Any]]) -> list[T]:
    """Call `function(*task)` for each task. Workers are forked, so a slow import is paid once."""
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        return pool.starmap(function, tasks, chunksize=1)


def write_shards(write: Callable[[str, T], None], parts: Iterable[T], out: str, suffix: str = "") -> None:
    """Call `write(path, part)` for each part."""
    spread(write, [(f"{out}/train-{number:05}{suffix}", part) for number, part in enumerate(parts)])
