"""Work out a likely builder for some data, from its listing and its first examples."""

import dataclasses
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from beam_shards import storage
from beam_shards.builder import Builder
from beam_shards.cli.detect import Call, detect, tables_in
from beam_shards.engine.preview import Preview, preview
from beam_shards.errors import Error
from beam_shards.features.base import Feature
from beam_shards.features.image import Image, Mask
from beam_shards.features.label import ClassLabel
from beam_shards.features.text import Text
from beam_shards.sources.base import Context
from beam_shards.sources.table import is_table
from beam_shards.storage.listing import find
from beam_shards.storage.urls import is_web

_ROWS = 1000
_NAMES_TRIED = 8
_MOST_TABLES = 20  # More than so many beside images are one for each image.
_MOST_FOLDERS = 100
_LABEL = re.compile(
    r"(.*[\W_])?(label|class|category|target|sentiment|species|breed|genre|intent|topic)(_?name)?", re.I
)
_MASK = re.compile(r"(.*[\W_])?(mask|seg|segmentation)(_path|_file)?(\.png)?", re.I)
_FILE_NAME = re.compile(r"[^\n\0]{1,240}\.[A-Za-z]\w{1,4}")


class Draft(NamedTuple):
    """`given` is the path as the user wrote it."""

    given: str
    calls: dict[str, Call]
    features: dict[str, Feature]


def draft_builder(given: str) -> Draft:
    calls = _tables_beside_media(given, found := detect(given)) or _with_named_files(found)
    first = next(iter(calls.values()))
    features = dict(_preview(calls, 1).schema)
    known = first.source().open(Context()).hints()
    rows = _preview(calls, _ROWS, files=False) if first.kind == "Table" else []
    partial = {field for call in calls.values() for field in call.partial}
    for name, feature in features.items():
        values = [row.get(name) for row in rows]
        if isinstance(feature, ClassLabel):  # The preview has seen only some of the names, unless the source has all.
            feature = dataclasses.replace(feature, names=getattr(known.get(name), "names", None))
        elif isinstance(feature, Text) and _LABEL.fullmatch(name) and _are_classes(values):
            feature = ClassLabel()
        elif type(feature) is Image and _MASK.fullmatch(name) and feature.extension == "png" and first.kind != "Shards":
            feature = Mask()
        missing = name in partial or None in values or ("" in values and name in first.arguments.get("files", ()))
        features[name] = dataclasses.replace(feature, optional=features[name].optional or missing)
    return Draft(given, calls, features | ({"label": ClassLabel()} if first.by_class else {}))


def _preview(calls: Mapping[str, Call], count: int, files: bool = True) -> Preview:
    class Drafted(Builder):
        pass

    sources = {split: (call if files else call._replace(arguments={})).source() for split, call in calls.items()}
    # Bad examples are for the build to report.
    return preview(Drafted(sources=sources, max_rejects="100%"), count, decode=False)


def _are_classes(values: list[Any]) -> bool:
    names = {value for value in values if value is not None}
    return 0 < len(names) <= max(len(values) // 2, 10) and all(len(name) <= 80 for name in names)


def _tables_beside_media(given: str, found: dict[str, Call]) -> dict[str, Call] | None:
    """Prefer a table that names the images or sounds of a folder, since it knows more of them."""
    first, path = next(iter(found.values())), storage.normalize(given)
    if first.kind not in ("ImageFolder", "FileGroups") or len(first.arguments) > 1 or is_web(path):
        return None
    tables = [name for name in storage.at(path).children(path) if is_table(name) and not name.endswith(".lst")]
    if not 0 < len(tables) <= _MOST_TABLES:
        return None
    try:
        calls = _with_named_files(tables_in(given, tables))
    except Error:  # A stray file that only looks like a table.
        return None
    return calls if all(call.arguments for call in calls.values()) else None


def _with_named_files(calls: dict[str, Call]) -> dict[str, Call]:
    """Give tables `files=` for each column that names existing files in every split."""
    if any(call.kind != "Table" or is_web(call.path) for call in calls.values()):
        return calls
    roots = {split: dict(_file_columns(call)) for split, call in calls.items()}
    columns = [name for name in next(iter(roots.values())) if all(name in found for found in roots.values())]
    return {
        split: call._replace(arguments={"files": {name: roots[split][name] for name in columns}} if columns else {})
        for split, call in calls.items()
    }


def _file_columns(call: Call) -> Iterator[tuple[str, str]]:
    rows = _preview({"train": call}, _ROWS)
    for column in (name for name, feature in rows.schema.items() if isinstance(feature, Text)):
        names = [row[column].replace("\\", "/") for row in rows if row[column]]
        tried = names[:: max(len(names) // _NAMES_TRIED, 1)]
        if tried and all(map(_FILE_NAME.fullmatch, tried)) and (root := _root_of(tried, names, call.path)):
            yield column, root


def _root_of(tried: list[str], names: list[str], table: str) -> str | None:
    """Return the folder in which most of the names tried are files: the table's own, or one near it."""
    if any(storage.is_remote(name) or ".." in name.split("/") for name in names):
        return None
    if all(name.startswith("/") for name in names):
        common = posixpath.commonpath([posixpath.dirname(name) for name in names])
        return common if common != "/" and 2 * sum(map(os.path.isfile, tried)) > len(tried) else None
    for folder in _folders_near(table):
        path = storage.normalize(folder)
        if 2 * sum(storage.at(path).exists(storage.join(path, name)) for name in tried) > len(tried):
            return folder
    return None


def _folders_near(table: str) -> Iterator[str]:
    path = storage.normalize(table)
    own = table.rstrip("/") if find(path).root == path else posixpath.dirname(table) or "."
    folders, store = [own], storage.at(path)
    for folder in folders:  # Breadth first, as the list grows.
        yield folder
        inner = [name for name in store.children(storage.normalize(folder)) if "." not in name]
        folders += [posixpath.join(folder, name).removeprefix("./") for name in inner][: _MOST_FOLDERS - len(folders)]
    if not storage.is_remote(path):
        yield from (os.path.normpath(os.path.join(own, "..")), ".")
