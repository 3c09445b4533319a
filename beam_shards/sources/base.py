"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from beam_shards.batch import Batch
from beam_shards.features.base import Feature

UNIT_BYTES = 64 << 20
"""The most input that the engine gathers into one unit, unless a single piece is larger."""


def piece_bytes(total_bytes: int) -> int:
    """Return how large to cut the pieces of so much input, so that a small one too keeps workers busy."""
    # A power of two, so that a little more data leaves the old pieces as they were, to be reused.
    return min(1 << max(total_bytes // 64, 128 << 10).bit_length(), UNIT_BYTES)


class Piece(NamedTuple):
    """A part of a source that one worker can read alone.

    `data` is whatever the source needs to find it again, and must survive JSON (a tuple comes back
    as a list). `stamp` changes whenever the keys or examples in the piece may have, and holds no
    absolute path; None means that this cannot be known. A listed source has a piece for each
    example, which carries its `key`, and its `labels` where the listing gives them.
    """

    data: Any
    size: int
    stamp: str | None
    key: str | None = None
    labels: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Context:
    """What a source may know of the build.

    `features` are the declared ones, if any. Nothing in the folder `output` is input.
    `delivered` is what the Beam graph has brought to this unit.
    """

    features: Mapping[str, Feature] = field(default_factory=dict)
    output: str | None = None
    delivered: Iterable[Any] = ()


@dataclass(frozen=True)
class Catalog:
    """A source's inputs, found by listing alone; the functions do what needs reading.

    `stamps` maps each input's relative name to its stamp; it is None if the inputs cannot be seen.

    `pieces(scratch)` yields the pieces in source order, as lazily as it can, since a sample takes
    only the first few. Their cut depends on the data alone. Input that cannot be read from the
    middle is copied in chunks into the folder `scratch`, which is this call's own and which all
    workers reach.

    `hints()` returns the features that the source's own schema implies, for any of its fields.
    """

    stamps: Mapping[str, str] | None
    pieces: Callable[[str], Iterable[Piece]]
    hints: Callable[[], Mapping[str, Feature]] = dict
    ignored: int = 0


class Source(ABC):
    """A declaration of input: a frozen value that opens nothing until the build asks."""

    @property
    def listed(self) -> bool:
        """Whether each piece is one example, so that its key is known before it is read."""
        return False

    @property
    def unique_keys(self) -> bool:
        """Whether no two examples can have one key, which spares an unshuffled build the check."""
        return False

    @abstractmethod
    def open(self, context: Context) -> Catalog:
        """Find the inputs. This runs even to learn that a build is up to date, so it must be quick."""

    @abstractmethod
    def read(self, pieces: Sequence[Piece], context: Context) -> Iterator[Batch]:
        """Yield the examples of these pieces in order, in batches of bounded size.

        A bad example becomes one of a batch's rejects. Input that cannot be read at all raises
        `InputError`.
        """
