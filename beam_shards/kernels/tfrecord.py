"""TFRecord's framing: `u64 length, u32 check of the length, payload, u32 check of the payload`.

A check is a CRC-32C, rotated right by 15 bits, plus 0xA282EAD8.
"""

from beam_shards.kernels.machine import Bytes, Ints, OutBytes, crc32c, helper, kernel, memcpy, store32

HEAD_BYTES, TAIL_BYTES = 12, 4


@helper
def masked_crc(data: Bytes, at: int, size: int) -> int:
    crc = crc32c(0, data, at, size)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def frame(data: Bytes, starts: Ints, stops: Ints, out: OutBytes, places: Ints) -> None:
    for row in range(len(starts)):
        at, size = places[row], stops[row] - starts[row]
        store32(out, at, size)
        store32(out, at + 4, size >> 32)
        store32(out, at + 8, masked_crc(out, at, 8))
        memcpy(out, at + HEAD_BYTES, data, starts[row], size)
        store32(out, at + HEAD_BYTES + size, masked_crc(data, starts[row], size))
