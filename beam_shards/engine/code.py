"""A digest of what a declaration will do: its values, and the user's code that they reach."""

import ast
import contextlib
import dataclasses
import dis
import functools
import importlib.metadata
import importlib.util
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import xxhash

from beam_shards.builder import Builder
from beam_shards.sources.from_beam import FromBeam

_ATOMS = {type(None), bool, int, float, complex, str, range, type(Ellipsis)}
# What cannot change an example, and what Python puts into every class.
_IDLE_ATTRIBUTES = {"max_rejects", "version", "_abc_impl", "__firstlineno__", "__module__", "__slotnames__"}
_IDLE_ATTRIBUTES |= {"__dict__", "__weakref__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"}
_INSTALLED = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)


def digest(*parts: str | bytes) -> str:
    state = xxhash.xxh3_128()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="backslashreplace")
        state.update(b"%d:" % len(data) + data)
    return state.hexdigest()


def user_file(module_name: str) -> str | None:
    """Return the source file of a module that is the user's own, or None for a library. Nothing is imported."""
    top, _, rest = module_name.partition(".")
    if top == "beam_shards":
        return None
    if module_name in sys.modules:
        path = getattr(sys.modules[module_name], "__file__", None)
    else:
        try:
            found = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return None
        stems = [
            os.path.join(folder, *rest.split(".")) for folder in (found and found.submodule_search_locations) or ()
        ]
        paths = (
            [f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py")] if rest else [found and found.origin]
        )
        path = next((path for path in paths if path and os.path.isfile(path)), None)
    if not path or not path.endswith(".py") or not os.path.isfile(path):
        return None
    installed = os.path.realpath(path).startswith(_INSTALLED) or "/site-packages/" in path
    return None if installed else path


@functools.cache
def library_version(name: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError):
        return importlib.metadata.version(name)
    return ", ".join(map(importlib.metadata.version, sorted(set(_distributions().get(name, ()))))) or None


_distributions = functools.cache(importlib.metadata.packages_distributions)


class CodeReader:
    """Describes values, and gathers the code files and libraries that it meets on the way.

    In the builder's own module only what is reached counts, so a comment, or the call that starts
    the build, can change freely. The user's other modules count whole, with all that they import.
    """

    def __init__(self, own_module: str) -> None:
        self._own_module = own_module
        self._met: dict[int, Any] = {}
        self._open: list[int] = []
        self._code: dict[str, set[str]] = {}
        self.modules: dict[str, str] = {}
        self.libraries: set[str] = set()

    @property
    def files(self) -> dict[str, str]:
        """The digest of the code met in each file."""
        return {name: digest(*sorted(self._code[name])) for name in sorted(self._code)}

    def describe(self, value: Any) -> str:
        kind = type(value)
        if kind in _ATOMS:
            return repr(value)
        if kind in (bytes, bytearray):
            return digest(bytes(value))
        if id(value) in self._open:
            return f"the value {self._open[::-1].index(id(value))} levels up"
        self._open.append(id(value))
        try:
            return digest(kind.__qualname__, *self._parts(value))
        finally:
            self._open.pop()

    def _parts(self, value: Any) -> Iterator[str]:
        kind = type(value)
        if kind in (list, tuple):
            yield from [repr(value)] if set(map(type, value)) <= _ATOMS else map(self.describe, value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.describe, value))
        elif kind in (dict, types.MappingProxyType):
            yield from (self.describe(list(value)), self.describe(list(value.values())))
        elif isinstance(value, types.ModuleType):
            self._meet_module(value.__name__)
            yield value.__name__
        elif isinstance(value, types.CodeType):
            yield from (digest(value.co_code), *map(self.describe, (value.co_consts, value.co_names)))
        elif isinstance(value, types.FunctionType | type):
            yield from self._definition(value)
        elif isinstance(value, types.MethodType):
            yield self.describe((value.__func__, value.__self__))
        elif isinstance(value, property | functools.cached_property):
            yield self.describe(getattr(value, "fget", None) or value.func)  # type: ignore[union-attr]
        elif isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            yield self.describe(value.__wrapped__)
        elif isinstance(value, FromBeam):  # Its stamp answers for what its transform does.
            yield self.describe(value.__getstate__())
        elif isinstance(value, Builder):
            yield self.describe((kind, {n: v for n, v in sorted(vars(value).items()) if n not in _IDLE_ATTRIBUTES}))
        elif dataclasses.is_dataclass(value) and kind.__module__.startswith("beam_shards."):
            yield self.describe([getattr(value, field.name) for field in dataclasses.fields(value)])
        else:
            yield self.describe(kind)
            try:
                recipe = value.__reduce_ex__(4)
            except Exception:  # A lock or an open file, which shapes no example.
                return
            parts = [recipe] if isinstance(recipe, str) else recipe
            yield self.describe([list(part) if isinstance(part, Iterator) else part for part in parts])

    def _definition(self, value: Any) -> Iterator[str]:
        """Describe a function or a class. Its code and its globals count towards its file."""
        module = str(getattr(value, "__globals__", {}).get("__name__") or value.__module__)
        self._meet_module(module)
        yield value.__qualname__
        if isinstance(value, types.FunctionType):
            cells = []
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):
                    cells.append(cell.cell_contents)
            yield self.describe((cells, value.__defaults__, value.__kwdefaults__))
        path = user_file(module)
        if path is None and module != self._own_module and getattr(sys.modules.get(module), "__spec__", None):
            yield module
            return
        if isinstance(value, types.FunctionType):
            yield self.describe(value.__code__)
        if id(value) not in self._met:
            self._met[id(value)] = value
            outer, self._open = self._open, [id(value)]  # The same digest by whichever way it is reached.
            content = self.describe(self._content(value))
            self._open = outer
            name = (
                os.path.basename(path or "the script")
                if module == self._own_module or not path
                else _file_name(module, path)
            )
            self._code.setdefault(name, set()).add(digest(value.__qualname__, content))

    def _content(self, value: Any) -> Any:
        if isinstance(value, type):
            return value.__bases__, {name: v for name, v in vars(value).items() if name not in _IDLE_ATTRIBUTES}
        names = {}
        for code in _nested(value.__code__):
            steps = list(dis.get_instructions(code))
            for place, step in enumerate(steps):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in value.__globals__:
                    names[step.argval] = value.__globals__[step.argval]
                elif step.opname == "IMPORT_NAME":
                    level, members = [s.argval for s in steps[:place] if s.opname != "EXTENDED_ARG"][-2:]
                    self._meet_import("." * level + step.argval, members or (), value.__globals__.get("__package__"))
        return value.__code__, {name: item for name, item in names.items() if name not in ("__file__", "__name__")}

    def _meet_import(self, name: str, members: Any, package: str | None) -> None:
        with contextlib.suppress(ImportError):
            name = importlib.util.resolve_name(name, package)
            for module in (name, *(f"{name}.{member}" for member in members)):
                self._meet_module(module)

    def _meet_module(self, name: str) -> None:
        top = name.partition(".")[0]
        if name in (self._own_module, "__main__") or name in self.modules or top in sys.stdlib_module_names:
            return
        if (path := user_file(name)) is None:
            self.libraries |= {top} - {"beam_shards"}
            return
        self.modules[name] = path
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        self._code.setdefault(_file_name(name, path), set()).add(digest(ast.dump(tree)))
        package = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
        self._meet_module(name.rpartition(".")[0] or name)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._meet_module(alias.name)
            elif isinstance(node, ast.ImportFrom):
                self._meet_import("." * node.level + (node.module or ""), [a.name for a in node.names], package)


def _file_name(module: str, path: str) -> str:
    return module.replace(".", "/") + ("/__init__.py" if path.endswith("/__init__.py") else ".py")


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
