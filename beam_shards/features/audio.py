"""Sound."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from beam_shards.errors import SchemaError
from beam_shards.features.base import Feature, Values, to_list, unfit
from beam_shards.features.numbers import cast
from beam_shards.features.padding import pad_arrays, stack_any
from beam_shards.features.statistics import Statistics, spread_of
from beam_shards.media import audio
from beam_shards.media.files import file_bytes
from beam_shards.ragged import Ragged

_MOST_CHANNELS = 256


def is_sound(value: Any) -> bool:
    """Say whether a value is an `(array, rate)` pair."""
    pair = isinstance(value, tuple) and len(value) == 2
    return pair and hasattr(value[0], "__array__") and np.ndim(value[0]) > 0 and np.isscalar(value[1])


@dataclass(frozen=True)
class Audio(Feature):
    """A sound file as it is, or `(array, rate)` as WAV. It reads back as float32 frames x channels, and rate.

    `extension` names the field's tar members, and is by default the commonest in the build's sample.
    """

    extension: str | None = field(default=None, kw_only=True, repr=False)

    def _encode(self, values: Values) -> Ragged:
        return Ragged.of_bytes(list(map(self._to_file, to_list(values))))

    def _to_file(self, value: Any) -> bytes:
        if (data := file_bytes(value)) is not None:
            audio.check(data)
            return data
        if not is_sound(value):
            raise unfit(value, "encoded bytes, a Path or (array, rate)")
        samples, rate = np.asarray(value[0]), value[1]
        frames = samples[:, None] if samples.ndim == 1 else samples
        if frames.ndim != 2 or not 0 < frames.shape[1] <= _MOST_CHANNELS:
            raise SchemaError(f"has shape {samples.shape}, expected frames x channels; transpose it")
        if isinstance(rate, str | bytes) or not 0 < rate < 2**21 or rate % 1:
            raise SchemaError(f"has the rate {rate!r}, expected whole samples a second")
        if frames.dtype.kind == "f":
            frames = cast(frames.reshape(-1), np.dtype(np.float32)).reshape(frames.shape)
        elif frames.dtype != np.int16:
            raise SchemaError(f"has {frames.dtype} samples; convert them to floats or to int16")
        return audio.encode(frames, int(rate))

    def settle(self, sample: Ragged) -> Self:
        kinds = Counter(audio.sniff(data) or "mp3" for data in sample.dense().to_bytes())
        commonest = max(sorted(kinds), key=kinds.__getitem__, default="wav")
        return dataclasses.replace(self, extension=self.extension or commonest)

    def _decode(self, column: Ragged) -> list[Any]:
        return list(map(audio.decode, column.to_bytes()))

    @property
    def is_media(self) -> bool:
        return True

    def stack_values(self, values: list[Any], pad: float) -> Any:
        if not all(map(is_sound, values)):
            return stack_any(values, pad)
        padded = pad_arrays([np.asarray(samples) for samples, _ in values], [0], pad)
        return padded._replace(rates=np.array([rate for _, rate in values]))

    @property
    def member_type(self) -> str:
        return self.extension or "wav"

    def summarize(self, column: Ragged) -> Statistics:
        frames, rates = np.array(list(map(audio.measure, column.to_bytes()))).T
        return {
            **super().summarize(column),
            "milliseconds": spread_of(frames * 1000 // rates),
            "rates": dict(Counter(map(str, rates.tolist()))),
        }
