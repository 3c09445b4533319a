import json
import os

import numpy as np
import pytest

import beam_shards as bs
from beam_shards.report import summary
from beam_shards.sources.base import Context
from tests.support import build, by_key, image_folder, picture, published, rows, write_files


def labels(result, split="train"):
    ds = bs.load(result.path, split, fields=["label"])
    return {example["__key__"]: ds.schema["label"].names[example["label"]] for example in ds}


@pytest.mark.parametrize("transforms", [[], [bs.Map(dict)]], ids=["listed", "gathered"])
def test_all_splits_share_one_label_table(tmp_path, transforms):
    classes = {"train": ["ant", "bee", "cow"], "val": ["bee", "cow", "doe"]}
    sources = {name: bs.ImageFolder(image_folder(tmp_path / name, own)) for name, own in classes.items()}
    result = build(tmp_path / "out", sources, transforms=transforms)
    assert bs.load(result.path, "val").schema["label"].names == ["ant", "bee", "cow", "doe"]
    for split in classes:
        assert all(key.startswith(name) for key, name in labels(result, split).items())
    assert "val has classes of 'label' that train lacks: 'doe'" in summary.notes(result)


def test_labels_are_in_natural_order(tmp_path):
    result = build(tmp_path, bs.ImageFolder(image_folder(tmp_path / "in", ["c10", "c2", "c1"], 1)))
    assert bs.load(result.path).schema["label"].names == ["c1", "c2", "c10"]


def test_clutter_is_ignored_and_counted_and_links_are_followed(tmp_path):
    clutter = ["._a.jpg", ".DS_Store", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "notes.txt"]
    root = write_files(tmp_path / "in [1] é", dict.fromkeys([*clutter, "a.jpg", "B.JPG"], picture()))
    (root / "linked").symlink_to(write_files(tmp_path / "elsewhere", {"c [2].jpg": picture()}))
    result = build(tmp_path / "out", bs.ImageFolder(root))
    assert sorted(bs.load(result.path).keys()) == ["B.JPG", "a.jpg", "linked/c [2].jpg"]
    assert result.provenance["splits"]["train"]["ignored_files"] == len(clutter)


def test_broken_links_and_undecodable_names_are_rejects(tmp_path):
    root = write_files(tmp_path / "in", {"a.jpg": picture(), os.fsdecode(b"\xff.jpg"): picture()})
    (root / "b.jpg").symlink_to("nothing")
    with pytest.raises(bs.RejectsError, match="2 of 3") as error:
        build(tmp_path / "out", bs.ImageFolder(root))
    assert "link to nothing" in str(error.value)
    assert "not valid UTF-8" in str(error.value)


def test_a_missing_or_imageless_folder_is_named(tmp_path):
    with pytest.raises(bs.NotFoundError, match="nowhere"):
        build(tmp_path, bs.ImageFolder(tmp_path / "nowhere"))
    with pytest.raises(bs.NotFoundError, match=r"no images.*a\.txt"):
        build(tmp_path, bs.ImageFolder(write_files(tmp_path / "in", {"a.txt": ""})))


def test_output_inside_the_input_is_never_input(tmp_path):
    write_files(tmp_path, {"a.json": "1", "b.json": "2"})
    source = bs.FileGroups(tmp_path, value="*.json")
    first = build(tmp_path / "out", source)
    assert build(tmp_path / "out", source).up_to_date
    assert build(tmp_path / "out", source, name="other").digest == first.digest


def test_one_stem_in_several_places_is_several_examples(tmp_path):
    files = {"ant/1.jpg": picture(1), "bee/1.jpg": picture(2), "bee/1.png": picture(3, format="PNG")}
    result = build(tmp_path, bs.ImageFolder(write_files(tmp_path / "in", files)), sinks=[bs.Tar()])
    assert {key: each["image"] for key, each in by_key(bs.load(result.path, decode=False)).items()} == files


def test_files_are_joined_by_stem(tmp_path):
    files = {f"images/x/{stem}.jpg": picture() for stem in "abc"}
    root = write_files(tmp_path / "in", files | {f"masks/x/{stem}.png": picture(format="PNG") for stem in "acd"})
    source = bs.FileGroups(root, image="images/**/*.jpg", mask="masks/**/*.png")
    result = build(tmp_path, source, max_rejects=2)
    assert sorted(bs.load(result.path).keys()) == ["x/a", "x/c"]
    lines = (result.path / "build/rejected.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["key"] for line in lines) == ["x/b", "x/d"]
    features = {"image": bs.Image(), "mask": bs.Mask(optional=True)}
    assert bs.load(build(tmp_path / "o", source, features=features, max_rejects=1).path).get("x/b")["mask"] is None
    write_files(root, {"images/x/a.JPG": picture()})
    with pytest.raises(bs.InputError, match=r"a\.JPG.*a\.jpg"):
        build(tmp_path, source)


def test_the_more_specific_pattern_takes_a_file(tmp_path):
    root = write_files(tmp_path / "in", {"take.1.txt": "text", "take.1.note.txt": "note"})
    result = build(tmp_path, bs.FileGroups(root, text="*.txt", note="*.note.txt"))
    assert list(bs.load(result.path)) == [{"text": "text", "note": "note", "__key__": "take.1"}]


def test_a_list_of_sources_is_read_as_one(tmp_path):
    result = build(tmp_path, [rows([{"a": 1}]), rows([{"a": 2}, ("own", {"a": 3})])], shuffle=False)
    assert bs.load(result.path).keys() == ["0:0", "1:0", "own"]
    twice = [bs.ImageFolder(image_folder(tmp_path / name, ["ant"], 1)) for name in ("one", "two")]
    with pytest.raises(bs.InputError, match=r"one/ant/0\.jpg and .*two/ant/0\.jpg"):
        build(tmp_path / "twice", twice)


def test_split_keeps_an_example_in_its_split_when_data_is_added(tmp_path):
    def splits(count, **by):
        source = rows((f"k{n}", {"user": n % 50}) for n in range(count))
        path = build(tmp_path, bs.split(source, train=0.8, val=0.2, **by), overwrite=True).path
        return [list(bs.load(path, name)) for name in ("train", "val")]

    (train, val), (more_train, more_val) = (map(by_key, splits(count)) for count in (1000, 2000))
    assert len(train) + len(val) == 1000
    assert 150 < len(val) < 250
    assert train.keys() < more_train.keys()
    assert val.keys() < more_val.keys()
    users = [{example["user"] for example in part} for part in splits(1000, by="user")]
    assert users[0].isdisjoint(users[1])
    assert len(users[0] | users[1]) == 50


def test_a_part_that_is_split_again_gets_its_shares(tmp_path):
    part = bs.split(rows((f"k{n}", {"n": n}) for n in range(4000)), kept=0.6, other=0.4)["kept"]
    counts = build(tmp_path, bs.split(part, train=0.5, val=0.5)).counts
    assert all(1100 < counts[name]["written"] < 1300 for name in ("train", "val"))


def test_split_of_a_folder_has_each_file_once(tmp_path):
    source = bs.ImageFolder(image_folder(tmp_path / "in", each=20))
    result = build(tmp_path, bs.split(source, train=0.5, val=0.25, test=0.25))
    keys = [key for split in ("train", "val", "test") for key in bs.load(result.path, split).keys()]
    assert len(keys) == len(set(keys)) == 40


def test_declared_and_gathered_labels_give_the_same_bytes(tmp_path):
    source = bs.ImageFolder(image_folder(tmp_path / "in", each=15))
    versions = [
        build(tmp_path / str(n), source, features={"image": bs.Image(), "label": label}, **settings).path
        for settings in [{"transforms": [bs.Map(dict)], "shard_size": "4kB"}]
        for n, label in enumerate([bs.ClassLabel(), bs.ClassLabel(["ant", "bee"])])
    ]
    assert published(versions[0]) == published(versions[1])


def test_a_generator_may_fill_one_buffer_again_and_again(tmp_path):
    def refill(_):
        example = {"array": np.zeros(2), "list": [0], "nested": {"n": [0]}}
        for n in range(40):
            example["array"][:], example["list"][0], example["nested"]["n"][0] = n, n, n
            yield example

    ds = bs.load(build(tmp_path, bs.Generate(refill, [0]), shuffle=False).path)
    assert [(x["array"][0], x["list"][0], x["nested"]["n"][0]) for x in ds] == [(n, n, n) for n in range(40)]


def test_named_sources_keep_equal_keys_apart(tmp_path):
    named = {name: bs.ImageFolder(image_folder(tmp_path / name, ["ant"], 1)) for name in ("one", "two")}
    assert sorted(bs.load(build(tmp_path, {"train": named}).path).keys()) == ["one/ant/0.jpg", "two/ant/0.jpg"]


def test_a_label_that_a_function_makes_a_float_is_a_number(tmp_path):
    source = bs.ImageFolder(image_folder(tmp_path / "in", ["20", "31"], 1))
    result = build(tmp_path, source, transforms=[bs.Map(lambda example: {"label": float(example["label"])})])
    assert bs.load(result.path).schema["label"] == bs.Scalar("float64")


def test_split_rejects_an_example_without_the_field_to_go_by(tmp_path):
    with pytest.raises(bs.RejectsError, match="no 'user' for"):
        build(tmp_path, bs.split(rows([{"user": n} for n in range(99)] + [{}]), by="user"))


def test_a_file_that_grew_or_shrank_since_the_listing_is_read_whole(tmp_path):
    source = bs.FileGroups(write_files(tmp_path, {"a.bin": b"12", "b.bin": b"345"}), data="*.bin")
    pieces = list(source.open(Context()).pieces(""))
    for content in (b"", b"123", b"1" * 999):
        write_files(tmp_path, {"a.bin": content})
        (batch,) = source.read(pieces, Context())
        assert batch.columns["data"] == [content, b"345"]
