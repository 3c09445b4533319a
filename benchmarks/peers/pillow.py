"""Decode, resize and encode with Pillow in a process pool."""

import io
from functools import partial

from PIL import Image

from benchmarks.peers import resizing


def resize(source: str, out: str, draft: bool = False) -> None:
    resizing.run(partial(_resize, draft), source, out)


def _resize(draft: bool, data: bytes) -> bytes:
    image = Image.open(io.BytesIO(data))
    size = resizing.target_size(*image.size)
    if draft:
        image.draft("RGB", size)
    buffer = io.BytesIO()
    image.resize(size, Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=resizing.QUALITY)
    return buffer.getvalue()
