"""NumPy's .npy files, for whole columns. Every header that we write is `HEADER_BYTES` long."""

import numpy as np

from beam_shards.ragged import Array, Ragged

HEADER_BYTES = 128
MOST_DIMENSIONS = 5  # As many as fit in the header.

_START = b"\x93NUMPY\x01\x00" + (HEADER_BYTES - 10).to_bytes(2, "little")
_DIGITS = 10


def _opening(dtype: str) -> bytes:
    return _START + f"{{'descr': '{np.dtype(dtype).str}', 'fortran_order': False, 'shape': (".encode()


def headers(dtype: str, shapes: Array) -> Ragged:
    """Return a header for each row of `shapes`."""
    count, rank = shapes.shape
    opening = _opening(dtype)
    template = (opening + (b" " * _DIGITS + b",") * rank + b"), }").ljust(HEADER_BYTES - 1) + b"\n"
    out = np.tile(np.frombuffer(template, np.uint8), (count, 1))
    for axis in range(rank):
        at = len(opening) + axis * (_DIGITS + 1)
        out[:, at : at + _DIGITS] = Ragged.of_decimals(shapes[:, axis], _DIGITS).values.reshape(-1, _DIGITS)
    return Ragged.of_rows(out)


def shapes(files: Ragged, dtype: str, rank: int) -> Array:
    """Return the shape that each of our own files declares."""
    out = np.empty((len(files), rank), np.int64)
    for axis in range(rank):
        starts = files.starts + len(_opening(dtype)) + axis * (_DIGITS + 1)
        digits = np.maximum(Ragged(files.values, starts, starts + _DIGITS).flat(), ord("0"))
        out[:, axis] = Ragged.of_rows(digits.reshape(-1, _DIGITS)).to_integers()
    return out


def bodies(files: Ragged) -> Ragged:
    """Return the raw values in each of our own files."""
    return Ragged(files.values, files.starts + HEADER_BYTES, files.stops)
