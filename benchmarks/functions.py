"""The user's own code in the rows that have some. We and the peers call the very same functions."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

BLOB_BYTES = 10_000
_PARTS = 20


def spans(count: int) -> list[tuple[int, int]]:
    """Cut `range(count)` into the generators' inputs."""
    parts = min(_PARTS, count)
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def describe(row: Mapping[str, Any]) -> dict[str, Any]:
    return _record(row["id"])


def records(span: tuple[int, int]) -> Iterator[dict[str, Any]]:
    for number in range(*span):
        yield _record(number)


def blobs(span: tuple[int, int]) -> Iterator[dict[str, bytes]]:
    rng = random.Random(span[0])
    for _ in range(*span):
        yield {"data": rng.randbytes(BLOB_BYTES)}


def _record(number: int) -> dict[str, Any]:
    return {"id": number, "score": number % 1024 / 1024, "text": f"item {number} of group {number % 97}"}
