"""Keep a large build's output from filling the kernel's cache of files.

It would push the input out. And on a virtual machine, memory that is new to the cache costs more than the copy into
it, so a build is quicker if it fills the same pages again.
"""

import contextlib
import functools
import os
import queue
import threading
from collections import deque

KEPT_BYTES = 512 << 20
"""What each process may leave in the cache, so that a small dataset is still there when it is first read."""


class _Releaser:
    """Works on a thread that nobody waits for, so a slow disk does not hold up the build."""

    def __init__(self) -> None:
        self._paths, self._written = queue.SimpleQueue[str](), 0

    def add(self, path: str, size: int) -> None:
        if self._written <= KEPT_BYTES < self._written + size:
            threading.Thread(target=self._work, daemon=True).start()
        self._written += size
        if self._written > KEPT_BYTES:
            self._paths.put(path)

    def _work(self) -> None:
        latest = deque[str](maxlen=3)
        while True:
            latest.append(self._paths.get())
            # The first advice only sends a file to the disk. Its pages go at a later one, once they are there.
            for path in latest:
                with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:  # It may have moved by now.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@functools.cache
def _releaser(process: int) -> _Releaser:
    return _Releaser()


def release(path: str, size: int) -> None:
    """Say that a local file was written, and will not be read soon."""
    if hasattr(os, "posix_fadvise"):
        _releaser(os.getpid()).add(path, size)
