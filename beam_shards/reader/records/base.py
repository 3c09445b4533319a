"""What the rest of the reader needs from records, whoever wrote them and wherever they lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self

from beam_shards.errors import CorruptDataError
from beam_shards.features.schema import Schema
from beam_shards.ragged import Array, Ints, Ragged


class Skipped(NamedTuple):
    """A record that could not be read. Its key is None if the index is what is damaged."""

    shard: str
    key: str | None
    position: int
    reason: str


OnDamage = Callable[[list[Skipped]], None] | None
"""Is told of damaged records, which are then left out. None means that damage is an error."""


class UndecodableError(Exception):
    """One of some `StoredRows` holds a value that cannot be decoded. Keys may repeat, so it goes by its row."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class ReplacedError(CorruptDataError):
    """The files are no longer those that were loaded. This is never passed over as damage."""


class StoredRows(Protocol):
    """Some records that have been read and checked, and not yet decoded."""

    @property
    def keys(self) -> Ragged: ...

    def columns(self, fields: Sequence[str]) -> dict[str, Ragged]:
        """Return the stored columns of these fields, or raise `UndecodableError`."""

    def select(self, rows: Array) -> Self: ...

    def origin(self, row: int) -> tuple[str, int]:
        """Return the path of a row's shard, and the position that `Skipped` gives for it."""


Read = Callable[[], StoredRows]
"""Gives one batch's records. Any thread may call it, so that the reading is shared out with the decoding."""


def already_read(rows: StoredRows) -> Read:
    return lambda: rows


class RecordSet(ABC):
    """Records that have positions. A view of other records is a `RecordSet` that translates positions."""

    schema: Schema

    record_bytes: int
    """The mean size of a record."""

    block_records: int
    """How many neighbouring records to fetch at a time where single ones are dear, and otherwise 0."""

    shard_starts: Ints
    """The position of each shard's first record, and then the number of records."""

    def __len__(self) -> int:
        return int(self.shard_starts[-1])

    @property
    @abstractmethod
    def identity(self) -> str:
        """A text that is the same for two sets just when they have the same examples in the same order."""

    @abstractmethod
    def read(self, positions: Ints, on_damage: OnDamage = None) -> StoredRows:
        """Return the records at these positions, in the order given."""

    @abstractmethod
    def read_each(self, batches: Iterable[Ints], block_bounds: Ints | None, on_damage: OnDamage) -> Iterator[Read]:
        """Yield a `Read` for each batch of positions. `block_bounds` names the blocks that the batches keep to."""

    @abstractmethod
    def keys(self, start: int, stop: int) -> Iterator[Ragged]:
        """Yield the keys at these positions, a shard at a time."""
