"""Every case of the sweep, declared as values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.model import Input, Job
from benchmarks.rows.common import Inputs, count_of

SMALL = 100
_MILLION = 1_000_000


class Case(NamedTuple):
    """`dataset` is the one that the job reads, if it builds none."""

    name: str
    count: int
    job: Job
    dataset: Input | None = None


@dataclass(frozen=True)
class _Data:
    """So many examples, and the parameters with which `builders.Sweep` finds them."""

    count: int
    parameters: dict[str, Any]

    def but(self, **parameters: Any) -> "_Data":
        return _Data(self.count, self.parameters | parameters)

    @property
    def job(self) -> Job:
        return Job("build", ("build", "benchmarks/sweep/builders.py:Sweep", "--out", "{out}"), self.parameters)

    @property
    def built(self) -> Input:
        return Input("sweep", self.job, kept=False)

    @property
    def bare_shards(self) -> Input:
        return Input("sweep-bare", Job("link", "sweep.inputs:bare_shards", {"dataset": self.built}), kept=False)


class _Catalog:
    """The inputs. Counts are given at the large size, and `size` turns each into the one to use."""

    def __init__(self, size: Callable[[int], int], originals: str | None) -> None:
        self.size, shared = size, Inputs(1, originals)
        self.rows = self.table(_MILLION)
        self.tar_rows = self.table(200_000).but(sink="tar")  # A row takes 3 kB in a tar.
        self.icons = self.table(400_000, "icons").but(fields="icons")
        self.photos = _data(shared.photos(size(3_000)), "ImageFolder")
        self.thumbnails = _data(shared.thumbnails(size(20_000)), "ImageFolder")
        self.tokens = _data(shared.table("tokens", size(60_000)), "Table")
        self.shapes = {
            "long-text": self.table(10_000, "long"),
            "1000-columns": self.table(20_000, "wide"),
            "float-tensors": self.table(100_000, "floats"),
            "png": self.made("files", 3_000, "ImageFolder", suffixes=["png"]),
            "audio": self.made("files", 6_000, "audio", suffixes=["wav"]),
            "optional": self.table(_MILLION, "optional"),
            # Even a hundred of these are a gigabyte, so there are 30 at the large size and 3 at the small.
            "10mb-records": _data(_input("table", max(3, size(1_000) * 3 // 100), columns="huge"), "Table"),
            "skewed-records": self.table(150_000, "skewed"),
        }

    def made(self, maker: str, large: int, source: str, **args: Any) -> _Data:
        return _data(_input(maker, self.size(large), **args), source)

    def table(self, large: int, columns: str = "small", **args: Any) -> _Data:
        return self.made("table", large, "Table", columns=columns, **args)


def declare(size: Callable[[int], int], originals: str | None) -> list[Case]:
    """Return the cases in the table's order. `size` turns each large count into the one to use."""
    data = _Catalog(size, originals)
    builds = {"source": _sources(data), "transform": _transforms(data), "sink": _sinks(data), "shape": _shapes(data)}
    cases = [
        Case(f"{group}-{name}", one.count, one.job) for group, some in builds.items() for name, one in some.items()
    ]
    return [*cases, *_reads(data), *_commands(data)]


def _input(maker: str, count: int, **args: Any) -> Input:
    return Input(f"sweep-{maker}-{count}", Job(maker, f"sweep.inputs:{maker}", {"count": count, **args}))


def _data(made: Input, source: str) -> _Data:
    return _Data(count_of(made), {"source": source, "path": made})


def _foreign(data: _Catalog) -> dict[str, _Data]:
    return {"tfrecord": data.rows, "tar": data.tar_rows, "recordio": data.icons.but(sink="recordio")}


def _pairs(data: _Catalog) -> _Data:
    return data.made("files", _MILLION, "pairs", suffixes=["bin", "json"])


def _sources(data: _Catalog) -> dict[str, _Data]:
    generated = _Data(data.rows.count, {"count": data.rows.count, "fields": "records"})
    return {
        "image-folder": data.photos,
        "image-folder-icons": data.made("files", _MILLION, "ImageFolder", suffixes=["jpg"]),
        "file-groups": _pairs(data),
        "parquet": data.rows,
        "parquet-keyed": data.rows.but(source="keyed"),
        "csv": data.table(_MILLION, suffix="csv"),
        "json-lines": data.table(_MILLION, suffix="jsonl"),
        "text-lines": data.table(_MILLION, suffix="txt").but(source="TextLines"),
        "text-lines-gzip": data.table(_MILLION, suffix="txt.gz").but(source="TextLines"),
        "archive-tar": data.made("archive", _MILLION, "Archive", suffix="tar"),
        "archive-zip": data.made("archive", _MILLION, "Archive", suffix="zip"),
        "hugging-face": data.made("hugging_face", _MILLION, "HuggingFace"),
        "shards-ours": data.rows.but(source="Shards", path=data.rows.built / "bench"),
        **{
            f"shards-{format}": _Data(one.count, {"source": "Shards", "path": one.bare_shards})
            for format, one in _foreign(data).items()
        },
        "generate": generated.but(source="Generate"),
        "from-beam": generated.but(source="FromBeam"),
        "split": data.rows.but(source="split"),
    }


def _transforms(data: _Catalog) -> dict[str, _Data]:
    return {
        "map": data.rows.but(transform="Map"),
        "map-rng": data.rows.but(transform="random"),
        "flat-map": data.rows.but(transform="FlatMap"),
        "filter": data.rows.but(transform="Filter"),
        "map-batches": data.rows.but(transform="MapBatches"),
        "map-image": data.photos.but(transform="MapImage"),
        "resize": data.photos.but(transform="Resize"),
        "center-crop": data.photos.but(transform="CenterCrop"),
        "rename": data.rows.but(transform="Rename"),
        "tokenize": data.rows.but(transform="Tokenize", tokenizer=_input("tokenizer", 1)),
        "pack": data.tokens.but(transform="Pack"),
        "dedup": data.table(_MILLION, "repeated").but(transform="Dedup"),
    }


def _sinks(data: _Catalog) -> dict[str, _Data]:
    return {
        "gzip-rows": data.rows.but(sink="gzip"),
        "tar-rows": data.rows.but(sink="tar"),
        **{f"{sink}-icons": data.icons.but(sink=sink) for sink in ("tfrecord", "gzip", "tar", "recordio")},
    }


def _shapes(data: _Catalog) -> dict[str, _Data]:
    return {
        **data.shapes,
        "200-byte-files": _pairs(data).but(source="files"),
        "one-csv": data.table(4 * _MILLION, suffix="csv", files=1),
        "5000-parquet-files": data.table(_MILLION, files=5_000),
        "5000-json-files": data.table(_MILLION, suffix="jsonl", files=5_000),
        "skewed-files": data.table(_MILLION, files=100, skewed=True),
    }


def _reads(data: _Catalog) -> Iterator[Case]:
    def read(name: str, one: _Data, way: str, decode: bool = True, foreign: bool = False) -> Case:
        source = one.bare_shards if foreign else one.built / "bench"
        args = {"source": source, "way": way, "count": one.count, "decode": decode}
        return Case(f"read-{name}", one.count, Job("read", "sweep.reads:steady", args), source)

    for way in ("iterate", "index", "get", "batches", "shuffled", "map", "torch", "workers", "tf"):
        yield read(f"rows-{way}", data.rows, way)
    for way in ("iterate", "index", "shuffled"):
        yield read(f"bytes-{way}", data.thumbnails, way, decode=False)
    for way in ("iterate", "shuffled", "crop", "flip", "workers", "tf"):
        yield read(f"images-{way}", data.thumbnails, way)
    for name, one in {"rows": data.rows, "images": data.thumbnails}.items():
        source = one.built / "bench"
        yield Case(f"read-{name}-hf", one.count, Job("read", "sweep.reads:to_hf", {"source": source}), source)
    yield read("gzip-shuffled", data.rows.but(sink="gzip"), "shuffled")
    for format, one in _foreign(data).items():
        if format != "tfrecord":
            yield read(f"{format}-shuffled", one, "shuffled", decode=False)
        yield read(f"foreign-{format}", one, "shuffled", decode=False, foreign=True)
    for name, one in {"tokens": data.tokens, **data.shapes}.items():
        yield read(name, one, "shuffled")


def _commands(data: _Catalog) -> Iterator[Case]:
    def command(name: str, one: _Data, *words: Any) -> Case:
        dataset = None if words[0] in ("pack", "init") else words[1]
        return Case(f"command-{name}", one.count, Job(name, words), dataset)

    rows, images = data.rows, data.thumbnails
    yield Case("command-build", rows.count, rows.job)
    yield Case("command-bs-build", rows.count, Job("bs.build", "sweep.builders:build", rows.parameters))
    for name, one in {"rows": rows, "images": images}.items():
        source, dataset = one.parameters["path"], one.built / "bench"
        yield command(f"pack-{name}", one, "pack", source, "--out", "{out}", "--name", "bench")
        yield command(f"init-{name}", one, "init", source)
        for verb in ("info", "show", "verify"):
            yield command(f"{verb}-{name}", one, verb, dataset)
        yield command(f"report-{name}", one, "report", dataset, "--out", "{out}/report.html")
    yield command("info-foreign", rows, "info", rows.bare_shards)
    yield command("show-grid", images, "show", images.built / "bench", "--grid", "{out}/grid.png")
    yield command("diff", rows, "diff", rows.built / "bench", rows.but(transform="Filter").built / "bench")
    for to, one in {"dali": rows, "wids": data.tar_rows}.items():
        yield command(f"export-{to}", one, "export", one.built / "bench", "--to", to, "--out", "{out}")
