"""Values as Python source, in which any path or name stays text."""

import json
from collections.abc import Mapping
from typing import Any


def literal(value: Any) -> str:
    """Like `repr`, with the double quotes that formatters prefer."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, list) else repr(value)
