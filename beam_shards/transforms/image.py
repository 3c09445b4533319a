"""Transforms of images. A chain of them decodes and encodes each image once."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from beam_shards.batch import KEY, Example
from beam_shards.errors import SchemaError, UsageError
from beam_shards.features.image import Image, Mask
from beam_shards.features.tensor import Boxes
from beam_shards.media.image import MIRRORED, MOST_PIXELS, turn_upright
from beam_shards.media.picture import Picture
from beam_shards.media.resize import Box
from beam_shards.transforms.base import Features, Run, Step, require
from beam_shards.transforms.functions import Calls

Size = int | tuple[int, int]
"""A side of a square, or a height and a width."""


class _ImageStep(Step):
    takes_pictures = True

    @property
    @abstractmethod
    def _written(self) -> dict[str, Image]:
        """The fields that the step writes, each with the feature that it has unless one is declared."""

    def _feature(self, name: str, run: Run) -> Image:
        declared, default = run.features.get(name), self._written.get(name, Image())
        return declared if isinstance(declared, type(default)) else default

    def _open(self, example: Example, name: str, run: Run) -> Picture | None:
        value = require(example, name)
        try:
            return None if value is None else self._feature(name, run).open(value)
        except SchemaError as error:
            raise SchemaError(f"{name!r} {error}") from None

    def finish(self, example: Example, run: Run) -> None:
        for name in self._written:
            if isinstance(picture := example.get(name), Picture):
                feature = self._feature(name, run)
                example[name] = feature.to_file(picture) if run.epoch is None else feature.to_array(picture)

    def features_after(self, before: Features) -> Features:
        known = {n: f for n, f in before.items() if isinstance(f, type(self._written.get(n, f)))}
        return {**self._written, **known}


@dataclass(frozen=True)
class MapImage(Calls, _ImageStep):
    """Replace an image by `fn(image)`, a Pillow image in and out, or put the result in the field `to`."""

    field: str
    fn: Callable[..., Any]
    to: str | None = None
    rng: bool = False

    @property
    def _written(self) -> dict[str, Image]:
        return {self.to or self.field: Image()}

    def apply(self, example: Example, run: Run) -> Example:
        picture, target = self._open(example, self.field, run), self.to or self.field
        if picture is not None:
            result = self.call(PIL.Image.fromarray(picture.pixels).copy(), example[KEY], run)
            if result is None:
                raise SchemaError("gave None; return the image")
            feature = self._feature(target, run)
            picture = Picture(feature.open(result).pixels, "png" if isinstance(feature, Mask) else picture.format)
        example[target] = picture
        return example


class _View(NamedTuple):
    """A part of an image, the width and height that it gets, and whether it is mirrored."""

    box: Box
    size: tuple[int, int]
    flip: bool = False


class _Geometry(_ImageStep):
    """A step that moves pixels, and with them the masks and the boxes."""

    field: str
    masks: Sequence[str]
    boxes: Sequence[str]

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise UsageError(f"{self} takes the field's name first, as in bs.{self}('image', ...)")
        for name in ("masks", "boxes"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))

    @abstractmethod
    def _view(self, width: int, height: int, key: str, run: Run) -> _View: ...

    @property
    def _written(self) -> dict[str, Image]:
        return {self.field: Image(), **dict.fromkeys(self.masks, Mask())}

    def apply(self, example: Example, run: Run) -> Example:
        if (image := self._open(example, self.field, run)) is None:
            return example
        view = self._view(*image.size, example[KEY], run)
        if math.prod(view.size) > MOST_PIXELS:
            raise SchemaError(f"{self.field!r} would grow past the limit of {MOST_PIXELS:,} pixels")
        for name in self._written:
            if (picture := image if name == self.field else self._open(example, name, run)) is None:
                continue
            if picture.size != image.size:
                raise SchemaError(f"{name!r} is {picture.size} pixels and its image {image.size}; make them alike")
            picture = picture.resample(view.box, view.size, not isinstance(self._feature(name, run), Mask))
            example[name] = Picture(turn_upright(picture.pixels, MIRRORED), picture.format) if view.flip else picture
        for name in self.boxes:
            if require(example, name) is not None:
                declared = run.features.get(name)
                example[name] = _moved(example[name], declared if isinstance(declared, Boxes) else Boxes(), view, image)
        return example

    def features_after(self, before: Features) -> Features:
        boxes = {name: Boxes() for name in self.boxes if not isinstance(before.get(name), Boxes)}
        return {**super().features_after(before), **boxes}


def _moved(boxes: Any, feature: Boxes, view: _View, image: Picture) -> Any:
    """Move boxes with their image. A crop clips them; one that falls outside stays, with no area."""
    left, top, width, height = view.box
    corners = (feature.to_corners(boxes) - [left, top] * 2) * ([view.size[0] / width, view.size[1] / height] * 2)
    if (width, height) != image.size:
        corners = corners.clip(0, view.size * 2)
    if view.flip:
        corners[:, [0, 2]] = view.size[0] - corners[:, [2, 0]]
    return feature.from_corners(corners)


def _width_and_height(size: Any) -> tuple[int, int]:
    sides = (size, size) if isinstance(size, int | np.integer) else size
    if not isinstance(sides, tuple | list) or [isinstance(n, int | np.integer) and n > 0 for n in sides] != [1, 1]:
        raise UsageError(f"{size!r} is not a size; give a whole number of pixels, or (height, width)")
    return int(sides[1]), int(sides[0])


@dataclass(frozen=True)
class Resize(_Geometry):
    """Scale an image so that its `shorter` side has that many pixels, or to exactly `size`."""

    field: str
    shorter: int | None = None
    size: Size | None = None
    masks: Sequence[str] = ()
    boxes: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shorter is None) == (self.size is None) or isinstance(self.shorter, tuple | list):
            raise UsageError("Resize needs either shorter=256, which keeps the proportions, or size=(height, width)")
        _width_and_height(self.shorter if self.size is None else self.size)

    def _view(self, width: int, height: int, key: str, run: Run) -> _View:
        if self.shorter is None:
            return _View((0, 0, width, height), _width_and_height(self.size))
        scale = self.shorter / min(width, height)
        return _View((0, 0, width, height), (round(width * scale), round(height * scale)))


@dataclass(frozen=True)
class _Crop(_Geometry):
    field: str
    size: Size
    masks: Sequence[str] = ()
    boxes: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _width_and_height(self.size)


@dataclass(frozen=True)
class CenterCrop(_Crop):
    """Cut `size` from the middle of an image. One that is too small is first scaled up to cover it."""

    def _view(self, width: int, height: int, key: str, run: Run) -> _View:
        size = _width_and_height(self.size)
        scale = min(1, width / size[0], height / size[1])
        inner = min(size[0] * scale, width), min(size[1] * scale, height)
        return _View(((width - inner[0]) // 2, (height - inner[1]) // 2, *inner), size)


@dataclass(frozen=True)
class RandomResizedCrop(_Crop):
    """Cut a random part and scale it to `size`. `scale` bounds its share of the area, `ratio` its shape."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def _view(self, width: int, height: int, key: str, run: Run) -> _View:
        (least, most), (across, down, *draws) = self.ratio, run.rng(key).random(22).tolist()
        for share, shape in zip(draws[::2], draws[1::2], strict=True):
            area = width * height * (self.scale[0] + share * (self.scale[1] - self.scale[0]))
            ratio = least * (most / least) ** shape
            inner = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < inner[0] <= width and 0 < inner[1] <= height:
                break
        else:  # A long, thin image: take the largest part of an allowed shape.
            inner = max(min(width, round(height * most)), 1), max(min(height, round(width / least)), 1)
        corner = int(across * (width - inner[0] + 1)), int(down * (height - inner[1] + 1))
        return _View((*corner, *inner), _width_and_height(self.size))


@dataclass(frozen=True)
class RandomFlip(_Geometry):
    """Mirror an image left to right, with this `probability`."""

    field: str
    masks: Sequence[str] = ()
    boxes: Sequence[str] = ()
    probability: float = 0.5

    def _view(self, width: int, height: int, key: str, run: Run) -> _View:
        return _View((0, 0, width, height), (width, height), run.rng(key).random() < self.probability)
