import hashlib
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile

import beam_shards as bs
from beam_shards.sources.base import Context
from tests.servers.front import Response, Server, ranged
from tests.support import build, image_folder, picture, write_files

ROWS = [{"id": f"q{number}", "text": "x" * number, "ids": list(range(number))} for number in range(5)]


def built(tmp_path, source, decode=True, **settings):
    return bs.load(build(tmp_path / "out", source, shuffle=False, **settings).path, decode=decode)


def dataset_of(features, **columns):
    """Through Arrow, since the library's own encoding of sound needs torchcodec."""
    return datasets.Dataset(pa.Table.from_pydict(columns, datasets.Features(features).arrow_schema))


@pytest.mark.parametrize("form", ["object", "dict", "saved", "saved dict", "json", "parquet", "folder"])
def test_each_form_gives_the_same_rows(tmp_path, form):
    data, path = datasets.Dataset.from_list(ROWS), tmp_path / "in"
    both = datasets.DatasetDict(train=data, test=data.select([0]))
    if "saved" in form:
        (data if form == "saved" else both).save_to_disk(path)
    elif form == "parquet":
        data.to_parquet(path / "train.parquet")
    else:
        write_files(path, {"train.jsonl": "".join(f"{json.dumps(row)}\n" for row in ROWS)})
    if form in ("json", "parquet"):
        source = bs.HuggingFace(form, data_files=f"{path}/*")
    else:
        source = bs.HuggingFace({"object": data, "dict": both}.get(form, path), split="train")
    ds = built(tmp_path, source)
    assert [{**e, "ids": e["ids"].tolist()} for e in ds] == [{**r, "__key__": f"train:{n}"} for n, r in enumerate(ROWS)]
    assert ds.schema["ids"] == bs.Tensor("int64", [None])


def test_selections_slices_and_keys(tmp_path):
    data = datasets.Dataset.from_list(ROWS)
    data.to_parquet(tmp_path / "in" / "train.parquet")
    assert built(tmp_path / "a", bs.HuggingFace(data.select([3, 1]), key="id")).keys() == ["q3", "q1"]
    assert built(tmp_path / "b", bs.HuggingFace(tmp_path / "in", "train[1:3]", key="id")).keys() == ["q1", "q2"]


def test_labels_keep_their_names_and_minus_one_is_none(tmp_path):
    label = datasets.ClassLabel(names=["pos", "neg"])
    features = {"label": label, "tags": datasets.List(label)}
    data = dataset_of(features, label=[1] * 300 + [-1], tags=[[0, 1]] * 300 + [[]])
    ds = built(tmp_path, bs.HuggingFace(data))
    assert ds.schema["label"] == bs.ClassLabel(["pos", "neg"], optional=True)
    assert ds.schema["tags"] == bs.ClassLabel(["pos", "neg"], many=True)
    assert (ds[0]["label"], ds[300]["label"], ds[0]["tags"].tolist()) == (1, None, [0, 1])


@pytest.mark.parametrize(("names", "first"), [(None, "pos"), (["neg", "pos"], "pos"), (["good", "bad"], "good")])
def test_a_declared_label_keeps_each_examples_class(tmp_path, names, first):
    data = dataset_of({"label": datasets.ClassLabel(names=["pos", "neg"])}, label=[0, 1])
    ds = built(tmp_path, bs.HuggingFace(data), features={"label": bs.ClassLabel(names)})
    assert ds.schema["label"].names[ds[0]["label"]] == first


def test_media_stays_encoded_whether_held_or_named(tmp_path):
    soundfile.write(sound := io.BytesIO(), np.zeros(80), 8000, format="FLAC")
    sound, photo = sound.getvalue(), picture()
    write_files(tmp_path, {"a.jpg": photo, "a.flac": sound})
    images = [{"bytes": photo}, {"path": f"{tmp_path}/a.jpg"}, None, {"path": f"{tmp_path}/gone.jpg"}]
    data = dataset_of(
        {"image": datasets.Image(), "audio": datasets.Audio(), "views": datasets.List(datasets.Image())},
        image=images,
        audio=[{"bytes": sound}, {"path": f"{tmp_path}/a.flac"}] * 2,
        views=[images[:2]] * 4,
    )
    with pytest.raises(bs.RejectsError, match=r"train:3.*gone\.jpg"):
        built(tmp_path, bs.HuggingFace(data))
    ds = built(tmp_path, bs.HuggingFace(data), decode=False, max_rejects=1)
    assert ds.schema["image"].type_name == "Image"
    assert ds.schema["audio"].type_name == "Audio"
    assert [e["image"] for e in ds] == [photo, photo, None]
    assert all(e["audio"] == sound and e["views"] == [photo, photo] for e in ds)


def test_an_image_folder(tmp_path):
    ds = built(tmp_path, bs.HuggingFace("imagefolder", data_dir=str(image_folder(tmp_path / "in"))))
    assert ds.schema["label"].names == ["ant", "bee"]
    assert [(e["image"].shape, e["label"]) for e in ds] == [((30, 40, 3), n // 3) for n in range(6)]


def test_arrays_and_json(tmp_path):
    features = {"grid": datasets.Array2D((2, 2), "float32"), "any": datasets.Json(), "deep": {"x": datasets.Json()}}
    rows = [{"grid": [[1, 2], [3, 4]], "any": value, "deep": {"x": value}} for value in ({"a": [1]}, [2.5, "b"])]
    ds = built(tmp_path, bs.HuggingFace(datasets.Dataset.from_list(rows, datasets.Features(features))))
    assert ds.schema["grid"] == bs.Tensor("float32", (2, 2))
    assert [{"grid": e["grid"].tolist(), "any": e["any"], "deep": e["deep"]} for e in ds] == rows


def test_pieces_are_read_without_the_dataset_or_the_library(tmp_path):
    datasets.Dataset.from_dict({"text": [f"{n:1000}" for n in range(2000)]}).save_to_disk(tmp_path / "in")
    source = bs.HuggingFace(datasets.load_from_disk(tmp_path / "in"))
    pieces = list(source.open(Context()).pieces(str(tmp_path / "scratch")))
    assert len(pieces) >= 4
    parcel = pickle.dumps((source, pieces, Context()))
    shutil.rmtree(tmp_path / "in")
    worker = (
        "import pickle, sys; source, *args = pickle.load(sys.stdin.buffer); "
        "print(sum(map(len, source.read(*args))), 'datasets' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", worker], input=parcel).split() == [b"2000", b"False"]


def test_a_replaced_file_is_never_passed_off_as_current(tmp_path):
    file = write_files(tmp_path / "in", {"a.jsonl": '{"n": 1}\n'}) / "a.jsonl"
    source, before = bs.HuggingFace("json", data_files=str(file)), file.stat()
    assert [build(tmp_path / "out", source).status for _ in range(2)] == ["built", "up to date"]
    file.write_text('{"n": 2}\n')
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(bs.VersionError, match=r"a\.jsonl"):
        build(tmp_path / "out", source)
    assert bs.load(build(tmp_path / "out", source, overwrite=True).path)[0]["n"] == 2


def test_mistakes_are_named(tmp_path):
    data = datasets.Dataset.from_list(ROWS)
    datasets.DatasetDict(train=data, validation=data).save_to_disk(tmp_path / "saved")
    write_files(tmp_path, {"bad.jsonl": '{"n": 1}\n{"n": '})
    mistakes = {
        "did you mean 'validation'": lambda: bs.HuggingFace(tmp_path / "saved", "validaton"),
        "no split 'test'": lambda: bs.HuggingFace(data, "test"),
        "did you mean 'id'": lambda: bs.HuggingFace(data, key="idd"),
        "cannot load json.*absent": lambda: bs.HuggingFace("json", data_files=f"{tmp_path}/absent.json"),
        "cannot load json": lambda: bs.HuggingFace("json", data_files=f"{tmp_path}/bad.jsonl"),
        "set_transform": lambda: bs.HuggingFace(data.with_transform(dict)),
        "bs.Generate": lambda: bs.HuggingFace(data.to_iterable_dataset()),
    }
    for message, declare in mistakes.items():
        with pytest.raises(bs.Error, match=message):
            build(tmp_path / "out", declare())


def test_a_token_is_not_shown():
    assert "secret" not in repr(bs.HuggingFace("owner/name", token="secret"))


class Hub(Server):
    """One dataset of one file, whose branch "v1" moves to the second commit as soon as it has been looked up."""

    COMMITS = {"a" * 40: b'{"n": 1}\n', "b" * 40: b'{"n": 2}\n'}

    def _answer(self, request):
        found = re.search(r"/(resolve|revision|tree|paths-info)/(\w+)/?(.*)", request.path)
        if not found or "/owner/name/" not in request.path:
            return Response(404, {"x-error-code": "RepoNotFound"})
        action, commit, name = found.groups()
        if commit == "v1":
            commit = "ab"[self.count(match="/v1") > 1] * 40
        files = {"README.md": b"A card.", "train.jsonl": self.COMMITS[commit]}
        if action == "resolve" and name in files:
            etag = hashlib.sha1(files[name]).hexdigest()
            return ranged(request, Response(200, {"x-repo-commit": commit, "etag": etag}, files[name]))
        if name:
            return Response(404, {"x-error-code": "EntryNotFound", "x-repo-commit": commit})
        listed = [{"type": "file", "path": n, "size": len(data), "oid": "0"} for n, data in files.items()]
        if action == "paths-info":
            listed = [file for file in listed if file["path"].encode() in request.body]
        about = {"id": "owner/name", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        return Response(200, {}, json.dumps(about if action == "revision" else listed).encode())


HUB_CLIENT = """
import json, sys, datasets, beam_shards as bs
from beam_shards.sources.base import Context
assert not datasets.config.HF_UPDATE_DOWNLOAD_COUNTS and datasets.config.HF_ENDPOINT.startswith("http://127.0.0.1")
for _ in range(2):
    source = bs.HuggingFace("owner/name", revision="v1")
    catalog = source.open(Context())
    [batch] = source.read(list(catalog.pieces(sys.argv[1])), Context())
    print(json.dumps([catalog.stamps["revision"], *batch.examples()]))
"""


def test_a_hub_dataset_is_read_at_the_commit_in_its_stamp(tmp_path):
    with Hub()._running() as hub:
        # Counting downloads, and the branch "main", would both make the library call other hosts.
        settings = {"HF_ENDPOINT": hub.url, "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        env = {**settings, "HF_HOME": str(tmp_path), "BEAM_SHARDS_CACHE": os.environ["BEAM_SHARDS_CACHE"]}
        lines = subprocess.check_output([sys.executable, "-c", HUB_CLIENT, tmp_path / "scratch"], env=env)
    key = {"__key__": "owner/name/train:0"}
    assert list(map(json.loads, lines.splitlines())) == [["a" * 40, {"n": 1, **key}], ["b" * 40, {"n": 2, **key}]]
