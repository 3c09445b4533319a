"""Read many ranges of several files into one buffer."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from beam_shards import kernels
from beam_shards.storage.base import RangeReader

Ints = NDArray[np.int64]


class Files:
    """Some files, and for each of some spans the number of its file."""

    def __init__(self, readers: Sequence[RangeReader], numbers: Ints) -> None:
        self.readers, self.numbers = readers, numbers
        paths = [getattr(reader, "local_path", b"\0") for reader in readers]
        self._paths = np.frombuffer(b"".join(paths), np.uint8), np.array([0, *accumulate(map(len, paths))])
        self._order = numbers.argsort(kind="stable")

    def read(self, starts: Ints, sizes: Ints, total: int, fetch: Callable[[int], bytes]) -> NDArray[np.uint8]:
        """Return the spans, of `total` bytes, end to end.

        A span that is remote, or does not come whole, is left to `fetch`, which gets its number. Zeros
        stand for what that does not give either.
        """
        out, failed = np.empty(total, np.uint8), np.empty(len(sizes), np.int64)
        if kernels.files.read_spans(*self._paths, self.numbers, starts, sizes, self._order, out, failed):
            for span in np.flatnonzero(failed >= 0).tolist():
                data, place = np.frombuffer(fetch(span), np.uint8), out[failed[span] :][: sizes[span]]
                place[: len(data)], place[len(data) :] = data, 0
        return out
