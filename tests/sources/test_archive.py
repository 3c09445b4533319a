import contextlib
import gzip
import io
import json
import random
import struct
import tarfile
import tracemalloc
import zipfile

import pyarrow as pa
import pytest

import beam_shards as bs
from beam_shards.sources.archive import source as archive_source
from beam_shards.sources.archive import walk
from beam_shards.sources.base import Context, Piece
from tests.foreign.makers import sparse_tar, twice_extended_tar
from tests.servers import http_server
from tests.support import build, by_key, published, tar_of, write_files


@pytest.fixture(autouse=True, params=["shared", "listed"])
def listed(request, monkeypatch):
    """Cut every archive as a small one is cut, and as a huge one is."""
    if request.param == "listed":
        monkeypatch.setattr(archive_source, "_MOST_SHARED_BYTES", 256 << 10)
    return request.param == "listed"


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


PACKERS = {
    "tar": tar_of,
    "gnu.tar": lambda files: tar_of(files, format=tarfile.GNU_FORMAT),
    "tar.gz": lambda files: tar_of(files, "w:gz"),
    "tar.bz2": lambda files: tar_of(files, "w:bz2"),
    "tar.xz": lambda files: tar_of(files, "w:xz"),
    "tar.zst": lambda files: pa.compress(tar_of(files), "zstd", asbytes=True),
    "zip": zip_of,
    "stored.zip": lambda files: zip_of(files, zipfile.ZIP_STORED),
    "bzip2.zip": lambda files: zip_of(files, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda files: zip_of(files, zipfile.ZIP_LZMA),
}


def noise(count, size, seed=0):
    rng = random.Random(seed)
    return {f"d/{number}.bin": rng.randbytes(rng.randrange(size)) for number in range(count)}


def plan(pattern, scratch, **options):
    source = bs.Archive(pattern, **options)
    pieces = source.open(Context()).pieces(str(scratch))
    return source, [Piece(*piece) for piece in json.loads(json.dumps(list(pieces)))]


def read(pattern, scratch, **options):
    """Return the examples and the rejects, reading each piece alone."""
    source, pieces = plan(pattern, scratch, **options)
    batches = [batch for piece in pieces for batch in source.read([piece], Context())]
    return [e for batch in batches for e in batch.examples()], [r for batch in batches for r in batch.rejects]


@pytest.fixture
def unpack(tmp_path):
    def contents(name, data, **options):
        examples, rejects = read(write_files(tmp_path, {name: data}) / name, tmp_path / "scratch", **options)
        return {e["path"]: e["data"] for e in examples} | {r.key: r.reason for r in rejects}

    return contents


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("size", [1500, 50_000])
def test_members_come_whole_and_in_order(unpack, kind, size):
    files = noise(24, size) | {"é/" + "long " * 60: b"x", "BZh empty": b"", "zeros": bytes(600_000)}
    assert list(unpack(f"a.{kind}", PACKERS[kind](files)).items()) == list(files.items())


@pytest.mark.parametrize("outer", ["tar", "tar.gz", "zip"])
@pytest.mark.parametrize("inner", ["tar", "tar.gz", "zip"])
def test_nested_archives_are_folders(unpack, outer, inner):
    small, large = noise(2, 100), noise(20, 60_000)
    files = {"first": b"1", f"small.{inner}": PACKERS[inner](small), f"x/large.{inner}": PACKERS[inner](large)}
    found = unpack(f"a.{outer}", PACKERS[outer](files | {"kept.npz": zip_of(small)}))
    assert found.pop("kept.npz").startswith(b"PK")
    inside = {f"small/{n}": d for n, d in small.items()} | {f"x/large/{n}": d for n, d in large.items()}
    assert found == {"first": b"1"} | inside


def test_ustar_prefix_and_zip64(unpack, monkeypatch):
    files = {"a" * 90 + "/" + "b" * 90: b"deep", "c": b"more"}
    assert unpack("a.tar", tar_of(files, format=tarfile.USTAR_FORMAT)) == files
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    assert b"PK\6\6" in (data := zip_of(files))
    assert unpack("a.zip", data) == files


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_clutter_is_skipped_and_names_are_plain(unpack, kind):
    names = ["./a.jpg", "/b.jpg", "../c.jpg", "._a.jpg", "x/.DS_Store", "__MACOSX/x/a.zip", "x/Thumbs.db"]
    assert list(unpack(f"a.{kind}", PACKERS[kind](dict.fromkeys(names, b"x")))) == ["a.jpg", "b.jpg", "c.jpg"]


def test_keys_differ_between_archives_and_stay_when_one_is_added(tmp_path):
    data = tar_of({"n1.tar": tar_of({"1.jpg": b"x"})})
    write_files(tmp_path / "in", {"a.tar": data, "README": "not an archive"})
    assert [e["__key__"] for e in read(tmp_path / "in", tmp_path)[0]] == ["a.tar/n1.tar/1.jpg"]
    write_files(tmp_path / "in", {"more/a.tar": data})
    examples = by_key(bs.load(build(tmp_path / "out", bs.Archive(tmp_path / "in")).path))
    assert sorted(examples) == ["a.tar/n1.tar/1.jpg", "more/a.tar/n1.tar/1.jpg"]
    assert {(e["path"], e["data"]) for e in examples.values()} == {("n1/1.jpg", b"x")}


def test_a_name_twice_in_one_archive_is_an_error(tmp_path):
    write_files(tmp_path, {"a.tar": tar_of({"x": b"old", "./x": b"new"})})
    with pytest.raises(bs.Error, match=r"a\.tar/x"):
        build(tmp_path / "out", bs.Archive(tmp_path / "a.tar"))


@pytest.mark.parametrize(("kind", "copied"), [("tar", False), ("zip", False), ("tar.gz", True)])
def test_one_large_archive_makes_many_pieces(tmp_path, kind, copied, listed):
    write_files(tmp_path, {f"a.{kind}": PACKERS[kind](noise(200, 20_000))})
    assert len(plan(tmp_path / f"a.{kind}", tmp_path / "scratch")[1]) >= 7
    assert (tmp_path / "scratch").exists() == (copied and listed)


def test_a_remote_tar_of_tars_is_planned_from_its_outer_headers(tmp_path):
    # No inner tar could be opened without an error.
    broken = tar_of({f"n{number}.tar": b"?" * 20_000 for number in range(100)})
    with http_server() as server:
        assert len(plan(server.put("train.tar", broken), tmp_path / "scratch")[1]) >= 7
    assert not (tmp_path / "scratch").exists()


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_remote_archive_survives_a_cut_response(tmp_path, kind):
    files = noise(40, 40_000)
    with http_server() as server:
        url = server.put(f"a.{kind}", PACKERS[kind](files))
        server.fail("cut", method="GET")
        assert {e["path"]: e["data"] for e in read(url, tmp_path)[0]} == files


def test_workers_do_not_change_the_bytes(tmp_path):
    write_files(tmp_path / "in", {"a.tgz": PACKERS["tar.gz"](noise(60, 20_000)), "b.zip": zip_of(noise(60, 20_000))})
    one, two = (build(tmp_path / str(n), bs.Archive(tmp_path / "in"), workers=n) for n in (1, 2))
    assert published(one.path) == published(two.path)


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_memory_does_not_follow_the_size(tmp_path, kind):
    block = random.Random(0).randbytes(500) * 200
    write_files(tmp_path, {f"a.{kind}": PACKERS[kind]({str(number): block for number in range(400)})})
    read(write_files(tmp_path, {"b.tar": tar_of({})}) / "b.tar", tmp_path)  # Loads the kernels.
    tracemalloc.start()
    source, pieces = plan(tmp_path / f"a.{kind}", tmp_path / "scratch")
    count = sum(map(len, source.read(pieces, Context())))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400
    assert peak < 10_000_000


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_archive_is_never_read_as_a_shorter_one(unpack, kind):
    files = noise(5, 1500)
    data = PACKERS[kind](files)
    end = len(data.rstrip(b"\0")) if kind.endswith("tar") else len(data) - 1
    for size in {*range(0, end, 512), *range(1, end, 397), end}:
        with pytest.raises(bs.InputError, match=f"a.{kind}"):
            unpack(f"a.{kind}", data[:size])


def test_a_cut_inner_archive_is_named(unpack):
    with pytest.raises(bs.InputError, match=r"a\.tar/n2\.tar is damaged or cut short"):
        unpack("a.tar", tar_of({"n2.tar": tar_of({"1": b"x", "2": b"y"})[:1024]}))


@pytest.mark.parametrize("kind", ["tar.gz", "tar.xz", "zip", "stored.zip", "bzip2.zip", "lzma.zip"])
def test_a_changed_byte_is_noticed_or_harmless(unpack, kind):
    files = noise(4, 200)
    data = PACKERS[kind](files)
    for place in range(0, len(data), 7):
        with contextlib.suppress(bs.InputError):
            found = unpack(f"a.{kind}", data[:place] + bytes([data[place] ^ 0x41]) + data[place + 1 :])
            assert len(found) == len(files), place
            assert all(isinstance(value, str) or value == files[name] for name, value in found.items()), place


def test_bad_headers_holes_and_joined_tars_are_errors(unpack):
    data = tar_of({str(number): b"x" * 512 for number in range(30)})
    damaged = {
        "no valid tar header at byte 1,024": data[:1024] + b"?" + data[1025:],
        "data follows the end mark at byte 1,024": data[:1024] + bytes(2048) + data[3072:],
        "only zeros from byte 2,048": data[:2048].ljust(len(data), b"\0"),
        "joined with cat": data + data,
    }
    for message, content in damaged.items():
        with pytest.raises(bs.InputError, match=message):
            unpack("a.tar", content)
    assert len(unpack("a.tar", data.ljust(1 << 17, b"\0"))) == 30  # As from tar --blocking-factor=256.


def test_links_and_odd_members_are_rejects(unpack):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        kinds = {"soft": tarfile.SYMTYPE, "hard.tar": tarfile.LNKTYPE, "pipe": tarfile.FIFOTYPE, "d": tarfile.DIRTYPE}
        for name, kind in (kinds | {"caf\udce9": tarfile.REGTYPE, "fine": tarfile.REGTYPE}).items():
            member = tarfile.TarInfo(name)
            member.type = kind
            archive.addfile(member)
    found = unpack("a.tar", buffer.getvalue())
    assert found.pop("fine") == b""
    expected = {"soft": "link", "hard.tar": "link", "pipe": "not a regular file", "caf\\udce9": "UTF-8"}
    assert len(found) == 4
    assert all(words in found[f"a.tar/{name}"] for name, words in expected.items())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_is_a_reject_under_its_own_name(unpack, tmp_path, format, pack):
    found = unpack("a.tar", pack(sparse_tar(tmp_path, format)))
    assert found.keys() == {"a.txt", "a.tar/b.txt", "c.txt"}
    assert "sparse" in found["a.tar/b.txt"]


def test_extension_headers_add_up(unpack):
    assert unpack("a.tar", twice_extended_tar("n" * 200 + ".txt")) == {"n" * 200 + ".txt": b""}


@pytest.mark.parametrize(
    ("offset", "value", "words"), [(8, 1, "encrypted"), (10, 9, "method 9"), (16, 0, "damaged"), (40, 0o120777, "link")]
)
def test_unreadable_zip_members_are_rejects(unpack, offset, value, words):
    data = bytearray(zip_of({"bad": b"x", "good": b"y"}))
    struct.pack_into("<H", data, data.index(b"PK\1\2") + offset, value)
    found = unpack("a.zip", bytes(data))
    assert found["good"] == b"y"
    assert words in found["a.zip/bad"]


def test_nesting_has_a_limit(unpack):
    data = zip_of({"x": b"x"})
    for _ in range(walk.MOST_DEPTH):
        data = zip_of({"a.zip": data})
    assert unpack("a.zip", data) == {"a/" * 8 + "x": b"x"}
    with pytest.raises(bs.InputError, match="deeper than the limit of 8"):
        unpack("a.zip", zip_of({"a.zip": data}))


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_giant_claimed_size_is_refused(unpack, kind, pack):
    member = tarfile.TarInfo("x")
    member.type, member.size = kind, 1 << 50
    with pytest.raises(bs.InputError, match="damaged or cut short"):
        unpack("a.tar", pack(member.tobuf(tarfile.GNU_FORMAT) + bytes(2048)))


def test_a_zip_that_claims_gigabytes_is_refused_unread(unpack):
    data = bytearray(zip_of({"x": b"x"}))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, 4_000_000_000)
    with pytest.raises(bs.InputError, match="limit of 200 times its size plus 256 MB"):
        unpack("a.zip", bytes(data))


@pytest.mark.parametrize("kind", ["tar.gz", "zip"])
def test_a_bomb_is_refused_unless_allowed(unpack, monkeypatch, kind):
    monkeypatch.setattr(walk, "FREE_BYTES", 1 << 20)
    inner = PACKERS[kind]({"zeros": bytes(1 << 20)})
    data = PACKERS[kind]({f"{number}.{kind}": inner for number in range(10)})
    with pytest.raises(bs.InputError, match="max_ratio"):
        unpack(f"a.{kind}", data)
    assert len(unpack(f"a.{kind}", data, max_ratio=100_000)) == 10


def test_what_is_no_archive_is_named(unpack):
    with pytest.raises(bs.InputError, match=r"a\.zip is not a tar or zip"):
        unpack("a.zip", b"<html>Please log in</html>")


def test_other_peoples_tars(samples, tmp_path):
    for path in (samples / "webdataset").iterdir():
        with tarfile.open(path) as archive:
            expected = [(m.name, archive.extractfile(m).read()) for m in archive if m.isfile()]
        assert [(e["path"], e["data"]) for e in read(path, tmp_path)[0]] == expected
