"""Check every byte of a version against its manifest and its indexes."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from beam_shards import storage
from beam_shards.audit.leaks import Leak, find_leaks
from beam_shards.batch import BATCH_BYTES
from beam_shards.errors import CorruptDataError, NotFoundError
from beam_shards.formats.records import digest_of, digest_terms
from beam_shards.loading import open_split, open_version
from beam_shards.prefetch import map_ahead, usable_cores
from beam_shards.reader.records.base import Skipped
from beam_shards.reader.records.shard import measure
from beam_shards.reader.records.split import SplitReader
from beam_shards.sidecars.manifest import File, Version, all_files


class Problem(TypedDict):
    """A file that is not as it was written, and the keys of the records that are harmed."""

    path: str
    problem: str
    keys: list[str]


@dataclass
class Verdict:
    path: str
    files: int
    bytes: int
    records: int
    problems: list[Problem]
    leaks: list[Leak]

    @property
    def ok(self) -> bool:
        """Whether every byte is right. Leaks are worth a look, but they are not damage."""
        return not self.problems


def verify(path: storage.PathLike, on_progress: Callable[[int, int], object] = max) -> Verdict:
    """Read all of a version, in parallel. `on_progress` is told the bytes done and the total."""
    store, version = open_version(path)
    manifest, files = version.manifest, list(all_files(version.manifest))
    total, done, problems = sum(file["size"] for file in files), 0, {}
    threads = 8 if storage.is_remote(version.path) else usable_cores()
    for file, problem in zip(files, map_ahead(functools.partial(_check, store, version), files, threads), strict=True):
        on_progress(done := done + file["size"], total)
        if problem:
            problems[file["path"]] = Problem(path=file["path"], problem=problem, keys=[])
    leaks: list[Leak] = []
    try:
        splits = {name: open_split(store, version, name) for name in manifest["splits"]}
        for name, split in manifest["splits"].items():
            for number, shard in enumerate(split["shards"]):
                for sink in manifest["sinks"]:
                    if found := problems.get(shard["files"][sink["type"]]["path"]):
                        found["keys"] = list(_harmed_keys(open_split(store, version, name, sink["type"]), number))
        leaks = find_leaks(splits)
        terms = {name: _digest_terms(reader) for name, reader in splits.items()}
        counted = all(len(splits[name]) == s["counts"]["written"] for name, s in manifest["splits"].items())
        if not counted or digest_of(next(iter(splits.values())).schema, terms) != manifest["digest"]:
            raise CorruptDataError("its counts or its digest do not match the indexes")
    except (CorruptDataError, ValueError) as error:
        if not problems:  # Otherwise this follows from a file that is already named.
            problems[""] = Problem(path="manifest.json", problem=str(error), keys=[])
    records = sum(split["counts"]["written"] for split in manifest["splits"].values())
    return Verdict(storage.redact(version.path), len(files), total, records, list(problems.values()), leaks)


def _check(store: storage.Store, version: Version, file: File) -> str | None:
    try:
        size, crc = measure(store, storage.join(version.path, file["path"]))
    except NotFoundError:
        return "is missing"
    if size != file["size"]:
        return f"has {size:,} bytes, not {file['size']:,}"
    return None if crc == file["crc32c"] else "has the wrong checksum"


def _harmed_keys(reader: SplitReader, number: int) -> Iterator[str]:
    """Yield the keys of a shard's bad records, as far as its index can still tell them."""
    try:
        keys = reader.read_index(number)[1].to_texts()
    except CorruptDataError:
        return
    first, step = int(reader.shard_starts[number]), max(BATCH_BYTES // reader.record_bytes, 1)
    for row in range(0, len(keys), step):
        skipped: list[Skipped] = []
        reader.read(first + np.arange(row, min(row + step, len(keys))), skipped.extend)
        yield from (keys[entry.position - first] for entry in skipped)


def _digest_terms(reader: SplitReader) -> list[list[int]]:
    indexes = map(reader.read_index, range(len(reader.shards)))
    return [digest_terms(keys, rows["hash"][1:]) for rows, keys in indexes]
