"""What the OpenCV and Pillow pools share: the size to reach, and plain tar shards to hold the result."""

import io
import tarfile
from collections.abc import Callable
from functools import partial

from benchmarks import parallel
from benchmarks.parallel import Photo

SHORTER, QUALITY = 256, 90


def target_size(width: int, height: int) -> tuple[int, int]:
    zoom = SHORTER / min(width, height)
    return round(width * zoom), round(height * zoom)


def run(resize: Callable[[bytes], bytes], source: str, out: str) -> None:
    parallel.write_shards(partial(_write, resize), parallel.photo_shards(source), out, ".tar")


def _write(resize: Callable[[bytes], bytes], path: str, photos: list[Photo]) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as shard:
        for photo in photos:
            for field, data in [("image.jpg", resize(photo.read())), ("label.cls", b"%d" % photo.label)]:
                member = tarfile.TarInfo(f"{photo.key}.{field}")
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))
