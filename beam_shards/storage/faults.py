"""What can go wrong with one request, and how long to keep trying."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 20.0

_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
# The shared generator would change what a user's seeded code draws next.
_JITTER = random.SystemRandom()


class Fault(Exception):
    """One request failed. It never leaves the package: `RemoteStore` turns it into a `StorageError`."""

    def __init__(self, problem: str, status: int | None = None, *, passing: bool = False) -> None:
        super().__init__(problem)
        self.status = status
        self.passing = passing or status in _PASSING_STATUSES


def stalled(seconds: float) -> Fault:
    return Fault(f"timed out after {seconds:g} s with no answer", passing=True)


def broken(error: BaseException) -> Fault:
    """Describe a failed connection by its first cause; the wrappers quote the URL, query and all."""
    while (cause := error.__cause__ or error.__context__) and not getattr(error, "strerror", None):
        error = cause
    reason = getattr(error, "strerror", None) or type(error).__name__
    return Fault(f"the connection failed ({reason})", passing="CERTIFICATE_VERIFY_FAILED" not in reason)


def unless_absent(request: Callable[[], T]) -> T | None:
    """Return the result of a request, or None if the store answers 404."""
    try:
        return request()
    except Fault as fault:
        if fault.status != 404:
            raise
    return None


def retry(attempt: Callable[[], T], retries: int) -> T:
    """Call `attempt`, again after each passing fault, with pauses that double."""
    pause = FIRST_PAUSE_SECONDS
    for _ in range(retries):
        try:
            return attempt()
        except Fault as fault:
            if not fault.passing:
                raise
        time.sleep(pause * _JITTER.uniform(0.5, 1))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
    return attempt()
