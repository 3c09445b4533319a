"""One run of a build."""

import os
from dataclasses import dataclass, field
from typing import Any

from beam_shards import storage
from beam_shards.builder import Builder, Spec
from beam_shards.engine.caller import Caller
from beam_shards.engine.fingerprint import Code
from beam_shards.sources.base import Context


@dataclass(frozen=True)
class Job:
    """`exclusive` says that no other process is building this version, so that any work found is left over.

    `distributed` says that units may run on many machines, and so get their data through the graph.
    """

    spec: Spec
    code: Code
    builder_name: str
    out: str
    overwrite: bool = False
    base: str | None = None
    limit: int | None = None
    caller: Caller = Caller.PYTHON
    runner: str = "DirectRunner"
    distributed: bool = False
    exclusive: bool = False
    id: str = field(default_factory=lambda: os.urandom(8).hex())

    @classmethod
    def of(cls, builder: Builder | type[Builder], out: storage.PathLike, **options: Any) -> "Job":
        if isinstance(builder, type) and issubclass(builder, Builder):
            builder = builder()
        spec, kind = Spec.of(builder), type(builder)
        return cls(spec, Code.of(spec, kind.__module__), kind.__name__, storage.normalize(out), **options)

    @property
    def store(self) -> storage.Store:
        return storage.at(self.out)

    @property
    def dataset_path(self) -> str:
        return storage.join(self.out, self.spec.name)

    @property
    def version_path(self) -> str:
        return storage.join(self.dataset_path, self.spec.version)

    @property
    def staging_path(self) -> str:
        """Holds a work folder for each fingerprint, and the claim."""
        return storage.join(self.dataset_path, f".work-{self.spec.version}")

    @property
    def base_path(self) -> str | None:
        """`base` is a version of this dataset, or the path of a version of any."""
        if self.base is None:
            return None
        return storage.normalize(self.base) if "/" in self.base else storage.join(self.dataset_path, self.base)

    def context(self, split: str) -> Context:
        return Context(self.spec.splits[split].source_features(self.spec.features or {}), self.dataset_path)
