"""The life of one local worker process. It runs the stages, and never imports Beam."""

import ctypes
import gc
import multiprocessing.util
import os
import signal
import sys
import threading
import time
from typing import Any, NamedTuple

import numpy as np

from beam_shards.batch import keep_freed_memory
from beam_shards.engine import progress
from beam_shards.engine.parcel import Parcel
from beam_shards.ragged import Ragged


class Order(NamedTuple):
    """A job, and the surroundings of its driver, which the user's code may have changed since the worker began."""

    parcel: Parcel
    environment: dict[str, str]
    path: list[str]
    folder: str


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


_state: tuple[Parcel, _Reporter]


def stages() -> Any:
    """A driver that has a pool never needs the stages."""
    from beam_shards.engine import stages

    return stages


def begin(orders: Any, sender: Any, parent: int, is_forked: bool) -> None:
    """Wait for the job, and get ready for it."""
    global _state
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    gc.disable()  # Imports make many objects and no garbage.
    if is_forked:
        np.random.seed()  # Or the user's code would draw the same numbers in every worker.
        # A fork ends with `os._exit`, which would lose what the user's code has yet to flush.
        multiprocessing.util.Finalize(None, ctypes.pythonapi.Py_Exit, (0,), exitpriority=-1000)
    order: Order = orders.get()
    _state = order.parcel, _Reporter(sender)
    os.environ.clear()
    os.environ.update(order.environment)
    sys.path[:] = order.path
    os.chdir(order.folder)
    keep_freed_memory()
    stages()
    Ragged.of_bytes([]).hashes()  # Load Numba now, while the first worker plans.
    gc.freeze()
    gc.set_threshold(50_000)  # A batch is thousands of dicts, and at the usual 700 would be searched many times over.
    gc.enable()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def call(name: str, *args: Any) -> Any:
    parcel, report = _state
    with progress.reporting_to(report):
        result = getattr(stages(), name)(parcel.open(), *args)
    report.flush()
    return result
