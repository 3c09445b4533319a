"""`beam-shards pack`."""

from typing import Any

import click

from beam_shards import storage
from beam_shards.cli.build import PASSES_BEAM_OPTIONS, build_options, run_build
from beam_shards.errors import InputError, UsageError, choices


@click.command(context_settings=PASSES_BEAM_OPTIONS, short_help="Build from images, a table or shards, with no code.")
@click.argument("source")
@click.option("--name", required=True, help="The dataset's name.")
@click.option("--format", "formats", default="tfrecord", show_default=True, help="Any of tfrecord,tar,recordio.")
@click.option("--resize", type=click.IntRange(1), metavar="N", help="Scale images to a shorter side of N.")
@click.option("--no-shuffle", is_flag=True, help="Keep the source's order.")
@click.option("--shard-size", metavar="SIZE", help="The size to aim at, such as 256MB.")
@click.option("--num-shards", type=click.IntRange(1), metavar="N", help="The most shards that a split may have.")
@click.option("--key", metavar="COLUMN", help="The column of a table that names each example.")
@click.option("--files", multiple=True, metavar="COLUMN=DIR", help="Load the files that a table's column names.")
@build_options
def pack(
    source: str,
    formats: str,
    resize: int | None,
    no_shuffle: bool,
    key: str | None,
    files: tuple[str, ...],
    **options: Any,
) -> None:
    """Build from an image folder, a table or shards, with no code.

    Folders or files named train, val or test become splits. Other options go to Beam.
    """
    from beam_shards.builder import Builder
    from beam_shards.formats.registry import FORMATS

    class Packed(Builder):
        pass

    names = list(dict.fromkeys(name.strip().lower() for name in formats.split(",")))
    for name in set(names) - FORMATS.keys():
        raise UsageError(f"unknown format {name!r}; {choices(name, FORMATS)}")
    if any("=" not in pair for pair in files):
        raise UsageError("--files takes COLUMN=DIR, such as --files image=photos")
    roots = dict(pair.split("=", 1) for pair in files)
    sources = _sources(source, f"{options['out']}/{options['name']}", key=key, files=roots)
    settings = {name: options.pop(name) for name in ("name", "version", "max_rejects", "shard_size", "num_shards")}
    builder = Packed(
        sources=sources,
        sinks=[FORMATS[name]() for name in names],
        shuffle=not no_shuffle,
        **(_resizing(sources, list(roots), resize) if resize else {}),
        **{name: value for name, value in settings.items() if value is not None},
    )
    run_build(builder, **options)


def _sources(given: str, output: str, **for_tables: Any) -> dict[str, Any]:
    from beam_shards.cli.detect import detect

    calls, arguments = detect(given, output), {name: value for name, value in for_tables.items() if value}
    if any(call.by_class or "mask" in call.arguments for call in calls.values()):
        raise InputError(
            f"{storage.redact(given)} holds masks, or sounds or texts in class folders, and those need a builder; "
            "`beam-shards init` prints one for it that runs as it is"
        )
    if arguments and any(call.kind != "Table" for call in calls.values()):
        raise UsageError(f"--key and --files are for tables, which {storage.redact(given)} is not")
    return {split: call.source(**arguments) for split, call in calls.items()}


def _resizing(sources: dict[str, Any], loaded: list[str], shorter: int) -> dict[str, Any]:
    """Return the settings that scale each image and mask by itself, as their sizes may differ, and move the boxes."""
    from beam_shards.features.image import Image
    from beam_shards.report.geometry import geometry_of
    from beam_shards.sources.base import Context
    from beam_shards.sources.image_folder import ImageFolder
    from beam_shards.transforms.image import Resize

    first = next(iter(sources.values()))
    hints = {"image": Image()} if isinstance(first, ImageFolder) else first.open(Context()).hints()
    found = geometry_of(hints)
    if not (fields := found.images + found.masks or loaded):
        raise UsageError(
            "--resize found no image field; write a builder with bs.Resize (`beam-shards init` starts one)"
        )
    resizes = [Resize(field, shorter=shorter, boxes=() if n else found.boxes) for n, field in enumerate(fields)]
    # Resize goes by the declared features for the format of boxes.
    return {"transforms": resizes, "features": dict(hints) if found.boxes else None}
