"""The progress bar, and how a stage tells it of what it has done."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from beam_shards.sizes import format_size

_VERBS = {"Produce": "Reading", "Sift": "Comparing", "Write": "Writing"}
_LOG_SECONDS = 10

_listener: contextvars.ContextVar[Callable[[int, int], None] | None] = contextvars.ContextVar("listener", default=None)


def advance(examples: int, size: int) -> None:
    if listener := _listener.get():
        listener(examples, size)


@contextlib.contextmanager
def reporting_to(listener: Callable[[int, int], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Bar:
    """Drawn on standard error if that is a terminal; otherwise a line is logged now and then."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._display: Any = None
        self._task: Any = None
        self._verb, self._total = "Planning", 0
        self._examples = self._size = self._done = 0
        self._began = self._logged = time.monotonic()

    def __enter__(self) -> "Bar":
        if self._shown and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = (
                TextColumn("{task.description:<9}", style="bold"),
                BarColumn(20),
                TaskProgressColumn(),
                TextColumn("{task.fields[text]}", style="dim"),
            )
            self._display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._task = self._display.add_task(self._verb, total=None, text="")
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._display.stop()

    def begin(self, stage: str, total: int) -> None:
        self._verb, self._total = _VERBS[stage], total
        self._began = self._logged = time.monotonic()  # A stage that has only begun has nothing to log.
        self._examples = self._size = self._done = 0
        self._show()

    def advance(self, examples: int, size: int) -> None:
        self._examples += examples
        self._size += size
        self._show()

    def complete(self, weight: int) -> None:
        self._done += weight
        self._show()

    def _show(self) -> None:
        now = time.monotonic()
        if not self._display and not (self._shown and now - self._logged >= _LOG_SECONDS):
            return
        seconds = max(now - self._began, 1e-3)
        text = f"{self._examples:,} examples, {format_size(self._size)}, {self._examples / seconds:,.0f}/s"
        if self._done:
            left = round(seconds * (self._total - self._done) / self._done)
            text += f", {left // 60}:{left % 60:02} left"
        if self._display:
            self._display.update(self._task, description=self._verb, total=self._total, completed=self._done, text=text)
        else:
            self._logged = now
            print(f"{self._verb} {self._done / max(self._total, 1):.0%}: {text}", file=sys.stderr, flush=True)
