"""Builds, timed as whole processes."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.model import Input, Job, Row, Under, Versus, also
from benchmarks.rows.common import Inputs, build, built, count_of, peer

_LOOP = "tf.train.Example loop"


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from _photos(inputs.photos(30_000))
    yield _resize(inputs.photos(8_000))
    yield _camera(inputs.camera(800))
    yield from _tokens(inputs.table("tokens", 600_000))
    yield from _table(inputs.table("scalars", 3_000_000))
    yield from _functions(inputs.table("numbers", 1_000_000))
    yield from _small(replace(inputs, scale=1).photos(100))


def _photos(source: Input) -> Iterator[Row]:
    floor = Job("bare copy", "floors:copy", {"source": source})
    formats = {
        "TFRecord": [
            Versus(peer("tf-writer", "photos", "TFRecordWriter loop", "tfrecord", source=source), 2.5),
            also(peer("tfds", "photos", "TFDS", "tfrecord", source=source), 2.5),
            also(peer("hf", "photos", "Hugging Face, own format", "own", source=source)),
            also(peer("mosaic", "photos", "Mosaic, own format", "own", source=source)),
            also(peer("litdata", "photos", "LitData, own format", "own", source=source)),
        ],
        "tar": [Versus(peer("webdataset", "photos", "webdataset loop", "tar", source=source), 2.5)],
        "RecordIO": [
            Versus(peer("im2rec", "photos", "im2rec", "recordio", source=source, flags=["--pass-through"]), 2.5)
        ],
    }
    for name, goals in formats.items():
        ours = build("Photos", name.lower(), source=source)
        title = f"{{count}} JPEGs of 110 kB to {name}"
        yield Row(f"photos-{name.lower()}", title, count_of(source), ours, goals, "photos", floor)


def _opencv(source: Input, note: str, interpolation: str, **args: str) -> Job:
    label = f"OpenCV pool, {interpolation}{note}"
    return peer("opencv", "resize", label, "tar", source=source, interpolation=interpolation, **args)


def _resized(name: str, title: str, source: Input, goals: list[Versus]) -> Row:
    floor = Job("bare decode", "floors:decode", {"source": source, "shorter": 256})
    return Row(name, title, count_of(source), build("Resized", source=source), goals, "resized", floor)


def _resize(source: Input) -> Row:
    flags = ["--resize", "256", "--quality", "90"]
    goals = [
        Versus(_opencv(source, " (aliases)", "INTER_LINEAR"), 1.2),
        Versus(_opencv(source, "", "INTER_AREA"), 1.2),
        Versus(peer("pillow", "resize", "Pillow pool", "tar", source=source), 2),
        also(peer("im2rec", "photos", "im2rec (aliases)", "recordio", source=source, flags=flags)),
    ]
    return _resized("resize", "{count} JPEGs of 110 kB to shorter side 256", source, goals)


def _camera(source: Input) -> Row:
    goals = [
        Versus(_opencv(source, " (aliases)", "INTER_LINEAR"), 2.5),
        Versus(_opencv(source, ", decoding at 1/4", "INTER_AREA", mode="IMREAD_REDUCED_COLOR_4")),
        also(_opencv(source, "", "INTER_AREA"), 2.5),
        also(peer("pillow", "resize", "Pillow pool", "tar", source=source)),
        also(peer("pillow", "resize", "Pillow pool, draft mode", "tar", source=source, draft=True)),
    ]
    return _resized("camera", "{count} JPEGs of 6 megapixels to shorter side 256", source, goals)


def _parquet(kind: str, title: str, source: Input, floor: Job, others: list[Versus]) -> Iterator[Row]:
    tfx = peer("tfx", "rows", "tfx-bsl", "tfrecord", source=source)
    loop = replace(peer("tf-writer", "rows", _LOOP, "tfrecord", source=source, kind=kind), slow=True)
    mosaic = peer("mosaic", "rows", "Mosaic, own format", "own", source=source, kind=kind)
    orders = {
        "shuffled": ("Rows", [Versus(tfx, 1.5), Versus(loop, 2.5), also(mosaic), *others]),
        "unshuffled": ("RowsInOrder", [Versus(tfx, 2), Versus(loop, 2.5)]),
    }
    for order, (builder, goals) in orders.items():
        ours = build(builder, source=source)
        yield Row(f"{kind}-{order}", f"{title} to TFRecord, {order}", count_of(source), ours, goals, kind, floor)


def _parquet_floor(source: Input) -> Job:
    return Job("bare Parquet read", "floors:parquet", {"source": source})


def _tokens(source: Input) -> Iterator[Row]:
    title, floor = "{count} rows of three token lists", _parquet_floor(source)
    litdata = peer("litdata", "tokens", "LitData, own format", "own", source=source)
    yield from _parquet("tokens", title, source, floor, [also(litdata)])
    loop = replace(peer("webdataset", "tokens", "webdataset loop", "tar", source=source), slow=True)
    ours = build("Rows", "tar", source=source)
    yield Row("tokens-tar", f"{title} to tar", count_of(source), ours, [Versus(loop, 2)], "tokens", floor)


def _table(source: Input) -> Iterator[Row]:
    yield from _parquet("table", "{count} rows of 12 scalars", source, _parquet_floor(source), [])


def _functions(numbers: Input) -> Iterator[Row]:
    count = count_of(numbers)
    for name, what, builder, args in [
        ("generate", "a generator", "Generated", {"count": count}),
        ("map", "`Map`", "Mapped", {"source": numbers}),
    ]:
        goals = [Versus(peer("tf-writer", builder.lower(), _LOOP, "tfrecord", **args), 2)]
        title = f"{{count}} small records from {what}"
        yield Row(f"function-{name}", title, count, build(builder, **args), goals, "generated")


def _small(source: Input) -> Iterator[Row]:
    count = count_of(source)
    pack = Job("pack", ("pack", source, "--out", "{out}", "--name", "bench"), reader="outputs:tfrecord")
    yield Row("small-pack", "`pack` of {count} photos", count, pack, [Under("seconds", 2.5)], "photos")
    yield Row("small-help", "`--help`", 0, Job("help", ("--help",)), [Under("seconds", 0.4)])
    info = Job("info", ("info", built("Photos", source=source) / "bench"))
    yield Row("small-info", "`info` on {count} photos", count, info, [Under("seconds", 0.4)])
