"""What a build returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from beam_shards import storage
from beam_shards.sidecars.manifest import Counts, Manifest


@dataclass(frozen=True)
class BuildResult:
    """`path` is the version's folder. `status` is "built" or "up to date".

    With no manifest it is "submitted" (`link` is the job's page), "checked" after a dry run, or
    "template" (`link` is where that was written).
    `provenance` is the content of `build/build.json`.
    """

    path: Any
    status: str
    manifest: Manifest | None = field(default=None, repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    link: str | None = None

    def __post_init__(self) -> None:
        if not storage.is_remote(str(self.path)):
            object.__setattr__(self, "path", Path(self.path))

    @property
    def up_to_date(self) -> bool:
        return self.status == "up to date"

    @property
    def digest(self) -> str | None:
        return self.manifest["digest"] if self.manifest else None

    @property
    def counts(self) -> dict[str, Counts]:
        return {name: split["counts"] for name, split in self.manifest["splits"].items()} if self.manifest else {}
