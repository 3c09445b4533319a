import bz2
import gzip
import io
import lzma
import pickle
import random
import tarfile

import numpy as np
import pyarrow as pa
import pytest

import beam_shards as bs
from beam_shards.foreign import tar as layout
from tests.foreign.makers import npy, plain, sparse_tar, tar, twice_extended_tar, wav
from tests.support import by_key, picture

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


def special(name, kind):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, "a.txt" * (kind != tarfile.DIRTYPE)
    return info


def test_samples_agree_with_webdataset(samples):
    webdataset = pytest.importorskip("webdataset")
    paths = sorted((samples / "webdataset").iterdir())
    assert paths
    for path in paths:
        raw = list(webdataset.WebDataset(str(path), shardshuffle=False))
        decode = webdataset.Decoder([webdataset.imagehandler("rgb8")])
        for ours, theirs in zip(bs.load(path), raw, strict=True):
            assert ours.pop("__key__") == theirs["__key__"]
            assert ours.keys() == {name for name in theirs if not name.startswith("__")}
            for name, value in ours.items():
                np.testing.assert_equal(value, theirs[name] if name in ("mp", "ten") else decode(theirs)[name])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", FORMATS)
def test_random_members_agree_with_tarfile(load, format, seed):
    rng, expected = random.Random(seed), {}
    for number in range(30):
        folders = [rng.choice(["v1.0", "é ü", "d" * 45]) for _ in range(rng.randrange(4))]
        key = "/".join([*folders, "k" * rng.choice([1, 80 if format == tarfile.USTAR_FORMAT else 600]) + str(number)])
        names = rng.sample(["a", "b.bin", "C.Dat"], rng.randint(1, 3))
        expected[key] = {name: b"?" * bool(n := rng.choice([0, 511, 512, 2000])) + rng.randbytes(n) for name in names}
    members = [(f"{key}.{name}", data) for key, fields in expected.items() for name, data in fields.items()]
    if seed % 2:
        rng.shuffle(members)
    ds = load(tar(members, format, mtime=1.5 if format == tarfile.PAX_FORMAT else 1))
    assert len(ds) == len(expected)
    assert {e.pop("__key__"): {n: v for n, v in e.items() if v is not None} for e in ds} == {
        key: {name.lower(): data for name, data in fields.items()} for key, fields in expected.items()
    }


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, lambda d: pa.compress(d, "zstd", True)])
def test_compression_is_told_by_content(load, pack):
    data = pack(tar({"a.txt": "x" * 3_000_000, "b.txt": "y"}))
    assert plain(load(data)) == [{"txt": "x" * 3_000_000}, {"txt": "y"}]
    with pytest.raises(bs.CorruptDataError, match="shard"):
        load(data[:-5])


def test_compressed_bytes_that_add_up_to_zero_are_no_tar_header(load):
    packed = gzip.compress(tar({"a.txt": "x"}))
    # A file name fills the first block. Its signed sum is 0, with spaces for the checksum, which has no digit.
    head = bytearray(b"\x1f\x8b\x08\x08\0\0\0\0\0\x03" + b"\x01\xff" * 251)
    head[148:156] = b" " * 8
    rest = int(np.frombuffer(head, np.int8).sum())
    for place in (10, 12, 14):
        head[place] = 1 - (part := min(rest, 100)) & 0xFF
        rest -= part
    assert rest == 0
    assert plain(load(bytes(head) + b"\0" + packed[10:])) == [{"txt": "x"}]


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_is_named_and_the_rest_is_read(load, tmp_path, format):
    with pytest.warns(UserWarning, match="'b'.*sparse"):
        assert load(sparse_tar(tmp_path, format), on_error="warn").keys() == ["a", "c"]


def test_extension_headers_add_up(load):
    assert load(twice_extended_tar("n" * 200 + ".txt")).keys() == ["n" * 200]


def test_members_are_decoded_by_extension_and_media_by_content(load):
    members = {
        "input.JPG": picture(format="PNG"),
        "wav": wav(5),
        "json": '\ufeff{"a": [1]}',
        "cls": "007\n",
        "id": "0042",
        "txt.gz": gzip.compress("é".encode()),
        "npy": npy(np.arange(6, dtype=">u2").reshape(2, 3).T),
        "mp": b"text",
    }
    (read,) = plain(load(tar({f"a.{name}": data for name, data in members.items()})))
    assert (np.shape(read.pop("input.jpg")), read.pop("wav")[1]) == ((30, 40, 3), 8000)
    assert read == {
        "json": {"a": [1]},
        "cls": 7,
        "id": "0042",
        "txt.gz": "é",
        "npy": [[0, 3], [1, 4], [2, 5]],
        "mp": b"text",
    }


def test_arrays_of_different_shapes(load):
    ds = load(tar({"a.npy": npy(np.ones((2, 3))), "b.npy": npy(np.ones((0, 5)))}))
    assert [example["npy"].shape for example in ds] == [(2, 3), (0, 5)]


def test_nothing_is_unpickled(load):
    members = {"pkl": pickle.dumps([1]), "pth": pickle.dumps(2), "npy": npy(np.array([{}], object))}
    assert plain(load(tar({f"a.{name}": data for name, data in members.items()}))) == [members]


def test_what_belongs_to_no_example_is_passed_over(load):
    clutter = ["__meta__/s.json", "__MACOSX/a.txt", "./._a.txt", "README", "d/.hidden"]
    members = [special("d.d", tarfile.DIRTYPE), ("./a.txt", "1"), *((name, "?") for name in clutter), ("a.cls", "2")]
    assert list(load(tar([*members, ("__b.txt", "3"), ("LICENSE", "?")]))) == [
        {"__key__": "a", "txt": "1", "cls": 2},
        {"__key__": "__b", "txt": "3", "cls": None},
    ]


def test_members_far_apart_are_brought_together(load):
    members = [(f"{n}.{name}", str(n)) for name in ("txt", "cls") for n in range(3000)]
    assert plain(load(gzip.compress(tar(members), 1))) == [{"txt": str(n), "cls": n} for n in range(3000)]


def test_a_key_that_comes_again_with_the_same_fields_is_another_example(load):
    ds = load(tar({"a.txt": "1", "b.txt": "2"}) + tar({"a.txt": "3"}))
    assert [(e["__key__"], e["txt"]) for e in ds] == [("a", "1"), ("b", "2"), ("a", "3")]


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ([("b.txt", "1"), ("b.txt", "2")], "same name"),
        ([special("b.txt", tarfile.LNKTYPE)], "link"),
        ([("b.txt.gz", b"not gzip")], "gzip"),
        ([("b.txt.gz", gzip.compress(bytes(3 << 20)))], "limit of 2 MB"),
        ([("b\udcff.txt", "1")], "UTF-8"),
    ],
)
def test_a_bad_example_is_named(load, monkeypatch, members, problem):
    monkeypatch.setattr(layout, "MOST_EXPANDED_BYTES", 2 << 20)
    data = tar([("a.txt", "a"), *members, ("c.txt", "c")])
    with pytest.raises(bs.CorruptDataError, match=f"shard.*'b.*{problem}"):
        load(data)
    with pytest.warns(UserWarning, match=problem):
        assert plain(load(data, on_error="warn")) == [{"txt": "a"}, {"txt": "c"}]


def test_a_cut_between_members_loses_the_example_that_may_be_partial(load):
    data = tar({"a.txt": "1", "a.cls": "1", "b.txt": "2", "b.cls": "2"})[: 3 * 1024]
    with pytest.raises(bs.CorruptDataError, match="shard is cut short after 1 whole"):
        load(data)
    with pytest.warns(UserWarning, match="cut short"):
        assert load(data, on_error="warn").keys() == ["a"]


@pytest.mark.parametrize("rest", [b"", tar({"d.txt": "4"})], ids=["at the end", "in the middle"])
def test_megabytes_of_zeros_are_not_the_end_of_a_tar(load, rest):
    data = tar({"a.txt": "1", "b.txt": "2"})
    assert load(data.ljust(4 << 20, b"\0") + rest).keys()[:2] == ["a", "b"]  # As from tar --record-size=4M.
    with pytest.raises(bs.CorruptDataError, match="unfinished download, after 1 whole"):
        load(data.ljust(5 << 20, b"\0") + rest)


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_member_of_gigabytes_is_refused(load, format):
    info = tarfile.TarInfo("a.bin")
    info.size = 20 << 30
    with pytest.raises(bs.CorruptDataError, match="limit of 1,024 MB"):
        load(info.tobuf(format))


def test_bad_json_and_a_bad_image_are_named_when_read(load):
    members = {f"{key}.{name}": data for key in "abc" for name, data in (("jpg", picture()), ("json", "1"))}
    data = tar(members | {"a.jpg": b"<html>", "b.json": "{"})
    with pytest.raises(bs.CorruptDataError, match="shard, example 'a'"):
        load(data)[0]
    with pytest.warns(UserWarning, match="skipping"):
        assert list(by_key(load(data, on_error="warn"))) == ["c"]


def test_classes_by_name_and_by_id(load):
    features = {"cls": bs.ClassLabel(["ant", "bee"])}
    assert plain(load(tar({"a.cls": "bee\n"}), features=features)) == [{"cls": 1}]
    assert plain(load(tar({"a.cls": "1"}), features=features)) == [{"cls": 1}]


def test_what_webdataset_writes(load):
    file = io.BytesIO()
    with pytest.importorskip("webdataset").TarWriter(file) as writer:
        writer.write({"__key__": "é/1", "cls": 3, "json": {"a": None}})
    assert list(load(file.getvalue())) == [{"__key__": "é/1", "cls": 3, "json": {"a": None}}]
