"""Let the sample leave no trace in the user's functions.

One that remembers what it has seen would otherwise drop the sampled examples from the build.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from beam_shards.engine.code import nested_code, user_file

_MOST_ITEMS_FOLLOWED = 1000


@contextlib.contextmanager
def undoing(functions: Iterable[Any], own_module: str) -> Iterator[None]:
    """Put back the lists, dicts, sets, attributes and variables that these functions reach. Libraries are left be."""
    restores: list[Callable[[], object]] = []
    seen, pending = set(), list(functions)

    def is_users(module: str) -> bool:
        return module in (own_module, "__main__") or user_file(module) is not None

    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | set | dict):
            restores.append(functools.partial(_refill, value, value.copy()))
        if isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS_FOLLOWED:
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, types.MethodType):
            pending += value.__func__, value.__self__
        elif isinstance(value, functools.partial):
            pending += value.func, value.args, value.keywords
        elif isinstance(value, types.FunctionType) and is_users(value.__module__):
            names = {name for code in nested_code(value.__code__) for name in code.co_names}
            variables = {name: value.__globals__[name] for name in names & value.__globals__.keys()}
            restores.append(functools.partial(value.__globals__.update, variables))
            pending += *variables.values(), value.__defaults__
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # Not yet assigned.
                    pending.append(cell.cell_contents)
                    restores.append(functools.partial(setattr, cell, "cell_contents", cell.cell_contents))
        elif hasattr(value, "__dict__") and is_users(type(value).__module__):
            pending += vars(value), *vars(type(value)).values()
    try:
        yield
    finally:
        for restore in restores:
            restore()


def _refill(container: Any, content: Any) -> None:
    container.clear()
    container.extend(content) if isinstance(container, list) else container.update(content)
