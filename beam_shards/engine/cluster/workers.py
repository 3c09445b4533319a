"""The work of the graph's steps, in a process that a runner started."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from beam_shards.engine.cluster.failures import marking
from beam_shards.engine.messages import Unit
from beam_shards.engine.workers import Workers
from beam_shards.prefetch import usable_cores

# A runner may give a process dozens of threads. Units beyond the cores would each hold their buffers and gain nothing.
_turns = threading.BoundedSemaphore(max(usable_cores(), 2))


class ClusterWorkers(Workers):
    def lay(self, round: int, results: Iterable[Any]) -> list[Any]:
        with marking():
            return super().lay(round, results)

    def scatter(self, unit: Unit) -> Iterator[tuple[str, bytes]]:
        with _turns, marking():
            yield from super().scatter(unit)

    def submit(self, unit: Unit, delivered: Iterable[Any]) -> list[Any]:
        with _turns, marking():
            return super().submit(unit, delivered)
