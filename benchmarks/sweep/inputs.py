"""Make the sweep's inputs. Each function fills `out` with `count` examples, the same on every run."""

import io
import json
import os
import tarfile
import wave
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

_WORDS = [f"w{number:x}" for number in range(20_000)]
_DISTINCT = 100
_GROUP_BYTES = 16_000_000
_FILES_A_FOLDER = 1000


def table(out: str, count: int, columns: str, suffix: str = "parquet", files: int = 4, skewed: bool = False) -> None:
    """Write the rows of `_COLUMNS[columns]`. If `skewed`, the first file holds nine tenths of them."""
    first = [count * 9 // 10] if skewed else [0]
    bounds = np.unique([0, *np.linspace(first[0], count, files + 1 - skewed, dtype=int)])
    rows = _rows(columns, count)
    for number, (start, size) in enumerate(zip(bounds, np.diff(bounds), strict=False)):
        with pa.output_stream(f"{out}/part-{number:05}.{suffix}") as file:
            _WRITERS[suffix.partition(".")[0]](rows.slice(start, size), file)


def hugging_face(out: str, count: int) -> None:
    import datasets

    datasets.Dataset(_rows("small", count), fingerprint="sweep").save_to_disk(out)


def tokenizer(out: str, count: int) -> None:
    """A WordPiece `tokenizer.json` that knows every word of the texts."""
    vocabulary = {word: number for number, word in enumerate(["[UNK]", *_WORDS])}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    unused = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    settings = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, **unused}
    settings["model"] = {"type": "WordPiece", "vocab": vocabulary, **model}
    Path(out, "tokenizer.json").write_text(json.dumps(settings))


def files(out: str, count: int, suffixes: Sequence[str]) -> None:
    """Write a file of each suffix for each example, in folders of 1,000. Most are hard links to the first few."""
    distinct = max(_DISTINCT, count // 10_000)  # A file can have only so many links.
    for suffix in suffixes:
        paths = [f"{out}/{number // _FILES_A_FOLDER:04}/{number:07}.{suffix}" for number in range(count)]
        for number, path in enumerate(paths):
            if number % _FILES_A_FOLDER == 0:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            if number < distinct:
                Path(path).write_bytes(_CONTENTS[suffix](np.random.default_rng(number)))
            else:
                os.link(paths[number % distinct], path)


def archive(out: str, count: int, suffix: str) -> None:
    """One tar or zip file of 200-byte members."""
    rng = np.random.default_rng(0)
    members = ((f"{number:07}.bin", rng.bytes(200)) for number in range(count))
    if suffix == "zip":
        with zipfile.ZipFile(f"{out}/all.zip", "w") as zipped:
            for name, data in members:
                zipped.writestr(zipfile.ZipInfo(name), data)
        return
    with open(f"{out}/all.tar", "wb") as file:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            file.write(member.tobuf(tarfile.USTAR_FORMAT) + data.ljust(512, b"\0"))
        file.write(bytes(1024))


def bare_shards(out: str, dataset: str) -> None:
    """Link a dataset's shards with no manifest or index beside them, as if someone else had written them."""
    for path in Path(dataset).rglob("train-*"):
        if path.suffix in (".tfrecord", ".tar", ".rec"):
            os.link(path, f"{out}/{path.name}")


def _rows(columns: str, count: int) -> pa.Table:
    return pa.table(_COLUMNS[columns](count, np.random.default_rng(0)))


def _lists(lengths: np.ndarray, values: Callable[[int], Any]) -> pa.Array:
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values(int(offsets[-1])))


def _texts(lengths: np.ndarray, rng: np.random.Generator) -> pa.Array:
    """Return texts of so many words each."""
    words = _lists(lengths, lambda total: pa.array(_WORDS).take(rng.integers(0, len(_WORDS), total)))
    return pc.binary_join(words, " ")


def _blobs(sizes: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
    return {"data": pa.array([rng.bytes(size) for size in sizes], pa.binary())}


def _small(count: int, rng: np.random.Generator) -> dict[str, Any]:
    return {"id": np.arange(count), "score": rng.random(count).round(4), "text": _texts(np.full(count, 8), rng)}


def _optional(count: int, rng: np.random.Generator) -> dict[str, Any]:
    columns = _small(count, rng).items()
    return {name: pc.if_else(rng.random(count) < 0.3, None, pa.array(column)) for name, column in columns}


def _icons(count: int, rng: np.random.Generator) -> dict[str, Any]:
    images = pa.array([_CONTENTS["jpg"](rng) for _ in range(_DISTINCT)])
    return {"image": images.take(np.arange(count) % _DISTINCT), "label": rng.integers(0, 10, count)}


def _picture(rng: np.random.Generator, side: int, format: str) -> bytes:
    coarse = Image.fromarray(rng.integers(0, 256, (side // 8, side // 8, 3), np.uint8))
    coarse.resize((side, side), Image.Resampling.BICUBIC).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def _sound(rng: np.random.Generator) -> bytes:
    """One to two seconds at 16 kHz."""
    with wave.open(buffer := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(rng.bytes(2 * int(rng.integers(16_000, 32_000))))
    return buffer.getvalue()


def _parquet(rows: pa.Table, file: Any) -> None:
    pq.write_table(rows, file, row_group_size=max(1, len(rows) * _GROUP_BYTES // rows.nbytes))


def _json_lines(rows: pa.Table, file: Any) -> None:
    """For the `small` columns, whose texts need no escapes."""
    id_, score, text = (column.cast(pa.string()) for column in rows.columns)
    _lines(pc.binary_join_element_wise('{"id": ', id_, ', "score": ', score, ', "text": "', text, '"}', ""), file)


def _lines(texts: Any, file: Any) -> None:
    file.write("".join(f"{text}\n" for text in texts.to_pylist()).encode())


_COLUMNS: Mapping[str, Callable[[int, np.random.Generator], Mapping[str, Any]]] = {
    "small": _small,
    "optional": _optional,
    "icons": _icons,
    "repeated": lambda count, rng: {"text": _texts(np.full(count, 8), rng).take(rng.integers(0, count, count))},
    "long": lambda count, rng: {"text": _texts(rng.integers(1_000, 9_000, count), rng)},
    "wide": lambda count, rng: {f"c{number}": rng.integers(0, 1000, count) for number in range(1000)},
    "floats": lambda count, rng: {"vector": _lists(np.full(count, 768), lambda n: rng.random(n, np.float32))},
    "huge": lambda count, rng: _blobs(np.full(count, 10_000_000), rng),
    "skewed": lambda count, rng: _blobs(np.where(np.arange(count) % 1000 == 50, 2_000_000, 200), rng),
}
_WRITERS: Mapping[str, Callable[[pa.Table, Any], None]] = {
    "parquet": _parquet,
    "csv": pyarrow.csv.write_csv,
    "jsonl": _json_lines,
    "txt": lambda rows, file: _lines(rows["text"], file),
}
_CONTENTS: Mapping[str, Callable[[np.random.Generator], bytes]] = {
    "jpg": lambda rng: _picture(rng, 16, "JPEG"),
    "png": lambda rng: _picture(rng, 256, "PNG"),
    "wav": _sound,
    "bin": lambda rng: rng.bytes(200),
    "json": lambda rng: b'{"speaker": %d}' % rng.integers(1000),
}
