"""`Builder`, and its parameters."""

import difflib
import inspect
from collections.abc import Iterable
from typing import Any

from beam_shards.errors import UsageError, choices

SETTINGS = (
    "name",
    "version",
    "sources",
    "features",
    "transforms",
    "sinks",
    "shuffle",
    "seed",
    "shard_size",
    "num_shards",
    "max_rejects",
    "depends",
)


class Builder:
    """Declares a dataset. Subclass it; the subclass's docstring is the description.

    Annotated attributes are parameters, which the constructor and `--set` override. Each setting
    is a class attribute, or a property where it depends on a parameter; only `sources` is required.
    docs/builders.md describes the settings. The constructor can override them too.
    """

    version: Any = "1.0.0"
    features: Any = None
    transforms: Any = ()
    sinks: Any = None
    shuffle: Any = True
    seed: Any = 0
    shard_size: Any = None
    num_shards: Any = None
    max_rejects: Any = 0
    depends: Any = ()

    def __init__(self, **values: Any) -> None:
        check_names(type(self), values)
        vars(self).update(values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def check_names(kind: type[Builder], names: Iterable[str]) -> None:
    known = [*parameter_types(kind), *SETTINGS]
    for name in names:
        if name not in known:
            if hasattr(kind, name):
                raise UsageError(f"{kind.__name__}.{name} is not a parameter; annotate it, as in `{name}: int = 1`")
            raise UsageError(f"{kind.__name__} has no parameter {name!r}; {choices(name, known)}")


def _own_classes(kind: type) -> list[type]:
    return [base for base in reversed(kind.__mro__) if base not in (Builder, object)]


def parameter_types(kind: type[Builder]) -> dict[str, Any]:
    """Return each parameter's annotation, which may be text."""
    annotations = {name: a for base in _own_classes(kind) for name, a in inspect.get_annotations(base).items()}
    return {
        name: annotation
        for name, annotation in annotations.items()
        if name not in SETTINGS and not name.startswith("_") and "ClassVar" not in str(annotation)
    }


def read_parameters(builder: Builder) -> dict[str, Any]:
    kind = type(builder)
    for name in parameter_types(kind):
        if name not in vars(builder) and not hasattr(kind, name):
            raise UsageError(f"{kind.__name__} needs {name}; pass {kind.__name__}({name}=...) or --set {name}=...")
    return {name: getattr(builder, name) for name in parameter_types(kind)}


def read_settings(builder: Builder) -> dict[str, Any]:
    """Read each setting once. A name that is nearly a setting's is taken for a slip, not passed over."""
    kind = type(builder)
    declared = {name: value for base in _own_classes(kind) for name, value in vars(base).items()}
    unset = [name for name in SETTINGS if name not in declared]
    for name in declared.keys() - {*SETTINGS, *parameter_types(kind)}:
        words = isinstance(declared[name], list | tuple) and set(map(type, declared[name])) in ({str}, {int})
        # A list such as `names` or `links` is the user's own, unless it is nearly a setting that takes one.
        near = [setting for setting in unset if not words or setting in ("depends", "shuffle")]
        if not name.startswith("_") and (meant := difflib.get_close_matches(name.lower(), near, 1, 0.8)):
            raise UsageError(
                f"{kind.__name__}.{name} is not a setting; did you mean {meant[0]!r}? If not, name it _{name}"
            )
    settings = {}
    for name in SETTINGS:
        if name in vars(builder) or hasattr(kind, name):
            settings[name] = vars(builder)[name] if name in vars(builder) else getattr(builder, name)
            if inspect.ismethod(settings[name]):
                raise UsageError(f"{kind.__name__}.{name} is a method; put @property above it")
    if "sources" not in settings:
        raise UsageError(f"{kind.__name__} has no sources; add e.g. `sources = bs.ImageFolder('photos')`")
    return settings
