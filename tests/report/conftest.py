import numpy as np
import pytest
from click.testing import CliRunner

import beam_shards as bs
from beam_shards.cli.main import main
from tests.support import build, picture

CLASSES = ["<script>alert(1)</script>", "[bold]red\x1b[31m", "猫"]


@pytest.fixture(scope="session")
def run():
    """Run a command in this process, and check its exit status."""

    def run(*args, status=0):
        result = CliRunner().invoke(main, list(map(str, args)), color=True, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result.stdout if status == 0 else result.stderr

    return run


def example(number):
    mask = np.zeros((30, 40 + 8 * (number % 4)), np.uint8)
    mask[20:, :10] = 1
    return {
        "image": picture(number, mask.shape[::-1]),
        "mask": mask,
        "boxes": [[20, 5, 10, 10]],
        "label": CLASSES[number % 3],
        "sound": (np.sin(np.arange(4000 + 800 * number, dtype=np.float32) / 8), 8000),
        "text": f"line {number}\n\x1b]0;title\x07<img src=x onerror=alert(1)>",
        "score": [None, float("nan"), 0.5, number][number % 4],
        "meta": {"title": f"picture {number}"},
    }


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """A version with every kind of media, hostile text, two rejects and an example that is in both splits."""
    bad = [(f"<b>bad{n}", {**example(n), "image": b"not a picture"}) for n in range(2)]
    train = [(f"t{number}", example(number)) for number in range(9)]
    val = [("copy", example(2)), ("v", example(20))]
    features = {
        "image": bs.Image(),
        "mask": bs.Mask(),
        "boxes": bs.Boxes(),
        "label": bs.ClassLabel(CLASSES),
        "sound": bs.Audio(),
        "text": bs.Text(),
        "score": bs.Scalar("float32", optional=True),
        "meta": bs.Json(),
    }
    sources = {name: bs.Generate(iter, [rows], stamp="1") for name, rows in {"train": train + bad, "val": val}.items()}
    settings = {"features": features, "sinks": [bs.TFRecord(), bs.Tar()], "shuffle": False, "max_rejects": 2}
    return build(tmp_path_factory.mktemp("varied"), sources, **settings).path


@pytest.fixture(scope="session")
def foreign(varied, tmp_path_factory):
    """A folder of tar shards with no manifest."""
    folder = tmp_path_factory.mktemp("foreign")
    for shard in (varied / "tar").glob("*.tar"):
        (folder / shard.name).write_bytes(shard.read_bytes())
    return folder
