"""Judge a row's outcomes, and keep the results in a JSON file that separate runs add to."""

import json
import platform
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import psutil

from benchmarks.model import Job, Row, Under, Versus
from benchmarks.parallel import CORES
from benchmarks.runner import Outcome

Result = dict[str, Any]


def judge(row: Row, outcomes: Mapping[Job, Outcome]) -> Result:
    """Return all that the table and the chart show of a row, as plain data."""

    def side(job: Job) -> Result:
        outcome = outcomes[job]
        wrong = _wrong_examples(outcome, outcomes[row.ours], row.count)
        return {
            "label": job.label,
            "figures": {} if wrong else outcome.medians,
            "runs": [round(run["seconds"], 4) for run in outcome.runs],
            "checked": outcome.summary is not None,
            "problem": outcome.problem or wrong,
            "failed": outcome.failed or bool(wrong),
        }

    ours = side(row.ours)
    return {
        "title": row.title,
        "count": row.count,
        "date": date.today().isoformat(),
        "machine": machine(),
        "ours": ours,
        "floor": side(row.floor) if row.floor else None,
        "goals": [
            _compare(goal, ours, side(goal.job)) if isinstance(goal, Versus) else _bound(goal, ours)
            for goal in row.goals
        ],
    }


def sides(result: Result) -> list[Result]:
    found = [result["ours"], result["floor"], *(goal["other"] for goal in result["goals"])]
    return [side for side in found if side]


def load(path: Path | None) -> dict[str, Result]:
    return json.loads(path.read_text()) if path and path.exists() else {}


def merge(
    old: Mapping[str, Result], new: Mapping[str, Result], order: Sequence[str], path: Path | None
) -> dict[str, Result]:
    """Add rows to those so far, and to the file, which another run may have added to meanwhile."""
    known = {**old, **load(path), **new}
    merged = {name: known[name] for name in order if name in known}
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(merged, indent=1) + "\n")
    return merged


def _wrong_examples(theirs: Outcome, ours: Outcome, count: int) -> str | None:
    if theirs.summary and theirs.summary["count"] != count:
        return f"holds {theirs.summary['count']:,} examples, not {count:,}"
    if theirs.summary and ours.summary and theirs.summary["digest"] != ours.summary["digest"]:
        return "its examples differ from ours"
    return None


def _compare(goal: Versus, ours: Result, other: Result) -> Result:
    rule, target = ("at most", goal.at_most) if goal.at_most else ("faster", goal.faster)
    value = met = None
    if ours["figures"] and other["figures"]:
        share = ours["figures"][goal.metric] / other["figures"][goal.metric]
        value = share if goal.at_most else 1 / share
        if target:
            met = value <= target if goal.at_most else value >= target
    return {"rule": rule, "metric": goal.metric, "other": other, "value": value, "target": target, "met": met}


def _bound(goal: Under, ours: Result) -> Result:
    value = ours["figures"].get(goal.metric)
    met = None if value is None else value < goal.bound
    return {
        "rule": "under",
        "metric": goal.metric,
        "other": None,
        "value": value,
        "target": goal.bound,
        "met": met,
    }


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}"
    return f"{CORES} cores, {memory:.0f} GiB, {system}, Python {platform.python_version()}"
