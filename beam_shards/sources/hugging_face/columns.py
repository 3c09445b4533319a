"""Turn the library's columns into ours: `prepare` where the dataset lies, and `finish` in a worker."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from beam_shards.errors import import_extra
from beam_shards.features.audio import Audio
from beam_shards.features.base import Feature, Values
from beam_shards.features.image import Image
from beam_shards.features.infer import from_arrow
from beam_shards.features.label import ClassLabel
from beam_shards.features.structured import Json, Nested
from beam_shards.features.tensor import Tensor
from beam_shards.features.text import Bytes
from beam_shards.sources.arrow import plain_column

Layout = Any
"""Where a value has parts that Arrow does not hold as they are meant: "file" (its bytes or its path),
"json" (its text), a list of one layout, a dict of layouts, or None if it has none."""

_MEDIA: dict[str, type[Feature]] = {"Image": Image, "Audio": Audio}
_NO_LABEL = -1


def layout_of(feature: Any) -> Layout:
    if isinstance(feature, dict):
        return {name: layout for name, inner in feature.items() if (layout := layout_of(inner))} or None
    if hasattr(feature, "feature"):
        return (layout := layout_of(feature.feature)) and [layout]
    return "file" if hasattr(feature, "embed_storage") else "json" if type(feature).__name__ == "Json" else None


def has_files(layout: Layout) -> bool:
    inner = layout.values() if isinstance(layout, dict) else layout if isinstance(layout, list) else ()
    return layout == "file" or any(map(has_files, inner))


def _mapped(value: Any, layout: Layout, change: Callable[[Any, str], Any]) -> Any:
    if value is None or layout is None:
        return value
    if isinstance(layout, dict):
        return {name: _mapped(inner, layout.get(name), change) for name, inner in value.items()}
    return [_mapped(item, layout[0], change) for item in value] if isinstance(layout, list) else change(value, layout)


def _names(feature: Any) -> list[str] | None:
    return list(map(str, feature.names)) if type(feature).__name__ == "ClassLabel" else None


def _has_unlabelled(ids: Any) -> bool:
    return pc.min(ids).as_py() == _NO_LABEL  # type: ignore[no-any-return]


def hint(feature: Any, column: Any) -> Feature | None:
    """Return our feature for one of the library's, given the whole column."""
    optional, layout = bool(column.null_count), layout_of(feature)
    if names := _names(feature):
        return ClassLabel(names, optional=optional or _has_unlabelled(column))
    if (names := _names(getattr(feature, "feature", None))) and not _has_unlabelled(pc.list_flatten(column)):
        return ClassLabel(names, many=True, optional=optional)
    if layout == "file":
        return _MEDIA.get(type(feature).__name__, Bytes)(optional=optional)
    if layout == "json":  # JSON's own null is a missing value to us, and shows only when parsed.
        return Json(optional=True)
    if layout:
        return Nested(optional=optional)
    if hasattr(feature, "shape"):
        return Tensor(feature.dtype, feature.shape, optional=optional)
    return from_arrow(column.type, optional)


def prepare(column: Any, feature: Any, declared: Feature | None, token: Any) -> Any:
    """Return a column that can be read without the library, and without the files that it names."""
    layout = layout_of(feature)
    if names := _names(feature):
        column = pc.if_else(pc.equal(column, _NO_LABEL), None, column)
        # With a table of its own, the dataset keeps each example's class and not its id.
        if isinstance(declared, ClassLabel) and declared.names != names and {*names} <= {*(declared.names or names)}:
            return pa.array(names).take(column)
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    if not has_files(layout) or (layout == "file" and not column.field("bytes").null_count):
        return column
    datasets = import_extra("datasets", "hf")

    def embed(value: Any, kind: str) -> Any:
        if kind != "file" or value["bytes"] is not None or not value["path"]:
            return value
        config = datasets.DownloadConfig(token=token)
        try:  # The library's own `open`, since a path may lead into a zip or to the Hub.
            with datasets.utils.file_utils.xopen(value["path"], "rb", download_config=config) as file:
                return {**value, "bytes": file.read()}
        except (FileNotFoundError, IsADirectoryError):
            return value

    return pa.array([_mapped(value, layout, embed) for value in column.to_pylist()], column.type)


def finish(column: Any, layout: Layout) -> tuple[Values, dict[int, str]]:
    """Return a prepared column's values, and what is wrong with each row that has none."""
    if layout is None:
        return plain_column(column), {}
    values, faults = column.to_pylist(), {}
    for row, value in enumerate(values):
        try:
            values[row] = _mapped(value, layout, _meant)
        except FileNotFoundError as error:
            faults[row] = f"names the file {error}, which does not exist; restore it, or filter the row out"
        except (ValueError, RecursionError) as error:
            faults[row] = f"is not valid JSON ({error}); repair it"
    return values, faults


def _meant(value: Any, kind: str) -> Any:
    if kind == "json":
        return json.loads(value)
    if value["bytes"] is None and value["path"]:
        raise FileNotFoundError(value["path"])
    return value["bytes"]
