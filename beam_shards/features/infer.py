"""Choose a feature for a field that was not declared."""

import dataclasses
import datetime as dt
import os
from collections import Counter
from typing import Any

import numpy as np
import PIL.Image

from beam_shards.errors import SchemaError
from beam_shards.features.audio import Audio, is_sound
from beam_shards.features.base import Feature
from beam_shards.features.image import Image
from beam_shards.features.npy import MOST_DIMENSIONS
from beam_shards.features.numbers import arrow_dtype, flatten
from beam_shards.features.structured import Json, Nested
from beam_shards.features.tensor import Scalar, Tensor
from beam_shards.features.text import Bytes, Text
from beam_shards.features.time import Date, Timestamp
from beam_shards.media import audio, image
from beam_shards.media.files import file_bytes
from beam_shards.media.picture import Picture


def fits(feature: Feature, values: list[Any]) -> bool:
    return not feature.encode(values)[1]


def from_values(values: list[Any]) -> Feature:
    """Return the feature for a sample. Its first value decides the kind, so a stray one will not fit."""
    present = [value for value in values if value is not None]
    feature = _from_present(present) if present else Nested()
    if isinstance(feature, Tensor) and feature.dtype in ("float16", "float32"):
        widths = (dataclasses.replace(feature, dtype=dtype, rounds=False) for dtype in (feature.dtype, "float32"))
        narrow = next((each.dtype for each in widths if fits(each, present)), "float64")
        feature = dataclasses.replace(feature, dtype=narrow)
    return dataclasses.replace(feature, optional=len(present) < len(values))


def from_content(contents: list[bytes]) -> Feature:
    """Return `Image` or `Audio` if that is what these files most often begin like, else `Bytes`."""
    candidates: list[Feature] = [Image(), Audio(), Bytes()]
    kinds = Counter(0 if image.sniff(data) else 1 if audio.sniff(data) else 2 for data in contents)
    return candidates[max(sorted(kinds), key=kinds.__getitem__, default=2)]


def _from_present(values: list[Any]) -> Feature:
    first = values[0]
    if isinstance(first, str):
        return Text()
    if isinstance(first, bytes | bytearray | memoryview | os.PathLike):
        return from_content([data for data in map(_content, values) if data is not None])
    if isinstance(first, PIL.Image.Image | Picture):
        deep = any(getattr(value, "mode", "").startswith(("I", "F")) for value in values)
        return Image(None) if deep else Image()
    if is_sound(first):
        return Audio()
    if isinstance(first, dt.datetime):
        zone = getattr(first.tzinfo, "key", "UTC") if first.tzinfo else None
        return Timestamp("ns" if any(getattr(value, "nanosecond", 0) for value in values) else "us", zone)
    if isinstance(first, dt.date):
        return Date()
    if isinstance(first, np.datetime64):
        unit = np.datetime_data(first.dtype)[0]
        return Date() if unit == "D" else Timestamp(unit if unit in ("ms", "us", "ns") else "s")
    if np.isscalar(first) or getattr(first, "ndim", None) == 0:
        if dtype := _leaf_dtype([first] + [value for value in values if isinstance(value, int | float)]):
            return Scalar(dtype)
    elif (hasattr(first, "__array__") or isinstance(first, list | tuple | range)) and (tensor := _tensor(values)):
        return tensor
    return Json() if fits(Json(), values) else Nested()


def _content(value: Any) -> bytes | None:
    try:
        return file_bytes(value)
    except SchemaError:
        return None


def _leaf_dtype(leaves: list[Any]) -> str | None:
    if not leaves:
        return None
    if hasattr(leaves[0], "__array__") and (own := np.asarray(leaves[0]).dtype).kind in "biuf":
        return own.name
    kinds = set(map(type, leaves))
    if kinds <= {bool, int} and int in kinds:
        return "uint64" if max(leaves) >= 2**63 else "int64"
    known: dict[str, set[type]] = {"bool": {bool}, "string": {str, np.str_}, "bytes": {bytes}}
    return next((name for name, types in (known | {"float64": {bool, int, float}}).items() if kinds <= types), None)


def _tensor(values: list[Any]) -> Tensor | None:
    """Return the tensor that holds these lists or arrays, if they are rectangular and of one type."""
    if hasattr(values[0], "__array__") and (first := np.asarray(values[0])).dtype.kind in "biuf":
        shapes = [np.shape(value) for value in values if getattr(value, "ndim", None) == first.ndim]
        shape = [sizes[0] or None if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
        # Whole numbers in a row are mostly tokens, whose length a sample says little about.
        return Tensor(first.dtype.name, [None] if first.ndim == 1 and first.dtype.kind != "f" else shape)
    rows = [value for value in values if hasattr(value, "__array__") or isinstance(value, list | tuple | range)]
    for rank in range(1, MOST_DIMENSIONS + 1):
        try:
            flat, levels = flatten(rows, rank)
        except SchemaError:
            return None
        leaves = list(flat) if isinstance(flat, np.ndarray) else flat.to_pylist()
        if not leaves or not (isinstance(leaves[0], list | tuple) or np.ndim(leaves[0])):
            dtype, inner = _leaf_dtype(leaves), [set(level.tolist()) for level in levels[1:]]
            return Tensor(dtype, [None, *map(min, inner)]) if dtype and all(len(n) == 1 for n in inner) else None
    return None


def from_arrow(kind: Any, optional: bool = False) -> Feature | None:
    """Return the feature that an Arrow type implies. Binary implies none: its content tells."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return from_arrow(kind.value_type, optional)
    if isinstance(kind, pa.FixedShapeTensorType):
        return None
    shape: list[int | None] = []
    leaf = kind
    while hasattr(leaf, "value_field") and None not in shape[1:]:
        shape.append(getattr(leaf, "list_size", None))
        leaf = leaf.value_type
    name = str(leaf)
    dtype = arrow_dtype(leaf) or {"bool": "bool", "string": "string", "large_string": "string"}.get(name)
    if dtype and None not in shape[1:] and 0 not in shape:
        if shape:
            return Tensor(dtype, shape, optional=optional)
        return Text(optional=optional) if dtype == "string" else Scalar(dtype, optional=optional)
    if pa.types.is_timestamp(kind):
        return Timestamp(kind.unit, kind.tz, optional=optional)
    if pa.types.is_date(kind):
        return Date(optional=optional)
    if not shape and name.removeprefix("large_").startswith(("binary", "fixed_size_binary")):
        return None
    return Json(optional=optional) if _json_holds(kind) else Nested(optional=optional)


def _json_holds(kind: Any) -> bool:
    if kind.num_fields:
        return all(_json_holds(kind.field(place).type) for place in range(kind.num_fields))
    return bool(arrow_dtype(kind)) or str(kind) in ("bool", "string", "large_string", "null")
