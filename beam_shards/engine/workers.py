"""Where the graph's steps hand their work: to this process, or to a pool of local ones."""

import contextlib
import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

from beam_shards.engine import progress
from beam_shards.engine.job import Job, Parcel
from beam_shards.engine.messages import ROUNDS, Unit
from beam_shards.errors import BuildError

_ONE_THREAD = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA", "RAYON")
_WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in _ONE_THREAD},
    "OPENCV_FOR_THREADS_NUM": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # glibc would give each batch's buffers back to the kernel, and then fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


def _stages() -> Any:
    """A driver that has a pool never needs the stages, and the libraries behind them."""
    from beam_shards.engine import stages

    return stages


class Workers:
    """Does the work in line, as on a cluster, where the runner's own workers call this."""

    def __init__(self, parcel: Parcel) -> None:
        self._parcel = parcel

    def lay(self, round: int, results: Iterable[Any]) -> list[Any]:
        return _stages().lay(self._parcel.open(), round, results)  # type: ignore[no-any-return]

    def scatter(self, unit: Unit) -> Iterator[tuple[str, bytes]]:
        return _stages().scatter(self._parcel.open(), unit)  # type: ignore[no-any-return]

    def submit(self, unit: Unit, delivered: Iterable[Any]) -> list[Any]:
        """Start a unit, and return the results of any that have finished."""
        return _stages().run(self._parcel.open(), unit, delivered)  # type: ignore[no-any-return]

    def drain(self) -> list[Any]:
        """Wait for the units that are still running, and return their results."""
        return []


class LocalWorkers(Workers):
    """Hands the work of a graph that runs in this process to a pool, or with one worker does it here.

    Beam's own process mode splits work statically, opens ports, and hangs when a worker is killed.
    """

    _live: dict[str, "LocalWorkers"] = {}

    def __init__(self, job: Job, count: int, bar: progress.Bar) -> None:
        self._job, self._count, self._bar = job, count, bar
        self._pool: Any = None
        self._pending: dict[Future[Any], Unit] = {}
        self._planning: Future[Any] | None = None
        self.error: BaseException | None = None
        """What first went wrong. Beam wraps exceptions in its own."""

    def __reduce__(self) -> Any:
        return _live_workers, (self._job.id,)  # Beam pickles a DoFn even to run it in this process.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._live[self._job.id] = self
        try:
            with self._started_pool() if self._count > 1 else progress.reporting_to(self._bar.advance):
                yield
        finally:
            del self._live[self._job.id]

    @contextlib.contextmanager
    def _started_pool(self) -> Iterator[None]:
        import loky

        parcel = Parcel.of(self._job)
        reports, sender = loky.backend.get_context().Pipe(duplex=False)
        environment = _WORKER_ENVIRONMENT | {name: os.environ[name] for name in os.environ if "MALLOC" in name}
        self._pool = loky.ProcessPoolExecutor(
            self._count, initializer=_start_worker, initargs=(parcel, sender, os.getpid()), env=environment
        )
        threading.Thread(target=_relay, args=(reports, self._bar), daemon=True).start()
        try:
            self._planning = self._pool.submit(_in_worker, "lay", 0, [])  # While Beam is being imported.
            yield
            self._pool.shutdown()  # So that what the user's code has printed or opened is flushed.
        finally:
            self._pool.shutdown(kill_workers=True)
            sender.close()

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenExecutor as error:
            self.error = self.error or BuildError(
                "a worker process died, perhaps for lack of memory, and nothing was published; run the same "
                f"command again to go on from the finished work, if need be with fewer --workers\n({error})"
            )
            raise
        except BaseException as error:
            self.error = self.error or error
            raise

    def lay(self, round: int, results: Iterable[Any]) -> list[Any]:
        with self._noting_errors():
            if self._pool is None:
                messages = _stages().lay(self._job, round, results)
            else:
                future, self._planning = self._planning, None
                messages = (future or self._pool.submit(_in_worker, "lay", round, list(results))).result()
        if total := sum(message.weight for message in messages if isinstance(message, Unit)):
            self._bar.begin(str(ROUNDS[round][1]), total)
        return messages  # type: ignore[no-any-return]

    def submit(self, unit: Unit, delivered: Iterable[Any]) -> list[Any]:
        with self._noting_errors():
            if self._pool is None:
                results: list[Any] = _stages().run(self._job, unit, delivered)
                self._bar.complete(unit.weight)
                return results
            self._pending[self._pool.submit(_in_worker, "run", unit, list(delivered))] = unit
            return self._collect(2 * self._count)

    def drain(self) -> list[Any]:
        with self._noting_errors():
            return self._collect(0)

    def _collect(self, most_pending: int) -> list[Any]:
        results = []
        while len(self._pending) > most_pending:
            for future in wait(self._pending, return_when=FIRST_COMPLETED).done:
                results += future.result()
                self._bar.complete(self._pending.pop(future).weight)
        return results


def _live_workers(job_id: str) -> LocalWorkers:
    return LocalWorkers._live[job_id]


def _relay(reports: Any, bar: progress.Bar) -> None:
    with reports, contextlib.suppress(EOFError, OSError):
        while True:
            bar.advance(*reports.recv())


_worker: tuple[Parcel, Callable[[int, int], None]]


def _start_worker(parcel: Parcel, sender: Any, parent: int) -> None:
    global _worker
    _worker = parcel, lambda *counts: sender.send(counts)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    gc.disable()  # Imports make many objects and no garbage.
    _stages()
    from beam_shards.ragged import Ragged

    Ragged.of_bytes([]).hashes()  # Load Numba now, while the first worker plans.
    gc.freeze()
    gc.enable()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _in_worker(name: str, *args: Any) -> Any:
    parcel, report = _worker
    with progress.reporting_to(report):
        return getattr(_stages(), name)(parcel.open(), *args)
