"""Images for detection and segmentation, whose masks and boxes follow a resize."""

from typing import Any

import beam_shards as bs


def unpack(example: dict[str, Any]) -> dict[str, Any]:
    """The JSON is like `[{"label": "cat", "bbox": [x, y, width, height]}]`, and may be empty."""
    objects = example.pop("objects")
    return {**example, "boxes": [each["bbox"] for each in objects], "labels": [each["label"] for each in objects]}


class Segmentation(bs.Builder):
    """Each image with its mask of class indices, and with each object's box and class."""

    root: str
    shorter: int = 512

    features = {"image": bs.Image(), "mask": bs.Mask(), "boxes": bs.Boxes("xywh"), "labels": bs.ClassLabel(many=True)}

    @property
    def sources(self) -> Any:
        return bs.FileGroups(self.root, image="images/**/*.jpg", mask="masks/**/*.png", objects="objects/**/*.json")

    @property
    def transforms(self) -> Any:
        return [bs.Map(unpack), bs.Resize("image", shorter=self.shorter, masks=["mask"], boxes=["boxes"])]
