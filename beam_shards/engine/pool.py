"""Worker processes on this machine, as their driver sees them."""

import contextlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from beam_shards.batch import keep_freed_memory
from beam_shards.engine import process, progress
from beam_shards.engine.command import WORKER_ENVIRONMENT
from beam_shards.engine.job import Job
from beam_shards.engine.parcel import Parcel

Start = Callable[..., Future[Any]]
"""Takes the name of a function in `stages.py` and its arguments after the job, and starts it."""


def cores() -> int:
    import loky

    return int(loky.cpu_count())  # It heeds a container's quota too.


@contextlib.contextmanager
def in_line(job: Job, bar: progress.Bar) -> Iterator[Start]:
    """Stand in for a pool of one."""

    def start(name: str, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with progress.reporting_to(bar.advance):
            future.set_result(getattr(process.stages(), name)(job, *args))
        return future

    keep_freed_memory()
    yield start


class Pool:
    """Processes that start at once, and wait for their one job. Only fork a process that has run no user's code."""

    def __init__(self, count: int, fork: bool = False) -> None:
        import loky

        context: Any = multiprocessing.get_context("fork") if fork else loky.backend.get_context()
        self._count, self._orders = count, context.SimpleQueue()
        self._reports, self._sender = context.Pipe(duplex=False)
        arguments = self._orders, self._sender, os.getpid(), fork
        self._executor = loky.ProcessPoolExecutor(
            count, context=context, initializer=process.begin, initargs=arguments, env=WORKER_ENVIRONMENT
        )
        self._executor.submit(int)

    @contextlib.contextmanager
    def running(self, job: Job, bar: progress.Bar) -> Iterator[Start]:
        """Hand over the job, and kill the processes if the block raises."""
        try:
            order = process.Order(Parcel.of(job), os.environ | WORKER_ENVIRONMENT, sys.path[:], os.getcwd())
            threading.Thread(target=self._talk, args=(order, bar), daemon=True).start()
            yield lambda *call: self._executor.submit(process.call, *call)
            self._executor.shutdown()  # So that what the user's code has printed or opened is flushed.
        finally:
            self.kill()

    def _talk(self, order: process.Order, bar: progress.Bar) -> None:
        with self._reports, contextlib.suppress(EOFError, OSError):
            for _ in range(self._count):
                self._orders.put(order)
            while True:
                bar.advance(*self._reports.recv())

    def kill(self) -> None:
        self._executor.shutdown(kill_workers=True)
        self._sender.close()
