"""Folders of distinct JPEGs, cropped from real photos."""

import io
import os
import random
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from statistics import mean

from PIL import Image

from benchmarks import parallel
from benchmarks.examples import chunks

_CLASSES = 10
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp"}
_MOST_ORIGINALS = 32
_SAMPLES = ["astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png", "rocket.jpg"]

Size = tuple[int, int]


def make(out: str, originals: str | None, count: int, size: list[int], kilobytes: float, flat: bool = False) -> None:
    """Write `count` crops of that mean weight, in class folders or, if `flat`, as 000000.jpg and so on."""
    width, height = size
    quality = _quality(originals, (width, height), kilobytes * 1000)
    write = partial(_write, out, originals, (width, height), quality, flat)
    parallel.spread(write, [(numbers,) for numbers in chunks(range(count), 50)])


def mirror_some(source: str, share: float) -> None:
    """Change that share of the photos where they lie, leaving the others' stamps alone."""
    photos = parallel.photos(source)
    for photo in photos[: max(1, round(len(photos) * share))]:
        with Image.open(photo.path) as image:
            mirrored = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        mirrored.save(photo.path, quality=95)


def _write(out: str, originals: str | None, size: Size, quality: int, flat: bool, numbers: list[int]) -> None:
    for number in numbers:
        folder = out if flat else f"{out}/class{number % _CLASSES}"
        os.makedirs(folder, exist_ok=True)
        Path(f"{folder}/{number:06}.jpg").write_bytes(_encode(_crop(originals, size, number), quality))


def _quality(originals: str | None, size: Size, wanted_bytes: float) -> int:
    sample = [_crop(originals, size, number) for number in range(8 if size[0] > 1000 else 100)]

    def error(quality: int) -> float:
        return abs(mean(len(_encode(image, quality)) for image in sample) - wanted_bytes)

    return min([*range(50, 90, 4), *range(90, 101)], key=error)


def _crop(originals: str | None, size: Size, number: int) -> Image.Image:
    rng = random.Random(number)
    choices = _originals(originals, size)
    image = choices[number % len(choices)]
    zoom = min(image.width / size[0], image.height / size[1]) * rng.uniform(0.6, 1)
    width, height = size[0] * zoom, size[1] * zoom
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    return image.resize(size, Image.Resampling.BILINEAR, (left, top, left + width, top + height))


@cache
def _originals(folder: str | None, size: Size) -> list[Image.Image]:
    """Load the photos, no larger than crops of `size` need."""
    if folder is None:
        paths = [Path(str(files("skimage.data") / name)) for name in _SAMPLES]
    else:
        paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in _SUFFIXES)
    if not paths:
        raise SystemExit(f"{folder} holds no photos; name another folder with --photos")
    images = []
    for path in paths[:: -(-len(paths) // _MOST_ORIGINALS)]:
        image = Image.open(path).convert("RGB")
        image.thumbnail((2 * max(size), 2 * max(size)))
        images.append(image)
    return images


def _encode(image: Image.Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
