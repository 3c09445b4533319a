import io
import json

import numpy as np
import pytest
import soundfile
import torch
import webdataset as wds

import beam_shards as bs
from pipelines import speech
from tests.support import build, tar_of, write_files

WORDS = ["go", "no", "yes"]


def clip(number):
    """Samples that tell their clip by their first one, and are never zero."""
    return np.arange(1 + number, 200 + 38 * number, dtype=np.int16)


def files():
    found = {}
    for number in range(14):
        kind = "flac" if number % 3 else "wav"
        soundfile.write(sound := io.BytesIO(), clip(number), 16000, format=kind)
        found[f"speaker{number % 2}/{number}.{kind}"] = sound.getvalue()
        found[f"speaker{number % 2}/{number}.json"] = json.dumps({"label": WORDS[number % 3]}).encode()
    return found


def folder(root):
    return speech.FromFolder(path=write_files(root, files()))


def tars(root):
    names = sorted(files().items(), key=lambda file: file[0].endswith(".json"))  # All sounds, then all labels.
    write_files(root, {f"{n}.tar": tar_of({k: v for k, v in names if f"speaker{n}" in k}) for n in range(2)})
    return speech.FromTars(path=f"{root}/*.tar")


@pytest.mark.parametrize("declare", [folder, tars])
def test_wav_and_flac_become_padded_batches(tmp_path, declare):
    version = bs.build(declare(tmp_path / "in"), tmp_path / "out", workers=1).path

    stock = wds.WebDataset([str(shard) for shard in (version / "tar").glob("*.tar")], shardshuffle=False)
    sounds = [data for name, data in files().items() if not name.endswith(".json")]
    assert sorted(sample["audio.flac"] for sample in stock) == sorted(sounds)

    names, seen = bs.load(version).schema["label"].names, []
    for audio, labels in speech.loader(version, batch_size=4, num_workers=2):
        assert (audio.dtype, labels.dtype, audio.shape[2]) == (torch.float32, torch.int64, 1)
        assert audio[:, -1].any(), "padded past the longest clip"
        for samples, label in zip((audio[..., 0] * 32768).numpy(), labels, strict=True):
            seen.append(number := int(samples[0]) - 1)
            assert np.array_equal(np.trim_zeros(samples, "b"), clip(number))
            assert names[label] == WORDS[number % 3]
    assert seen != sorted(seen) == list(range(14))


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_real_sounds_read_as_soundfile_reads_them(samples, tmp_path, format):
    paths = sorted((samples / "audio").iterdir())
    examples = [(path.name, {"audio": path}) for path in paths]
    ds = bs.load(build(tmp_path, examples, sinks=[bs.TFRecord(), bs.Tar()]).path, format=format)
    assert len(ds) == len(paths)
    for path in paths:
        expected, rate = soundfile.read(path, dtype="float32", always_2d=True)
        assert ds.get(path.name)["audio"][1] == rate
        np.testing.assert_array_equal(ds.get(path.name)["audio"][0], expected, strict=True)
