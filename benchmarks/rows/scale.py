"""How time and memory follow the size of the input and the number of workers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from benchmarks.model import Input, Job, Row, Under, Versus
from benchmarks.parallel import CORES
from benchmarks.rows.common import Inputs, build, built, count_of

_SAME_MEMORY = 1.1


def rows(inputs: Inputs, builds: Mapping[str, Row]) -> Iterator[Row]:
    yield _tenfold("scaling-files", builds["photos-tfrecord"], "Photos", inputs.photos(3_000))
    yield _tenfold("scaling-stream", builds["tokens-shuffled"], "Rows", inputs.table("tokens", 60_000))
    yield _workers(builds["resize"])
    yield _shuffle(inputs.count(300_000))
    yield _open(inputs)


def _tenfold(name: str, large: Row, builder: str, tenth: Input) -> Row:
    small = replace(build(builder, label="a tenth of the input", source=tenth), reader=None)
    goals = [Versus(small, at_most=11), Versus(small, at_most=_SAME_MEMORY, metric="peak_mb")]
    return replace(large, name=name, goals=goals, floor=None)


def _workers(resize: Row) -> Row:
    def using(workers: int, label: str) -> Job:
        return replace(resize.ours, label=label, args={**resize.ours.args, "--workers": workers})

    two = resize.ours if CORES == 2 else using(2, "two workers")
    goals = [Versus(using(1, "one worker"), 1.7)]
    title = f"{resize.title}, two workers"
    return replace(resize, name="scaling-workers", title=title, ours=two, goals=goals, floor=None)


def _shuffle(count: int) -> Row:
    ours = replace(build("Blobs", count=count), slow=True)
    title = "shuffling {count} generated records of 10 kB"
    return Row("memory-shuffle", title, count, ours, [Under("peak_mb", 700)], "blobs")


def _open(inputs: Inputs) -> Row:
    numbers, shards = inputs.table("numbers", 10_000_000), inputs.count(2_000)
    args = {
        "source": built("ShardedRows", source=numbers, shards=shards),
        "small": built("Rows", source=replace(inputs, scale=1).table("numbers", 1_000)),
        "count": count_of(numbers),
    }
    ours = Job("open", "ours.read:open_large", args, slow=True)
    goals = [Under("seconds", 0.3), Under("private_bytes", 16)]
    title = f"opening {{count}} records in {shards:,} shards, then iterating shuffled"
    return Row("memory-open", title, count_of(numbers), ours, goals)
