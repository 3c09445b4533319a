"""A shuffle that is computed place by place, and so needs no memory and no replay."""

from beam_shards.kernels.machine import Ints, OutInts, helper, kernel, leading_zeros, multiply_add, shift_right

_ROUNDS = 8
_ODD = 0x2545F4914F6CDD1D


@helper
def _mix(value: int) -> int:
    """SplitMix64's finaliser, with its constants as signed numbers."""
    value = multiply_add(value ^ shift_right(value, 30), -0x40A7B892E31B1A47, 0)
    value = multiply_add(value ^ shift_right(value, 27), -0x6B2FB644ECCEEE15, 0)
    return value ^ shift_right(value, 31)


@kernel
def permute(places: Ints, sizes: Ints, seeds: Ints, out: OutInts) -> None:
    """Note where each place goes in the permutation of `range(size)` that its seed picks.

    A Feistel network permutes the next power of four; a result past the size goes through it again.
    """
    for row in range(len(places)):
        half = max((65 - leading_zeros(sizes[row] - 1)) >> 1, 4)  # Fewer bits would mix poorly.
        mask, value, seed = (1 << half) - 1, places[row], _mix(seeds[row])
        while True:
            left, right = value >> half, value & mask
            for turn in range(_ROUNDS):
                left, right = right, left ^ _mix(multiply_add(right * _ROUNDS + turn, _ODD, seed)) & mask
            value = left << half | right
            if value < sizes[row]:
                break
        out[row] = value
