"""`build --check`: build a published version again in a scratch folder, and compare the two."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from beam_shards import storage
from beam_shards.audit.compare import Diff, diff
from beam_shards.builder import Builder, Spec
from beam_shards.engine.build import build_for, is_local_runner, runner_named_in
from beam_shards.engine.caller import Caller
from beam_shards.errors import NotFoundError
from beam_shards.sidecars.manifest import Manifest, all_files, read_manifest, read_provenance


@dataclass(frozen=True)
class Recheck:
    """`files` are those of the version that came out otherwise. If there are any, `diff` has what differs in them."""

    path: str
    files: list[str]
    diff: Diff | None


def recheck(builder: Builder, out: storage.PathLike, workers: int | None, beam_args: Sequence[str]) -> Recheck:
    """Make every record anew. The limit of a trial, and label ids that were kept from a base, are the version's own."""
    spec, out = Spec.of(builder), storage.normalize(out)
    path = storage.join(out, spec.name, spec.version)
    store = storage.at(path)
    if (published := read_manifest(store, path)) is None:
        raise NotFoundError(f"{storage.redact(path)} does not exist, so there is nothing to check; build it first")
    with _scratch_folder(out, is_local_runner(runner_named_in(beam_args))) as scratch:
        result = build_for(
            Caller.COMMAND,
            builder,
            scratch,
            workers=workers,
            overwrite=False,
            base=path if read_provenance(store, path).get("base") else None,
            limit=published["trial"],
            beam_args=beam_args,
            wait=True,
            reuses_base=False,
        )
        assert result.manifest is not None
        before, after = _checksums(published), _checksums(result.manifest)
        files = [name for name in before | after if before.get(name) != after.get(name)]
        return Recheck(storage.redact(path), files, diff(path, result.path) if files else None)


def _checksums(manifest: Manifest) -> dict[str, tuple[int, int]]:
    return {file["path"]: (file["size"], file["crc32c"]) for file in all_files(manifest)}


@contextlib.contextmanager
def _scratch_folder(out: str, is_local: bool) -> Iterator[str]:
    """A cluster's workers cannot reach this machine's temporary folder, so theirs lies beside the datasets."""
    if is_local:
        with tempfile.TemporaryDirectory(prefix="beam-shards-check-") as folder:
            yield folder
        return
    folder = storage.join(out, f".check-{os.urandom(4).hex()}")
    try:
        yield folder
    finally:
        storage.at(folder).delete_folder(folder)
