"""Draw each row's speed against its hardest target as a small SVG."""

import math
from collections.abc import Mapping
from html import escape

from benchmarks.results import Result

_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 760, 400, 690, 52, 20
_LOWEST, _HIGHEST = 0.25, 32
_COLOURS = {True: "#2b7bba", False: "#d9730d"}


def render(results: Mapping[str, Result]) -> str:
    bars = [(name, goal) for name, result in results.items() if (goal := _hardest(result))]
    bottom = _TOP + _STEP * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {bottom + 30}"'
        ' font-family="system-ui, sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(12, 22, "Times as fast, against each row's hardest target", 'font-weight="600"'),
        _text(12, 39, "The black mark is the target. Blue: met. Orange: missed.", 'fill="#666"'),
    ]
    for power in range(round(math.log2(_LOWEST)), round(math.log2(_HIGHEST)) + 1):
        x = _place(2**power)
        parts.append(f'<path d="M{x} {_TOP}V{bottom}" stroke="{"#e4e4e4" if power else "#888"}"/>')
        parts.append(_text(x, bottom + 16, f"{2**power:g}x", 'text-anchor="middle" fill="#666"'))
    for number, (name, goal) in enumerate(bars):
        y = _TOP + _STEP * number
        level, end, target = _place(1), _place(goal["value"]), _place(goal["target"])
        parts += [
            _text(12, y + 14, name),
            _text(_LEFT - 8, y + 14, goal["other"]["label"], 'text-anchor="end" fill="#666"'),
            f'<path d="M{level} {y + 10}H{end}" stroke="{_COLOURS[goal["met"]]}" stroke-width="12"/>',
            f'<path d="M{target} {y + 2}v16" stroke="#000" stroke-width="2"/>',
            _text(_WIDTH - 10, y + 14, f"{goal['value']:.2f}x", 'text-anchor="end"'),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _hardest(result: Result) -> Result | None:
    goals = [goal for goal in result["goals"] if goal["rule"] == "faster" and goal["met"] is not None]
    return min(goals, key=lambda goal: goal["value"] / goal["target"], default=None)


def _place(ratio: float) -> float:
    share = math.log(min(max(ratio, _LOWEST), _HIGHEST) / _LOWEST, _HIGHEST / _LOWEST)
    return round(_LEFT + share * (_RIGHT - _LEFT), 1)


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(words)}</text>'
