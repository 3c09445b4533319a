"""webdataset: its writer in a process pool, and its stock reader."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import webdataset

from benchmarks import parallel
from benchmarks.examples import BATCH_SIZE, Epochs
from benchmarks.outputs import shards
from benchmarks.parallel import Photo, RowGroup


def photos(source: str, out: str) -> None:
    parts = parallel.photo_shards(source)
    parallel.write_shards(_write_photos, parts, out, ".tar")
    Path(out, "shards.txt").write_text(str(len(parts)))


def tokens(source: str, out: str) -> None:
    parallel.write_shards(_write_rows, parallel.row_groups(source), out, ".tar")


def in_order(source: str, kind: str) -> Epochs:
    dataset = webdataset.WebDataset(shards(source, "*.tar"), shardshuffle=False)
    return Epochs(lambda _: map(_undecoded, dataset))


def decoded(source: str, kind: str) -> Epochs:
    dataset = _shuffled(shards(source, "*.tar")).decode("rgb8").to_tuple("image.jpg", "label.cls")
    batches = dataset.batched(BATCH_SIZE)

    def epoch(_: int) -> Iterator[dict[str, Any]]:
        return ({"image": images, "label": labels} for images, labels in batches)

    return Epochs(epoch, batched=True)


def remote(source: str, kind: str) -> Epochs:
    """Stream the shards that `photos` wrote, numbered from zero, from a web server."""
    count = int(urlopen(f"{source}/shards.txt").read())
    dataset = _shuffled([f"{source}/train-{number:05}.tar" for number in range(count)])
    return Epochs(lambda _: map(_undecoded, dataset))


def _shuffled(paths: list[str]) -> webdataset.WebDataset:
    return webdataset.WebDataset(paths, shardshuffle=len(paths)).shuffle(1000)


def _undecoded(sample: dict[str, Any]) -> dict[str, Any]:
    return {"image": sample["image.jpg"], "label": int(sample["label.cls"])}


def _writer(path: str) -> webdataset.TarWriter:
    # The default time is a float, which costs each member a second header.
    return webdataset.TarWriter(path, mtime=1)


def _write_photos(path: str, photos: list[Photo]) -> None:
    with _writer(path) as writer:
        for photo in photos:
            writer.write({"__key__": photo.key, "image.jpg": photo.read(), "label.cls": photo.label})


def _write_rows(path: str, group: RowGroup) -> None:
    with _writer(path) as writer:
        for number, row in enumerate(group.arrays()):
            writer.write({"__key__": str(number), **{f"{name}.npy": values for name, values in row.items()}})
