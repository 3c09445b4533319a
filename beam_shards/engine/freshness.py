"""Whether a version that exists is what this build would make."""

from beam_shards import storage
from beam_shards.audit.compare import changed_parts
from beam_shards.engine.fingerprint import BASE_LABELS, Fingerprint
from beam_shards.engine.job import Job
from beam_shards.engine.versions import clear_work, finish_claim, published_record, version_name, ways_on
from beam_shards.errors import VersionError
from beam_shards.sidecars.manifest import all_files, read_manifest


def is_built(job: Job, fingerprint: Fingerprint) -> bool:
    """Say whether the version is there from this fingerprint; refuse if it is there from another."""
    finished = finish_claim(job)
    if (record := published_record(job)) is None:
        return False
    if record["job"] == job.id or finished == fingerprint.digest:
        return True
    if job.overwrite:
        return False
    recorded = {name: part for name, part in record.get("parts", {}).items() if name != BASE_LABELS or job.base}
    if not recorded:
        raise VersionError(f"{version_name(job)} exists, without a record of what it was built from. {ways_on(job)}")
    if differences := changed_parts(recorded, fingerprint.parts):
        if any(line.startswith(("parameter", "code file")) for line in differences):  # The settings follow from them.
            differences = [
                line for line in differences if not (line.startswith("setting") and line.endswith("changed"))
            ]
        files = fingerprint.changed_inputs(job.version_path)
        lines = [
            f"{line}: {names}" if (names := files.get(line.removesuffix(" changed"))) else line for line in differences
        ]
        listed = "".join(f"  {line}\n" for line in lines)
        raise VersionError(f"{version_name(job)} exists, and was built from something else:\n{listed}{ways_on(job)}")
    sizes = {entry.path: entry.size for entry in job.store.walk(job.version_path)}
    manifest = read_manifest(job.store, job.version_path)
    for file in all_files(manifest) if manifest else ():
        if sizes.get(storage.join(job.version_path, file["path"])) != file["size"]:
            raise VersionError(
                f"{version_name(job)} exists, but {file['path']} is missing or cut. "
                f"Repair it with {job.caller.option('overwrite', True)}."
            )
    if job.exclusive:
        clear_work(job)
    return True
