"""What a version is built from, in named parts, so that a difference can be named too."""

import gzip
import json
import os
import platform
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beam_shards import storage
from beam_shards.builder import Spec
from beam_shards.engine import secrets
from beam_shards.engine.code import CodeReader, digest, library_version
from beam_shards.errors import NotFoundError, some
from beam_shards.sources.base import Catalog
from beam_shards.storage.listing import find

if TYPE_CHECKING:
    from beam_shards.engine.job import Job

INPUTS = "build/inputs.json.gz"
BASE_LABELS = "the label table of the base"

Parts = dict[str, list[str]]
"""For each part its digest, and then its value if that is worth showing."""

_SHAPING_LIBRARIES = ("numpy", "pyarrow", "pillow", "simplejpeg", "cykooz_resizer")


@dataclass(frozen=True)
class Code:
    """The side of a fingerprint that needs the user's code, and so is taken where the builder is.

    `recipes` has, for each split, a digest of all the code and settings that shape one record.
    """

    parts: Parts
    recipes: dict[str, str]
    own_module: str
    modules: dict[str, str]
    libraries: list[str]
    variables: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, spec: Spec, own_module: str) -> "Code":
        reader = CodeReader(own_module)
        parts = {}
        for name, value in spec.parameters.items():
            shown = secrets.shown_parameters(spec)[name]
            if shown != secrets.HIDDEN:  # Not even a digest of a password is written down.
                parts[f"parameter {name}"] = [digest(reader.describe(value)), repr(shown)]
        settings = {
            "sources": {name: split.source for name, split in spec.splits.items()},
            "transforms": [split.transforms for split in spec.splits.values()],
            "features": spec.features and dict(spec.features),
            "description": spec.description,
            "sinks": spec.sinks,
            "shuffle": [split.shuffled for split in spec.splits.values()],
            "seed": spec.seed,
            "shard_size": spec.shard_bytes,
            "num_shards": spec.num_shards,
        }
        for name, value in settings.items():
            parts[f"setting {name}"] = [digest(reader.describe(value)), *[repr(value)] * isinstance(value, int | None)]
        parts |= {f"code file {name}": [code] for name, code in reader.files.items()}
        for kind in reader.opaque:
            parts[f"a {kind} that the code uses (it cannot be compared; make it in setup())"] = [os.urandom(8).hex()]
        recipes = {}
        for name, split in spec.splits.items():
            own = CodeReader(own_module)
            recipe = own.describe((split, settings["features"], spec.sinks, spec.seed))
            version = spec.version * ("version" in own.names_read)
            recipes[name] = digest(recipe, *own.files.values(), version, os.urandom(8) * bool(own.opaque))
        return cls(parts, recipes, own_module, reader.modules, sorted(reader.libraries), reader.variables)


@dataclass(frozen=True)
class Fingerprint:
    """`inputs` has the stamps behind the parts that stand for files. `tools` covers libraries and `depends`."""

    parts: Parts
    inputs: dict[str, Mapping[str, str]]
    tools: str

    @classmethod
    def of(cls, job: "Job", catalogs: Mapping[str, Catalog], base_labels: Mapping[str, Any]) -> "Fingerprint":
        spec = job.spec
        tools = {f"library {name}": [version, version] for name, version in _versions(job.code.libraries)}
        inputs: dict[str, Mapping[str, str]] = {}
        if spec.depends:
            listings = [find(path, output=job.dataset_path) for path in spec.depends]
            inputs["depends"] = {
                f"{n + 1}: {name}": s for n, found in enumerate(listings) for name, s in found.stamps.items()
            }
            tools["depends"] = [digest(json.dumps(inputs["depends"]))]
        transforms = [transform for split in spec.splits.values() for transform in split.transforms]
        if stamps := "".join(transform.stamp() for transform in transforms):
            tools["the tokenizer"] = [digest(stamps)]
        parts = job.code.parts | tools | {"the limit": [str(job.limit)] * 2}
        for name, catalog in catalogs.items():
            if catalog.stamps is None:
                parts[f"the input of {name} (a source with no stamp= is never taken as current)"] = [job.id]
            else:
                inputs[f"the input of {name}"] = catalog.stamps
                parts[f"the input of {name}"] = [digest("\0".join(catalog.stamps), "\0".join(catalog.stamps.values()))]
        if job.base:
            parts[BASE_LABELS] = [digest(json.dumps(base_labels))]
        return cls(parts, inputs, digest(json.dumps(tools)))

    @property
    def digest(self) -> str:
        return digest(json.dumps(self.parts, sort_keys=True))

    def inputs_file(self) -> bytes:
        return gzip.compress(json.dumps(self.inputs).encode(), 1, mtime=0)

    def changed_inputs(self, version_path: str) -> dict[str, str]:
        """Say, by part, which files differ from those that a version was built from."""
        try:
            recorded = json.loads(gzip.decompress(storage.read_bytes(storage.join(version_path, INPUTS))))
        except NotFoundError:
            return {}
        changes = {}
        for part, new in self.inputs.items():
            old = recorded.get(part, {})
            kinds = {
                "changed": [name for name, stamp in new.items() if old.get(name, stamp) != stamp],
                "added": [name for name in new if name not in old],
                "removed": [name for name in old if name not in new],
            }
            changes[part] = "; ".join(f"{kind} {some(names)}" for kind, names in kinds.items() if names)
        return changes


def _versions(imported: list[str]) -> Iterator[tuple[str, str]]:
    yield "beam_shards", f"{library_version('beam-shards')}+{_own_source()}"
    yield "python", ".".join(platform.python_version_tuple()[:2])
    yield "zlib", zlib.ZLIB_RUNTIME_VERSION
    for name in sorted({*_SHAPING_LIBRARIES, *("pillow" if name == "PIL" else name for name in imported)}):
        if version := library_version(name):
            yield name, version


@cache
def _own_source() -> str:
    """A checkout's version number stays the same from one commit to the next."""
    root = Path(__file__).parents[1]
    shaping = (path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("cli", "report"))
    return digest(*(path.read_bytes() for path in sorted(shaping)))[:8]
