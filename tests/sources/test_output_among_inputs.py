import pytest

import beam_shards as bs
from tests.support import build, cli, image_folder, write_files


def test_pack_refuses_an_output_on_a_class_folder(tmp_path):
    root = image_folder(tmp_path / "in")
    done = cli("pack", root, "--out", root, "--name", "ant")
    assert done.returncode
    assert "0.jpg, which would be left out" in done.stderr
    assert sorted(path.name for path in (root / "ant").iterdir()) == ["0.jpg", "1.jpg", "2.jpg"]


@pytest.mark.parametrize("name", ["data/b.csv", "data/2024/b.csv"])
def test_an_output_over_input_files_is_refused(tmp_path, name):
    write_files(tmp_path, {"a.csv": "n\n1", name: "n\n2"})
    with pytest.raises(bs.UsageError, match=r"b\.csv, which would be left out"):
        build(tmp_path, bs.Table(tmp_path))


def test_an_output_below_the_input_may_hold_versions_work_and_reports(tmp_path):
    root = image_folder(tmp_path)
    build(root, bs.ImageFolder(root))
    ours = ["report.html", "README.md", ".work-3/claim.json", "3/tfrecord/shard", "old/manifest.json", "old/shard"]
    write_files(root / "data", dict.fromkeys(ours, "{}"))
    assert len(bs.load(build(root, bs.ImageFolder(root), version="2").path)) == 6
