"""Time beam_shards beside its peers and print a Markdown table.

Exit status 1 means that a job failed or that outputs differ; a missed target is only reported.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import chart, options, results, rows, runner, table
from benchmarks.model import Row, Under, Versus
from benchmarks.workspace import Workspace

_QUICK_SCALE = 0.05
_QUICK_ROWS = [
    "photos-tfrecord",
    "photos-tar",
    "resize",
    "*-shuffled",
    "function-map",
    "small",
    "read-*-tfrecord",
    "rerun-unchanged",
]


def main() -> int:
    parser = _parser()
    given = parser.parse_args()
    known = rows.declare(given.scale or (_QUICK_SCALE if given.quick else 1), options.photos(given))
    chosen = _choose(parser, given, known)
    if given.list:
        for row in chosen:
            peers = dict.fromkeys(job.peer for job in row.jobs if job.peer)
            print(f"{row.name:24}{row.title.format(count=f'{row.count:,}')} [{', '.join(peers)}]")
        return 0
    found = results.load(given.show or given.json)
    if given.show:
        found = {row.name: found[row.name] for row in chosen if row.name in found}
    else:
        with Workspace(given.work, given.keep) as workspace:
            if given.prepare:
                return workspace.prepare(job for row in chosen for job in row.jobs)
            workspace.warm_up()
            repeat = given.repeat or (1 if given.quick else 3)
            for group in runner.groups(chosen):
                outcomes = runner.measure(group, workspace, repeat, check=given.peers != ["none"])
                judged = {row.name: results.judge(row, outcomes) for row in group}
                found = results.merge(found, judged, [row.name for row in known], given.json)
    print(table.render(found))
    if given.chart:
        given.chart.write_text(chart.render(found))
    return int(any(side["failed"] for row in chosen if row.name in found for side in results.sides(found[row.name])))


def _parser() -> argparse.ArgumentParser:
    parser = options.parser("python -m benchmarks", __doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help=f"the main rows once at --scale {_QUICK_SCALE}, with nothing to install")
    add("--peers", type=options.names, metavar="NAME,...", help="names, 'all' or 'none' (default: the strongest)")
    add("--repeat", type=options.positive(int), metavar="N", help="runs of each job (default: 3)")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the ratios against their targets")
    return parser


def _choose(parser: argparse.ArgumentParser, given: argparse.Namespace, known: Sequence[Row]) -> list[Row]:
    peers = given.peers

    def is_wanted(goal: Versus | Under) -> bool:
        if isinstance(goal, Under) or goal.job.peer is None:
            return True
        if peers is None:
            return goal.by_default and not (given.quick and goal.job.environment)
        return bool({"all", goal.job.peer} & set(peers))

    offered = {"all", "none", *(job.peer for row in known for job in row.jobs if job.peer)}
    for name in set(peers or ()) - offered:
        parser.error(f"no peer is called {name!r}; choose from {', '.join(sorted(offered))}")
    names = options.choose(parser, [row.name for row in known], given.only or (_QUICK_ROWS if given.quick else None))
    return [
        replace(row, goals=list(filter(is_wanted, row.goals)), floor=None if peers == ["none"] else row.floor)
        for row in known
        if row.name in names
    ]


if __name__ == "__main__":
    sys.exit(main())
