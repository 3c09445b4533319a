"""Drop exact copies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from beam_shards.batch import Batch
from beam_shards.errors import UsageError
from beam_shards.transforms.base import Run, Transform


@dataclass(frozen=True, init=False)
class Dedup(Transform):
    """Of a split's examples that are equal in these fields, or else in all, keep the one of smallest key.

    It compares stored values across the whole split, so it comes last and the engine does the work.
    """

    fields: tuple[str, ...]

    one_to_one = False

    def __init__(self, *fields: str) -> None:
        if not all(isinstance(name, str) for name in fields):
            raise UsageError("Dedup takes the names of fields, as in bs.Dedup('text')")
        object.__setattr__(self, "fields", fields)

    def stream(self, batches: Iterable[Batch], run: Run) -> Iterator[Batch]:
        return iter(batches)
