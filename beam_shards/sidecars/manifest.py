"""The manifest, and the layout of a dataset's folder. docs/format.md is the specification."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import google_crc32c

from beam_shards import storage
from beam_shards.errors import CorruptDataError, NotFoundError, VersionError

FORMAT_VERSION = 1
MAGIC = "beam_shards"

MANIFEST = "manifest.json"
SCHEMA = "schema.json"
INDEX = "index"
BUILD = "build/build.json"
REJECTED = "build/rejected.jsonl"


class File(TypedDict):
    path: str
    size: int
    crc32c: int


class Shard(TypedDict):
    """`files` has the index under "index", each format's shard under its name, and their companions."""

    records: int
    files: dict[str, File]


class Counts(TypedDict):
    read: int
    made: int
    filtered: int
    rejected: int
    written: int


class Split(TypedDict):
    counts: Counts
    shuffled: bool
    statistics: dict[str, Any]
    shards: list[Shard]


class Manifest(TypedDict):
    format: str
    format_version: int
    name: str
    version: str
    digest: str
    trial: int | None
    sinks: list[dict[str, Any]]
    splits: dict[str, Split]
    sidecars: list[File]


class Version(NamedTuple):
    """A published version: its folder and its manifest."""

    path: str
    manifest: Manifest


def describe_file(path: str, data: bytes) -> File:
    return {"path": path, "size": len(data), "crc32c": google_crc32c.value(data)}


def all_files(manifest: Manifest) -> Iterator[File]:
    yield from manifest["sidecars"]
    for split in manifest["splits"].values():
        for shard in split["shards"]:
            yield from shard["files"].values()


def to_json_bytes(document: Any) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"


def read_manifest(store: storage.Store, folder: str) -> Manifest | None:
    """Return the manifest in a version's folder, or None if ours is not there."""
    path = storage.join(folder, MANIFEST)
    try:
        data = store.read(path)
    except NotFoundError:
        return None
    try:
        manifest: Manifest = json.loads(data)
        if not isinstance(manifest, dict) or (manifest.get("format") != MAGIC and "format_version" not in manifest):
            return None
        if manifest["format_version"] > FORMAT_VERSION:
            raise VersionError(
                f"{folder} is in format version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade beam_shards"
            )
        if any(re.search(r"^/|(^|/)\.\.(/|$)", file["path"]) for file in all_files(manifest)):
            raise ValueError("it names a file outside its folder")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorruptDataError(f"{path} is damaged ({error!r}); copy or build the version again") from None
    return manifest


def read_checked(store: storage.Store, folder: str, file: File) -> bytes:
    """Return a file that the manifest lists, if it is what was written."""
    path = storage.join(folder, file["path"])
    try:
        data = store.read(path)
    except NotFoundError:
        raise damaged(path, "is missing") from None
    if describe_file(file["path"], data) != file:
        raise damaged(path, "is not the file that the manifest lists")
    return data


def read_schema(store: storage.Store, version: Version) -> dict[str, Any]:
    file = next(file for file in version.manifest["sidecars"] if file["path"] == SCHEMA)
    document: dict[str, Any] = json.loads(read_checked(store, version.path, file))
    return document


def read_provenance(store: storage.Store, folder: str) -> dict[str, Any]:
    """Return the record of how a version was built; nothing if its `build` folder was not copied with it."""
    try:
        record: dict[str, Any] = json.loads(store.read(storage.join(folder, BUILD)))
    except (NotFoundError, ValueError):
        return {}
    return record


def damaged(path: str, problem: str) -> CorruptDataError:
    return CorruptDataError(f"{storage.redact(path)} {problem}; copy or build the dataset again")


def version_order(version: str) -> tuple[Any, ...]:
    """A sort key by which 1.10 is above 1.9, and 2.0 above 2.0-rc1."""
    release, rest = re.match(r"v?((?:\d+\.?)*)(.*)", version, re.DOTALL).groups()  # type: ignore[union-attr]
    tail = [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", rest)]
    return [int(number) for number in re.findall(r"\d+", release)], not rest, tail


def list_versions(store: storage.Store, folder: str) -> Iterator[Version]:
    """Yield the versions in a dataset's folder, highest first."""
    names = [name for name in store.children(folder) if re.fullmatch(r"\w[\w.+-]*", name)]
    if sum(name.endswith((".tar", ".tfrecord", ".tfrec", ".rec", ".gz", ".jpg")) for name in names) > 100:
        return  # A folder of somebody's files: asking each for a manifest would take long on an object store.
    for name in sorted(names, key=version_order, reverse=True):
        if manifest := read_manifest(store, storage.join(folder, name)):
            yield Version(storage.join(folder, name), manifest)


def find_version(store: storage.Store, path: str) -> Version | None:
    """Return the version at `path`, or else the highest below it. A trial yields to any full build."""
    if manifest := read_manifest(store, path):
        return Version(path, manifest)
    trial = None
    for version in () if path.startswith("http") else list_versions(store, path):
        if version.manifest["trial"] is None:
            return version
        trial = trial or version
    return trial
