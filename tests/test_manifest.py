"""A damaged manifest is an error, never a crash or other data."""

import contextlib
import json
import shutil

import google_crc32c
import pytest

import beam_shards as bs
from tests.support import build
from tests.test_format_1 import FOLDER
from tests.values import bits


def one_bit_changes(path, step=1):
    """Write the file with each of its bits changed in turn, or each `step`-th."""
    data = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for place, bit in (divmod(number, 8) for number in range(0, 8 * len(data), step)):
            file.seek(0)
            file.write(data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :])
            yield


def test_the_checksum_is_as_specified(tmp_path):
    data = (build(tmp_path, [{"n": 1}]).path / "manifest.json").read_bytes()
    assert data[:24] == b'{\n "crc32c": "%08x",' % google_crc32c.value(data[24:])
    assert json.loads(data)["format_version"] == 2


def test_every_change_of_one_bit_is_damage_and_no_lower_version_is_read(tmp_path):
    build(tmp_path, [{"n": 0}], version="0.1")
    for _ in one_bit_changes(build(tmp_path, [{"n": 1}]).path / "manifest.json"):
        for read in (bs.load, bs.verify):
            with pytest.raises(bs.CorruptDataError, match=r"1\.0\.0/manifest\.json is damaged"):
                read(tmp_path / "data")


def test_overwrite_repairs_a_damaged_manifest(tmp_path):
    (build(tmp_path, [{"n": 1}]).path / "manifest.json").write_text("{")
    assert bs.verify(build(tmp_path, [{"n": 1}], overwrite=True).path).ok


@pytest.mark.parametrize("name", ["colours", "kinds"])
def test_a_changed_manifest_of_format_1_is_damage_or_gives_the_same_examples(tmp_path, name):
    version = shutil.copytree(FOLDER / name / "1.0.0", tmp_path / "1.0.0")
    examples = bits(list(bs.load(version)))
    for _ in one_bit_changes(version / "manifest.json", step=29):
        with contextlib.suppress(bs.CorruptDataError):
            assert all(problem["path"] for problem in bs.verify(version).problems)
        with contextlib.suppress(bs.CorruptDataError):
            assert bits(list(bs.load(version))) == examples


def test_a_sink_of_format_1_that_names_no_field_is_damage(tmp_path):
    path = shutil.copytree(FOLDER / "colours/1.0.0", tmp_path / "1.0.0") / "manifest.json"
    path.write_text(path.read_text().replace('"image": "image"', '"image": "imagd"'))
    with pytest.raises(bs.CorruptDataError, match="'imagd'"):
        bs.load(path.parent, format="recordio")
