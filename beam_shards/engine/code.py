"""A digest of what a declaration will do: its values, and the user's code that they reach."""

import ast
import contextlib
import copyreg
import dataclasses
import dis
import functools
import importlib.metadata
import importlib.util
import os
import pathlib
import site
import struct
import sys
import sysconfig
import types
from collections.abc import Iterator, MappingView
from typing import Any

import xxhash

from beam_shards.builder import Builder
from beam_shards.features.base import as_array
from beam_shards.sources.from_beam import FromBeam

_ATOMS = {type(None), bool, int, float, complex, str, range, type(Ellipsis), pathlib.PosixPath, pathlib.PurePosixPath}
_IDLE_SETTINGS = {"max_rejects", "version"}
# What Python puts into classes, and the modules of locks and open files: none of it shapes an example.
_IDLE_ATTRIBUTES = {"_abc_impl", "__firstlineno__", "__module__", "__slotnames__", "__doc__", "__dict__", "__weakref__"}
_IDLE_ATTRIBUTES |= {"__annotations__", "__dataclass_fields__", "__dataclass_params__"}
_IDLE_MODULES = {"_thread", "threading", "_io", "socket", "_abc"}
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
        self._described: dict[int, tuple[str, Any]] = {}  # Each value is held, so that its id stays its own.
        self._code: dict[str, set[str]] = {}
        self._user_file = functools.cache(user_file)
        self._in_module = own_module
        self.modules: dict[str, str] = {}
        self.libraries: set[str] = set()
        self.names_read: set[str] = set()
        self.variables: dict[str, dict[str, Any]] = {}
        """The plain values that the code reads from the user's other modules, as they are now."""
        self.opaque: set[str] = set()
        """The types of the values whose state cannot be seen."""

    @property
    def files(self) -> dict[str, str]:
        """The digest of the code met in each file."""
        return {name: digest(*sorted(self._code[name])) for name in sorted(self._code)}

    def describe(self, value: Any) -> str:
        kind = type(value)
        if kind in _ATOMS:
            return repr(value)
        if kind in (bytes, bytearray, memoryview):
            return digest(bytes(value))
        if id(value) not in self._described:
            self._described[id(value)] = f"a way back to a {kind.__qualname__}", value
            self._described[id(value)] = digest(kind.__qualname__, *self._parts(value)), value
        return self._described[id(value)][0]

    def _parts(self, value: Any) -> Iterator[str]:
        kind = type(value)
        if kind in (list, tuple):
            yield from [repr(value)] if set(map(type, value)) <= _ATOMS else map(self.describe, value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.describe, value))
        elif kind in (dict, types.MappingProxyType):
            yield from (self.describe(list(value)), self.describe(list(value.values())))
        elif isinstance(value, struct.Struct):
            yield value.format
        elif isinstance(value, MappingView):
            yield self.describe(list(value))  # type: ignore[call-overload]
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
        elif dataclasses.is_dataclass(value) and kind.__module__.startswith("beam_shards."):
            yield self.describe([getattr(value, field.name) for field in dataclasses.fields(value)])
        elif isinstance(value, Builder):
            cached = {name for name in vars(value) if isinstance(getattr(kind, name, None), functools.cached_property)}
            names = sorted(vars(value).keys() - _IDLE_SETTINGS - cached)
            yield self.describe((kind, {name: vars(value)[name] for name in names}))
        elif hasattr(kind, "__array__") and hasattr(kind, "detach"):  # A tensor's pickle holds its address.
            yield self.describe(as_array(value))
        else:
            yield from (self.describe(kind), self._state(value))

    def _state(self, value: Any) -> str:
        """Describe any other object by what pickle would keep of it."""
        kind = type(value)
        try:
            recipe = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
        except Exception:
            # What another module makes for itself is covered by that module's source.
            if kind.__module__ not in _IDLE_MODULES and self._in_module == self._own_module and " at 0x" in repr(value):
                self.opaque.add(kind.__qualname__)
            return "" if kind.__module__ in _IDLE_MODULES or " at 0x" in repr(value) else repr(value)
        parts = [recipe] if isinstance(recipe, str) else recipe
        return self.describe([list(part) if isinstance(part, Iterator) else part for part in parts])

    def _definition(self, value: Any) -> Iterator[str]:
        """Describe a function or a class. Its code and its globals count towards its file."""
        module = str(getattr(value, "__globals__", {}).get("__name__") or value.__module__)
        self._meet_module(module)
        path, is_own = self._user_file(module), module == self._own_module
        is_library = not path and not is_own and getattr(sys.modules.get(module), "__spec__", None)
        yield value.__qualname__
        if isinstance(value, types.FunctionType):
            cells = []
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):
                    cells.append(cell.cell_contents)
            yield self.describe((cells, value.__defaults__, value.__kwdefaults__))
            yield module if is_library else self.describe((value.__code__, vars(value)))
        if is_library:
            yield module
            return
        outer, self._in_module = self._in_module, module
        content = self.describe(self._attributes(value) if isinstance(value, type) else self._globals(value, module))
        self._in_module = outer
        name = _file_name(module, path) if path and not is_own else os.path.basename(path or "the script")
        self._code.setdefault(name, set()).add(digest(value.__qualname__, content))

    def _attributes(self, kind: type) -> Any:
        idle = _IDLE_ATTRIBUTES | (_IDLE_SETTINGS if issubclass(kind, Builder) else set())
        return kind.__bases__, {name: value for name, value in vars(kind).items() if name not in idle}

    def _globals(self, function: Any, module: str) -> Any:
        """Return a function's code with the globals that it reads, in its own module and through others."""
        space, found, attributes = function.__globals__, {}, set[str]()
        for code in nested_code(function.__code__):
            attributes.update(code.co_names)
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for place, step in enumerate(steps):
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in space:
                    found[module, step.argval] = space[step.argval]
                elif step.opname == "IMPORT_NAME":
                    level, members = (earlier.argval for earlier in steps[place - 2 : place])
                    self._meet_import("." * level + step.argval, members or (), space.get("__package__"))
        for other in [value for value in found.values() if isinstance(value, types.ModuleType)]:
            names = sorted(attributes & vars(other).keys()) if self._user_file(other.__name__) else ()
            reached = {(other.__name__, name): vars(other)[name] for name in names}
            found |= {place: value for place, value in reached.items() if not isinstance(value, types.ModuleType)}
        found = {(owner, name): value for (owner, name), value in found.items() if not name.startswith("__")}
        for (owner, name), value in found.items():
            if owner != self._own_module and self._user_file(owner) and _is_plain(value):
                self.variables.setdefault(owner, {})[name] = value
        self.names_read |= attributes
        return function.__code__, [(name, value) for (_, name), value in found.items()]

    def _meet_import(self, name: str, members: Any, package: str | None) -> None:
        with contextlib.suppress(ImportError):
            name = importlib.util.resolve_name(name, package)
            for module in (name, *(f"{name}.{member}" for member in members)):
                self._meet_module(module)

    def _meet_module(self, name: str) -> None:
        top = name.partition(".")[0]
        if name in (self._own_module, "__main__") or name in self.modules or top in sys.stdlib_module_names:
            return
        if (path := self._user_file(name)) is None:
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


def _is_plain(value: Any, depth: int = 0) -> bool:
    if type(value) not in (list, tuple, set, frozenset, dict):
        return type(value) in _ATOMS or type(value) is bytes
    return depth < 8 and all(_is_plain(item, depth + 1) for item in (value.items() if type(value) is dict else value))


def _file_name(module: str, path: str) -> str:
    return module.replace(".", "/") + ("/__init__.py" if path.endswith("/__init__.py") else ".py")


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)
