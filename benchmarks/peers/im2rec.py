"""MXNet's im2rec, one process a core on its own list, which beats its `--num-thread` queues."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import parallel


def photos(source: str, out: str, flags: list[str]) -> None:
    package = find_spec("mxnet")
    assert package and package.origin
    tool = Path(package.origin).parent / "tools/im2rec.py"
    lines = [
        f"{number}\t{photo.label}\t{photo.path.removeprefix(f'{source}/')}\n"
        for number, photo in enumerate(parallel.photos(source))
    ]
    settings = os.environ | {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    workers = []
    for core in range(parallel.CORES):
        prefix = f"{out}/train-{core:05}"
        Path(f"{prefix}.lst").write_text("".join(lines[core :: parallel.CORES]))
        workers.append(subprocess.Popen([sys.executable, tool, *flags, prefix, source], env=settings))
    if any(worker.wait() for worker in workers):
        raise SystemExit("im2rec failed")
