"""A folder of pictures, with one folder a class if it has classes."""

from collections.abc import Sequence
from dataclasses import dataclass

from beam_shards import storage
from beam_shards.batch import Batch
from beam_shards.errors import NotFoundError
from beam_shards.features.base import Feature, Stored
from beam_shards.features.image import Image
from beam_shards.features.label import ClassLabel
from beam_shards.features.text import Bytes
from beam_shards.media.image import SUFFIXES
from beam_shards.ragged import Ragged
from beam_shards.sources.base import Catalog, Context, Piece
from beam_shards.sources.listed import ListedFiles, piece_of
from beam_shards.storage.listing import File, find

# Pictures that we cannot decode are rejected by name rather than passed over.
_ENDINGS = tuple(f".{suffix}" for suffix in (*SUFFIXES, "heic", "heif", "jxl"))


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


@dataclass(frozen=True)
class ImageFolder(ListedFiles):
    """Gives `image`, and `label` from the first folder below `root`. The key is the relative path."""

    root: storage.PathLike

    def __post_init__(self) -> None:
        storage.normalize(self.root)

    def open(self, context: Context) -> Catalog:
        listing = find(self.root, output=context.output)
        images = [file for file in listing.files if is_image(file.name)]
        if not images:
            raise NotFoundError(
                f"{storage.redact(listing.root)} holds no images, only files such as {listing.files[0].name}"
            )
        labelled = sum("/" in file.name for file in images)
        hints: dict[str, Feature] = {"image": Image()}
        if labelled:
            hints["label"] = ClassLabel(optional=labelled < len(images))
        return Catalog(
            {file.name: file.stamp for file in images},
            lambda _: map(_piece, images),
            lambda: hints,
            listing.ignored + len(listing.files) - len(images),
        )

    def _batch(self, pieces: Sequence[Piece], contents: Ragged, context: Context) -> Batch:
        labels = [piece.labels and piece.labels["label"] for piece in pieces]
        columns = {"image": Stored(Bytes(), contents)} | ({"label": labels} if any(labels) else {})
        return Batch([str(piece.key) for piece in pieces], columns)


def _piece(file: File) -> Piece:
    folder, slash, _ = file.name.partition("/")
    return piece_of(file.name, {"image": file}, {"label": folder} if slash else None)
