"""A `tf.data.Dataset` with the types and shapes that Keras needs."""

import copy
import ctypes
import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from beam_shards.errors import UsageError, import_extra
from beam_shards.features.audio import Audio
from beam_shards.features.base import Feature
from beam_shards.features.label import ClassLabel
from beam_shards.features.structured import Json
from beam_shards.features.tensor import Tensor
from beam_shards.features.text import Bytes, Text
from beam_shards.features.time import Timestamp
from beam_shards.ragged import Ragged
from beam_shards.reader.adapters.epochs import Epochs
from beam_shards.reader.decode import stack_columns
from beam_shards.reader.readable import BatchOptions, Readable

tf = import_extra("tensorflow", "tf")

_PROBES = 8
_ALIGNMENT = 64
_LARGE_BYTES = 128 << 10
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def to_tf(dataset: Readable, options: BatchOptions) -> Any:
    # Lists are turned into tensors before x and y are parted, so that each field is known by its name.
    whole = dataclasses.replace(options, x_keys=None, y_keys=None)
    source = copy.copy(dataset)
    source.decoder = dataset.decoder.for_batches(options)
    features = source.decoder.features_after(source.schema)

    def convert(batch: Any) -> Any:
        if options.collate:
            return _collated(batch)
        return options.arrange(_to_arrays(batch, features, options, source.decoder.media))

    probing = dataclasses.replace(whole, batch_size=1, shuffle=False, rank=0, world_size=1, steps=None)
    probes = [convert(batch) for batch in itertools.islice(source.make_batches(probing), _PROBES)]
    if not probes:
        raise UsageError("there is no example to learn the types from; check the slice")
    signature = _signature(probes, options, features)
    epochs = Epochs(source.make_batches(whole))

    def generate() -> Iterator[Any]:
        _keep_freed_memory_again()
        epochs.begin_pass()
        batches = epochs.batches
        for batch in batches.take(batches.step, 1, threads=True):
            batches.step += 1
            if batch is not None:
                yield tf.nest.map_structure(_aligned, convert(batch))
        epochs.end_pass()

    result = tf.data.Dataset.from_generator(generate, output_signature=signature)
    if epochs.batches.steps is not None and dataset.on_error == "raise":
        result = result.apply(tf.data.experimental.assert_cardinality(len(epochs.batches)))
    return result


def _keep_freed_memory_again() -> None:
    """Set by hand the bounds that `keep_freed_memory` leads glibc to.

    TensorFlow's generator lowers one of them for the whole process. Each image would then be faulted in anew, which
    takes longer than decoding it.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _aligned(array: Any) -> Any:
    """Return an array that TensorFlow takes as it is. Its own large copies fragment the heap, which then grows."""
    if array.nbytes < _LARGE_BYTES or array.dtype.hasobject or not array.ctypes.data % _ALIGNMENT:
        return array
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    out = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    out[...] = array
    return out


def _collated(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _collated(value) for name, value in batch.items()}
    return tuple(map(_collated, batch)) if isinstance(batch, tuple) else np.asarray(batch)


def _to_arrays(batch: dict[str, Any], features: Mapping[str, Feature], options: BatchOptions, media: bool) -> Any:
    """A tensor has no None: a missing value becomes zeros or "", and `<field>_present` tells which."""
    arrays = {}
    for name, values in batch.items():
        feature = features.get(name)
        if isinstance(values, list) and (getattr(feature, "optional", False) or any(v is None for v in values)):
            arrays[f"{name}_present"] = np.array([value is not None for value in values])
            blank = _blank(feature, values, media)
            required = {name: dataclasses.replace(feature, optional=False)} if feature else {}
            parts = stack_columns(required, {name: [blank if v is None else v for v in values]}, options)
        else:
            parts = {name: values}
        for part, column in parts.items():
            if isinstance(column, list):
                column = _strings(column, feature)
            arrays[part] = column.view(np.int64) if column.dtype.kind == "M" else column
    return arrays


def _blank(feature: Feature | None, values: list[Any], media: bool) -> Any:
    numbers = feature.ids if isinstance(feature, ClassLabel) else feature
    if isinstance(numbers, Tensor):
        shape = [size or 0 for size in numbers.shape]
        return (
            np.full(shape, "", object)[()]
            if numbers.dtype in ("string", "bytes")
            else np.zeros(shape, numbers.dtype)[()]
        )
    if isinstance(feature, Timestamp):
        return feature.decode(Ragged.of_rows(np.zeros(1, np.int64)))[0]
    if isinstance(feature, Json):
        return {}
    other = next((value for value in values if value is not None), None)
    if isinstance(feature, Text | Bytes) or isinstance(other, str | bytes) or not media:
        return ""
    if isinstance(feature, Audio):
        return np.zeros((0, other[0].shape[1] if other else 1), np.float32), 0
    return np.zeros_like(other) if other is not None else np.zeros((0, 0, 3), np.uint8)


def _strings(values: list[Any], feature: Feature | None) -> Any:
    if isinstance(feature, Json):
        return np.array(feature.encode(values)[0].to_bytes(), object)
    if all(isinstance(value, np.ndarray) for value in values):
        out = np.full((len(values), *np.max([value.shape for value in values], axis=0)), "", object)
        for slot, value in zip(out, values, strict=True):
            slot[tuple(map(slice, value.shape))] = value
        return out
    return np.array([v if isinstance(v, str | bytes) else json.dumps(v, default=str) for v in values], object)


def _signature(probes: list[Any], options: BatchOptions, features: Mapping[str, Feature]) -> Any:
    """A size is fixed if it is the same in all the probes, and the field is neither padded nor optional."""

    def specify(path: tuple[Any, ...], *arrays: Any) -> Any:
        bare = (options.x_keys, options.y_keys)[path[0] if path and isinstance(path[0], int) else 0]
        name = path[-1] if path and isinstance(path[-1], str) else bare
        feature = features.get(name) if isinstance(name, str) else None
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(a.shape for a in arrays), strict=True)]
        numbers = feature.ids if isinstance(feature, ClassLabel) else feature
        if isinstance(numbers, Tensor) and len(numbers.shape) == len(shape) - 1:
            free = numbers.free_axes
        elif options.collate or getattr(feature, "optional", False):
            free = list(range(len(shape) - 1))
        else:
            free = [0] * (len(shape) == 2 or isinstance(feature, Audio))
        shape = [None if axis - 1 in free else size for axis, size in enumerate(shape)]
        full = options.drop_remainder and not options.collate
        shape[:1] = [options.batch_size if full else None][: len(shape)]
        return tf.TensorSpec(shape, tf.string if arrays[0].dtype.kind in "OUS" else tf.as_dtype(arrays[0].dtype))

    def walk(path: tuple[Any, ...], items: list[Any]) -> Any:
        if isinstance(items[0], dict):
            return {name: walk((*path, name), [item[name] for item in items]) for name in items[0]}
        if isinstance(items[0], tuple):
            return tuple(walk((*path, place), list(parts)) for place, parts in enumerate(zip(*items, strict=True)))
        return specify(path, *items)

    return walk((), probes)
