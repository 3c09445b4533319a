"""The one builder of the sweep: its parameters name a source, a transform and a sink."""

from collections.abc import Callable, Mapping
from typing import Any

import beam_shards as bs
from benchmarks import functions


def _from_beam(count: int) -> Any:
    import apache_beam as beam

    return bs.FromBeam(beam.Create(functions.spans(count)) | beam.FlatMap(_keyed_records))


def _keyed_records(span: tuple[int, int]) -> Any:
    return ((str(record["id"]), record) for record in functions.records(span))


_SOURCES: Mapping[str, Callable[..., Any]] = {
    "ImageFolder": lambda path, _: bs.ImageFolder(path),
    "files": lambda path, _: bs.FileGroups(path, data="**/*.bin"),
    "pairs": lambda path, _: bs.FileGroups(path, data="**/*.bin", meta="**/*.json"),
    "audio": lambda path, _: bs.FileGroups(path, audio="**/*.wav"),
    "Table": lambda path, _: bs.Table(f"{path}/part-*"),
    "keyed": lambda path, _: bs.Table(f"{path}/part-*", key="id"),
    "TextLines": lambda path, _: bs.TextLines(f"{path}/part-*"),
    "Archive": lambda path, _: bs.Archive(f"{path}/all.*"),
    "HuggingFace": lambda path, _: bs.HuggingFace(path),
    "Shards": lambda path, _: bs.Shards(path),
    "Generate": lambda _, count: bs.Generate(functions.records, functions.spans(count)),
    "FromBeam": lambda _, count: _from_beam(count),
    "split": lambda path, _: bs.split(bs.Table(f"{path}/part-*"), train=0.9, val=0.1),
}
_TRANSFORMS: Mapping[str, Callable[[str], list[Any]]] = {
    "none": lambda _: [],
    "Map": lambda _: [bs.Map(lambda row: {**row, "id": row["id"] + 1})],
    "random": lambda _: [bs.Map(lambda row, rng: {**row, "score": rng.random()}, rng=True)],
    "FlatMap": lambda _: [bs.FlatMap(lambda row: [row, row])],
    "Filter": lambda _: [bs.Filter(lambda row: row["id"] % 2 == 0)],
    "MapBatches": lambda _: [bs.MapBatches(lambda columns: {**columns, "copy": columns["id"]})],
    "MapImage": lambda _: [bs.MapImage("image", lambda image: image.rotate(180))],
    "Resize": lambda _: [bs.Resize("image", shorter=128)],
    "CenterCrop": lambda _: [bs.CenterCrop("image", 224)],
    "Rename": lambda _: [bs.Rename(text="words")],
    "Tokenize": lambda tokenizer: [bs.Tokenize("text", tokenizer)],
    "Pack": lambda _: [bs.Pack("input_ids", 2048, eos=0)],
    "Dedup": lambda _: [bs.Dedup("text")],
}
_SINKS: Mapping[str, Callable[[], Any]] = {
    "tfrecord": lambda: bs.TFRecord(),
    "gzip": lambda: bs.TFRecord(compression="gzip"),
    "tar": lambda: bs.Tar(),
    "recordio": lambda: bs.RecordIO(),
}
_FEATURES: Mapping[str, Callable[[], Any]] = {
    "inferred": lambda: None,
    "records": lambda: {"id": bs.Scalar("int64"), "score": bs.Scalar("float32"), "text": bs.Text()},
    "icons": lambda: {"image": bs.Image(), "label": bs.ClassLabel([f"class{number}" for number in range(10)])},
}


class Sweep(bs.Builder):
    name = "bench"

    source: str = "Table"
    path: str = ""
    count: int = 0
    transform: str = "none"
    tokenizer: str = ""
    fields: str = "inferred"
    sink: str = "tfrecord"

    @property
    def sources(self) -> Any:
        return _SOURCES[self.source](self.path, self.count)

    @property
    def transforms(self) -> list[Any]:
        return _TRANSFORMS[self.transform](self.tokenizer)

    @property
    def features(self) -> Any:
        return _FEATURES[self.fields]()

    @property
    def sinks(self) -> list[Any]:
        return [_SINKS[self.sink]()]


def build(out: str, **parameters: Any) -> None:
    bs.build(Sweep(**parameters), out)
