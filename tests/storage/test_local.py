import os

import pytest

from beam_shards.errors import StorageError
from beam_shards.storage.local import LocalStore

store = LocalStore()


def test_links_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a").write_bytes(b"a")
    links = {"linked": "real", "real/up": "..", "broken": "absent", "self": "self", "through": "real/a/b"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    found = {os.path.relpath(entry.path, tmp_path): bool(entry.stamp) for entry in store.walk(str(tmp_path))}
    assert found == {"real/a": True, "linked/a": True, "broken": False, "self": False, "through": False}


def test_longest_name_can_be_written(tmp_path):
    store.put(str(tmp_path / ("a" * 255)), b"a")
    assert store.children(str(tmp_path)) == ["a" * 255]


def test_write_below_a_file_is_explained(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(StorageError, match=r"cannot write .*a/b"):
        store.put(f"{tmp_path}/a/b", b"b")


def test_lock_outlasts_those_it_refused(tmp_path):
    folder = str(tmp_path / "work")
    with store.lock(folder) as held:
        assert held
        for _ in range(2):
            with store.lock(folder) as also:
                assert also is False
    assert not os.path.exists(folder)
    with store.lock(folder) as held:
        assert held
