"""How a process that runs one command and ends gets a build under way sooner than a library may.

This module imports nothing heavy, as it must come before NumPy.
"""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from beam_shards.engine.garbage import collecting_no_garbage

if TYPE_CHECKING:
    from beam_shards.engine.pool import Pool

WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA", "RAYON")},
    "OPENCV_FOR_THREADS_NUM": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Its own would keep 40 MB more.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would take a model for a leak, and replace its worker.
}

# Beam imports each of these that is installed, for connectors that a local graph never uses. They are two thirds
# of its import, and a third of a small build.
_UNNEEDED_BY_A_LOCAL_GRAPH = (
    "pandas",
    "pyarrow",
    "pymongo",
    "boto3",
    "apitools",
    "google.cloud",
    "google.api_core",
    "google.auth",
    "azure",
    "hdfs",
    "dill",
)

_is_claimed = False
_forked: list["Pool"] = []


@contextlib.contextmanager
def claiming_process(workers: int | None, may_fork: bool) -> Iterator[None]:
    """Say that nothing after the build will use Beam, and that none of the user's code has run yet.

    Workers that are forked now share the imports, which are a fifth of a five-second build.
    """
    global _is_claimed
    _is_claimed = True
    if not may_fork or workers == 1 or sys.platform != "linux":  # Elsewhere system libraries do not survive a fork.
        yield
        return
    environment = dict(os.environ)
    os.environ.update(WORKER_ENVIRONMENT)
    with collecting_no_garbage():
        from beam_shards.engine import pool, process

        process.stages()
        gc.freeze()
    if (count := workers or pool.cores()) > 1:
        _forked.append(pool.Pool(count, fork=True))
    os.environ.clear()
    os.environ.update(environment)
    try:
        yield
    finally:
        if unused := forked_pool():
            unused.kill()


def forked_pool() -> "Pool | None":
    """Take the pool that was forked for this command, if there is one."""
    return _forked.pop() if _forked else None


@contextlib.contextmanager
def without_connectors() -> Iterator[None]:
    """In a claimed process, make the libraries of Beam's connectors seem not to be installed."""
    hidden = [name for name in _UNNEEDED_BY_A_LOCAL_GRAPH if _is_claimed and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
