"""ImageNet as MXNet's ImageRecord files: `.rec`, `.idx` and `.lst`."""

import re
from dataclasses import dataclass
from typing import Any

import beam_shards as bs


class ImageNet(bs.Builder):
    """Images pass through byte for byte, or with `shorter` are resized."""

    root: str
    shorter: int | None = None

    name = "imagenet"
    features: Any = {"image": bs.Image(), "label": bs.ClassLabel()}
    sinks = [bs.RecordIO()]
    shuffle = {"train"}

    @property
    def resize(self) -> list[Any]:
        return [bs.Resize("image", shorter=self.shorter)] if self.shorter else []


class FromFolders(ImageNet):
    """ImageNet from `train/<class>/` and `val/<class>/`."""

    @property
    def sources(self) -> Any:
        return {split: bs.ImageFolder(f"{self.root}/{split}") for split in ("train", "val")}

    @property
    def transforms(self) -> Any:
        return self.resize


class FromLists(ImageNet):
    """ImageNet from im2rec's `train.lst` and `val.lst`, with `label_width` labels on each line."""

    label_width: int = 1

    @property
    def features(self) -> Any:
        label = bs.Scalar("float32") if self.label_width == 1 else bs.Tensor("float32", [self.label_width])
        return {"image": bs.Image(), "label": label}

    @property
    def sources(self) -> Any:
        return {
            split: bs.Table(f"{self.root}/{split}.lst", key="path", files={"path": self.root})
            for split in ("train", "val")
        }

    @property
    def transforms(self) -> Any:
        return [bs.Rename(path="image"), *self.resize]


def label_by_folder(member: dict[str, Any]) -> dict[str, Any]:
    """The path is like `n01440764/n01440764_18.JPEG`."""
    return {"image": member["data"], "label": member["path"].split("/")[-2]}


@dataclass
class LabelByNumber:
    """Line n of the file `labels` is the class of `ILSVRC2012_val_<n>.JPEG`."""

    labels: str

    def setup(self) -> None:
        self.classes = dict(enumerate(bs.read_bytes(self.labels).decode().split(), 1))

    def __call__(self, member: dict[str, Any]) -> dict[str, Any]:
        return {"image": member["data"], "label": self.classes[int(re.findall(r"\d+", member["path"])[-1])]}


class FromDownload(ImageNet):
    """ImageNet from the two tars of ILSVRC2012, and a file with each validation image's class on a line."""

    val_labels: str = "imagenet_2012_validation_synset_labels.txt"

    @property
    def sources(self) -> Any:
        return {split: bs.Archive(f"{self.root}/ILSVRC2012_img_{split}.tar") for split in ("train", "val")}

    @property
    def depends(self) -> Any:
        return [f"{self.root}/{self.val_labels}"]

    @property
    def transforms(self) -> Any:
        return {
            "train": [bs.Map(label_by_folder), *self.resize],
            "val": [bs.Map(LabelByNumber(*self.depends)), *self.resize],
        }
