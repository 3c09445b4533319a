"""The least that any tool must do: copy the bytes, decode the pictures, read the table."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import parallel
from benchmarks.parallel import Photo, RowGroup


def copy(source: str, out: str) -> None:
    parallel.write_shards(_concatenate, parallel.photo_shards(source), out)


def decode(source: str, out: str, shorter: int = 0) -> None:
    """Decode each JPEG, halved as often as leaves `shorter` pixels if that is given. Other scales are slower."""
    import simplejpeg

    shards = parallel.photo_shards(source)
    side = min(simplejpeg.decode_jpeg_header(shards[0][0].read())[:2])  # All have one size.
    least = next((side // shrink for shrink in (8, 4, 2) if 0 < shorter <= side // shrink), 0)
    function = partial(simplejpeg.decode_jpeg, min_height=least, min_width=least)
    parallel.spread(_decode, [(function, shard) for shard in shards])


def parquet(source: str, out: str) -> None:
    parallel.spread(_read, [(group,) for group in parallel.row_groups(source)])


def shard_bytes(source: str, out: str, count: int) -> dict[str, float]:
    """Read a dataset's files straight through on every core, with no parsing and no checksum."""
    from benchmarks.examples import rate_of  # It imports NumPy, which a bare copy must not pay for.

    paths = [path for path in Path(source).rglob("train-*") if path.suffix in (".tfrecord", ".tar")]
    with ThreadPoolExecutor(parallel.CORES) as pool:
        return rate_of(lambda _: pool.map(_read_through, paths), count)


def decode_rate(source: str, out: str, count: int) -> dict[str, float]:
    """Time `decode` without its imports."""
    import simplejpeg  # noqa: F401

    start = time.perf_counter()
    decode(source, out)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "rate": count / seconds}


def _read_through(path: Path) -> None:
    buffer = bytearray(1 << 18)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def _concatenate(path: str, photos: list[Photo]) -> None:
    with open(path, "wb") as file:
        for photo in photos:
            file.write(photo.read())


def _decode(function: Callable[[bytes], object], photos: list[Photo]) -> None:
    for photo in photos:
        function(photo.read())


def _read(group: RowGroup) -> None:
    group.read()
