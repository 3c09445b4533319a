"""`beam-shards init`."""

import click


@click.command(short_help="Print a builder file for your data, to edit.")
@click.argument("source")
def init(source: str) -> None:
    """Look at a folder, a table or shards, and print a builder that runs as it is.

    Save it with `beam-shards init DATA > builder.py`, and try it with `beam-shards show builder.py`.
    """
    from beam_shards.cli.draft import draft_builder
    from beam_shards.cli.draft_code import builder_code

    click.echo(builder_code(draft_builder(source)).encode(), nl=False)  # Python reads source as UTF-8 in any locale.
