"""A runner that we know nothing of."""

import pytest

import beam_shards as bs
from beam_shards.errors import InputError
from tests.support import build, published, write_files

RUNNER = """
from apache_beam.runners.portability.fn_api_runner import FnApiRunner


class OtherRunner(FnApiRunner):
    pass
"""


@pytest.fixture
def args(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_files(tmp_path, {"other.py": RUNNER}))
    return ["--runner=other.OtherRunner", "--experiments=disable_logging_submission_environment"]


def test_bundles_that_run_twice_give_the_local_bytes(args, tmp_path):
    source = bs.Generate(lambda n: [{"n": n % 7}], range(20), stamp=1, inputs_per_unit=5)
    settings = {"transforms": [bs.Dedup()], "num_shards": 2}
    result = build(tmp_path / "a", source, beam_args=[*args, "--direct_runner_bundle_repeat=1"], **settings)
    assert published(result.path) == published(build(tmp_path / "b", source, **settings).path)


def test_error_in_a_worker_is_our_own(args, tmp_path):
    source = bs.Generate(lambda n: [("same", {"n": n})], range(2))
    with pytest.raises(InputError, match=r"^train: two examples have the key 'same'.* b/$"):
        build(tmp_path / "out", source, beam_args=args)
