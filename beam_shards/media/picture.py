"""An image in a chain of transforms: decoded when first needed, and encoded once at the end."""

from typing import Any

import numpy as np
import PIL.Image

from beam_shards.errors import SchemaError
from beam_shards.media import image
from beam_shards.media.files import file_bytes
from beam_shards.media.resize import Box, bicubic
from beam_shards.ragged import Array

# How much larger than the result a reduced decoding must stay for the filter to hide its aliasing.
_LEAST_OVERSAMPLING = 1.25


class Picture:
    """Upright pixels in one mode, and the format that they should be saved in."""

    original: bytes | None = None
    """The file, while it still shows these very pixels."""

    def __init__(self, pixels: Array, format: str = "png") -> None:
        self.pixels = pixels
        self.format = format
        self.size = pixels.shape[1], pixels.shape[0]

    @staticmethod
    def of(value: Any, mode: str | None = "RGB", upright: bool = True) -> "Picture":
        """Make a picture of encoded bytes, a `Path`, a Pillow image or an array."""
        if isinstance(value, Picture):
            return value
        if (data := file_bytes(value)) is not None:
            return EncodedPicture(data, mode, upright)
        if isinstance(value, PIL.Image.Image):
            orientation = value.getexif().get(0x0112, 1) if upright and value.format != "TIFF" else 1
            return Picture(image.turn_upright(image.to_pixels(value, mode), orientation))
        if not hasattr(value, "__array__"):
            raise SchemaError(f"is {type(value).__name__}, expected bytes, a Path, a Pillow image or an array")
        return Picture(_checked_pixels(np.asarray(value), mode))

    def resample(self, box: Box, size: tuple[int, int], smooth: bool = True) -> "Picture":
        """Return the part in `box` at a width and height: by a bicubic filter, or else by nearest pixel."""
        left, top, width, height = box
        if (width, height) == size == self.size:
            return self
        if smooth and (width, height) != size:
            return Picture(bicubic(*self._pixels_for(box, size), size), self.format)
        rows = (top + (np.arange(size[1]) + 0.5) * height / size[1]).astype(np.intp)
        columns = (left + (np.arange(size[0]) + 0.5) * width / size[0]).astype(np.intp)
        if (width, height) == size:
            return Picture(self.pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], self.format)
        return Picture(self.pixels[rows][:, columns], self.format)

    def _pixels_for(self, box: Box, size: tuple[int, int]) -> tuple[Array, Box]:
        return self.pixels, box


class EncodedPicture(Picture):
    def __init__(self, data: bytes, mode: str | None, upright: bool, room: Array | None = None) -> None:
        """`room` is memory that the pixels may be decoded into."""
        self._data, self._mode, self._room = data, mode, room
        self._pixels: Array | None = None
        self._header = header = image.read_header(data)
        self._orientation = header.orientation if upright else 1
        self.original = data if self._orientation == 1 else None
        self.format = "jpeg" if header.format == "jpeg" and mode != "P" else "png"
        self.size = (header.height, header.width) if self._orientation >= 5 else (header.width, header.height)

    @property  # Not cached_property, which before Python 3.12 lets only one thread decode at a time.
    def pixels(self) -> Array:  # type: ignore[override]
        if self._pixels is None:
            self._pixels = self._decode(1)[0]
        return self._pixels

    def _decode(self, shrink: int) -> tuple[Array, int]:
        pixels, shrink = image.decode(self._data, self._header, self._mode, shrink, self._room)
        return image.turn_upright(pixels, self._orientation), shrink

    def _pixels_for(self, box: Box, size: tuple[int, int]) -> tuple[Array, Box]:
        room = min(box[2] / size[0], box[3] / size[1]) / _LEAST_OVERSAMPLING
        pixels, shrink = self._decode(next((factor for factor in (8, 4, 2) if factor <= room), 1))
        left, top, width, height = (edge / shrink for edge in box)
        # The last reduced pixel covers less than the others, and a flip moves it to the front.
        left += (pixels.shape[1] - self.size[0] / shrink) * (self._orientation in (2, 3, 6, 7))
        top += (pixels.shape[0] - self.size[1] / shrink) * (self._orientation in (3, 4, 7, 8))
        return pixels, (left, top, width, height)


def _checked_pixels(pixels: Array, mode: str | None) -> Array:
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (2,), (3,), (4,)) or not pixels.size:
        raise SchemaError(f"has shape {pixels.shape}, expected (height, width) or (height, width, channels)")
    if mode == "P" and pixels.dtype.kind in "biu" and pixels.dtype not in (np.uint8, np.uint16):
        for dtype in (np.uint8, np.uint16, np.int32):
            if np.array_equal(narrow := pixels.astype(dtype), pixels):
                pixels = narrow
                break
    deep = {"P": ("uint16", "int32"), image.RESAVABLE: ("uint16", "int32", "float32")}.get(
        mode or image.RESAVABLE, ("uint16",)
    )
    if pixels.dtype != np.uint8 and (pixels.ndim > 2 or pixels.dtype.name not in deep):
        raise SchemaError(f"has {pixels.dtype} pixels; convert them to uint8, or store them in a Tensor")
    return pixels
