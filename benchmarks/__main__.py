"""Time beam_shards beside its peers and print a Markdown table.

Exit status 1 means that a job failed or that outputs differ; a missed target is only reported.
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import chart, results, rows, runner, table
from benchmarks.environments import NotInstalledError, interpreter
from benchmarks.model import Job, Row, Under, Versus
from benchmarks.process import FailedError
from benchmarks.workspace import Workspace

QUICK_SCALE = 0.1


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    scale = options.scale or (QUICK_SCALE if options.quick else 1)
    repeat = options.repeat or (1 if options.quick else 3)
    if scale < 0 or repeat < 0:
        parser.error("--scale and --repeat must be positive")
    if options.photos and not options.photos.is_dir():
        parser.error(f"--photos: {options.photos} is not a folder")
    known = rows.declare(scale, _photos(options.photos, options.work))
    try:
        chosen = _choose(known, options.only, options.peers)
    except LookupError as error:
        parser.error(str(error))
    if options.list:
        for row in chosen:
            peers = dict.fromkeys(job.peer for job in row.jobs if job.peer)
            print(f"{row.name:24}{row.title.format(count=f'{row.count:,}')} [{', '.join(peers)}]")
        return 0
    found = results.load(options.json)
    with Workspace(options.work, options.keep) as workspace:
        if options.prepare:
            _prepare(chosen, workspace)
            return 0
        _warm_up(workspace)
        for group in runner.groups(chosen):
            outcomes = runner.measure(group, workspace, repeat, check=options.peers != ["none"])
            found = results.load(options.json) or found
            found |= {row.name: results.judge(row, outcomes) for row in group}
            found = {row.name: found[row.name] for row in known if row.name in found}
            if options.json:
                results.save(found, options.json)
    print(table.render(found))
    if options.chart:
        options.chart.write_text(chart.render(found))
    return int(any(side["failed"] for row in chosen for side in results.sides(found[row.name])))


def _parser() -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help=f"the same as --scale {QUICK_SCALE} --repeat 1")
    add("--only", type=names, metavar="NAME,...", help="rows by name, by leading words or by glob")
    add("--peers", type=names, metavar="NAME,...", help="names, 'all' or 'none' (default: the strongest)")
    add("--photos", type=Path, metavar="DIR", help="photos to crop inputs from; remembered for later runs")
    add("--repeat", type=int, metavar="N", help="runs of each job (default: 3)")
    add("--scale", type=float, metavar="F", help="multiply the size of every input (default: 1)")
    add("--json", type=Path, metavar="FILE", help="merge the results into this file, and print all of it")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the ratios against their targets")
    add("--work", type=Path, metavar="DIR", default=Path(__file__).with_name(".work"), help="work folder")
    add("--list", action="store_true", help="name the rows and their peers")
    add("--prepare", action="store_true", help="make the inputs and environments, and time nothing")
    add("--keep", action="store_true", help="keep our datasets, to repeat a command from the logs")
    return parser


def _photos(named: Path | None, work: Path) -> str | None:
    note = work / "photos.txt"
    if named:
        work.mkdir(parents=True, exist_ok=True)
        note.write_text(str(named.resolve()))
    return note.read_text() if note.exists() else None


def _choose(known: Sequence[Row], only: list[str] | None, peers: list[str] | None) -> list[Row]:
    def matches(row: Row, name: str) -> bool:
        return fnmatch(row.name, name) or row.name.startswith(f"{name}-")

    def is_wanted(goal: Versus | Under) -> bool:
        if isinstance(goal, Under) or goal.job.peer is None:
            return True
        return goal.by_default if peers is None else bool({"all", goal.job.peer} & set(peers))

    for name in only or ():
        if not any(matches(row, name) for row in known):
            raise LookupError(f"no row is called {name!r}; see --list")
    offered = {"all", "none", *(job.peer for row in known for job in row.jobs if job.peer)}
    for name in set(peers or ()) - offered:
        raise LookupError(f"no peer is called {name!r}; choose from {', '.join(sorted(offered))}")
    return [
        replace(row, goals=list(filter(is_wanted, row.goals)), floor=None if peers == ["none"] else row.floor)
        for row in known
        if not only or any(matches(row, name) for name in only)
    ]


def _prepare(chosen: Sequence[Row], workspace: Workspace) -> None:
    for job in dict.fromkeys(job for row in chosen for job in row.jobs):
        try:
            interpreter(job.environment, workspace.folder)
            workspace.make_kept_inputs(job)
        except (NotInstalledError, FailedError) as error:
            print(f"{job.label}: {error}", file=sys.stderr)


def _warm_up(workspace: Workspace) -> None:
    # If this fails, so will the rows, and they say why.
    with suppress(FailedError):
        workspace.time(Job("warm-up", "ours.prepare:warm_up"), "warm-up")


if __name__ == "__main__":
    sys.exit(main())
