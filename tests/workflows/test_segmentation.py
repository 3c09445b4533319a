import io
import json

import numpy as np
from PIL import Image

import beam_shards as bs
from pipelines.segmentation import Segmentation
from tests.support import write_files

OBJECTS = {"wide": [("dog", [20, 10, 40, 30]), ("cat", [100, 40, 60, 50])], "trip/tall": [("cat", [10, 60, 30, 80])]}
INDICES = {"cat": 7, "dog": 200}


def encoded(image, format):
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


def scene(stem, size):
    mask = np.zeros(size, np.uint8)
    for label, (x, y, width, height) in (objects := OBJECTS.get(stem, [])):
        mask[y : y + height, x : x + width] = INDICES[label]
    indexed = Image.fromarray(mask)
    indexed.putpalette(np.random.default_rng(0).bytes(768))  # As in Pascal VOC.
    return {
        f"images/{stem}.jpg": encoded(Image.fromarray(mask > 0).convert("RGB"), "JPEG"),
        f"masks/{stem}.png": encoded(indexed, "PNG"),
        f"objects/{stem}.json": json.dumps([{"label": label, "bbox": box} for label, box in objects]),
    }


def test_masks_and_boxes_follow_the_resize(tmp_path):
    files = scene("wide", (100, 200)) | scene("trip/tall", (160, 100)) | scene("empty", (100, 100))
    builder = Segmentation(root=write_files(tmp_path / "in", files), shorter=50)
    ds = bs.load(bs.build(builder, tmp_path / "out", workers=1).path)

    for stem, size in {"wide": (50, 100), "trip/tall": (80, 50), "empty": (50, 50)}.items():
        example, objects = ds.get(stem), OBJECTS.get(stem, [])
        assert [ds.schema["labels"].names[label] for label in example["labels"]] == [label for label, _ in objects]
        np.testing.assert_array_equal(example["boxes"], np.reshape([box for _, box in objects], (-1, 4)) / 2)
        expected = np.zeros(size, np.uint8)
        for (label, _), (x, y, width, height) in zip(objects, example["boxes"].astype(int), strict=True):
            expected[y : y + height, x : x + width] = INDICES[label]
        np.testing.assert_array_equal(example["mask"], expected)
        np.testing.assert_array_equal(example["image"][..., 0] > 127, expected > 0)

    batch = next(ds.map(bs.CenterCrop("image", 50, masks=["mask"], boxes=["boxes"])).batches(3))
    assert (batch["image"].shape, batch["mask"].shape, batch["boxes"].shape) == ((3, 50, 50, 3), (3, 50, 50), (3, 2, 4))
    assert sorted(batch["boxes_length"]) == [0, 1, 2]
