import json

import numpy as np
import pytest
from click import unstyle
from PIL import Image

import beam_shards as bs
from beam_shards.features.schema import Schema
from beam_shards.report.pictures import panels
from tests.support import picture, write_files

BUILDER = """
import beam_shards as bs

class Squares(bs.Builder):
    start: int = 0

    @property
    def sources(self):
        return bs.Generate(lambda n: [{"square": n * n}], range(self.start, 10))
"""


def test_examples_have_label_names_and_no_escapes(run, varied):
    output = run("show", varied, "-n", 2)
    assert "[bold]red\\x1b[31m (1)" in output
    assert "40x30, jpeg" in output
    assert "0.50 s at 8000 Hz" in output
    assert "\x1b" not in unstyle(output) and "\x07" not in output
    assert len(output.splitlines()) == 2 * 9


def test_json_is_strict(run, varied):
    examples = json.loads(run("show", varied, "--split", "train[1:]", "-n", 99, "--json"), parse_constant=pytest.fail)
    assert [example["__key__"] for example in examples] == [f"t{n}" for n in range(1, 9)]
    assert examples[1]["label"] == {"id": 2, "name": "猫"}
    assert (examples[0]["score"], examples[0]["image"]["width"]) == ("nan", 48)


def test_a_builder_is_shown_before_any_build(run, tmp_path):
    file = write_files(tmp_path, {"squares_to_show.py": BUILDER}) / "squares_to_show.py"
    examples = json.loads(run("show", f"{file}:Squares", "--set", "start=3", "-n", 2, "--json"))
    assert [example["square"] for example in examples] == [9, 16]
    assert "needs an image field" in run("show", file, "--grid", tmp_path / "grid.png", status=2)


def test_captions_come_from_any_field(run, varied, tmp_path):
    def grid(*captions):
        run("show", varied, "--grid", tmp_path / "grid.png", *(f"--caption={name}" for name in captions))
        return np.array(Image.open(tmp_path / "grid.png"))

    assert grid("meta.title", "score", "__key__").shape[0] > grid("score").shape[0]
    assert not np.array_equal(grid("score"), grid("meta.title"))


def test_anyones_shards_are_shown(run, foreign, tmp_path):
    assert "copy" in run("show", foreign, "--split", "val")
    run("show", foreign, "--grid", tmp_path / "grid.jpg", "--caption", "text.txt")
    assert Image.open(tmp_path / "grid.jpg").format == "JPEG"


@pytest.mark.parametrize(("format", "box"), [("xywh", [50, 10, 40, 20]), ("cxcywh", [70, 20, 40, 20])])
def test_boxes_and_masks_are_drawn_where_they_belong(format, box):
    schema = Schema({"mask": bs.Mask(), "image": bs.Image(), "other": bs.Image(), "boxes": bs.Boxes(format)})
    mask = np.zeros((50, 100), np.uint8)
    mask[25:, :25] = 3
    black = bs.Image().to_file(np.zeros((50, 100, 3), np.uint8))
    example = {"mask": bs.Mask().to_file(mask), "image": black, "other": black, "boxes": np.array([box], np.float32)}
    first, second = panels(schema, example, 200)
    painted = np.array(first.image).any(axis=2)
    assert painted[50:, :50].all()
    assert painted[20, 100:180].all() and painted[20:60, 100].all()
    assert not painted[25:55, 105:175].any() and not painted[:48, :98].any()
    assert (second.field, np.array(second.image).any()) == ("other", False)


def test_odd_values_do_not_stop_the_drawing():
    schema = Schema({"image": bs.Image(), "broken": bs.Image(), "mask": bs.Mask(), "boxes": bs.Boxes("xyxy")})
    boxes = np.array([[9, 9, 1, 1], [np.nan, 0, 1, 1], [-1e30, 0, 1e30, 5]], np.float32)
    mask = bs.Mask().to_file(np.ones((7, 9), np.uint16))
    drawn = panels(schema, {"image": picture(size=(3000, 2)), "broken": b"?", "mask": mask, "boxes": boxes}, 90)
    assert [panel.image and panel.image.size for panel in drawn] == [(90, 1), None, (90, 70)]


@pytest.mark.parametrize(
    ("args", "status", "advice"),
    [
        (["--split", "vall"], 1, "did you mean 'val'"),
        (["--grid", "{}/g.png", "--caption", "lable"], 2, "did you mean 'label'"),
        (["--grid", "{}/g.pdf"], 2, "end its name in .png"),
        (["--caption", "label"], 2, "add --grid"),
        (["--set", "a=1"], 2, "for a builder file"),
    ],
)
def test_mistakes_say_what_to_do(run, varied, tmp_path, args, status, advice):
    assert advice in run("show", varied, *(arg.format(tmp_path) for arg in args), status=status)
    assert not list(tmp_path.iterdir())
