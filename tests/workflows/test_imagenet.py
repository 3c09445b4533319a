import io
import random

import numpy as np
import pytest
from PIL import Image

import beam_shards as bs
from beam_shards.formats import recordio
from beam_shards.ragged import Ragged
from pipelines.imagenet import FromDownload, FromFolders, FromLists
from tests.support import picture, tar_of, write_files

MAGIC = bytes.fromhex("0a23d7ce")
CLASSES = ["n01440764", "n01443537", "n01484850"]
SIDE = 16


def photo(seed):
    """A JPEG with RecordIO's magic number twice in a comment, at offsets that divide by 4."""
    data = picture(seed, (SIDE, SIDE), subsampling=0)
    return data[:2] + b"\xff\xfe\0\x0c.." + 2 * MAGIC + data[2:]


TRAIN = {f"{name}/{name}_{n}.JPEG": photo([label, n]) for label, name in enumerate(CLASSES) for n in range(6)}
VAL = {f"{CLASSES[n % 3]}/ILSVRC2012_val_{n:08}.JPEG": photo(n + 100) for n in range(1, 6)}


def label_of(path):
    return next(label for label, name in enumerate(CLASSES) if name in path)


def folders(root):
    return write_files(root, {f"train/{n}": d for n, d in TRAIN.items()} | {f"val/{n}": d for n, d in VAL.items()})


def lists(root, labels):
    for split, files in {"train": TRAIN, "val": VAL}.items():
        lines = ["\t".join([str(n), *map("{:f}".format, labels(p)), f"{split}/{p}\n"]) for n, p in enumerate(files)]
        write_files(root, {f"{split}.lst": "".join(lines)})
    return folders(root)


def download(root):
    inner = {f"{c}.tar": tar_of({p.split("/")[1]: d for p, d in TRAIN.items() if c in p}) for c in CLASSES}
    files = {
        "ILSVRC2012_img_train.tar": tar_of(inner),
        "ILSVRC2012_img_val.tar": tar_of({path.split("/")[1]: data for path, data in VAL.items()}),
        "imagenet_2012_validation_synset_labels.txt": "".join(f"{path.split('/')[0]}\n" for path in VAL),
    }
    return write_files(root, files)


def records(builder, tmp_path):
    version = bs.build(builder, tmp_path / "out", workers=1).path
    return [version / "recordio" / f"{split}-00000-of-00001.rec" for split in ("train", "val")]


def iterated(mxnet, rec, **options):
    """Return the path of each training image that mxnet decodes, with its labels."""
    known = {path: np.asarray(Image.open(io.BytesIO(data)), int) for path, data in TRAIN.items()}
    return [
        (next(path for path, own in known.items() if abs(own - pixels).mean() < 2), labels)
        for labels, pixels in mxnet("iterate", rec, SIDE, options)
    ]


@pytest.mark.parametrize("origin", ["folders", "lists", "download"])
def test_mxnet_reads_imagenet_shuffled_by_index(tmp_path, mxnet, origin):
    kind, make = {
        "folders": (FromFolders, folders),
        "lists": (FromLists, lambda root: lists(root, lambda path: [label_of(path)])),
        "download": (FromDownload, download),
    }[origin]
    train, val = records(kind(root=make(tmp_path / "in"), num_shards=1), tmp_path)

    assert MAGIC + (1 << 29 | 32).to_bytes(4, "little") in train.read_bytes(), "no record was split at the magic"
    stored = mxnet("unpack", train)
    assert {image: label for _, label, image in stored} == {data: label_of(path) for path, data in TRAIN.items()}
    assert [label for _, label, _ in stored] != sorted(map(label_of, TRAIN))
    order = sorted(VAL) if origin == "folders" else VAL
    assert [record[1:] for record in mxnet("unpack", val)] == [(label_of(path), VAL[path]) for path in order]

    shuffled = iterated(mxnet, train, path_imgidx=str(train.with_suffix(".idx")), shuffle=True, seed=1)
    assert sorted(shuffled) == [(path, [label_of(path)]) for path in TRAIN]
    assert shuffled != iterated(mxnet, train)
    assert sorted(iterated(mxnet, train, path_imglist=str(train.with_suffix(".lst")))) == sorted(shuffled)


def test_several_labels(tmp_path, mxnet):
    def labels(path):
        return [label_of(path), int(path[-6]), 0.25]

    train, _ = records(FromLists(root=lists(tmp_path / "in", labels), label_width=3, num_shards=1), tmp_path)
    for options in ({"path_imgidx": str(train.with_suffix(".idx"))}, {"path_imglist": str(train.with_suffix(".lst"))}):
        found = iterated(mxnet, train, label_width=3, shuffle=True, **options)
        assert sorted(found) == [(path, labels(path)) for path in TRAIN]


def test_resizing(tmp_path, mxnet):
    for rec in records(FromDownload(root=download(tmp_path / "in"), shorter=8, num_shards=1), tmp_path):
        assert {Image.open(io.BytesIO(image)).size for _, _, image in mxnet("unpack", rec)} == {(8, 8)}


def test_we_read_what_im2rec_writes(tmp_path, mxnet):
    root = write_files(tmp_path / "in", TRAIN)
    mxnet("im2rec", "--list", "--recursive", tmp_path / "theirs", root)
    mxnet("im2rec", "--pass-through", tmp_path / "theirs", root)
    expected = {data: label_of(path) for path, data in TRAIN.items()}
    assert {e["image"]: e["label"] for e in bs.load(tmp_path / "theirs.rec", decode=False)} == expected
    listed = bs.preview(bs.Builder(sources=bs.Table(tmp_path / "theirs.lst", files={"path": root})), 99, decode=False)
    assert {e["path"]: e["label"] for e in listed} == expected


@pytest.mark.parametrize("seed", range(5))
def test_our_framing_is_mxnets_for_any_payload(tmp_path, mxnet, seed):
    rng = random.Random(seed)
    parts = [MAGIC, MAGIC, MAGIC[:3], MAGIC[1:], b"\0", b"abcd"]
    payloads = [
        b"".join(rng.choices([*parts, rng.randbytes(rng.randrange(1, 99))], k=rng.randrange(1, 9))) for _ in range(300)
    ]
    framed = recordio.frame(Ragged.of_bytes([p[:8] for p in payloads]), Ragged.of_bytes([p[8:] for p in payloads]))
    (tmp_path / "ours.rec").write_bytes(framed.flat().tobytes())
    mxnet("write", tmp_path / "theirs.rec", payloads)
    assert mxnet("read", tmp_path / "ours.rec") == payloads
    assert (tmp_path / "ours.rec").read_bytes() == (tmp_path / "theirs.rec").read_bytes()
    assert recordio.unframe(framed).to_bytes() == payloads
