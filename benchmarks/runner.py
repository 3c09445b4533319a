"""Run rows: their jobs in turn, several times over, with each output checked once."""

import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.environments import NotInstalledError
from benchmarks.model import Job, Row
from benchmarks.process import FailedError
from benchmarks.workspace import Workspace


@dataclass
class Outcome:
    """What became of a job: each run's figures, a summary of its examples, or what went wrong."""

    runs: list[dict[str, float]] = field(default_factory=list)
    summary: dict[str, Any] | None = None
    problem: str | None = None
    failed: bool = False

    @property
    def medians(self) -> dict[str, float]:
        if self.problem:
            return {}
        return {name: statistics.median(run[name] for run in self.runs) for name in self.runs[0]}


def groups(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Gather the rows that share jobs, so that a ratio's two sides are always measured together."""
    waiting = list(rows)
    while waiting:
        group = [waiting.pop(0)]
        for member in group:  # Grows as it goes.
            related = [row for row in waiting if set(row.jobs) & set(member.jobs)]
            group += related
            waiting = [row for row in waiting if row not in related]
        yield group


def measure(group: Sequence[Row], workspace: Workspace, repeat: int, check: bool) -> dict[Job, Outcome]:
    owners = {job: row for row in reversed(group) for job in row.jobs}
    outcomes = {job: Outcome() for row in group for job in row.jobs}
    for turn in range(repeat):
        for job, outcome in outcomes.items():
            if outcome.problem or (job.slow and turn >= math.ceil(repeat / 3)):
                continue
            row = owners[job]
            name = f"{row.name}: {job.label}"
            try:
                workspace.warm(job)
                outcome.runs.append(workspace.time(job, name, _kill_after(job, outcomes)))
                if check and turn == 0 and job.reader and row.kind:
                    outcome.summary = workspace.summarize(job, name, row.kind)
            except NotInstalledError as error:
                outcome.problem = f"could not be installed: {error}"
            except FailedError as error:
                outcome.problem, outcome.failed = f"failed: {error}", True
            news = outcome.problem or f"{outcome.runs[-1]['seconds']:.3f} s"
            print(f"{turn + 1}/{repeat} {name}: {news}", file=sys.stderr)
    return outcomes


def _kill_after(job: Job, outcomes: dict[Job, Outcome]) -> float | None:
    if job.killed_at is None:
        return None
    share, whole = job.killed_at
    if not outcomes[whole].medians:
        raise FailedError(f"{whole.label} gave no time to go by")
    return share * outcomes[whole].medians["seconds"]
