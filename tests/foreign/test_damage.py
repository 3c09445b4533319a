"""Whatever happens to a file, it gives an error that names it, or examples that were written."""

import gzip
import random
import tarfile
import warnings

import pytest

import beam_shards as bs
from tests.foreign.makers import MAGIC, flipped, plain, recordio, tar, tfrecord

CONTENTS = [b"\xff" + random.Random(n).randbytes(6) + b"?" + MAGIC * (n % 2) + bytes([n]) for n in range(8)]
EXAMPLES = [{"data": data} for data in CONTENTS]
TAR = tar({f"{n}.data": data for n, data in enumerate(CONTENTS)}, tarfile.PAX_FORMAT, 1.5)[: 8 * 2048 + 1024]
REC = recordio(CONTENTS)
FILES = {
    "tfrecord": tfrecord(EXAMPLES),
    "tfrecord.gz": gzip.compress(tfrecord(EXAMPLES), mtime=0),
    "tar": TAR,
    "tar.gz": gzip.compress(TAR, mtime=0),
    "rec": REC,
}
# Nothing checks the contents of a plain tar or of RecordIO, so only their framing can be held to this.
FRAMING = {
    "tar": [at for at in range(8 * 2048) if at // 512 % 4 != 3],
    "rec": [at + step for at in range(0, len(REC), 4) if REC[at : at + 4] == MAGIC for step in range(8)],
}


def read(load, data):
    """Return the examples if the file passes for sound, and otherwise None."""
    try:
        return plain(load(data))
    except bs.Error as error:
        assert "shard" in str(error)
    with warnings.catch_warnings(action="ignore"):
        try:
            ds = load(data, on_error="warn")
        except bs.Error:
            return None
    assert ds.skipped
    assert all(example in EXAMPLES for example in plain(ds))
    return None


@pytest.mark.parametrize("name", FILES)
def test_a_flipped_bit(load, name):
    for at in random.Random(0).sample(FRAMING.get(name, range(len(FILES[name]))), 80):
        assert read(load, flipped(FILES[name], at)) in (None, EXAMPLES), at


@pytest.mark.parametrize("name", FILES)
def test_a_cut(load, name):
    for at in random.Random(0).sample(range(len(FILES[name])), 60):
        examples = read(load, FILES[name][:at])
        # These two have no trailer, so a cut between records leaves a sound file.
        assert examples is None or examples == EXAMPLES[: len(examples) if name in ("tfrecord", "rec") else None], at


def test_noise_inside_sound_frames_never_crashes(load):
    rng, payload = random.Random(0), tfrecord([{"a": [1, 300], "b": [0.5], "c": ["x", "y"]}])[12:-4]
    noisy = [bytes(rng.randrange(256) if rng.random() < 0.03 else byte for byte in payload) for _ in range(500)]
    with pytest.warns(UserWarning, match="skipping"):
        ds = load(tfrecord(noisy), on_error="warn")
    assert len(list(ds)) + len(ds.skipped) == len(noisy)
