"""Keep credentials out of the files that a build writes."""

import contextlib
import dataclasses
import enum
import functools
import json
import os
import re
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from beam_shards import storage
from beam_shards.builder import Spec
from beam_shards.credentials import TOKEN_SHAPE, find_credentials, is_secret_name
from beam_shards.errors import BuildError, Error, users_traceback
from beam_shards.safe_text import HIDDEN, fetched_secrets, hide
from beam_shards.secret import Secret
from beam_shards.sources.base import Source
from beam_shards.sources.combine import leaves
from beam_shards.storage.urls import credentials_in

__all__ = [
    "HIDDEN",
    "built_in_settings",
    "is_secret_name",
    "scrubber",
    "scrubbing_errors",
    "shown_parameters",
    "stand_ins",
]

# Looser than the shape that gets a parameter refused, as hiding too much of a message costs little.
_TOKEN = re.compile(
    rf"\b(?:hf_|gh[pousr]_|sk-|ya29\.|AKIA|ASIA|AIza)[\w.-]{{16,}}|(?<=Bearer )\S+|{TOKEN_SHAPE.pattern}"
)
_MOST_ITEMS = 10_000  # A parameter may list a million inputs, and each unit with a reject looks through it.
_MOST_SHOWN = 300
# What these settings hold goes to the user's own code, so nothing is known of it.
_PASSED_ON = ("fn", "inputs", "stamp", "ptransform")


class Setting(NamedTuple):
    """A text that one of our own classes was given. `place` names it, as in "Table.pattern"."""

    place: str
    text: str

    @property
    def is_credential(self) -> bool:
        """Only the arguments that `HuggingFace` hands to `load_dataset` can be credentials by their names."""
        names = self.place.partition("HuggingFace.load_args.")[2].split(".")
        return is_secret_name(names[-1]) or (names[0] == "storage_options" and names[-1] == "key")


def scrubber(parameters: Mapping[str, Any]) -> Callable[[str], str]:
    """Return what hides credentials in a text.

    It hides the credentials in URLs, what is shaped like a token, what looks secret in the parameters and in the
    environment, and every value that a `Secret` has fetched in this process.
    """

    @functools.cache
    def known() -> frozenset[str]:
        found = [*find_credentials(parameters, _MOST_ITEMS), *find_credentials(os.environ)]
        return frozenset(credential.value for credential in found)

    def scrub(text: str) -> str:
        # Known values go first: a password with a "/" or a space in it would not be seen as part of its URL.
        return _TOKEN.sub(HIDDEN, storage.redact(hide(text, known() | fetched_secrets())))

    return scrub


@contextlib.contextmanager
def scrubbing_errors(parameters: Mapping[str, Any]) -> Iterator[None]:
    """Replace an exception whose traceback shows a credential, before it leaves the process that knows the value."""
    try:
        yield
    except Exception as error:
        scrub, whole = scrubber(parameters), "".join(traceback.format_exception(error))
        if scrub(whole) == whole:
            raise
        if isinstance(error, Error):
            error.args = (scrub(str(error)),)
            raise error from None
        raise BuildError(f"the builder's code failed:\n{scrub(users_traceback(error) or whole).rstrip()}") from None


def shown_parameters(spec: Spec) -> dict[str, Any]:
    """Return each parameter's value as it may be recorded, or `HIDDEN`.

    Only these are recorded: numbers, flags, choices, the address of a `Secret`, text that a built-in source or
    transform takes, and collections of them. URLs lose their credentials, and long text is cut short.
    """
    public = [setting.text for setting in built_in_settings(spec) if not setting.is_credential]
    taken = {text for setting in public for text in _with_folders(setting)}
    scrub, choices = scrubber(spec.parameters), spec.choices

    def shown(name: str, value: Any) -> Any:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}"
        if value is None or isinstance(value, bool) or name in choices:
            return value
        if isinstance(value, Secret):
            return repr(value)
        if isinstance(value, int | float):
            return HIDDEN if is_secret_name(name) else value
        if not _is_allowed(value, taken):
            return HIDDEN
        return scrub(_spelt(value))[:_MOST_SHOWN]

    return {name: shown(name, value) for name, value in spec.parameters.items()}


def built_in_settings(spec: Spec) -> Iterator[Setting]:
    """Yield each text that a built-in source, transform, sink or feature was given."""
    return _settings_in("", [spec.splits, spec.sinks, dict(spec.features or {})])


def _settings_in(place: str, value: Any) -> Iterator[Setting]:
    if isinstance(value, str | os.PathLike):
        yield Setting(place, str(value))
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _settings_in(place, key)
            yield from _settings_in(f"{place}.{key}", item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _settings_in(place, item)
    elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("beam_shards."):
        for field in dataclasses.fields(value):
            if field.name not in _PASSED_ON:
                yield from _settings_in(f"{type(value).__name__}.{field.name}", getattr(value, field.name))


def _with_folders(setting: str) -> Iterator[str]:
    """Yield a setting and each folder above it, since a parameter is often the root that a pattern begins with."""
    path = os.path.normpath(setting)
    yield path
    yield from (path[: slash.start()] for slash in re.finditer("/", path))


def _is_allowed(value: Any, taken: Collection[str]) -> bool:
    if isinstance(value, str | os.PathLike):
        return not str(value) or os.path.normpath(str(value)) in taken
    if type(value) is dict:
        return all(_is_allowed(item, taken) for pair in value.items() for item in pair)
    if type(value) in (list, tuple, set, frozenset):
        return all(_is_allowed(item, taken) for item in value)
    return value is None or isinstance(value, int | float | range | enum.Enum | Secret)


def _spelt(value: Any) -> str:
    if isinstance(value, set | frozenset) and value:  # Each process has its own order for a set of strings.
        return f"{{{', '.join(sorted(map(repr, value)))}}}"
    return str(value) if isinstance(value, str | os.PathLike) else repr(value)


def stand_ins(source: Source) -> list[tuple[bytes, bytes]]:
    """Return the credentials in a source's addresses as JSON spells them, each with what replaces it in a file."""
    settings = [value for leaf in leaves(source) for value in vars(leaf).values()]
    values = [*settings, *(item for value in settings if isinstance(value, Mapping) for item in value.values())]
    found = {part for value in values if isinstance(value, str) for part in credentials_in(value)}
    ordered = sorted(found, key=lambda part: (-len(part), part))
    return [(json.dumps(part)[1:-1].encode(), b"\\u0000%d\\u0000" % number) for number, part in enumerate(ordered)]
