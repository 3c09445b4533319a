from types import SimpleNamespace

import pytest

import beam_shards as bs


@pytest.mark.parametrize("partitions", [0, -1, 2.5])
def test_partitions_are_checked_at_once(partitions):
    with pytest.raises(bs.UsageError, match="partitions"):
        bs.FromBeam(SimpleNamespace(expand=None), partitions=partitions)
