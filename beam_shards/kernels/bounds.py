"""Where the records of a TFRecord or RecordIO file end, in bytes that nothing vouches for.

Each search returns how many whole records it found, and why it stopped.
"""

from beam_shards.kernels.machine import Bytes, Ints, OutFlags, OutInts, kernel, load32
from beam_shards.kernels.recordio import MAGIC, MOST_BYTES
from beam_shards.kernels.tfrecord import HEAD_BYTES, TAIL_BYTES, masked_crc

RAN_OUT, MALFORMED, TOO_LARGE = range(3)


@kernel
def find_tfrecords(data: Bytes, most_bytes: int, ends: OutInts) -> tuple[int, int]:
    """`ends` needs a place for each 16 bytes."""
    count, at = 0, 0
    while len(data) - at >= HEAD_BYTES:
        if masked_crc(data, at, 8) != load32(data, at + 8):
            return count, MALFORMED
        if load32(data, at + 4) or load32(data, at) > most_bytes:
            return count, TOO_LARGE
        at += HEAD_BYTES + load32(data, at) + TAIL_BYTES
        if at > len(data):
            break
        ends[count] = at
        count += 1
    return count, RAN_OUT


@kernel
def check_tfrecords(data: Bytes, starts: Ints, stops: Ints, sound: OutFlags) -> None:
    """Note for each payload whether the checksum after it is its own."""
    for row in range(len(starts)):
        sound[row] = masked_crc(data, starts[row], stops[row] - starts[row]) == load32(data, stops[row])


@kernel
def find_recordio(data: Bytes, ends: OutInts) -> tuple[int, int]:
    """`ends` needs a place for each 8 bytes."""
    count, at, inside = 0, 0, False
    while len(data) - at >= 8:
        flag, length = load32(data, at + 4) >> 29, load32(data, at + 4) & MOST_BYTES
        if load32(data, at) != MAGIC or flag > 3 or (flag >= 2) != inside:
            # Nothing else checks a length, so the record that led here is in doubt too.
            return count - (count > 0 and not inside), MALFORMED
        magics = 0
        for word in range(min(length, len(data) - at - 8) >> 2):
            magics += load32(data, at + 8 + 4 * word) == MAGIC
        if magics:  # A writer would have cut there: this length reaches into the next record.
            return count, MALFORMED
        at += 8 + length + -length % 4
        if at > len(data):
            break
        inside = flag == 1 or flag == 2
        if not inside:
            ends[count] = at
            count += 1
    return count, RAN_OUT
