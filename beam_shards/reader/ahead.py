"""Work done on threads, ahead of the reader that will want it."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, with a few results in the making. With fewer than two threads it is `map`."""
    if threads < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "beam_shards")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def chain_ahead(iterators: Iterable[Iterator[T]], width: int, depth: int) -> Iterator[T]:
    """Like `itertools.chain`, with `width` iterators at work, each on its own thread and `depth` items ahead."""
    waiting = iter(iterators)
    running: deque[tuple[ThreadPoolExecutor, Iterator[T], deque[Future[T | None]]]] = deque()
    try:
        while True:
            for items in itertools.islice(waiting, width - len(running)):
                pool = ThreadPoolExecutor(1, "beam_shards")
                running.append((pool, items, deque(pool.submit(_next, items) for _ in range(depth))))
            if not running:
                return
            pool, items, pending = running[0]
            while (item := pending.popleft().result()) is not None:
                pending.append(pool.submit(_next, items))
                yield item
            running.popleft()[0].shutdown(wait=False)
    finally:
        for pool, _, _ in running:
            pool.shutdown(wait=False, cancel_futures=True)


def _next(items: Iterator[T]) -> T | None:
    return next(items, None)
