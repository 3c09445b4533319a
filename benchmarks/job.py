"""Run one function as a process: `python -m benchmarks.job MODULE:FUNCTION JSON`.

The figures that it returns go to standard output, on a marked line. This runs in every environment,
inside the timing, and so imports next to nothing.
"""

import importlib
import json
import sys
from typing import Any

MARK = "figures: "


def lookup(name: str) -> Any:
    module, attribute = name.split(":")
    return getattr(importlib.import_module(f"benchmarks.{module}"), attribute)


if __name__ == "__main__":
    figures = lookup(sys.argv[1])(**json.loads(sys.argv[2]))
    print(f"\n{MARK}{json.dumps(figures or {})}", flush=True)
