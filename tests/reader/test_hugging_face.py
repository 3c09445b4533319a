import pytest

import beam_shards as bs
from tests.support import build


def test_a_field_that_a_map_adds_late_is_not_dropped(tmp_path):
    pytest.importorskip("datasets")
    ds = bs.load(build(tmp_path, [{"n": n} for n in range(100)], shuffle=False).path)
    with pytest.raises(bs.SchemaError, match=r"'0:99'.*'late'"):
        ds.map(lambda example: {**example, "late": 1} if example["n"] == 99 else example).to_hf()
