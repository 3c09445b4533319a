"""Time a way of reading. Each way takes a dataset and returns an epoch, which yields how many examples it read."""

import importlib
import itertools
import random
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import beam_shards as bs

Epoch = Callable[[], Iterable[int]]

_BATCH_SIZE = 64
_LIBRARIES = {"torch": "torch", "workers": "torch", "tf": "tensorflow"}


def steady(source: str, way: str, count: int, decode: bool, out: str) -> dict[str, float]:
    """Return the `rate` after the first step, and as `seconds` the opening plus an epoch at that rate."""
    importlib.import_module(_LIBRARIES.get(way, "numpy"))
    start = time.perf_counter()
    epoch = _WAYS[way](bs.load(source, decode=decode, cache_dir=out))
    steps = itertools.chain.from_iterable(epoch() for _ in itertools.count())
    first = next(steps)
    opened, done = time.perf_counter(), 0
    deadline = opened + (1.5 if count > 100 else 0.3)
    while (now := time.perf_counter()) < deadline:
        done += next(steps)
    rate = done / (now - opened)
    return {"seconds": opened - start + (count - first) / rate, "rate": rate}


def to_hf(source: str, out: str) -> dict[str, float]:
    """Time the whole conversion, since nothing can be read before it ends."""
    importlib.import_module("datasets")
    start = time.perf_counter()
    bs.load(source).to_hf()
    return {"seconds": time.perf_counter() - start}


def _singly(examples: Callable[[], Iterable[Any]]) -> Epoch:
    return lambda: (1 for _ in examples())


def _at_random(fetch: Callable[[Any], Any], names: Any) -> Epoch:
    rng = random.Random(0)
    return _singly(lambda: (fetch(rng.choice(names)) for _ in names))


def _batched(batches: Callable[[], Iterable[Mapping[str, Any]]]) -> Epoch:
    return lambda: (len(next(iter(batch.values()))) for batch in batches())


def _loader(loader: Any) -> Epoch:
    return _batched(lambda: loader)


def _shuffled(dataset: Any) -> Epoch:
    return _batched(lambda: dataset.batches(_BATCH_SIZE, shuffle=True))


_WAYS: Mapping[str, Callable[[Any], Epoch]] = {
    "iterate": lambda ds: _singly(lambda: ds),
    "index": lambda ds: _at_random(ds.__getitem__, range(len(ds))),
    "get": lambda ds: _at_random(ds.get, ds.keys()),
    "batches": lambda ds: _batched(lambda: ds.batches(_BATCH_SIZE)),
    "shuffled": _shuffled,
    "map": lambda ds: _shuffled(ds.map(lambda example: example)),
    "crop": lambda ds: _shuffled(ds.map(bs.RandomResizedCrop("image", 224))),
    "flip": lambda ds: _shuffled(ds.map(bs.RandomFlip("image"))),
    "torch": lambda ds: _loader(ds.to_torch(_BATCH_SIZE, shuffle=True)),
    "workers": lambda ds: _loader(ds.to_torch(_BATCH_SIZE, shuffle=True, num_workers=2)),
    "tf": lambda ds: _loader(ds.to_tf(_BATCH_SIZE, shuffle=True)),
}
