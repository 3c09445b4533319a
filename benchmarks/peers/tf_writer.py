"""`tf.train.Example` and `TFRecordWriter` in a process pool.

Each example is filled in place, which is over twice as fast as the nested constructors of the tutorial.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks import functions, parallel
from benchmarks.examples import KINDS
from benchmarks.parallel import Photo, RowGroup


def photos(source: str, out: str) -> None:
    _run("photos", partial(map, Photo.example), parallel.photo_shards(source), out)


def rows(source: str, kind: str, out: str) -> None:
    _run(kind, RowGroup.lists, parallel.row_groups(source), out)


def generated(count: int, out: str) -> None:
    _run("generated", functions.records, functions.spans(count), out)


def mapped(source: str, out: str) -> None:
    _run("generated", _described, parallel.row_groups(source), out)


def _described(group: RowGroup) -> Iterable[Mapping[str, Any]]:
    return map(functions.describe, group.lists())


def _run(kind: str, examples: Callable[..., Any], parts: Iterable[Any], out: str) -> None:
    parallel.write_shards(partial(_write, kind, examples), parts, out, ".tfrecord")


def _write(kind: str, examples: Callable[..., Any], path: str, part: Any) -> None:
    fields = list(KINDS[kind].items())
    with tf.io.TFRecordWriter(path) as writer:
        for row in examples(part):
            example = tf.train.Example()
            features = example.features.feature
            for name, type_ in fields:
                if type_ == "int":
                    features[name].int64_list.value.append(row[name])
                elif type_ == "float":
                    features[name].float_list.value.append(row[name])
                elif type_ == "ints":
                    features[name].int64_list.value.extend(row[name])
                else:
                    features[name].bytes_list.value.append(row[name].encode() if type_ == "text" else row[name])
            writer.write(example.SerializeToString())
