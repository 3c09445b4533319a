"""Our builds."""

import compileall
import shutil
from pathlib import Path
from typing import Any

import beam_shards as bs
from benchmarks.ours import builders


def build(builder: str, out: str, workers: int | None = None, base: str | None = None, **params: Any) -> None:
    """With a `base`, build version 1.1.0."""
    declared = getattr(builders, builder)
    if base:
        declared.version = "1.1.0"
    bs.build(declared(**params), out, workers=workers, base=base)


def edit_after_build(source: str, share: float, out: str) -> None:
    """Copy the photos to `out/photos`, resize them into `out/built`, then change a share of the copies."""
    from benchmarks.inputs.pictures import mirror_some

    shutil.copytree(source, f"{out}/photos")
    build("Resized", f"{out}/built", source=f"{out}/photos")
    mirror_some(f"{out}/photos", share)


def warm_up(out: str) -> None:
    """Pay what only a first run pays: byte code, and kernels that are compiled on first use."""
    for package in (bs.__file__, builders.functions.__file__):
        for module in Path(package).parent.glob("[!.]*"):
            (compileall.compile_dir if module.is_dir() else compileall.compile_file)(module, quiet=2)
    for format in ("tfrecord", "tar"):
        build("Generated", f"{out}/{format}", count=100, format=format)
        list(bs.load(f"{out}/{format}/bench"))
