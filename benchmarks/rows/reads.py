"""Reads, timed as steady iteration in one process."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.model import Input, Job, Row, Served, Versus, also
from benchmarks.rows.common import Inputs, build, built, count_of, peer

_FORMATS = ("tfrecord", "tar")


@dataclass(frozen=True)
class _Data:
    """Examples to read. Each tool first writes them its own way, outside the timing."""

    source: Input
    kind: str
    served: bool = False

    def against(self, name: str, function: str, label: str) -> Job:
        writer = "tf-writer" if name == "tf-data" else name
        if self.kind != "tokens":
            write = peer(writer, "photos", label, source=self.source)
        elif name in ("tf-data", "mosaic"):
            write = peer(writer, "rows", label, source=self.source, kind=self.kind)
        else:
            write = peer(writer, "rows" if name == "hf" else "tokens", label, source=self.source)
        return self._read(peer(name, function, label), Input(f"{writer}-{self.source.name}", write))

    def rows(self, name: str, title: str, function: str, goals: list[Versus]) -> Iterator[Row]:
        count = count_of(self.source)
        decode = Job("bare decode", "floors:decode_rate", {"source": self.source, "count": count})
        for format in _FORMATS:
            dataset = built("Rows" if self.kind == "tokens" else "Photos", format, source=self.source)
            ours = self._read(Job("beam_shards", f"ours.read:{function}"), dataset)
            read = Job("bare read", "floors:shard_bytes", {"source": dataset, "count": count})
            floor = None if self.served else decode if self.kind == "decoded" else read
            yield Row(f"{name}-{format}", title, count, ours, goals, self.kind, floor)

    def _read(self, reader: Job, dataset: Input) -> Job:
        source = Served(dataset) if self.served else dataset
        args = {"reader": reader.call, "source": source, "kind": self.kind, "count": count_of(self.source)}
        call = "examples:cold" if self.served else "examples:steady"
        return replace(reader, call=call, args=args, reader=str(reader.call), reads=source)


def rows(inputs: Inputs) -> Iterator[Row]:
    thumbnails = inputs.thumbnails(20_000)
    yield from _bytes(_Data(thumbnails, "photos"))
    yield from _decoded(_Data(inputs.thumbnails(6_000), "decoded"))
    yield from _tokens(_Data(inputs.table("tokens", 60_000), "tokens"))
    yield from _remote_read(_Data(thumbnails, "photos", served=True))
    yield _remote_build(inputs.icons(5_000, flat=True))


def _bytes(data: _Data) -> Iterator[Row]:
    title = "{count} images of 28 kB as bytes"
    goals = [
        Versus(data.against("hf", "in_order_batches", "Hugging Face, iter(256)"), 1),
        also(data.against("hf", "in_order", "Hugging Face, one by one"), 1),
        also(data.against("litdata", "in_order", "LitData"), 1),
        also(data.against("mosaic", "in_order", "Mosaic"), 1),
        also(data.against("tf-data", "in_order", "tf.data"), 1),
        also(data.against("webdataset", "in_order", "webdataset"), 1),
    ]
    yield from data.rows("read-order", f"{title}, one by one in order", "in_order", goals)
    # These two have no faster way to fetch a batch than one index at a time.
    indexed = [
        Versus(data.against("mosaic", "by_index", "Mosaic, ds[i]"), 2),
        also(data.against("litdata", "by_index", "LitData, ds[i]"), 2),
    ]
    goals = [Versus(data.against("hf", "batches", "Hugging Face, ds[indices]"), 2), *indexed]
    yield from data.rows("read-random", f"{title}, shuffled batches", "batches", goals)
    goals = [Versus(data.against("hf", "by_index", "Hugging Face, ds[i]"), 2), *indexed]
    yield from data.rows("read-index", f"{title}, `ds[i]` at random", "by_index", goals)


def _decoded(data: _Data) -> Iterator[Row]:
    goals = [
        Versus(data.against("tf-data", "shuffled", "tf.data"), 1.2),
        Versus(data.against("webdataset", "decoded", "webdataset"), 2),
    ]
    yield from data.rows("read-decoded", "{count} images of 28 kB, decoded, shuffled batches", "batches", goals)


def _tokens(data: _Data) -> Iterator[Row]:
    goals = [
        Versus(data.against("tf-data", "shuffled", "tf.data"), 2),
        Versus(data.against("hf", "batches", "Hugging Face"), 2),
        also(data.against("mosaic", "padded", "Mosaic"), 2),
        also(data.against("litdata", "padded", "LitData"), 2),
    ]
    yield from data.rows("read-tokens", "{count} token rows, shuffled, padded batches", "batches", goals)


def _remote_read(data: _Data) -> Iterator[Row]:
    goals = [Versus(data.against("webdataset", "remote", "webdataset"), 2)]
    yield from data.rows("remote-read", "{count} images of 28 kB, shuffled, 30 ms away", "batches", goals)


def _remote_build(objects: Input) -> Row:
    args = {"source": Served(objects), "count": count_of(objects)}
    goals = [Versus(peer("fetch", "sequential", "sequential fetch, scaled from 100", **args), 10)]
    title = "a build from {count} small objects, 30 ms away"
    return Row("remote-build", title, count_of(objects), build("Objects", **args), goals, "objects")
