import gzip
import io
import json
import random

import pyarrow as pa
import pytest

from beam_shards.batch import BATCH_ROWS
from beam_shards.errors import InputError, UsageError
from beam_shards.sources import lines, text_lines
from beam_shards.sources.base import Context, Piece
from beam_shards.sources.text_lines import TextLines

PACKERS = {"": bytes, ".gz": gzip.compress, ".ZST": lambda data: pa.compress(data, "zstd", asbytes=True)}


def read(source, scratch):
    pieces = [Piece(*json.loads(json.dumps(p))) for p in source.open(Context()).pieces(str(scratch))]
    batches = [batch for piece in pieces for batch in source.read([piece], Context())]
    assert all(len(batch) <= BATCH_ROWS for batch in batches)
    rows = [(e["__key__"], e["text"], b.place(n)) for b in batches for n, e in enumerate(b.examples())]
    return rows, [reject for batch in batches for reject in batch.rejects], pieces


@pytest.mark.parametrize("seed", range(60))
def test_lines_are_pythons_whatever_the_cut(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    text = "a" + "".join(rng.choices(["a", "é", "😀", " ", "\ufeff", "\n", "\r\n", "\r"], k=rng.randrange(200)))
    suffix = rng.choice(list(PACKERS))
    path = tmp_path / f"a.txt{suffix}"
    path.write_bytes(PACKERS[suffix](text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))))
    monkeypatch.setattr(lines, "UNIT_BYTES", rng.choice([0, lines.UNIT_BYTES]))
    monkeypatch.setattr(text_lines, "piece_bytes", lambda total: rng.choice([1, 7, 50, 10**6]))
    rows, rejects, _ = read(TextLines(path), tmp_path / "scratch")
    expected = [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]
    assert rows == [(f"{path.name}:{n}", t, f"{path.name}, line {n + 1}") for n, t in enumerate(expected)]
    assert not rejects


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("scanned", [False, True])
def test_one_large_file_makes_many_pieces(tmp_path, monkeypatch, suffix, scanned):
    if scanned:
        monkeypatch.setattr(lines, "UNIT_BYTES", 0)
    rng = random.Random(0)
    texts = [rng.randbytes(10).hex() for _ in range(60_000)]
    (tmp_path / f"a.txt{suffix}").write_bytes(PACKERS[suffix]("\n".join(texts).encode()))
    rows, _, pieces = read(TextLines(tmp_path / f"a.txt{suffix}"), tmp_path / "scratch")
    assert [text for _, text, _ in rows] == texts
    assert len({piece.stamp for piece in pieces}) == len(pieces) > 3
    assert (tmp_path / "scratch").exists() == (scanned and bool(suffix))


def test_invalid_utf8_rejects_its_line_unless_the_encoding_is_given(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\ncaf\xe9\nthree\n")
    rows, [reject], _ = read(TextLines(tmp_path / "a.txt"), tmp_path)
    assert [row[:2] for row in rows] == [("a.txt:0", "one"), ("a.txt:2", "three")]
    assert (reject.key, reject.place) == ("a.txt:1", "a.txt, line 2")
    assert read(TextLines(tmp_path / "a.txt", encoding="cp1252"), tmp_path)[0][1][1] == "café"


@pytest.mark.parametrize("suffix", [".gz", ".ZST"])
def test_joined_streams_are_read_whole_and_a_cut_one_is_an_error(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(PACKERS[suffix](b"a\n") + PACKERS[suffix](b"b\n"))
    assert [row[1] for row in read(TextLines(path), tmp_path)[0]] == ["a", "b"]
    path.write_bytes(PACKERS[suffix](str(list(range(999))).encode())[:-20])
    with pytest.raises(InputError, match="cut short"):
        read(TextLines(path), tmp_path)


def test_zeros_may_pad_a_gzip_file(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n") + bytes(512))
    assert [row[1] for row in read(TextLines(tmp_path / "a.gz"), tmp_path)[0]] == ["a"]


@pytest.mark.parametrize("line", ["x^2", "80 days", "BZh"])
def test_text_may_begin_like_other_compressions(tmp_path, line):
    (tmp_path / "a.txt").write_text(line)
    assert [row[1] for row in read(TextLines(tmp_path / "a.txt"), tmp_path)[0]] == [line]


def test_gz_file_that_was_already_expanded(tmp_path):
    (tmp_path / "a.gz").write_bytes(b"a\nb\n")
    assert len(read(TextLines(tmp_path / "a.gz"), tmp_path)[0]) == 2


def test_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MOST_ROW_BYTES", 1 << 20)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"ok\n" + b"x" * (8 << 20)))
    with pytest.raises(InputError, match=r"a\.gz, line 2: .* limit of 1 MB"):
        read(TextLines(tmp_path / "a.gz"), tmp_path)


def test_unknown_encoding_is_refused_at_once():
    with pytest.raises(UsageError, match="klingon"):
        TextLines("absent", encoding="klingon")
