"""Loops over spans: `data[starts[i]:stops[i]]` for each row i."""

from beam_shards.kernels.machine import (
    Bytes,
    Ints,
    OutBytes,
    OutCrcs,
    OutFlags,
    OutInts,
    OutTable,
    brief_kernel,
    crc32c,
    helper,
    kernel,
    load8,
    memcpy,
    store8,
    xxh3,
)


@kernel
def copy(data: Bytes, starts: Ints, stops: Ints, out: OutBytes, places: Ints, width: int) -> None:
    """Copy each span to its place in `out`. Spans and places count items of `width` bytes."""
    for row in range(len(starts)):
        memcpy(out, places[row] * width, data, starts[row] * width, (stops[row] - starts[row]) * width)


@kernel
def hashes(data: Bytes, starts: Ints, stops: Ints, seed: int, out: OutInts) -> None:
    for row in range(len(starts)):
        out[row] = xxh3(data, starts[row], stops[row] - starts[row], seed)


@kernel
def running_crcs(data: Bytes, starts: Ints, stops: Ints, crc: int, out: OutCrcs) -> None:
    """Extend `crc` by each span in turn, and note its value after each."""
    for row in range(len(starts)):
        crc = crc32c(crc, data, starts[row], stops[row] - starts[row])
        out[row] = crc


@kernel
def check_crcs(data: Bytes, starts: Ints, stops: Ints, before: Ints, after: Ints, sound: OutFlags) -> bool:
    """Note for each span whether it has bytes, and extends the CRC `before` it to the one `after` it. Say if all do."""
    all_sound = True
    for row in range(len(starts)):
        size = stops[row] - starts[row]
        sound[row] = size > 0 and crc32c(before[row], data, starts[row], size) == after[row]
        all_sound &= sound[row]
    return all_sound


@kernel
def write_decimals(numbers: Ints, signed: bool, out: OutBytes, width: int, starts: OutInts) -> None:
    """Write each number at the right of its `width` bytes of `out`, and note where it begins."""
    for row in range(len(numbers)):
        at = (row + 1) * width
        negative = signed and numbers[row] < 0
        rest = -numbers[row] if negative else numbers[row]
        while True:
            tenth = ((rest >> 1) & 0x7FFF_FFFF_FFFF_FFFF) // 5  # Right for all 64 bits, taken as unsigned.
            at -= 1
            store8(out, at, 48 + rest - tenth * 10)
            rest = tenth
            if rest == 0:
                break
        if negative:
            at -= 1
            store8(out, at, 45)
        starts[row] = at


@brief_kernel
def read_decimals(data: Bytes, starts: Ints, stops: Ints, out: OutInts) -> None:
    """Read what `write_decimals` wrote."""
    for row in range(len(starts)):
        negative = starts[row] < stops[row] and load8(data, starts[row]) == 45
        number = 0
        for at in range(starts[row] + negative, stops[row]):
            number = number * 10 + load8(data, at) - 48
        out[row] = -number if negative else number


@helper
def same(left: Bytes, left_at: int, right: Bytes, right_at: int, size: int) -> bool:
    step = 0
    while step < size and load8(left, left_at + step) == load8(right, right_at + step):
        step += 1
    return step == size


@brief_kernel
def locate(data: Bytes, starts: Ints, stops: Ints, groups: Ints, names: Bytes, offsets: Ints, out: OutTable) -> None:
    """Set `out[name, groups[row]] = row` for each span that spells a name.

    Each search begins after the name last found, so it is quickest when they come round in order.
    """
    count = len(offsets) - 1
    name = 0
    for row in range(len(starts)):
        size = stops[row] - starts[row]
        for _ in range(count):
            tried, at = name, offsets[name]
            name = name + 1 if name + 1 < count else 0
            if offsets[tried + 1] - at == size and same(data, starts[row], names, at, size):
                out[tried, groups[row]] = row
                break
