import json
import struct
import tarfile
from itertools import groupby

import pytest

import beam_shards as bs
from tests.support import build, picture

MAGIC = bytes.fromhex("0a23d7ce")


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    # RecordIO cuts a record in parts wherever its magic number is aligned within it.
    images = [picture(n, comment=b"." * n + MAGIC) for n in range(12)]
    rows = [(f"dir é/a {n}.jpg", {"image": image, "label": n % 3}) for n, image in enumerate(images)]
    features = {"image": bs.Image(), "label": bs.ClassLabel(["a", "b", "c"])}
    sinks = [bs.TFRecord(), bs.Tar(), bs.RecordIO()]
    return build(tmp_path_factory.mktemp("export"), rows, features=features, sinks=sinks, num_shards=3).path


@pytest.fixture(scope="module")
def dali(run, version, tmp_path_factory):
    out = tmp_path_factory.mktemp("dali")
    assert len(json.loads(run("export", version, "--to", "dali", "--out", out, "--json"))["files"]) == 10
    return lambda name: (out / f"{name}.idx").read_text("utf-8").splitlines()


def recordio_lines(data):
    at, starts = 0, []
    while at < len(data):
        (word,) = struct.unpack_from("<I", data, at + 4)
        starts += [at] * (word >> 29 in (0, 1))
        at += 8 + -(-(word & (1 << 29) - 1) // 4) * 4
    return [f"{number}\t{start}" for number, start in enumerate(starts)]


def test_tfrecord_index_matches_the_file(version, dali):
    for shard in version.glob("tfrecord/*.tfrecord"):
        data, at, lines = shard.read_bytes(), 0, []
        while at < len(data):
            size = struct.unpack_from("<Q", data, at)[0] + 16
            lines.append(f"{at} {size}")
            at += size
        assert dali(shard.name) == lines


def test_tar_index_matches_the_file(version, dali):
    for shard in version.glob("tar/*.tar"):
        with tarfile.open(shard) as tar:
            samples = [list(members) for _, members in groupby(tar, lambda member: member.name.partition(".")[0])]
        lines = [" ".join(f"{m.name.partition('.')[2]} {m.offset_data} {m.size} {m.name}" for m in s) for s in samples]
        assert dali(shard.name) == [f"v1.2 {len(lines)}", *lines]


def test_recordio_indexes_match_each_file_and_all_together(version, dali):
    shards = sorted(version.glob("recordio/*.rec"))
    for shard in shards:
        assert dali(shard.name) == recordio_lines(shard.read_bytes())
    assert dali("train.rec") == recordio_lines(b"".join(shard.read_bytes() for shard in shards))


def test_wids_reads_every_example(run, version, tmp_path):
    run("export", version, "--to", "wids", "--out", tmp_path)
    assert sum(shard["nsamples"] for shard in json.loads((tmp_path / "train.json").read_text())["shardlist"]) == 12
    wids = pytest.importorskip("wids")
    theirs = wids.ShardListDataset(str(tmp_path / "train.json"), cache_dir=str(tmp_path / "cache"), transformations=[])
    ours = bs.load(version, decode=False)
    assert [theirs[n][".image.jpg"].read() for n in range(len(theirs))] == [example["image"] for example in ours]


def test_what_cannot_be_served_is_refused(run, version, tmp_path):
    gzipped = build(tmp_path, [{"n": 1}], sinks=[bs.TFRecord("gzip")]).path
    assert "bs.Tar()" in run("export", gzipped, "--to", "wids", "--out", tmp_path / "a", status=2)
    assert "compressed" in run("export", gzipped, "--to", "dali", "--out", tmp_path / "a", status=2)
    assert "inside the version" in run("export", version, "--to", "dali", "--out", version / "tar", status=2)
    assert not (tmp_path / "a").exists()
