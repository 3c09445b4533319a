"""Many small reads of local files in one call.

Python gives up and retakes the GIL around each read, which with a second thread costs more than the read.
"""

import os

from beam_shards.kernels.machine import Bytes, Ints, OutBytes, OutInts, close_file, kernel, open_file, read_file

_FLAGS = os.O_RDONLY | os.O_CLOEXEC


@kernel
def read_spans(
    paths: Bytes, path_starts: Ints, files: Ints, starts: Ints, sizes: Ints, order: Ints, out: OutBytes, done: OutInts
) -> int:
    """Read each span of its file into `out`, end to end, and return how many were not read whole.

    A path ends in a NUL. Spans are read in `order`, so that each file is opened once, and none stays
    open. `done` gets the place in `out` of each span that failed, and -1 for the others.
    """
    place = 0
    for span in range(len(sizes)):
        done[span], place = place, place + sizes[span]
    failed, file, descriptor = 0, -1, -1
    for span in order:
        if files[span] != file:
            if descriptor >= 0:
                close_file(descriptor)
            file = files[span]
            descriptor = open_file(paths, path_starts[file], _FLAGS)
        count, step = 0, int(descriptor >= 0)
        while count < sizes[span] and step > 0:
            step = read_file(descriptor, out, done[span] + count, sizes[span] - count, starts[span] + count)
            count += max(step, 0)
        if count == sizes[span]:
            done[span] = -1
        else:
            failed += 1
    if descriptor >= 0:
        close_file(descriptor)
    return failed
