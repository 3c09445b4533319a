"""Write an object in bounded memory: whole if it is small, otherwise part by part."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

from beam_shards.storage.faults import Fault

PART_BYTES = 16 << 20
# S3 takes 10,000 parts. Growing after each thousand, they hold 880 GiB.
_PARTS_PER_STEP = 1000


class Upload(ABC):
    """One object on its way to a store, which shows nothing of it before `finish`."""

    @abstractmethod
    def send(self, part: bytes) -> None:
        """Send a part that is not the last."""

    @abstractmethod
    def finish(self, rest: bytes) -> bool:
        """Make the object appear, and say whether the store holds exactly what was sent."""

    @abstractmethod
    def abort(self) -> None:
        """Drop the parts sent so far."""


@contextlib.contextmanager
def aborting(upload: Upload) -> Iterator[None]:
    """Abort the upload if the block raises."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(Fault):  # The first error is the one to tell.
            upload.abort()
        raise


class PartWriter:
    """Cuts what is written into parts."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._pending = bytearray()
        self._parts = 0

    def write(self, data: bytes | memoryview, /) -> int:
        view = memoryview(data)
        size = view.nbytes
        view = view.cast("B") if size else memoryview(b"")
        # A full part waits for one more byte, so the last part of a file is never empty.
        while len(view) > (room := PART_BYTES * (1 + self._parts // _PARTS_PER_STEP) - len(self._pending)):
            self._upload.send(b"".join([self._pending, view[:room]]))
            self._pending.clear()
            self._parts += 1
            view = view[room:]
        self._pending += view
        return size

    def finish(self) -> bool:
        return self._upload.finish(bytes(self._pending))
