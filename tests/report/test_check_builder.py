import os

import pytest

import beam_shards as bs
from tests.support import Data, image_folder, rows


def test_a_sound_builder_gives_its_examples(tmp_path):
    sources = {"train": bs.ImageFolder(image_folder(tmp_path)), "val": bs.ImageFolder(tmp_path)}
    builder = Data(sources=sources, sinks=[bs.TFRecord(), bs.Tar(), bs.RecordIO()])
    examples = bs.testing.check_builder(builder, limit=4)
    assert {split: len(found) for split, found in examples.items()} == {"train": 4, "val": 4}
    assert examples["train"][0]["image"].shape == (30, 40, 3)


def test_chance_is_caught_and_its_field_named():
    builder = Data(sources=rows([{"n": 1}]), transforms=[bs.Map(lambda example: {**example, "salt": os.urandom(8)})])
    with pytest.raises(bs.Error, match=r"differ in 'salt' of the example\(s\) '0:0'.*rng=True"):
        bs.testing.check_builder(builder)
