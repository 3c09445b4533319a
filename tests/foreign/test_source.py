import gzip
import io
import json
import shutil

import numpy as np
import pytest

import beam_shards as bs
from beam_shards.sources import foreign
from beam_shards.sources.base import Context, Piece
from tests.foreign.makers import flipped, headed, plain, recordio, speech, tar, tfrecord, wav
from tests.servers import http_server
from tests.support import build, by_key, image_folder, picture, write_files


def converted(out, source, **settings):
    return bs.load(build(out / "out", source, shuffle=False, **settings).path, decode=False)


def test_tfrecords_to_tar_with_a_late_field(tmp_path):
    rows = [{"image": picture(), "ids": [1] * (n % 3), "t": "é"} for n in range(300)] + [
        {"image": picture(), "late": 0.5}
    ]
    folder = write_files(tmp_path / "in", {"a.tfrec": tfrecord(rows[:9]), "b.tfrec": gzip.compress(tfrecord(rows[9:]))})
    ds, theirs = converted(tmp_path, bs.Shards(folder / "*.tfrec"), sinks=[bs.Tar()]), bs.load(folder, decode=False)
    assert (ds.keys(), plain(ds)) == (theirs.keys(), plain(theirs))


def test_speech_in_two_codings(tmp_path):
    flac = io.BytesIO()
    pytest.importorskip("soundfile").write(flac, np.zeros(9), 8000, format="FLAC")
    members = {"a.wav": wav(9), "b.flac": flac.getvalue(), "a.json": '{"n": 1}', "b.json": '{"n": 2}'}
    ds = converted(tmp_path, bs.Shards(write_files(tmp_path / "in", {"0.tar": tar(members)})))
    assert plain(ds) == [
        {"wav": wav(9), "flac": None, "json": {"n": 1}},
        {"wav": None, "flac": flac.getvalue(), "json": {"n": 2}},
    ]
    assert isinstance(ds.schema["flac"], bs.Audio)


def test_recordio_with_declared_labels(tmp_path):
    folder = write_files(tmp_path / "in", {"a.rec": recordio([headed(1, picture()), headed(0, picture())])})
    ds = converted(tmp_path, bs.Shards(folder, {"label": bs.ClassLabel(["x", "y"])}), sinks=[bs.RecordIO()])
    assert ([example["label"] for example in ds], ds.schema["label"].names) == ([1, 0], ["x", "y"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("make", [tfrecord, lambda rows: tar({f"{r['cls']}.{n}": str(r[n]) for r in rows for n in r})])
def test_one_shard_is_cut_into_pieces_that_need_no_cache(tmp_path, monkeypatch, make, pack):
    rows = [{"cls": n, "txt": "x" * 2000} for n in range(1500)]
    source = bs.Shards(write_files(tmp_path / "in", {"huge": pack(make(rows))}))
    monkeypatch.setenv("BEAM_SHARDS_CACHE", str(tmp_path / "cache"))
    catalog = source.open(Context())
    assert not (tmp_path / "cache").exists()
    pieces = [Piece(*piece) for piece in json.loads(json.dumps(list(catalog.pieces(str(tmp_path / "scratch")))))]
    shutil.rmtree(tmp_path / "cache")
    read = [example for piece in pieces for batch in source.read([piece], Context()) for example in batch.examples()]
    assert len(pieces) > 8
    assert not (tmp_path / "cache").exists()
    assert plain(read) == rows
    assert list(by_key(read)) == bs.load(source.pattern).keys()


def test_bad_examples_are_rejects_and_a_cut_is_an_error(tmp_path):
    members = {f"{key}.{name}": data for key in "abcd" for name, data in (("jpg", picture()), ("json", "1"))}
    files = {"0.tar": tar(members | {"b.jpg": picture()[:300], "c.json": "{"})}
    assert converted(tmp_path / "1", bs.Shards(write_files(tmp_path / "a", files)), max_rejects=2).keys() == ["a", "d"]
    data = tfrecord([{"n": n} for n in range(3)])
    source = bs.Shards(write_files(tmp_path / "b", {"s": flipped(data, len(data) // 2)}))
    with pytest.raises(bs.RejectsError, match=r"s:1.*checksum"):
        converted(tmp_path / "2", source)
    assert converted(tmp_path / "2", source, max_rejects=1).keys() == ["s:0", "s:2"]
    with pytest.raises(bs.InputError, match="cut short"):
        converted(tmp_path / "3", bs.Shards(write_files(tmp_path / "c", {"s": data[:-1]})), max_rejects=5)


def test_keys_that_repeat_between_shards(tmp_path):
    folder = write_files(tmp_path / "in", {"a.tar": speech([0]), "b.tar": speech([0])})
    assert converted(tmp_path, bs.Shards(folder, prefix_keys=True)).keys() == ["a.tar:u0", "b.tar:u0"]


@pytest.mark.parametrize("scanned_bytes", [0, 1 << 30])
def test_remote_shards(tmp_path, monkeypatch, scanned_bytes):
    monkeypatch.setattr(foreign, "SCANNED_REMOTE_BYTES", scanned_bytes)
    with http_server() as server:
        for n in range(33):
            server.put(f"{n}.tar", tar({f"a{n}.cls": "1", f"b{n}.cls": "2", f"a{n}.txt": "a", f"b{n}.txt": "b"}))
        ds = converted(tmp_path, bs.Shards(f"{server.url}/{{0..32}}.tar"))
    assert plain(ds) == [{"cls": 1, "txt": "a"}, {"cls": 2, "txt": "b"}] * 33


def test_one_of_our_datasets_keeps_keys_features_and_digest(tmp_path):
    first = build(tmp_path / "first", {"val": bs.ImageFolder(image_folder(tmp_path / "in"))})
    ours = bs.load(first.path, "val", decode=False)
    again = bs.load(
        build(tmp_path / "again", {"val": bs.Shards(first.path)}, sinks=[bs.Tar()]).path, "val", decode=False
    )
    assert (again.schema, by_key(again)) == (ours.schema, by_key(ours))
    assert again.manifest["digest"] == ours.manifest["digest"]
    relabelled = converted(tmp_path, bs.Shards(first.path), features={"label": bs.ClassLabel(["bee", "ant"])})
    assert relabelled.get("ant/0.jpg")["label"] == 1
    with pytest.raises(bs.NotFoundError, match="no split 'test'"):
        bs.Shards(first.path, split="test").open(Context())
