"""RecordIO's framing. A part is `u32 magic, u32 flag << 29 | length, data, zeros to a multiple of 4`.

Parallel readers find records by scanning for the magic number. So where a payload holds it at a
multiple of 4, the payload is cut there and those bytes are left out. The flag tells a whole record
(0) from a first (1), middle (2) and last (3) part.
"""

from beam_shards.kernels.machine import Bytes, Ints, OutBytes, OutInts, helper, kernel, load32, memcpy, store8, store32

MAGIC = 0xCED7230A
MOST_BYTES = (1 << 29) - 1


@helper
def _put_part(out: OutBytes, at: int, flag: int, data: Bytes, start: int, size: int) -> int:
    store32(out, at, MAGIC)
    store32(out, at + 4, flag << 29 | size)
    memcpy(out, at + 8, data, start, size)
    for place in range(-size % 4):
        store8(out, at + 8 + size + place, 0)
    return at + 8 + size + -size % 4


@kernel
def frame(data: Bytes, starts: Ints, stops: Ints, out: OutBytes, offsets: OutInts) -> None:
    """`out` needs twice each payload, and 12 bytes more."""
    at = 0
    for row in range(len(starts)):
        offsets[row] = at
        start = first = starts[row]
        words, magics = (stops[row] - first) >> 2, 0
        for word in range(words):  # Counting runs on vectors, and nearly always finds none.
            magics += load32(data, first + 4 * word) == MAGIC
        for word in range(words if magics else 0):
            if load32(data, first + 4 * word) == MAGIC:
                at = _put_part(out, at, 1 if start == first else 2, data, start, first + 4 * word - start)
                start = first + 4 * word + 4
        at = _put_part(out, at, 3 if magics else 0, data, start, stops[row] - start)
    offsets[len(starts)] = at


@kernel
def unframe(data: Bytes, starts: Ints, stops: Ints, out: OutBytes, offsets: OutInts) -> bool:
    """Join each record's parts, and say whether all were sound. `out` needs as many bytes as the records."""
    size = 0
    for row in range(len(starts)):
        offsets[row] = size
        at = starts[row]
        while at < stops[row]:
            if stops[row] - at < 8 or load32(data, at) != MAGIC:
                return False
            flag, length = load32(data, at + 4) >> 29, load32(data, at + 4) & MOST_BYTES
            if length > stops[row] - at - 8:
                return False
            if flag >= 2:
                store32(out, size, MAGIC)
                size += 4
            memcpy(out, size, data, at + 8, length)
            size += length
            at += 8 + length + -length % 4
    offsets[len(starts)] = size
    return True
