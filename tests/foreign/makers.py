"""Shards as other programs write them, made with none of our code."""

import io
import json
import struct
import subprocess
import tarfile
import wave

import google_crc32c
import numpy as np
import pytest

from tests.support import write_files

MAGIC = struct.pack("<I", 0xCED7230A)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def feature(values, packed=True):
    """None is a Feature with no kind."""
    if values is None:
        return b""
    values = values if isinstance(values, list) else [values]
    if values and isinstance(values[0], str | bytes):
        return field(1, b"".join(field(1, v.encode() if isinstance(v, str) else v) for v in values))
    floats = bool(values) and isinstance(values[0], float)
    parts = [struct.pack("<f", value) if floats else varint(value) for value in values]
    body = field(1, b"".join(parts)) if packed else b"".join((b"\x0d" if floats else b"\x08") + p for p in parts)
    return field(2 if floats else 3, body)


def example(context, lists=None, packed=True):
    def entries(features):
        return b"".join(field(1, field(1, name.encode()) + field(2, data)) for name, data in features.items())

    steps = {name: b"".join(field(1, feature(step)) for step in each) for name, each in (lists or {}).items()}
    plain = entries({name: feature(values, packed) for name, values in context.items()})
    return field(1, plain) + (field(2, entries(steps)) if lists else b"")


def masked(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord(rows):
    """A row is a dict of values, or a payload."""
    payloads = [example(row) if isinstance(row, dict) else row for row in rows]
    return b"".join((size := struct.pack("<Q", len(p))) + masked(size) + p + masked(p) for p in payloads)


def tar(members, format=tarfile.USTAR_FORMAT, mtime=0):
    """Members are pairs or a dict of names and contents, or `TarInfo`s that have no content."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for member in members.items() if isinstance(members, dict) else members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info, data = tarfile.TarInfo(member[0]), member[1].encode() if isinstance(member[1], str) else member[1]
            info.size, info.mtime = len(data), mtime
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def recordio(payloads):
    out = b""
    for payload in payloads:
        cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
        parts = [payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, len(payload)], strict=True)]
        for flag, part in zip([1, *[2] * (len(cuts) - 1), 3] if cuts else [0], parts, strict=True):
            out += MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
    return out


def headed(label, data):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, 0, 0, *label) + data
    return struct.pack("<IfQQ", 0, label, 0, 0) + data


def wav(frames):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, frames, "NONE", ""))
        sound.writeframes(np.arange(frames, dtype="<i2").tobytes())
    return file.getvalue()


def speech(numbers):
    pairs = ([(f"u{n}.wav", wav(50 + n)), (f"u{n}.json", json.dumps({"n": n}))] for n in numbers)
    return tar([member for pair in pairs for member in pair])


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def plain(examples):
    """Return examples with arrays as lists, and without their keys."""
    return [{n: v.tolist() if hasattr(v, "tolist") else v for n, v in e.items() if n != "__key__"} for e in examples]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


def twice_extended_tar(name):
    """One empty file, with a GNU long name, a global PAX header and one of its own that has no name."""
    long, timed = tarfile.TarInfo(name), tarfile.TarInfo("short")
    timed.mtime = 1.5
    shared = tarfile.TarInfo.create_pax_global_header({"comment": "x"})
    return long.tobuf(tarfile.GNU_FORMAT)[:-512] + shared + timed.tobuf(tarfile.PAX_FORMAT) + bytes(1024)


def sparse_tar(tmp_path, format):
    """What GNU tar makes of a.txt, b.txt and c.txt, where b.txt has more holes than one header can list."""
    folder = write_files(tmp_path / "sparse", {"a.txt": "a", "c.txt": "c"})
    with open(folder / "b.txt", "wb") as file:
        for number in range(40):
            file.seek(number << 16)
            file.write(b"b")
    command = ["tar", "--sparse", f"--format={format}", "-cf", "-", "a.txt", "b.txt", "c.txt"]
    made = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if made.returncode or len(made.stdout) > 1 << 20:
        pytest.skip("needs GNU tar and a file system with holes")
    return made.stdout
