"""Keep credentials out of the files that a build writes."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from beam_shards import storage

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"secret|passw|credential|(api|access|private|account)[_-]?key|(^|[_-])(auth|authorization|token|sas)$", re.I
)
_SECRET_SHAPE = r"\b(?:hf_|gh[pousr]_|sk-|ya29\.|AKIA|ASIA|AIza)[\w.-]{16,}|(?<=Bearer )\S+"
_LEAST_LENGTH = 6  # Hiding every "1" or "true" would garble a message and protect nothing.


def _secrets_in(values: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif _SECRET_NAME.search(str(name)) and isinstance(value, str) and len(value) >= _LEAST_LENGTH:
            yield value


def scrubber(parameters: Mapping[str, Any]) -> Callable[[str], str]:
    """Return what hides credentials in URLs, tokens, and the values of secret parameters and variables."""
    known = sorted({*_secrets_in(parameters), *_secrets_in(os.environ)}, key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, known), _SECRET_SHAPE]))
    return lambda text: pattern.sub(HIDDEN, storage.redact(text))


def shown(name: str, parameters: Mapping[str, Any]) -> Any:
    """Return a parameter's value as a build records it."""
    value = parameters[name]
    if value and _SECRET_NAME.search(name) and isinstance(value, str | bytes | Mapping | tuple | list):
        return HIDDEN
    if value is None or isinstance(value, int | float):
        return value
    return scrubber(parameters)(str(value) if isinstance(value, str | os.PathLike) else repr(value))[:300]
