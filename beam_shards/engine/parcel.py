"""How a job travels to other processes."""

import functools
import importlib.abc
import importlib.util
import io
import sys
import threading
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from beam_shards import storage
from beam_shards.engine.job import Job
from beam_shards.errors import BuildError, UsageError


@dataclass(frozen=True)
class Parcel:
    """A job as bytes, with the source of the user's modules for workers that cannot import them."""

    id: str
    job: bytes
    modules: Mapping[str, tuple[str, bytes]]

    @classmethod
    def of(cls, job: Job) -> "Parcel":
        own = sys.modules.get(job.code.own_module)
        # The builder's own module may be a script or a notebook, which nobody else can import.
        by_value = own is not None and own.__name__ not in cloudpickle.list_registry_pickle_by_value()
        file = io.BytesIO()
        try:
            if by_value:
                cloudpickle.register_pickle_by_value(own)
            _Pickler(file).dump(job)
        except Exception as error:
            raise UsageError(
                f"{job.builder_name} cannot be sent to workers ({error}); "
                "open files, connections and models in the setup() of a callable object, not before the build"
            ) from None
        finally:
            if by_value:
                cloudpickle.unregister_pickle_by_value(own)
        return cls(job.id, file.getvalue(), {n: (p, storage.read_bytes(p)) for n, p in job.code.modules.items()})

    def open(self) -> Job:
        """Return the job, unpickled once in each process, so that each `setup()` runs once."""
        with _opening:
            if self.id not in _opened:
                _ShippedModules.install(self.modules)
                try:
                    job = cloudpickle.loads(self.job)
                    for name, variables in job.code.variables.items():  # The user may have set them since the import.
                        space = vars(importlib.import_module(name))
                        space.update({n: v for n, v in variables.items() if n not in space or space[n] != v})
                except Exception as error:
                    raise BuildError(
                        f"a worker cannot load the builder ({type(error).__name__}: {error}); "
                        "install what it imports on the workers"
                    ) from None
                _opened.clear()
                _opened[self.id] = job
            return _opened[self.id]


_opening = threading.Lock()


_opened: dict[str, Job] = {}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Pickle would look for a cached function by name, in a module that may not exist there.
        if isinstance(value, functools._lru_cache_wrapper):
            by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
            if value.__module__ in by_value:
                return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Any, parameters: Any) -> Any:
    return functools.lru_cache(**parameters)(function)


class _ShippedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """The last place that an import looks in."""

    def __init__(self, modules: Mapping[str, tuple[str, bytes]]) -> None:
        self._modules = modules

    @classmethod
    def install(cls, modules: Mapping[str, tuple[str, bytes]]) -> None:
        for name, module in list(sys.modules.items()):  # A cluster's worker outlives a job.
            if isinstance(getattr(module, "__dict__", {}).get("__loader__"), cls):
                del sys.modules[name]
        sys.meta_path[:] = [*(finder for finder in sys.meta_path if not isinstance(finder, cls)), cls(modules)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        holds_others = any(other.startswith(f"{name}.") for other in self._modules)
        if name not in self._modules and not holds_others:
            return None
        is_package = holds_others or self._modules[name][0].endswith("/__init__.py")
        return importlib.util.spec_from_loader(name, self, is_package=is_package)

    def exec_module(self, module: types.ModuleType) -> None:
        module.__file__, source = self._modules.get(module.__name__, ("", b""))
        exec(compile(source, module.__file__, "exec"), vars(module))
