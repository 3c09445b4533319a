"""`beam-shards pack`."""

from typing import Any

import click

from beam_shards.cli.build import PASSES_BEAM_OPTIONS, build_options, run_build
from beam_shards.errors import UsageError, choices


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
    from beam_shards.cli.detect import detect
    from beam_shards.formats.registry import FORMATS

    class Packed(Builder):
        pass

    names = list(dict.fromkeys(name.strip().lower() for name in formats.split(",")))
    for name in set(names) - FORMATS.keys():
        raise UsageError(f"unknown format {name!r}; {choices(name, FORMATS)}")
    if any("=" not in pair for pair in files):
        raise UsageError("--files takes COLUMN=DIR, such as --files image=photos")
    table_options = {"key": key, "files": dict(pair.split("=", 1) for pair in files)}
    found = detect(source, f"{options['out']}/{options['name']}")
    if any(table_options.values()) and any(call.kind != "Table" for call in found.values()):
        raise UsageError(f"--key and --files are for tables, which {source} is not")
    sources = {split: call.source(**{n: v for n, v in table_options.items() if v}) for split, call in found.items()}
    settings = {name: options.pop(name) for name in ("name", "version", "max_rejects", "shard_size", "num_shards")}
    builder = Packed(
        sources=sources,
        sinks=[FORMATS[name]() for name in names],
        shuffle=not no_shuffle,
        transforms=_resizes(sources, list(table_options["files"] or ()), resize) if resize else (),
        **{name: value for name, value in settings.items() if value is not None},
    )
    run_build(builder, **options)


def _resizes(sources: dict[str, Any], loaded: list[str], shorter: int) -> list[Any]:
    from beam_shards.features.image import Image
    from beam_shards.sources.base import Context
    from beam_shards.sources.image_folder import ImageFolder
    from beam_shards.transforms.image import Resize

    first = next(iter(sources.values()))
    hints = {"image": Image()} if isinstance(first, ImageFolder) else first.open(Context()).hints()
    fields = [name for name, feature in hints.items() if isinstance(feature, Image)] or loaded
    if not fields:
        raise UsageError(
            "--resize found no image field; write a builder with bs.Resize (`beam-shards init` starts one)"
        )
    return [Resize(field, shorter=shorter) for field in fields]
