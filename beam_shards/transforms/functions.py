"""Transforms that call a user's function on each example."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from beam_shards.batch import KEY, Batch, Example
from beam_shards.errors import BuildError, Error, SchemaError, UsageError
from beam_shards.gather import Gathered
from beam_shards.tally import reject_for
from beam_shards.transforms.base import Run, Step, Transform

_setting_up = threading.RLock()


class Calls:
    """For a transform or a source that has a function `fn`, or a callable object, of the user's."""

    fn: Callable[..., Any]
    _ready: Callable[..., Any]

    def __post_init__(self) -> None:
        class_of_callables = isinstance(self.fn, type) and "__call__" in dir(self.fn)
        if class_of_callables or not callable(self.fn):
            remedy = "an instance, not the class" if class_of_callables else "the function, without calling it"
            raise UsageError(f"{type(self).__name__} got {self.fn!r:.60}; pass {remedy}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ready"}

    def prepare(self) -> None:
        self.prepared()

    def prepared(self) -> Callable[..., Any]:
        """Run `setup()` once in this process, on a copy, so that the declared object stays as it was."""
        with _setting_up:
            if "_ready" not in vars(self):
                ready = copy.copy(self.fn) if hasattr(self.fn, "setup") else self.fn
                try:
                    getattr(ready, "setup", tuple)()
                except Error:
                    raise
                except Exception as error:
                    failure = reject_for("", error, f"setup() of {self}")
                    raise BuildError(f"{failure.traceback}{failure.reason}") from None
                vars(self)["_ready"] = ready
        return self._ready

    def call(self, value: Any, key: str, run: Run) -> Any:
        return self._ready(value, run.rng(key)) if getattr(self, "rng", False) else self._ready(value)

    def __str__(self) -> str:
        return f"{type(self).__name__}({getattr(self.fn, '__name__', type(self.fn).__name__)})"


def _checked(result: Any, key: str) -> Example:
    if type(result) is not dict and not isinstance(result, Mapping):
        advice = "return the example; to drop some, use bs.Filter" if result is None else "return a dict"
        raise SchemaError(f"gave {type(result).__name__}, not an example; {advice}")
    if result.get(KEY, key) != key:
        raise SchemaError(f"changed {KEY!r}; keys come from the source, as with Table(key=...) or Generate")
    return result  # type: ignore[return-value]


@dataclass(frozen=True)
class Map(Calls, Step):
    """Replace each example by `fn(example)`; with `rng`, by `fn(example, generator)`."""

    fn: Callable[..., Mapping[str, Any]]
    rng: bool = False

    keeps_labels = False

    def apply(self, example: Example, run: Run) -> Example:
        key = example[KEY]
        return {**_checked(self.call(example, key, run), key), KEY: key}


@dataclass(frozen=True)
class Filter(Calls, Step):
    """Keep the examples for which `fn(example)` is true. The others are counted."""

    fn: Callable[..., object]
    rng: bool = False

    def apply(self, example: Example, run: Run) -> Example | None:
        return example if self.call(dict(example), example[KEY], run) else None


@dataclass(frozen=True)
class FlatMap(Calls, Transform):
    """Replace each example by those that `fn(example)` yields. Their keys get `#0`, `#1` and so on."""

    fn: Callable[..., Iterable[Mapping[str, Any]]]
    rng: bool = False

    one_to_one = False
    keeps_labels = False

    def stream(self, batches: Iterable[Batch], run: Run) -> Iterator[Batch]:
        self.prepare()
        gathered = Gathered()
        for batch in batches:
            for example in batch.examples():
                self._expand(example, run, gathered)
                if gathered.is_full:
                    yield from gathered.take()
            yield from gathered.take()

    def _expand(self, example: Example, run: Run, gathered: Gathered) -> None:
        """Gather all of an example's results, or none."""
        key, before = example[KEY], len(gathered)
        try:
            results = self.call(example, key, run)
            if results is None or (type(results) is not list and isinstance(results, Mapping)):
                raise SchemaError(f"gave {type(results).__name__}; yield examples, or return a list of them")
            gathered.add((f"{key}#{n}", _checked(result, key)) for n, result in enumerate(results))
        except Exception as error:
            run.tally.rejects.append(reject_for(key, error, str(self)))
            return
        if made := len(gathered) - before:
            run.tally.made += made - 1
        else:
            run.tally.filtered["FlatMap"] += 1
