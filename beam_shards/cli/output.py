"""What the commands that report have in common."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def echo_json(document: Any) -> None:
    def plain(value: Any) -> Any:
        return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else str(value)  # type: ignore[arg-type]

    click.echo(json.dumps(document, indent=2, default=plain))


def echo_lines(lines: Iterable[str]) -> None:
    """Print lines that may hold keys or labels, in which a control character must not reach the terminal."""
    for line in lines:
        click.echo(line.translate(_CONTROLS))
