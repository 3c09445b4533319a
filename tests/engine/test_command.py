"""The command forks its workers before it loads the builder. They must behave as if they had started afresh."""

import gzip

import beam_shards as bs
from tests.support import cli, write_files

BUILDER = """
import gzip, os, sys, time
import numpy as np
import beam_shards as bs

os.environ["SET_BY_THE_BUILDER"] = "yes"
os.chdir("elsewhere")
sys.path.append(os.path.abspath("modules"))


class Logged:
    def setup(self):
        self.log = gzip.open(f"{os.getpid()}.log.gz", "wt")

    def __call__(self, number):
        import late

        time.sleep(0.02)
        print(number, file=self.log)
        seen = f"{os.environ['SET_BY_THE_BUILDER']} {late.WORD} {os.environ['OMP_NUM_THREADS']}"
        yield {"draw": np.random.random(), "pid": os.getpid(), "seen": seen}


class Probe(bs.Builder):
    sources = bs.Generate(Logged(), range(64))
"""


def test_workers_see_the_builders_surroundings_draw_apart_and_close_its_files(tmp_path):
    write_files(tmp_path, {"probe.py": BUILDER, "elsewhere/modules/late.py": "WORD = 'found'"})
    result = cli("build", "probe.py", "--out", tmp_path / "out", "--workers", 2, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    examples = list(bs.load(tmp_path / "out/probe"))
    assert {example["seen"] for example in examples} == {"yes found 1"}
    assert len({example["pid"] for example in examples}) == 2
    assert len({example["draw"] for example in examples}) == 64
    logs = [gzip.decompress(path.read_bytes()) for path in (tmp_path / "elsewhere").glob("*.log.gz")]
    assert set(map(int, b"".join(logs).split())) == set(range(64))


def test_a_command_that_builds_nothing_leaves_no_worker(tmp_path):
    write_files(tmp_path, {"broken.py": "raise ValueError('not a builder')"})
    # The output ends only when every process that holds it has.
    result = cli("build", "broken.py", "--out", "out", "--workers", 3, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.count("Traceback") == 1
