"""Find records in their indexes, which `sidecars/index.py` describes, then read and check them, all in one call.

Python gives up and retakes the GIL around each read, which with a second thread costs more than the read.
"""

import os

from beam_shards.kernels.machine import (
    Ints,
    OutBytes,
    OutTable,
    close_file,
    crc32c,
    helper,
    kernel,
    load32,
    load64,
    memcpy_from,
    open_file,
    read_file,
)

FIRST, IS_OPEN, INDEX, RECORDS, SHARD_COLUMNS = 0, 1, 2, 5, 8
"""The columns of a table of shards, which has a last row for the end of the split.

`FIRST` is the position of a shard's first record. `INDEX` and `RECORDS` each begin three columns that say how to
reach a file: by a descriptor; else, if there is a size, as so many bytes at an address; else by the path at that
address, if there is one.
"""

KEY_OFFSET, OFFSET, SHARD, START, CRC_BEFORE, CRC_AFTER, STATE, RECORD_COLUMNS = range(8)
"""The columns of a table of records. The offsets are places in the output, and have one more for the end."""

SOUND, UNSOUND, UNLISTED, CLOSED, NO_ROOM = range(5)
"""What became of a record, and of the whole call the worst. `UNLISTED` says that the index could not be read."""

_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_KEY_END = 8
_MOST_BYTES = 1 << 32


@helper
def _open(shards: OutTable, shard: int, file: int) -> int:
    descriptor, address, size = shards[shard, file], shards[shard, file + 1], shards[shard, file + 2]
    return open_file(address, _FLAGS) if descriptor < 0 and address and not size else descriptor


@helper
def _close(shards: OutTable, shard: int, file: int, descriptor: int) -> None:
    if descriptor != shards[shard, file]:
        close_file(descriptor)


@helper
def _read(
    shards: OutTable, shard: int, file: int, descriptor: int, start: int, size: int, out: OutBytes, at: int
) -> int:
    """Return how many bytes came."""
    if descriptor < 0:
        count = min(size, shards[shard, file + 2] - start) if start >= 0 else 0
        memcpy_from(out, at, shards[shard, file + 1] + start, max(count, 0))
        return max(count, 0)
    count, step = 0, 1
    while count < size and step > 0:
        step = read_file(descriptor, out, at + count, size - count, start + count)
        count += max(step, 0)
    return count


@helper
def _find_shards(positions: Ints, shards: OutTable, table: OutTable) -> bool:
    """Say whether all are open."""
    all_open = True
    for row in range(len(positions)):
        shard, above = 0, len(shards) - 1
        while above - shard > 1:
            middle = (shard + above) >> 1
            shard, above = (middle, above) if shards[middle, FIRST] <= positions[row] else (shard, middle)
        table[SHARD, row] = shard
        all_open &= shards[shard, IS_OPEN] != 0
    return all_open


@helper
def _place(rows: OutBytes, row_size: int, end: int, first: int, stop: int, table: OutTable) -> bool:
    """Describe neighbouring records by their rows, which follow the row before them. Say whether those make sense."""
    for row in range(first, stop):
        before, at = (row - first) * row_size, (row - first + 1) * row_size
        key_size = load64(rows, at + _KEY_END) - load64(rows, before + _KEY_END)
        size = load64(rows, at + end) - load64(rows, before + end)
        if not (0 <= key_size < _MOST_BYTES and 0 < size < _MOST_BYTES):
            return False
        table[KEY_OFFSET, row + 1], table[OFFSET, row + 1] = (
            table[KEY_OFFSET, row] + key_size,
            table[OFFSET, row] + size,
        )
        table[START, row] = load64(rows, before + end)
        table[CRC_BEFORE, row], table[CRC_AFTER, row] = load32(rows, before + end + 8), load32(rows, at + end + 8)
    return True


@helper
def _check(data: OutBytes, table: OutTable, first: int, stop: int, size: int) -> int:
    """Note the state of neighbouring records of which `size` bytes have come, and return the worst."""
    worst = SOUND
    for row in range(first, stop):
        at, end = table[OFFSET, row], table[OFFSET, row + 1]
        whole = end - table[OFFSET, first] <= size
        sound = whole and crc32c(table[CRC_BEFORE, row], data, at, end - at) == table[CRC_AFTER, row]
        table[STATE, row] = SOUND if sound else UNSOUND
        worst = max(worst, table[STATE, row])
    return worst


@kernel
def check(data: OutBytes, table: OutTable, first: int, stop: int, size: int) -> int:
    return _check(data, table, first, stop, size)


@kernel
def read(
    positions: Ints, shards: OutTable, row_size: int, end: int, key_room: int, out: OutBytes, table: OutTable
) -> int:
    """Fill `out` with room for an index row more than there are positions, then the keys, then the records.

    `end` is where an index row has the format's end. If there is no room, the offsets still tell how much is needed.
    """
    if not _find_shards(positions, shards, table):
        return CLOSED
    count = len(positions)
    table[KEY_OFFSET, 0] = (count + 1) * row_size
    table[OFFSET, 0] = table[KEY_OFFSET, 0] + key_room
    worst, stop = SOUND, 0
    while stop < count:
        first, shard = stop, table[SHARD, stop]
        stop += 1
        while stop < count and table[SHARD, stop] == shard and positions[stop] == positions[stop - 1] + 1:
            stop += 1
        index, size = _open(shards, shard, INDEX), (stop - first + 1) * row_size
        start = (positions[first] - shards[shard, FIRST]) * row_size
        listed = _read(shards, shard, INDEX, index, start, size, out, 0) == size
        listed = listed and _place(out, row_size, end, first, stop, table)
        if listed and (table[KEY_OFFSET, stop] > table[OFFSET, 0] or table[OFFSET, stop] > len(out)):
            worst = NO_ROOM
        if listed and worst != NO_ROOM:
            start = (shards[shard + 1, FIRST] - shards[shard, FIRST] + 1) * row_size + load64(out, _KEY_END)
            size = table[KEY_OFFSET, stop] - table[KEY_OFFSET, first]
            listed = _read(shards, shard, INDEX, index, start, size, out, table[KEY_OFFSET, first]) == size
        _close(shards, shard, INDEX, index)
        if not listed:
            worst = max(worst, UNLISTED)
            for row in range(first, stop):
                table[KEY_OFFSET, row + 1], table[OFFSET, row + 1] = table[KEY_OFFSET, row], table[OFFSET, row]
                table[STATE, row] = UNLISTED
        elif worst != NO_ROOM:
            records, at = _open(shards, shard, RECORDS), table[OFFSET, first]
            size = _read(shards, shard, RECORDS, records, table[START, first], table[OFFSET, stop] - at, out, at)
            _close(shards, shard, RECORDS, records)
            worst = max(worst, _check(out, table, first, stop, size))
    return worst
