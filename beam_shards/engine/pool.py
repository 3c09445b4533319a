"""Worker processes on this machine, which run the stages and never import Beam."""

import contextlib
import gc
import importlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from beam_shards.batch import keep_freed_memory
from beam_shards.engine import progress
from beam_shards.engine.job import Job, Parcel
from beam_shards.ragged import Ragged

Start = Callable[..., Future[Any]]
"""Takes the name of a function in `stages.py` and its arguments after the job, and starts it."""

_ONE_THREAD = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA", "RAYON")},
    "OPENCV_FOR_THREADS_NUM": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def stages() -> Any:
    """A driver that has a pool never needs the stages, and the libraries behind them."""
    return importlib.import_module("beam_shards.engine.stages")


@contextlib.contextmanager
def in_line(job: Job, bar: progress.Bar) -> Iterator[Start]:
    """Stand in for a pool of one."""

    def start(name: str, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with progress.reporting_to(bar.advance):
            future.set_result(getattr(stages(), name)(job, *args))
        return future

    keep_freed_memory()
    yield start


@contextlib.contextmanager
def processes(job: Job, bar: progress.Bar, count: int) -> Iterator[Start]:
    """Start a pool, and kill it if the block raises."""
    import loky

    parcel = Parcel.of(job)
    reports, sender = loky.backend.get_context().Pipe(duplex=False)
    pool = loky.ProcessPoolExecutor(count, initializer=_begin, initargs=(parcel, sender, os.getpid()), env=_ONE_THREAD)
    threading.Thread(target=_relay, args=(reports, bar), daemon=True).start()
    try:
        yield lambda *call: pool.submit(_call, *call)
        pool.shutdown()  # So that what the user's code has printed or opened is flushed.
    finally:
        pool.shutdown(kill_workers=True)
        sender.close()


def _relay(reports: Any, bar: progress.Bar) -> None:
    with reports, contextlib.suppress(EOFError, OSError):
        while True:
            bar.advance(*reports.recv())


class _Reporter:
    """Sends progress to the driver a few times a second. Each message wakes it, on a core that a worker wants."""

    def __init__(self, sender: Any) -> None:
        self._sender, self._examples, self._size, self._sent = sender, 0, 0, 0.0

    def __call__(self, examples: int, size: int) -> None:
        self._examples, self._size = self._examples + examples, self._size + size
        if time.monotonic() - self._sent > 0.1:
            self.flush()

    def flush(self) -> None:
        self._sender.send((self._examples, self._size))
        self._examples, self._size, self._sent = 0, 0, time.monotonic()


_worker: tuple[Parcel, _Reporter]


def _begin(parcel: Parcel, sender: Any, parent: int) -> None:
    global _worker
    _worker = parcel, _Reporter(sender)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    keep_freed_memory()
    gc.disable()  # Imports make many objects and no garbage.
    stages()
    Ragged.of_bytes([]).hashes()  # Load Numba now, while the first worker plans.
    gc.freeze()
    gc.set_threshold(50_000)  # A batch is thousands of dicts, and at the usual 700 would be searched many times over.
    gc.enable()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _call(name: str, *args: Any) -> Any:
    parcel, report = _worker
    with progress.reporting_to(report):
        result = getattr(stages(), name)(parcel.open(), *args)
    report.flush()
    return result
