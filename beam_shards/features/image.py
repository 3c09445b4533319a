"""Pictures and segmentation masks."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import PIL.Image

from beam_shards.errors import SchemaError, UsageError, choices
from beam_shards.features.base import Feature, Stored, Values, to_list
from beam_shards.features.padding import stack_any, stack_arrays
from beam_shards.features.statistics import Statistics, spread_of
from beam_shards.features.text import Bytes
from beam_shards.media import image
from beam_shards.media.files import file_bytes
from beam_shards.media.picture import EncodedPicture, Picture
from beam_shards.ragged import Array, Ragged


class _Checked(Ragged):
    """A column of images that keeps their headers for the statistics."""

    def __init__(self, column: Ragged, headers: list[image.Header]) -> None:
        super().__init__(*column.spans)
        self.headers = headers


@dataclass(frozen=True)
class Image(Feature):
    """A picture, stored as its file was unless a transform changes it or `format` asks for another.

    It reads back as a `uint8` array in `mode` ("RGB", "RGBA" or "L"), turned `upright` by its EXIF
    orientation; the mode None keeps the file's channels and depth. `extension` names the field's tar
    members, and is by default that of the commonest format in the build's sample.
    """

    mode: str | None = "RGB"
    format: str | None = None
    quality: int = 95
    upright: bool = True
    extension: str | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.mode not in (None, "RGB", "RGBA", "L"):
            raise UsageError(f"unknown image mode {self.mode!r}; choose 'RGB', 'RGBA', 'L' or None")
        if self.format is not None:
            format = str(self.format).lower().replace("jpg", "jpeg")
            if format not in (known := ["jpeg", "png", "webp"]):
                raise UsageError(f"cannot store images as {self.format!r}; {choices(format, known)}")
            object.__setattr__(self, "format", format)
        if self.quality not in range(1, 101):
            raise UsageError(f"an image's quality runs from 1 to 100, not {self.quality!r}")

    def open(self, value: Any) -> Picture:
        return Picture.of(value, self.mode or image.RESAVABLE, self.upright)

    def to_file(self, value: Any) -> bytes:
        """Return the bytes that one value is stored as."""
        if isinstance(value, PIL.Image.Image):
            try:
                value.load()
            except OSError as error:
                raise SchemaError(f"is a damaged image ({error}); replace or remove it") from None
            value = (self.format in (None, "png") and image.save_as_it_is(value)) or value
        data = value.original if isinstance(value, Picture) else file_bytes(value)
        if data is not None and self.format in (image.check(data).format, None):
            return data
        picture = self.open(value if data is None else data)
        return image.encode(picture.pixels, self.format or picture.format, self.quality)

    def _encode(self, values: Values) -> Ragged:
        return Ragged.of_bytes(list(map(self.to_file, to_list(values))))

    def _adopt(self, values: Stored) -> Ragged | None:
        if not isinstance(values.feature, Bytes) or not values.column.present.all():
            return None
        try:
            headers = list(map(image.check, values.column.to_views()))
        except SchemaError:
            return None
        return _Checked(values.column, headers) if all(self.format in (h.format, None) for h in headers) else None

    def settle(self, sample: Ragged) -> Self:
        formats = Counter(image.read_header(data).format for data in sample.dense().to_bytes())
        commonest = max(sorted(formats), key=formats.__getitem__, default=self.format or "png")
        return dataclasses.replace(self, extension=self.extension or image.EXTENSIONS[commonest])

    def to_array(self, value: Any) -> Array:
        pixels = Picture.of(value, self.mode, self.upright).pixels
        return pixels if pixels.flags.writeable and pixels.flags.c_contiguous else pixels.copy()

    def _decode(self, column: Ragged) -> list[Any]:
        return list(map(self.to_array, column.to_bytes()))

    def decode_together(self, column: Ragged) -> Array | list[Array]:
        """Return one array if all images have one shape. JPEGs are decoded straight into it."""
        out: Any = []
        for row, data in enumerate(column.to_bytes()):
            pixels = EncodedPicture(data, self.mode, self.upright, out[row] if row else None).pixels
            out = out if row else np.empty((len(column), *pixels.shape), pixels.dtype)
            if (pixels.shape, pixels.dtype) != (out.shape[1:], out.dtype):
                return self._decode(column)
            out[row] = pixels  # NumPy copies nothing onto itself.
        return out  # type: ignore[no-any-return]

    @property
    def is_media(self) -> bool:
        return True

    def stack_values(self, values: list[Any], pad: float) -> Any:
        if not all(hasattr(value, "__array__") for value in values):
            return stack_any(values, pad)
        remedy = "give them one size, as in ds.map(bs.Resize(field, size=224)) or bs.RandomResizedCrop"
        return stack_arrays(list(map(np.asarray, values)), remedy)

    @property
    def member_type(self) -> str:
        return self.extension or "png"

    def summarize(self, column: Ragged) -> Statistics:
        headers = column.headers if isinstance(column, _Checked) else map(image.read_header, column.to_views())
        formats, widths, heights, turns, _ = zip(*headers, strict=True)
        turned = np.array(turns) if self.upright else np.ones(len(column))
        return {
            **super().summarize(column),
            "width": spread_of(np.where(turned >= 5, heights, widths)),
            "height": spread_of(np.where(turned >= 5, widths, heights)),
            "formats": dict(Counter(formats)),
            "exif_turned": sum(turn != 1 for turn in turns),
        }


@dataclass(frozen=True)
class Mask(Image):
    """An image of indices, which read back as they were stored. It is never made lossy, or smoothed."""

    mode: str | None = field(default="P", init=False, repr=False)
    format: str | None = field(default=None, init=False, repr=False)
    quality: int = field(default=95, init=False, repr=False)
    upright: bool = field(default=True, init=False, repr=False)

    def __post_init__(self) -> None:
        pass

    def to_file(self, value: Any) -> bytes:
        if isinstance(value, Picture) and value.format == "jpeg":
            raise SchemaError("was smoothed as a photograph; name it under masks= in the transform")
        return super().to_file(value)
