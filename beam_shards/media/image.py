"""Tell, check, decode and encode images.

Plain JPEGs go through libjpeg-turbo, without the GIL. Pillow takes every other kind.
"""

import io
import re
import struct
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import simplejpeg

from beam_shards.errors import SchemaError
from beam_shards.ragged import Array

MOST_PIXELS = 178_956_970  # Where Pillow too refuses a file.

EXTENSIONS = {
    "jpeg": "jpg",
    "png": "png",
    "webp": "webp",
    "gif": "gif",
    "bmp": "bmp",
    "tiff": "tiff",
    "ppm": "ppm",
    "avif": "avif",
}
SUFFIXES = {*EXTENSIONS.values(), "jpeg", "jpe", "jfif", "tif", "pgm", "pbm", "pnm"}

MIRRORED = 2
"""The EXIF orientation that swaps left and right."""

RESAVABLE = "resavable"
"""A mode like None, but for CMYK, whose four channels would be saved as RGBA."""

_PNG_START = b"\x89PNG\r\n\x1a\n"
_ENDS = {"jpeg": b"\xff\xd9", "png": b"IEND\xaeB`\x82"}
_PNG_EXIF = re.compile(b"eXIf")
_ORIENTATION_TAG = 0x0112
_TOO_LARGE = f"claims more than the limit of {MOST_PIXELS:,} pixels; shrink it or leave it out"


class Header(NamedTuple):
    """What an image says of itself. The size is as stored, before `orientation` is applied."""

    format: str
    width: int
    height: int
    orientation: int
    is_plain_jpeg: bool = False


def sniff(data: bytes) -> str | None:
    """Return the image format that these bytes begin like."""
    if data[:3] == b"\xff\xd8\xff":
        return "jpeg"
    marks = {
        "png": data[:8] == _PNG_START,
        "webp": data[:4] == b"RIFF" and data[8:12] == b"WEBP",
        "gif": data[:6] in (b"GIF87a", b"GIF89a"),
        "bmp": data[:2] == b"BM" and data[6:10] == data[15:19] == bytes(4),
        "tiff": data[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
        "ppm": data[:3] in (b"P4\n", b"P5\n", b"P6\n"),
        "avif": data[4:12] in (b"ftypavif", b"ftypavis"),
    }
    return next((name for name, found in marks.items() if found), None)


def read_header(data: bytes | memoryview) -> Header:
    if data[:3] == b"\xff\xd8\xff":
        try:
            height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
            header = Header("jpeg", width, height, _orientation(_jpeg_exif(data)), colors not in ("CMYK", "YCCK"))
        except (ValueError, KeyError):  # KeyError: a chroma layout that simplejpeg has no name for.
            header = _pillow_header(data)
    elif data[:8] == _PNG_START and data[12:16] == b"IHDR" and len(data) > 33 and not _PNG_EXIF.search(data):
        header = Header("png", int.from_bytes(data[16:20]), int.from_bytes(data[20:24]), 1)
    else:
        header = _pillow_header(data)
    if header.width * header.height > MOST_PIXELS:
        raise SchemaError(_TOO_LARGE)
    return header


def check(data: bytes | memoryview) -> Header:
    """Refuse bytes that are not a whole image.

    Decoding costs ten times all the rest of storing a photo, so a JPEG or PNG with a sound header
    and its end marker in place is trusted.
    """
    header = read_header(data)
    if not (end := _ENDS.get(header.format)) or data[-len(end) :] != end:
        _load(data)
    return header


def decode(
    data: bytes, header: Header, mode: str | None, shrink: int = 1, room: Array | None = None
) -> tuple[Array, int]:
    """Return the pixels as stored, and by how much they are reduced.

    A JPEG is decoded `shrink` (1, 2, 4 or 8) times smaller, which is several times quicker. It is put
    into `room` if that is given and of its shape.
    """
    if header.is_plain_jpeg and mode == "RGB":
        height, width = -(-header.height // shrink), -(-header.width // shrink)
        fits = room is not None and room.shape == (height, width, 3)
        try:
            least = {"min_height": height, "min_width": width} if shrink > 1 else {}
            pixels: Array = simplejpeg.decode_jpeg(data, buffer=room if fits else None, **least)
            return pixels, shrink
        except ValueError:
            pass  # Pillow reads on past harmless faults, and names the others.
    return to_pixels(_load(data), mode), 1


def to_pixels(image: PIL.Image.Image, mode: str | None) -> Array:
    """Return an image's pixels in a mode, with alpha laid on white and 16 bits scaled to 8.

    The mode None keeps the channels and depth, and "P" keeps even a palette's indices.
    """
    if mode == "P":
        return (np.array(image.convert("L")) > 0).astype(np.uint8) if image.mode == "1" else np.array(image)
    deep = image.mode.startswith("I") or image.mode == "F"
    if mode in (None, RESAVABLE):
        if deep:
            return np.array(image, np.uint16 if image.mode.startswith("I;16") else None)
        plain = {"1": "L", "P": "RGBA" if image.has_transparency_data else "RGB", "PA": "RGBA"}
        plain |= dict.fromkeys(["CMYK", "YCbCr", "HSV"], "RGB") if mode else {}
        return np.array(image.convert(plain[image.mode]) if image.mode in plain else image)
    if deep:
        scaled = np.asarray(image) * (255 if image.mode == "F" else 255 / 65535)
        image = PIL.Image.fromarray(np.rint(scaled).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == mode else image.convert(mode))


def turn_upright(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF orientation."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if pixels.ndim == 2 or pixels.flags.c_contiguous or orientation == 1:
        return np.ascontiguousarray(pixels)
    out = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[2]):  # Five times as quick as copying pixel by pixel.
        out[..., channel] = pixels[..., channel]
    return out


def encode(pixels: Array, format: str, quality: int) -> bytes:
    if format == "jpeg":
        if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,)):
            pixels = to_pixels(PIL.Image.fromarray(pixels), "RGB")
        pixels = np.ascontiguousarray(pixels)
        if pixels.ndim == 2:
            return bytes(simplejpeg.encode_jpeg(pixels[..., None], quality, "GRAY", "Gray"))
        return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGB", "420"))
    if pixels.dtype not in (np.uint8, np.uint16):
        format = "tiff"  # The only one of them that holds 32-bit pixels.
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, format, quality=quality if format == "webp" else None, compress_level=3)
    return file.getvalue()


def save_as_it_is(image: PIL.Image.Image) -> bytes | None:
    """Return a PNG with this very image, its palette too, if PNG can hold it."""
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") or image.getexif().get(_ORIENTATION_TAG, 1) != 1:
        return None
    file = io.BytesIO()
    image.save(file, "png", compress_level=3)
    return file.getvalue()


def _jpeg_exif(data: bytes | memoryview) -> bytes:
    at = 2
    while at + 4 < len(data) and data[at] == 0xFF and data[at + 1] > 0xDA:  # Up to the frame or the Huffman tables.
        stop = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if data[at + 1] == 0xE1 and data[at + 4 : at + 10] == b"Exif\0\0":
            return bytes(data[at + 4 : stop])
        at = stop
    return b""


def _orientation(exif: bytes) -> int:
    """Find the orientation in an EXIF block's first directory. A damaged block turns nothing."""
    if not exif:
        return 1
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        for entry in range(struct.unpack_from(f"{order}H", tiff, directory)[0]):
            tag, kind, _, short, low = struct.unpack_from(f"{order}HHIHH", tiff, directory + 2 + 12 * entry)
            if tag == _ORIENTATION_TAG:
                value = low if kind == 4 and order == ">" else short
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def _pillow_header(data: bytes | memoryview) -> Header:
    image = _load(data, pixels=data[:8] == _PNG_START)  # A PNG's EXIF may follow its pixels.
    format = "jpeg" if image.format == "MPO" else str(image.format).lower()
    # Pillow turns a TIFF upright by itself, and gives it no "exif".
    return Header(format, image.width, image.height, _orientation(image.info.get("exif", b"")))


def _load(data: bytes | memoryview, pixels: bool = True) -> Any:
    try:
        image = PIL.Image.open(io.BytesIO(data), formats=[name.upper() for name in EXTENSIONS])
        if pixels:
            image.load()
    except PIL.Image.DecompressionBombError:
        raise SchemaError(_TOO_LARGE) from None
    except PIL.UnidentifiedImageError:
        found = f"it begins with {bytes(data[:16])!r}" if data else "it is empty"
        raise SchemaError(f"is not an image ({found}); replace or remove it") from None
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, struct.error) as error:
        raise SchemaError(f"is a damaged image ({error}); replace or remove it") from None
    return image
