"""Look records up in the rows of indexes, which `sidecars/index.py` describes."""

from beam_shards.kernels.machine import Bytes, Ints, OutTable, brief_kernel, helper, load32

SHARD, FIRST, COUNT, KEY_START, KEY_SIZE, START, SIZE = range(7)
"""The columns of a table of runs: records that follow each other in one shard."""

KEY_OFFSET, OFFSET, CRC_BEFORE, CRC_AFTER = range(4)
"""The columns of a table of records, which has a place more than there are records."""

_KEY_END = 8
_MOST_BYTES = 1 << 32


@brief_kernel
def find_runs(positions: Ints, shard_starts: Ints, runs: OutTable) -> int:
    count, shard = 0, 0
    for row in range(len(positions)):
        position = positions[row]
        if row and position == positions[row - 1] + 1 and position < shard_starts[shard + 1]:
            runs[COUNT, count - 1] += 1
            continue
        shard, above = 0, len(shard_starts) - 1
        while above - shard > 1:
            middle = (shard + above) >> 1
            shard, above = (middle, above) if shard_starts[middle] <= position else (shard, middle)
        runs[SHARD, count], runs[FIRST, count], runs[COUNT, count] = shard, position - shard_starts[shard], 1
        count += 1
    return count


@helper
def _load64(data: Bytes, at: int) -> int:
    return load32(data, at) | load32(data, at + 4) << 32


@brief_kernel
def place_runs(
    rows: Bytes, row_size: int, end: int, shard_starts: Ints, runs: OutTable, count: int, out: OutTable
) -> int:
    """Fill in where each run's keys and records lie in their files, and where each record will lie once read.

    `rows` has each run's rows after the row before its first, and `end` is where a row has the format's end.
    Return -1, or else the number of a run whose rows are absurd.
    """
    at, record = 0, 0
    out[KEY_OFFSET, 0] = out[OFFSET, 0] = 0
    for run in range(count):
        key_start, start, first = _load64(rows, at + _KEY_END), _load64(rows, at + end), record
        for _ in range(runs[COUNT, run]):
            out[CRC_BEFORE, record] = load32(rows, at + end + 8)
            at, record = at + row_size, record + 1
            out[CRC_AFTER, record - 1] = load32(rows, at + end + 8)
            out[KEY_OFFSET, record] = out[KEY_OFFSET, first] + _load64(rows, at + _KEY_END) - key_start
            out[OFFSET, record] = out[OFFSET, first] + _load64(rows, at + end) - start
            for column in (KEY_OFFSET, OFFSET):
                if not 0 <= out[column, record] - out[column, record - 1] < _MOST_BYTES:
                    return run
        at += row_size
        shard = runs[SHARD, run]
        runs[KEY_START, run] = (shard_starts[shard + 1] - shard_starts[shard] + 1) * row_size + key_start
        runs[KEY_SIZE, run] = out[KEY_OFFSET, record] - out[KEY_OFFSET, first]
        runs[START, run], runs[SIZE, run] = start, out[OFFSET, record] - out[OFFSET, first]
    return -1
