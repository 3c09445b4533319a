"""What we do before the clock starts."""

import compileall
import shutil
import subprocess
import sys
from pathlib import Path

import beam_shards as bs
import benchmarks
from benchmarks.inputs.pictures import mirror_some


def edit_after_build(source: str, share: float, out: str) -> None:
    """Copy the photos to `out/photos`, resize them into `out/built`, then change a share of the copies."""
    shutil.copytree(source, f"{out}/photos")
    _build("Resized", f"{out}/built", f"source={out}/photos")
    mirror_some(f"{out}/photos", share)


def warm_up(out: str) -> None:
    """Pay what only a first run pays: byte code, and kernels that are compiled on first use."""
    for package in (bs, benchmarks):
        for module in Path(package.__path__[0]).glob("[!.]*"):
            (compileall.compile_dir if module.is_dir() else compileall.compile_file)(module, quiet=2)
    for format in ("tfrecord", "tar"):
        _build("Generated", f"{out}/{format}", "count=100", f"format={format}")
        list(bs.load(f"{out}/{format}/bench"))


def _build(builder: str, out: str, *assignments: str) -> None:
    command = [Path(sys.executable).with_name("beam-shards"), "build", f"benchmarks/ours/builders.py:{builder}"]
    settings = [word for assignment in assignments for word in ("--set", assignment)]
    subprocess.run([*command, "--out", out, *settings], check=True)
