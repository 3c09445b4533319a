"""TFRecord's framing: `u64 length, u32 check of the length, payload, u32 check of the payload`.

A check is a CRC-32C, rotated right by 15 bits, plus 0xA282EAD8.
"""

import numpy as np

from beam_shards.kernels.machine import Bytes, Ints, OutBytes, crc32c, helper, kernel, store32

HEAD_BYTES, TAIL_BYTES = 12, 4
MARGINS = np.array(HEAD_BYTES), np.array(TAIL_BYTES)
"""The same as arrays, which NumPy adds to another in half the time."""


@helper
def masked_crc(data: Bytes, at: int, size: int) -> int:
    crc = crc32c(0, data, at, size)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def frame(out: OutBytes, offsets: Ints) -> None:
    """Fill in the head and the tail of each record, whose payload is in place."""
    for row in range(len(offsets) - 1):
        at, size = offsets[row], offsets[row + 1] - offsets[row] - HEAD_BYTES - TAIL_BYTES
        store32(out, at, size)
        store32(out, at + 4, size >> 32)
        store32(out, at + 8, masked_crc(out, at, 8))
        store32(out, at + HEAD_BYTES + size, masked_crc(out, at + HEAD_BYTES, size))
