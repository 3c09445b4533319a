"""The values that rows are declared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.environments import Environment


@dataclass(frozen=True, eq=False)
class Job:
    """One process to time. Rows that hold the same `Job` object share its runs."""

    label: str
    call: str | tuple[Any, ...]
    """`module:function` in this package, or the words after `beam-shards`, where `{out}` is the output."""
    args: Mapping[str, Any] = field(default_factory=dict)
    """The function's arguments beside `out`, an empty folder. An `Input` arrives as its path.

    A command gets each as `--set name=value`, or as an option if its name starts with dashes.
    """
    reader: str | None = None
    """`module:function` that reads the examples back, for the check."""
    reads: "Input | Served | str" = ""
    """What `reader` opens: an input, or a path below the output folder."""
    peer: str | None = None
    """The name that `--peers` knows it by."""
    environment: Environment | None = None
    slow: bool = False
    """Run it a third as often as the others."""
    starts_from: "Input | None" = None
    """Copied into the output folder before the clock starts."""
    killed_at: "tuple[float, Job] | None" = None
    """Before the clock starts, run it and kill it after this share of another job's time."""

    @property
    def inputs(self) -> "list[Input]":
        values = [*self.args.values(), *(self.call if isinstance(self.call, tuple) else ()), self.starts_from]
        values = [value.input if isinstance(value, Served) else value for value in values]
        return [value for value in values if isinstance(value, Input)]


@dataclass(frozen=True, eq=False)
class Input:
    """A folder that a job fills once. Our own datasets are not `kept` between runs: our code changes."""

    name: str
    job: Job
    kept: bool = True
    below: str = ""

    def __truediv__(self, name: str) -> "Input":
        """Name a folder inside this one."""
        return replace(self, below=name)


@dataclass(frozen=True)
class Served:
    """An input as an address on the slow loopback server."""

    input: Input


@dataclass(frozen=True)
class Versus:
    """Compare with a job: be `faster` by a factor, or take `at_most` a multiple of its `metric`."""

    job: Job
    faster: float | None = None
    at_most: float | None = None
    metric: str = "seconds"
    by_default: bool = True


@dataclass(frozen=True)
class Under:
    """An absolute bound on one of our own figures."""

    metric: str
    bound: float


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    count: int
    ours: Job
    goals: Sequence[Versus | Under]
    kind: str | None = None
    """What the examples hold: a key of `examples.KINDS`. Without one, nothing is checked."""
    floor: Job | None = None

    @property
    def comparisons(self) -> list[Versus]:
        return [goal for goal in self.goals if isinstance(goal, Versus)]

    @property
    def jobs(self) -> list[Job]:
        """In running order: ours is last, so that it can refer to another's time."""
        floor = [self.floor] if self.floor else []
        return list(dict.fromkeys([*(versus.job for versus in self.comparisons), *floor, self.ours]))


def also(job: Job, faster: float | None = None) -> Versus:
    """Compare with a peer only when `--peers` asks for it."""
    return Versus(job, faster, by_default=False)
