"""Keep credentials out of the files that a build writes."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from beam_shards import storage
from beam_shards.builder import Spec
from beam_shards.sources.base import Source
from beam_shards.sources.combine import leaves
from beam_shards.storage.urls import credentials_in

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"secret|passw|credential|(api|access|private|account)[_-]?key|(^|[_-])(auth|authorization|token|sas)$", re.I
)
_SECRET_SHAPE = r"\b(?:hf_|gh[pousr]_|sk-|ya29\.|AKIA|ASIA|AIza)[\w.-]{16,}|(?<=Bearer )\S+"
_LEAST_LENGTH = 6  # Hiding every "1" or "true" would garble a message and protect nothing.
_COLLECTIONS = (Mapping, list, tuple)


def _secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """Yield all text that lies, at any depth, below a name that looks secret."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in(item, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        # A parameter may list a million inputs, and this runs for each unit.
        if secret or any(issubclass(kind, _COLLECTIONS) for kind in set(map(type, value))):
            for item in value:
                yield from _secrets_in(item, secret)
    elif secret and isinstance(value, str | bytes) and len(value) >= _LEAST_LENGTH:
        yield value if isinstance(value, str) else value.decode(errors="replace")
        yield repr(value).removeprefix("b")[1:-1]  # As the text of a collection spells it.


def scrubber(parameters: Mapping[str, Any]) -> Callable[[str], str]:
    """Return what hides credentials in URLs, tokens, and the values of secret parameters and variables."""
    known = sorted({*_secrets_in(parameters), *_secrets_in(os.environ)}, key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, known), _SECRET_SHAPE]))
    return lambda text: pattern.sub(HIDDEN, storage.redact(text))


def shown(name: str, parameters: Mapping[str, Any]) -> Any:
    """Return a parameter's value as a build records it."""
    value = parameters[name]
    if value and _SECRET_NAME.search(name) and isinstance(value, (str, bytes, *_COLLECTIONS)):
        return HIDDEN
    if value is None or isinstance(value, int | float):
        return value
    return scrubber(parameters)(str(value) if isinstance(value, str | os.PathLike) else repr(value))[:300]


def stand_ins(source: Source) -> list[tuple[bytes, bytes]]:
    """Return the credentials in a source's addresses as JSON spells them, each with what replaces it in a file."""
    settings = [value for leaf in leaves(source) for value in vars(leaf).values()]
    values = [*settings, *(item for value in settings if isinstance(value, Mapping) for item in value.values())]
    found = {part for value in values if isinstance(value, str) for part in credentials_in(value)}
    ordered = sorted(found, key=lambda part: (-len(part), part))
    return [(json.dumps(part)[1:-1].encode(), b"\\u0000%d\\u0000" % number) for number, part in enumerate(ordered)]


def shown_parameters(spec: Spec) -> dict[str, Any]:
    """Return each parameter's value as it may be recorded, or `HIDDEN`."""
    return {name: shown(name, spec.parameters) for name in spec.parameters}


def is_secret_name(name: str) -> bool:
    """Say whether a parameter or an environment variable is named like a credential."""
    return bool(_SECRET_NAME.search(name))
