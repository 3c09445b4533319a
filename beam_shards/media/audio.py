"""Tell, check, decode and encode sound, through libsndfile."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_shards.errors import SchemaError, import_extra
from beam_shards.ragged import Array

SUFFIXES = {"wav", "flac", "ogg", "opus", "mp3", "aiff", "aif"}

MOST_SAMPLES = 2**31

# libsndfile reads a cut WAV as a shorter one, and says so only in its log.
_CUT_DATA = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_LENGTH = 0x7FFF_0000  # Writers to a pipe put a huge number where the length belongs.


def sniff(data: bytes) -> str | None:
    """Return the extension of the sound format that these bytes begin like."""
    marks = {
        "wav": data[:4] in (b"RIFF", b"RIFX", b"RF64") and data[8:12] == b"WAVE",
        "flac": data[:4] == b"fLaC",
        "ogg": data[:5] == b"OggS\0",
        "aiff": data[:4] == b"FORM" and data[8:11] == b"AIF",
        "mp3": data[:4] in (b"ID3\2", b"ID3\3", b"ID3\4"),
    }
    return next((name for name, found in marks.items() if found), None)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    soundfile = import_extra("soundfile", "audio")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            if sound.frames * sound.channels > MOST_SAMPLES:
                raise SchemaError(f"claims more than the limit of {MOST_SAMPLES:,} samples; cut it up")
            yield sound
    except soundfile.LibsndfileError as error:
        raise SchemaError(f"is not a whole sound file ({error.error_string}); replace or remove it") from None


def measure(data: bytes) -> tuple[int, int]:
    """Return the number of frames and their rate."""
    with _opened(data) as sound:
        return sound.frames, sound.samplerate


def check(data: bytes) -> None:
    """Refuse bytes that are not a sound, or that end before their last frame."""
    with _opened(data) as sound:
        lengths = _CUT_DATA.search(sound.extra_info)
        cut = lengths is not None and int(lengths[2]) < int(lengths[1]) < _UNKNOWN_LENGTH
        if sound.format == "FLAC" and sound.frames:
            sound.seek(sound.frames - 1)
            cut = not len(sound.read(1))
        if cut:
            raise SchemaError("is a sound file that is cut short; replace or remove it")


def decode(data: bytes) -> tuple[Array, int]:
    """Return float32 frames x channels, and the rate."""
    with _opened(data) as sound:
        return sound.read(dtype="float32", always_2d=True), sound.samplerate


def encode(samples: Array, rate: int) -> bytes:
    """Return a WAV file of int16 or float32 frames x channels.

    libsndfile would put the time of day into a file of floats.
    """
    channels, width = samples.shape[1], samples.itemsize
    coding = 3 if samples.dtype == np.float32 else 1
    layout = struct.pack("<HHIIHH", coding, channels, rate, rate * channels * width, channels * width, 8 * width)
    head = struct.pack("<4sI8sI", b"RIFF", 36 + samples.nbytes, b"WAVEfmt ", len(layout))
    return b"".join([head, layout, b"data", struct.pack("<I", samples.nbytes), samples.tobytes()])
