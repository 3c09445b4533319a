"""Work done on threads, ahead of the reader that will want it."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NoReturn, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int, group: int = 1) -> Iterator[R]:
    """Like `map`, with a few results in the making. With fewer than two threads it is `map`.

    Items that take less time than waking a thread should go in a `group`. One thread then does them all, as they
    are mostly work for Python.
    """
    if threads < 2:
        yield from map(function, items)
        return
    threads, waiting = threads if group == 1 else 1, iter(items)
    pool = ThreadPoolExecutor(threads, "beam_shards")
    pending: deque[Future[Iterator[R]]] = deque()
    try:
        while some := list(itertools.islice(waiting, group)):
            pending.append(pool.submit(_map_now, function, some))
            if len(pending) > threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _map_now(function: Callable[[T], R], items: list[T]) -> Iterator[R]:
    """Make all results at once. An error is raised only after the results before it."""
    results: list[R] = []
    try:
        results.extend(map(function, items))
    except Exception as error:
        return itertools.chain(results, map(_raise, [error]))
    return iter(results)


def _raise(error: Exception) -> NoReturn:
    raise error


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
