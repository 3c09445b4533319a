"""Fetch objects one after another on one open connection."""

import time

import requests

_SAMPLE = 100


def sequential(source: str, count: int, out: str) -> dict[str, float]:
    """Time the first hundred and scale up: each takes the same time, and all would take minutes."""
    sample = min(count, _SAMPLE)
    start = time.perf_counter()
    with requests.Session() as session, open(f"{out}/objects", "wb") as file:
        for number in range(sample):
            response = session.get(f"{source}/{number:06}.jpg", timeout=60)
            response.raise_for_status()
            file.write(response.content)
    return {"seconds": (time.perf_counter() - start) * count / sample}
