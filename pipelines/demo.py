"""A small dataset that needs no download: `beam-shards build pipelines/demo.py --out out`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import beam_shards as bs

SIDES = {"triangle": 3, "square": 4, "pentagon": 5, "circle": 60}


class Shapes(bs.Builder):
    """Coloured shapes, each with its class and the box around it."""

    count: int = 500
    size: int = 96

    features = {"image": bs.Image(), "label": bs.ClassLabel(list(SIDES)), "box": bs.Boxes("xyxy")}
    sinks = [bs.TFRecord(), bs.Tar()]

    @property
    def sources(self) -> Any:
        return bs.split(bs.Generate(self.draw, range(self.count), stamp="drawn"), train=0.9, val=0.1)

    def draw(self, number: int) -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(number)
        label = list(SIDES)[number % len(SIDES)]
        radius = rng.uniform(0.18, 0.35) * self.size
        x, y = rng.uniform(radius, self.size - radius, 2)
        shape = Image.new("L", (self.size, self.size))
        ImageDraw.Draw(shape).regular_polygon((x, y, radius), SIDES[label], rng.uniform(0, 360), fill=255)
        image = Image.new("RGB", shape.size, tuple(rng.integers(215, 256, 3)))
        image.paste(tuple(rng.integers(0, 200, 3)), mask=shape)
        yield {"image": image, "label": label, "box": [shape.getbbox()]}
