import os
import queue

import pytest

from beam_shards.storage import page_cache
from tests.support import write_files


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs posix_fadvise")
def test_only_files_past_the_kept_bytes_leave_the_cache_and_a_missing_one_does_no_harm(tmp_path, monkeypatch):
    write_files(tmp_path, {"kept": "1", "first": "22", "second": "333"})
    advised = queue.SimpleQueue()
    monkeypatch.setattr(os, "posix_fadvise", lambda descriptor, *_: advised.put(os.fstat(descriptor).st_size))
    page_cache._releaser.cache_clear()
    for name, size in {"kept": page_cache.KEPT_BYTES, "first": 1, "gone": 1, "second": 1}.items():
        page_cache.release(str(tmp_path / name), size)
    page_cache._releaser.cache_clear()
    assert [advised.get(timeout=30) for _ in range(4)] == [2, 2, 2, 3]
