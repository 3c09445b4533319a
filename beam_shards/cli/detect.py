"""Tell what kind of data a path holds, and how it divides into splits."""

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import beam_shards
from beam_shards import storage
from beam_shards.errors import InputError
from beam_shards.sidecars.manifest import find_version
from beam_shards.sources.image_folder import is_image
from beam_shards.sources.table import is_table
from beam_shards.storage.listing import File, find

_SPLIT_WORDS = "train|training|val|valid|validation|dev|test|testing|eval|evaluation"
_IN_FILE_NAME = re.compile(rf"(?:^|[-._ ])({_SPLIT_WORDS})(?=[-._ \d]|$)", re.I)
_SHARD = re.compile(r"\.(tfrecords?|tfrec|tar|tgz|rec)(-\d+-of-\d+)?(\.(gz|bz2|xz|zst|z|zlib))?$", re.I)
_KINDS: dict[str, Callable[[str], object]] = {"ImageFolder": is_image, "Shards": _SHARD.search, "Table": is_table}


class Call(NamedTuple):
    """How to declare a source: the name of its class, its path or pattern, and its other arguments."""

    kind: str
    path: str
    arguments: dict[str, Any] = {}

    def source(self, **more: Any) -> Any:
        return getattr(beam_shards, self.kind)(self.path, **self.arguments, **more)


def detect(given: str, output: str | None = None) -> dict[str, Call]:
    """Return each split's source. Paths begin as the user wrote them."""
    path = storage.normalize(given)
    if version := find_version(storage.at(path), path):
        return {name: Call("Shards", given, {"split": name}) for name in version.manifest["splits"]}
    listing = find(path, output=output and storage.normalize(output))
    found = {kind: [file for file in listing.files if matches(file.name)] for kind, matches in _KINDS.items()}
    # Shards come with sidecars that look like tables; a folder of images may hold a stray one of either.
    counts = Counter({kind: len(files) for kind, files in found.items()})
    kind = "Shards" if counts["Shards"] > counts["ImageFolder"] else counts.most_common(1)[0][0]
    if not found[kind]:
        if listing.root != path:  # Files that were named one by one. Shards are known by their content.
            return {"train": Call("Shards", given)}
        raise InputError(
            f"{storage.redact(given)} holds no images, tables or shards, only files such as {listing.files[0].name}; "
            "write a builder with bs.FileGroups, bs.TextLines or bs.Generate"
        )
    splits = _split_paths(kind, found[kind]) if listing.root == path else {}
    return {name: Call(kind, storage.join(given, part)) for name, part in splits.items()} or {
        "train": Call(kind, given)
    }


def _split_paths(kind: str, files: list[File]) -> dict[str, str]:
    """Return the folder or the pattern of each split, if every file is in one."""
    folders = sorted(
        {file.name.partition("/")[0] for file in files}, key=lambda name: ("train" not in name.lower(), name)
    )
    named = [folder for folder in folders if re.fullmatch(rf"({_SPLIT_WORDS})[-_]?(\d*|set|data)", folder, re.I)]
    if named == folders and all("/" in file.name for file in files):
        return {folder.lower(): folder for folder in folders}
    if kind == "ImageFolder":
        if any("train" in folder.lower() for folder in named) and len(named) > 1:
            others = ", ".join(sorted(set(folders) - set(named))[:3])
            raise InputError(
                f"the folders {', '.join(named)} look like splits, but {others} beside them do not; move those away, or write a builder"
            )
        return {}
    groups: dict[str, list[str]] = {}
    for name in (file.name for file in files):
        if "/" in name or len(words := _IN_FILE_NAME.findall(name)) != 1:
            return {}
        groups.setdefault(words[0].lower(), []).append(name)
    return {word: _pattern(groups[word], files) for word in sorted(groups, key=lambda word: "train" not in word)}


def _pattern(names: list[str], files: list[File]) -> str:
    """Return a short pattern that matches these of the files and no others."""
    if len(names) == 1:
        return names[0]
    start, end = (
        os.path.commonprefix(names).rstrip("0123456789"),
        os.path.commonprefix([n[::-1] for n in names])[::-1],
    )
    end = end[end.find(".") :] if "." in end else ""
    matched = [file.name for file in files if file.name.startswith(start) and file.name.endswith(end)]
    return f"{start}*{end}" if matched == names else f"{{{','.join(names)}}}"
