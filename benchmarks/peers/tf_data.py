"""tf.data: interleaved files, and batches parsed on every core."""

from typing import Any

import tensorflow as tf

from benchmarks.examples import BATCH_SIZE, KINDS, Epochs
from benchmarks.outputs import shards

_AUTO = tf.data.AUTOTUNE
_FEATURES = {
    "int": tf.io.FixedLenFeature([], tf.int64),
    "float": tf.io.FixedLenFeature([], tf.float32),
    # Pads each batch as it parses.
    "ints": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
}
_STRING = tf.io.FixedLenFeature([], tf.string)


def in_order(source: str, kind: str) -> Epochs:
    return _epochs(_parse(_records(shards(source, "*.tfrecord*")), kind))


def shuffled(source: str, kind: str) -> Epochs:
    paths = shards(source, "*.tfrecord*")
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    batches = _parse(files.interleave(_records, cycle_length=4, block_length=16).shuffle(1000), kind)
    if kind == "decoded":
        examples = batches.unbatch().map(_decode, num_parallel_calls=_AUTO, deterministic=False)
        batches = examples.batch(BATCH_SIZE)
    return _epochs(batches)


def _records(paths: Any) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(paths, buffer_size=1 << 20)


def _parse(records: tf.data.Dataset, kind: str) -> tf.data.Dataset:
    features = {name: _FEATURES.get(type_, _STRING) for name, type_ in KINDS[kind].items()}
    return records.batch(BATCH_SIZE).map(lambda batch: tf.io.parse_example(batch, features), _AUTO)


def _decode(example: dict[str, Any]) -> dict[str, Any]:
    return {**example, "image": tf.io.decode_jpeg(example["image"], channels=3)}


def _epochs(batches: tf.data.Dataset) -> Epochs:
    ready = batches.prefetch(_AUTO)
    return Epochs(lambda _: ready.as_numpy_iterator(), batched=True)
