"""The first step: find the inputs, see whether there is anything to do, try a sample, and cut the work."""

import itertools
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from beam_shards import storage
from beam_shards.engine import versions
from beam_shards.engine.code import digest
from beam_shards.engine.fingerprint import INPUTS, Fingerprint
from beam_shards.engine.job import Job
from beam_shards.engine.layout import shard_count
from beam_shards.engine.messages import Unit, produce_name
from beam_shards.engine.produce import PIECES, dump_pieces
from beam_shards.engine.reuse import base_labels
from beam_shards.engine.sample import SplitSample, listed_labels, piece_weight, sample
from beam_shards.engine.sift import duplicate_key
from beam_shards.engine.work import PLAN, Work
from beam_shards.errors import UsageError
from beam_shards.features.schema import Schema
from beam_shards.ragged import offsets_of
from beam_shards.sources.base import Catalog, Piece, piece_bytes
from beam_shards.sources.from_beam import FromBeam


class Survey(NamedTuple):
    """What listing alone tells of a job."""

    catalogs: dict[str, Catalog]
    kept_labels: dict[str, list[str]]
    fingerprint: Fingerprint

    @classmethod
    def of(cls, job: Job) -> "Survey":
        catalogs = {name: split.source.open(job.context(name)) for name, split in job.spec.splits.items()}
        kept = base_labels(job.base_path)
        return cls(catalogs, kept, Fingerprint.of(job, catalogs, kept))


def plan(job: Job) -> tuple[Work | None, list[Unit]]:
    """Return the work folder and the units that produce; no folder if the version is up to date."""
    started, survey = time.time(), Survey.of(job)
    if versions.is_built(job, survey.fingerprint):
        return None, []
    work = Work.of(storage.join(job.staging_path, survey.fingerprint.digest), job.id)
    versions.clear_stale_work(job, work)
    scratch = work.at("scratch", os.urandom(4).hex())
    try:
        schema, samples = sample(job, survey.catalogs, f"{scratch}/sample")
    finally:
        work.store.delete_folder(scratch)
    splits: dict[str, Any] = {}
    units: list[Unit] = []
    with work.store.create(work.at(PIECES)) as file:
        offset = 0
        for name, each in samples.items():
            growth, listed = each.growth(schema), listed_labels([each])
            # Files go straight into their shard, unless its labels are not known until all are read.
            direct = each.spec.by_listing and listed.keys() >= schema.open_labels.keys()
            own = []
            for number, pieces in enumerate(_cut(job, each, growth, work.at("chunks", name))):
                data = dump_pieces(each.spec.source, pieces)
                file.write(data)
                args = {"number": number, "pieces": [offset, offset := offset + len(data)]}
                args |= {} if each.spec.source.listed else {"limit": job.limit}
                own.append(
                    Unit("produce", produce_name(name, number), work.path, name, args, sum(map(piece_weight, pieces)))
                )
            units += [] if direct else own
            splits[name] = {
                "direct": direct,
                "units": [[unit.args["pieces"], unit.weight] for unit in own],
                "growth": growth,
                "labels": {field: sorted(names) for field, names in listed.items()},
                "ignored": each.catalog.ignored,
                "recipe": _recipe(job, name, schema, survey.fingerprint),
            }
    work.store.put(work.at(INPUTS), survey.fingerprint.inputs_file())
    document = {"parts": survey.fingerprint.parts, "kept_labels": survey.kept_labels, "started": started}
    work.save(PLAN, {**document, "schema": schema.to_json(), "splits": splits})
    return work, units


def _recipe(job: Job, split: str, schema: Schema, fingerprint: Fingerprint) -> str:
    """A digest of all but the input that shapes a record. A sample that has changed may settle other names."""
    features = {name: {**feature.to_json(), "extension": None} for name, feature in schema.items()}
    return digest(job.code.recipes[split], fingerprint.tools, json.dumps(features))


def _cut(job: Job, each: SplitSample, growth: float, scratch: str) -> Iterable[list[Piece]]:
    """Return the pieces of each unit."""
    if not each.spec.source.listed:
        pieces = each.catalog.pieces(scratch)
        return _grouped(list(pieces)) if job.limit is None else [list(_first(job, each, pieces, job.limit))]
    chosen = np.arange(len(each.listing)) if job.limit is None else np.sort(each.hash_order[: job.limit])
    hashes = each.keys.hashes(job.spec.seed)[chosen]
    by_hash = chosen[hashes.argsort(kind="stable")]
    _refuse_duplicates(each, by_hash, np.sort(hashes))
    shuffled = each.spec.shuffled and each.spec.by_listing
    pieces = [each.listing[place] for place in (by_hash if shuffled else chosen).tolist()]
    if not each.spec.by_listing:
        return _grouped(pieces)
    ends = offsets_of(np.fromiter(map(piece_weight, pieces), np.int64))
    count = shard_count(job.spec, int(ends[-1] * growth), len(pieces), int(ends[-1]))
    if each.spec.transforms:  # A file's size then says little of its record's.
        ends = np.arange(len(ends))
    cuts = ends.searchsorted(np.arange(count) * ends[-1] / count)
    # Move cuts that a huge file brought together apart again, so that no shard is planned empty.
    cuts = np.minimum(np.maximum.accumulate(cuts - np.arange(count)), len(pieces) - count) + np.arange(count)
    return [pieces[start:stop] for start, stop in itertools.pairwise([*cuts.tolist(), len(pieces)])]


def _refuse_duplicates(each: SplitSample, places: Any, hashes: Any) -> None:
    for row in np.flatnonzero(hashes[1:] == hashes[:-1]).tolist():
        twins = [each.listing[place] for place in places[hashes == hashes[row]]]
        for first, second in itertools.combinations(twins, 2):
            if first.key == second.key:
                raise duplicate_key(each.name, str(first.key), [_paths(first.data), _paths(second.data)])


def _paths(data: Any) -> str:
    return (
        _paths(data[1]) if isinstance(data, list) else ", ".join(data.values()) if isinstance(data, Mapping) else data
    )


def _grouped(pieces: list[Piece]) -> Iterator[list[Piece]]:
    most_bytes, size = piece_bytes(sum(map(piece_weight, pieces))), 0
    group: list[Piece] = []
    for piece in pieces:
        if group and size + piece_weight(piece) > most_bytes:
            yield group
            group, size = [], 0
        group.append(piece)
        size += piece_weight(piece)
    yield group


def _first(job: Job, each: SplitSample, pieces: Iterable[Piece], wanted: int) -> Iterator[Piece]:
    """Yield as many pieces as hold so many examples."""
    if isinstance(each.spec.source, FromBeam):
        raise UsageError("--limit cannot stop a FromBeam source; limit the Beam transform instead")
    for piece in pieces:
        yield piece
        for batch in each.spec.source.read([piece], job.context(each.name)):
            wanted -= len(batch) + len(batch.rejects)
            if wanted <= 0:
                return
