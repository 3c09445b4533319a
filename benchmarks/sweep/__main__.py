"""Time every part of beam_shards at 100 examples and at a large size, and print a Markdown table.

Exit status 1 means that a case failed; one that reaches the time limit is only reported.
"""

import sys
from collections.abc import Mapping

from benchmarks import options, results, table
from benchmarks.process import FailedError, TimeLimitError
from benchmarks.results import Result
from benchmarks.sweep.cases import SMALL, Case, declare
from benchmarks.workspace import Workspace

_HEAD = ["Case", f"s at {SMALL}", "Large count", "s", "µs an example", "MB/s", "Peak MB"]
_SHARDS = {".tfrecord", ".gz", ".tar", ".rec"}


def main() -> int:
    parser = options.parser("python -m benchmarks.sweep", __doc__)
    parser.add_argument("--sizes", choices=["small", "large", "both"], default="both")
    parser.add_argument("--limit", type=options.positive(float), default=60, metavar="S", help="for each case (60)")
    given = parser.parse_args()
    photos, scale = options.photos(given), given.scale or 1
    sizes = {
        "small": declare(lambda _: SMALL, photos),
        "large": declare(lambda large: max(SMALL, round(large * scale)), photos),
    }
    known = [case.name for case in sizes["large"]]
    names = options.choose(parser, known, given.only)
    if given.list:
        print("\n".join(f"{case.name:32}{case.count:>10,}" for case in sizes["large"] if case.name in names))
        return 0
    found = results.load(given.show or given.json)
    chosen = [
        (size, case) for size in sizes if given.sizes in (size, "both") for case in sizes[size] if case.name in names
    ]
    failed = False
    if not given.show:
        with Workspace(given.work, given.keep, given.limit) as workspace:
            if given.prepare:
                return workspace.prepare(case.job for _, case in chosen)
            workspace.warm_up()
            for size, case in chosen:
                result = _measure(case, workspace, f"sweep {case.name} {size}")
                failed |= result.get("failed", False)
                found = results.merge(found, {case.name: found.get(case.name, {}) | {size: result}}, known, given.json)
    print(_render({name: result for name, result in found.items() if name in names or not given.show}))
    return int(failed)


def _measure(case: Case, workspace: Workspace, name: str) -> Result:
    result: Result = {"count": case.count, "machine": results.machine()}
    try:
        workspace.warm(case.job)
        result |= workspace.time(case.job, name)
        shards = (workspace.make(case.dataset) if case.dataset else workspace.out).rglob("*-of-*")
        result["bytes"] = sum(path.stat().st_size for path in shards if path.suffix in _SHARDS)
    except TimeLimitError:
        result["problem"] = f"ended at {workspace.patience:g}"
    except FailedError as error:
        result |= {"problem": f"failed: {error}", "failed": True}
    print(f"{name}: {_seconds(result)}", file=sys.stderr)
    return result


def _render(found: Mapping[str, Result]) -> str:
    lines = [[f"`{name}`", _seconds(sizes.get("small")), *_large(sizes.get("large"))] for name, sizes in found.items()]
    machines = "; ".join(sorted({result["machine"] for sizes in found.values() for result in sizes.values()}))
    return f"{table.markdown(_HEAD, lines)}\n\nSingle runs. {machines}."


def _seconds(result: Result | None) -> str:
    return (result.get("problem") or f"{result['seconds']:.2f}") if result else ""


def _large(result: Result | None) -> list[str]:
    if not result or "problem" in result:
        return [f"{result['count']:,}" if result else "", _seconds(result), "", "", ""]
    count = result["count"]
    each = 1 / result["rate"] if "rate" in result else result["seconds"] / count
    speed = f"{result['bytes'] / count / each / 1e6:,.0f}" if result["bytes"] else ""
    return [f"{count:,}", _seconds(result), f"{each * 1e6:,.1f}", speed, f"{result['peak_mb']:,.0f}"]


if __name__ == "__main__":
    sys.exit(main())
