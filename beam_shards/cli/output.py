"""What the commands that report have in common."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import click

from beam_shards.report.wording import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def echo_json(document: Any) -> None:
    def plain(value: Any) -> Any:
        return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else str(value)  # type: ignore[arg-type]

    click.echo(json.dumps(document, indent=2, default=plain))


def echo_lines(lines: Iterable[str]) -> None:
    """Print lines that may hold keys or labels, in which a control character must not reach the terminal."""
    for line in lines:
        click.echo(printable(line, len(line) * 6))
