"""The account kept of examples: how many were read, made and filtered, and which were rejected."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_shards.errors import NotFoundError, SchemaError, StorageError, UsageError, users_traceback


class Reject(NamedTuple):
    """An example that was left out. `place` is its file and line, where the key does not say."""

    key: str
    reason: str
    place: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        return f"example {self.key!r}{f' ({self.place})' if self.place else ''}: {self.reason}"


def reject_for(key: str, error: Exception, doer: str) -> Reject:
    """Describe an exception as a reject, or raise it again if no example can be its cause."""
    faulty_storage = isinstance(error, StorageError) and not isinstance(error, NotFoundError)
    if faulty_storage or isinstance(error, UsageError | MemoryError):
        raise error
    if isinstance(error, SchemaError):
        return Reject(key, f"{doer}: {error}")
    return Reject(key, f"{doer} raised {type(error).__name__}: {error}", traceback=users_traceback(error))


@dataclass
class Tally:
    """What became of some examples. In the end, read + made = written + filtered + rejected."""

    read: int = 0
    made: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
