"""Read the three shard formats for the check, with none of the code under test."""

import io
import json
import struct
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.examples import Epochs

_DECODERS = {
    "cls": int,
    "json": json.loads,
    "npy": lambda data: _array(data),
    "txt": bytes.decode,
}


def shards(source: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(source).rglob(pattern) if path.is_file())


def tfrecord(source: str, kind: str) -> Epochs:
    from benchmarks.peers import tf_data

    return tf_data.in_order(source, kind)


def tar(source: str, kind: str) -> Epochs:
    def examples(_: int) -> Iterator[dict[str, Any]]:
        for path in shards(source, "*.tar"):
            for _key, members in groupby(_members(path), lambda member: member[0]):
                yield {
                    field.partition(".")[0]: _DECODERS.get(field.rpartition(".")[2], bytes)(data)
                    for _, field, data in members
                }

    return Epochs(examples)


def recordio(source: str, kind: str) -> Epochs:
    def examples(_: int) -> Iterator[dict[str, Any]]:
        for path in shards(source, "*.rec"):
            for record in _records(path):
                yield {"image": record[24:], "label": int(struct.unpack_from("<f", record, 4)[0])}

    return Epochs(examples)


def _array(data: bytes) -> np.ndarray:
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, dtype = _array_header(data[:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


@cache
def _array_header(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    """Parsing a header is most of `np.load`'s time, and few of them differ."""
    file = io.BytesIO(header)
    version = np.lib.format.read_magic(file)
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
    if version != (1, 0) or by_columns:
        raise ValueError(f"unexpected .npy header {header!r}")
    return shape, dtype


def _members(path: str) -> Iterator[tuple[str, str, bytes]]:
    """Yield each file's key, field and content. `tarfile` would take minutes over the token rows."""
    with open(path, "rb") as file:
        while name := (header := file.read(512))[:100].rstrip(b"\0").decode():
            size = int(header[124:135], 8)
            data = file.read(size + -size % 512)[:size]
            if header[156:157] == b"0":
                folder, _, base = name.rpartition("/")
                stem, _, field = base.partition(".")
                yield f"{folder}/{stem}", field, data


def _records(path: str) -> Iterator[bytes]:
    parts = []
    with open(path, "rb") as file:
        while header := file.read(8):
            magic, word = struct.unpack("<4sI", header)
            flag, size = divmod(word, 1 << 29)
            parts.append(file.read(size + -size % 4)[:size])
            if flag in (0, 3):
                yield magic.join(parts)
                parts = []
