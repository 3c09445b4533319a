"""How a version comes to exist, whole or not at all, and what happens when it already does.

A create-only claim lists every file and holds the manifest. From then on anybody can finish the
version: move the files that have not yet moved, write the manifest, and remove the work.
"""

import json
import time
from collections.abc import Sequence
from typing import Any, TypedDict

from beam_shards import storage
from beam_shards.engine.job import Job
from beam_shards.engine.work import PLAN, Work
from beam_shards.errors import NotFoundError, StorageError, VersionError
from beam_shards.formats.registry import FORMATS
from beam_shards.sidecars.manifest import (
    INDEX,
    MANIFEST,
    Manifest,
    read_provenance,
    to_json_bytes,
)

Move = tuple[str, str, int]
"""A file in the work folder, its path in the version, and its size."""

_CLAIM = "claim.json"
_ABANDONED_SECONDS = 7 * 24 * 3600


class Claim(TypedDict):
    """`replaces` is the job whose version may be overwritten."""

    job: str
    fingerprint: str
    replaces: str | None
    moves: list[Move]
    manifest: Manifest


def version_name(job: Job) -> str:
    return storage.redact(job.version_path)


def published_record(job: Job) -> dict[str, Any] | None:
    """Return the record of the build that made the version, if there is a version."""
    if not job.store.exists(storage.join(job.version_path, MANIFEST)):
        return None
    return {"job": "unknown", **read_provenance(job.store, job.version_path)}


def _read_claim(job: Job) -> Claim | None:
    try:
        claim: Claim = json.loads(job.store.read(storage.join(job.staging_path, _CLAIM)))
    except NotFoundError:
        return None
    return claim


def may_exist(job: Job) -> bool:
    return any(
        map(job.store.exists, [storage.join(job.version_path, MANIFEST), storage.join(job.staging_path, _CLAIM)])
    )


def clear_stale_work(job: Job, own: Work) -> None:
    """Remove the work of other fingerprints. Where it could be a running build's, wait a week."""
    for name in job.store.children(job.staging_path):
        other = Work(storage.join(job.staging_path, name))
        if other.path != own.path and name != _CLAIM and (job.exclusive or _is_abandoned(other)):
            _remove(job, other.path)
    if job.exclusive:
        own.clear_unfinished()


def clear_if_late(job: Job, work: Work) -> bool:
    """Remove what a second attempt at the plan wrote after its own job's commit, and say whether it did."""
    if late := (published_record(job) or {}).get("job") == job.id:
        _remove(job, work.path)
    return late


def _is_abandoned(work: Work) -> bool:
    try:
        return bool(work.load(PLAN)["started"] < time.time() - _ABANDONED_SECONDS)
    except NotFoundError:
        return False


def _remove(job: Job, path: str) -> None:
    if job.store.exists(path):  # The draft of a claim.
        job.store.delete([path])
        return
    job.store.delete([storage.join(path, PLAN)])  # First, so that a late attempt clears up after itself.
    job.store.delete_folder(path)


def clear_work(job: Job) -> None:
    for name in job.store.children(job.staging_path):
        if name != _CLAIM:
            _remove(job, storage.join(job.staging_path, name))
    job.store.delete([storage.join(job.staging_path, _CLAIM)])


def claim(job: Job, work: Work, manifest: Manifest, moves: list[Move]) -> list[Move]:
    """Take the version for these files, and return the moves that are to be made."""
    path, fingerprint = storage.join(job.staging_path, _CLAIM), work.path.rpartition("/")[2]
    old = published_record(job) if job.overwrite else None
    won: Claim | None = Claim(
        job=job.id, fingerprint=fingerprint, replaces=old["job"] if old else None, moves=moves, manifest=manifest
    )
    if not job.store.put_new(path, json.dumps(won).encode()):
        won = _read_claim(job)
    if won is None:
        raise NotFoundError(f"{version_name(job)} was published while this build ran")
    if won["fingerprint"] != fingerprint:
        raise lost(job)
    return won["moves"] if _make_way(job, won) else []


def lost(job: Job) -> VersionError:
    return VersionError(
        f"another build of {version_name(job)} came first, and this one published nothing. {ways_on(job)}"
    )


def ways_on(job: Job) -> str:
    version, overwrite = job.caller.option("version"), job.caller.option("overwrite", True)
    return f"Build another version with {version}, or replace this one with {overwrite}."


def _make_way(job: Job, claim: Claim) -> bool:
    """Take down the version that the claim replaces. Return False if the claim's own is already up."""
    if (record := published_record(job)) is None:
        return True
    if record["job"] == claim["job"]:
        return False
    staged = {entry.path: entry.size for entry in job.store.walk(job.staging_path)}
    if record["job"] != claim["replaces"] or any(staged.get(path) != size for path, _, size in claim["moves"]):
        job.store.delete([storage.join(job.staging_path, _CLAIM)])
        raise NotFoundError(f"{version_name(job)} was published while this build ran")
    job.store.delete([storage.join(job.version_path, MANIFEST)])
    return True


def move(job: Job, moves: Sequence[Move]) -> None:
    for source, name, _ in moves:
        try:
            job.store.move(source, storage.join(job.version_path, name))
        except NotFoundError:
            continue  # An earlier attempt has moved it; the commit makes sure.


def commit(job: Job) -> None:
    """Write the manifest of a claim whose files have moved."""
    if (claim := _read_claim(job)) is None:
        raise NotFoundError(f"the claim on {version_name(job)} was removed during the build; run it again")
    if published_record(job) is None:
        store, wanted = (job.store, {storage.join(job.version_path, name): size for _, name, size in claim["moves"]})
        found = {entry.path: entry.size for entry in store.walk(job.version_path)}
        if wrong := next((path for path, size in wanted.items() if found.get(path) != size), None):
            store.delete([storage.join(job.staging_path, _CLAIM)])
            raise StorageError(f"{storage.redact(wrong)} did not arrive whole; run the same build again")
        ours = [storage.join(job.version_path, name) for name in (INDEX, "build", *FORMATS)]
        store.delete(path for path in found if path not in wanted and path.startswith(tuple(f"{f}/" for f in ours)))
        for folder in ours:
            if not any(path.startswith(f"{folder}/") for path in wanted):
                store.delete_folder(folder)
        store.put(storage.join(job.version_path, MANIFEST), to_json_bytes(claim["manifest"]))
    clear_work(job)


def finish_claim(job: Job) -> str | None:
    """Finish a claim that was interrupted, whoever's it is, and return its fingerprint."""
    if (claim := _read_claim(job)) is None:
        return None
    try:
        if _make_way(job, claim):
            move(job, claim["moves"])
        commit(job)
    except NotFoundError:
        return None
    return claim["fingerprint"]


def came_second(job: Job, work: Work) -> bool:
    """After a file of the work has vanished: say whether an equal build has finished; raise if another has."""
    if (record := published_record(job)) is None:
        claim = _read_claim(job)
        if claim is None or work.path.endswith(claim["fingerprint"]):
            return claim is not None and finish_claim(job) is not None
        raise lost(job)
    if work.path.endswith(record.get("fingerprint", "unknown")):
        return not job.overwrite or not job.store.exists(work.at(PLAN))
    if job.overwrite and job.store.exists(work.at(PLAN)):
        return False
    raise lost(job)
