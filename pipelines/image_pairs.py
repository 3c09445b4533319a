"""Image pairs for training a restorer, as tar shards of `KEY.input.jpg` and `KEY.decoded.jpg`."""

import io
from typing import Any

import numpy as np
from PIL import Image

import beam_shards as bs


def degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Halve the size, and leave the marks of heavy compression."""
    file = io.BytesIO()
    image.reduce(2).save(file, "JPEG", quality=int(rng.integers(10, 40)))
    return Image.open(file)


class Pairs(bs.Builder):
    root: str

    features = {"input": bs.Image(format="jpeg"), "decoded": bs.Image(format="jpeg")}
    sinks = [bs.Tar()]


class PairsFromPhotos(Pairs):
    """A 512-pixel crop of each photo, and its degraded 256-pixel partner."""

    transforms = [bs.CenterCrop("input", 512), bs.MapImage("input", degrade, to="decoded", rng=True)]

    @property
    def sources(self) -> Any:
        return bs.FileGroups(self.root, input="*.{jpg,jpeg,png,webp}")


class PairsFromFolder(Pairs):
    """Pairs that exist already, stored byte for byte."""

    @property
    def sources(self) -> Any:
        return bs.FileGroups(self.root, input="*.input.jpg", decoded="*.decoded.jpg")
