"""Somebody else's shards, with no schema: `info`, `load` and a conversion."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest
import tensorflow as tf
import webdataset as wds
from PIL import Image

import beam_shards as bs
from pipelines.convert import Converted
from tests.support import cli, picture, tar_of, write_files

COUNT = 600
PHOTOS = [picture(seed, (8, 8), "PNG") for seed in range(4)]


def ints(*values):
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def example(number):
    features = {
        "image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[PHOTOS[number % 4]])),
        "number": ints(number),
        "maybe": ints(7) if number % 2 else tf.train.Feature(),  # A null, as TFX writes it.
    }
    late = {"late": ints(-1)} if number == COUNT - 1 else {}
    return tf.train.Example(features=tf.train.Features(feature=features | late))


def write_tfrecords(folder, messages, compression=""):
    for shard in range(2):
        with tf.io.TFRecordWriter(f"{folder}/part{shard}.tfrec", compression) as writer:
            for message in messages[shard * len(messages) // 2 : (shard + 1) * len(messages) // 2]:
                writer.write(message.SerializeToString())
    return f"{folder}/*.tfrec"


def converted(pattern, format, tmp_path):
    return bs.build(Converted(pattern=str(pattern), format=format), tmp_path / "out", workers=1).path


def pixels(number):
    return np.asarray(Image.open(io.BytesIO(PHOTOS[number % 4])))


def test_info_prints_fields_types_and_counts(tmp_path):
    result = cli("info", write_tfrecords(tmp_path, [example(n) for n in range(COUNT)], "GZIP"))
    assert result.returncode == 0, result.stderr
    for words in ("image", "Image", "number", "int64", "maybe", "late", str(COUNT)):
        assert words in result.stdout


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecords_load_and_become_tars(tmp_path, compression):
    pattern = write_tfrecords(tmp_path, [example(n) for n in range(COUNT)], compression)
    batches = list(bs.load(pattern).batches(100))
    assert np.concatenate([batch["number"] for batch in batches]).tolist() == list(range(COUNT))
    np.testing.assert_array_equal(batches[0]["image"], [pixels(n) for n in range(100)])
    assert list(batches[0]["maybe"][:2]) == [None, 7]
    assert list(batches[-1]["late"][-2:]) == [None, -1]

    version = converted(pattern, "tar", tmp_path)
    expected = [(n, 7 if n % 2 else None, -1 if n == COUNT - 1 else None) for n in range(COUNT)]
    assert [(e["number"], e["maybe"], e["late"]) for e in bs.load(version)] == expected
    stock = wds.WebDataset(sorted(map(str, version.glob("tar/*.tar"))), shardshuffle=False)
    assert [sample["image.png"] for sample in stock] == [PHOTOS[n % 4] for n in range(COUNT)]


def test_sequence_examples_keep_their_steps(tmp_path):
    steps = [[[n, step] for step in range(n + 1)] for n in range(4)]
    messages = [
        tf.train.SequenceExample(
            context={"feature": {"number": ints(n)}},
            feature_lists={"feature_list": {"steps": {"feature": [ints(*step) for step in steps[n]]}}},
        )
        for n in range(4)
    ]
    pattern = write_tfrecords(tmp_path, messages)
    for ds in (bs.load(pattern), bs.load(converted(pattern, "tar", tmp_path))):
        assert [(e["number"], np.asarray(e["steps"]).tolist()) for e in ds] == list(enumerate(steps))


def test_a_compressed_pax_tar_out_of_order_becomes_tfrecords(tmp_path):
    stems = [f"é{'long' * 30}{n}" for n in range(4)]
    files = {f"{stem}.png": PHOTOS[n] for n, stem in enumerate(stems)}
    files |= {f"{stem}.json": json.dumps({"n": n}).encode() for n, stem in enumerate(stems)}
    path = write_files(tmp_path, {"a.tar.gz": gzip.compress(tar_of(files, format=tarfile.PAX_FORMAT))}) / "a.tar.gz"
    for where in (path, converted(path, "tfrecord", tmp_path)):
        examples = list(bs.load(where))
        assert [e["json"] for e in examples] == [{"n": n} for n in range(4)]
        np.testing.assert_array_equal([e["png"] for e in examples], [pixels(n) for n in range(4)])


def test_what_im2rec_writes_becomes_tfrecords(tmp_path, mxnet):
    lines = "".join(f"{n}\t{n}\t0.5\t{n}.png\n" for n in range(4))
    write_files(tmp_path, {"theirs.lst": lines, **{f"{n}.png": PHOTOS[n] for n in range(4)}})
    mxnet("im2rec", "--pass-through", "--pack-label", tmp_path / "theirs", tmp_path)
    ds = bs.load(converted(tmp_path / "theirs.rec", "tfrecord", tmp_path), decode=False)
    assert [(e["image"], e["label"].tolist()) for e in ds] == [(PHOTOS[n], [n, 0.5]) for n in range(4)]
