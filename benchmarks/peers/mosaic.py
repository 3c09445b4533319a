"""MosaicML Streaming, in its own MDS files: a writer a task, then one merged index."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from streaming import LocalDataset, MDSWriter
from streaming.base.util import merge_index

from benchmarks import parallel
from benchmarks.examples import KINDS, Epochs, padded_batches, shuffled
from benchmarks.parallel import Photo, RowGroup

_ENCODINGS = {"bytes": "bytes", "int": "int", "float": "float32", "text": "str", "ints": "ndarray:int32"}


def photos(source: str, out: str) -> None:
    _run("photos", partial(map, Photo.example), parallel.photo_shards(source), out)


def rows(source: str, kind: str, out: str) -> None:
    _run(kind, RowGroup.arrays if kind == "tokens" else RowGroup.lists, parallel.row_groups(source), out)


def in_order(source: str, kind: str) -> Epochs:
    dataset = _open(source)
    return Epochs(lambda _: map(dataset.get_item, range(len(dataset))))


def by_index(source: str, kind: str) -> Epochs:
    dataset = _open(source)
    return Epochs(lambda epoch: map(dataset.get_item, shuffled(len(dataset), epoch)))


def padded(source: str, kind: str) -> Epochs:
    examples = by_index(source, kind).epoch
    return Epochs(lambda epoch: padded_batches(examples(epoch)), batched=True)


def _open(source: str) -> LocalDataset:
    # For files on a local disk this is faster than StreamingDataset, which locks and tracks downloads.
    return LocalDataset(source)


def _run(kind: str, examples: Callable[..., Any], parts: Iterable[Any], out: str) -> None:
    parallel.write_shards(partial(_write, kind, examples), parts, out)
    merge_index(out, keep_local=True)


def _write(kind: str, examples: Callable[..., Any], path: str, part: Any) -> None:
    columns = {name: _ENCODINGS[type_] for name, type_ in KINDS[kind].items()}
    with MDSWriter(out=path, columns=columns) as writer:
        for example in examples(part):
            writer.write(example)
