import io
import tarfile

import numpy as np
import webdataset as wds
from PIL import Image

import beam_shards as bs
from pipelines.image_pairs import PairsFromFolder, PairsFromPhotos
from tests.support import picture, write_files


def members(version):
    found = {}
    for shard in (version / "tar").glob("*.tar"):
        with tarfile.open(shard) as archive:
            found |= {member.name: archive.extractfile(member).read() for member in archive}
    return found


def test_stock_webdataset_reads_pairs_made_from_photos(tmp_path):
    photos = {f"{n}.jpg": picture(n, (900, 600)) for n in range(7)} | {"7.png": picture(7, (600, 700), "PNG")}
    builder = PairsFromPhotos(root=write_files(tmp_path / "in", photos), num_shards=2)
    version = bs.build(builder, tmp_path / "out", workers=1).path

    stored = members(version)
    assert stored.keys() == {f"{n}.{field}.jpg" for n in range(8) for field in ("input", "decoded")}
    assert all(data.startswith(b"\xff\xd8") for data in stored.values())
    middle = np.asarray(Image.open(io.BytesIO(photos["0.jpg"])), int)[44:556, 194:706]
    assert abs(middle - Image.open(io.BytesIO(stored["0.input.jpg"]))).mean() < 2

    pattern = f"{version}/tar/train-{{00000..00001}}-of-00002.tar"
    dataset = wds.WebDataset(pattern, shardshuffle=False).decode("pil").to_tuple("decoded.jpg", "input.jpg").batched(4)
    for batches in (dataset, wds.WebLoader(dataset, batch_size=None, num_workers=2)):
        batches = list(batches)
        assert max(len(small) for small, _ in batches) == 4
        pairs = [pair for batch in batches for pair in zip(*batch, strict=True)]
        assert len({crop.tobytes() for _, crop in pairs}) == len(pairs) == 8
        for small, crop in pairs:
            assert (small.size, crop.size) == ((256, 256), (512, 512))
            assert 0.5 < abs(np.asarray(small, int) - crop.reduce(2)).mean() < 10


def test_pairs_from_a_folder_keep_their_names_and_bytes(tmp_path):
    names = [f"day{n}/shot.{field}.jpg" for n in range(3) for field in ("input", "decoded")]
    files = {name: picture(seed) for seed, name in enumerate(names)}
    result = bs.build(PairsFromFolder(root=write_files(tmp_path / "in", files)), tmp_path / "out", workers=1)
    assert members(result.path) == files
