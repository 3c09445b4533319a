"""Which places of an epoch each rank takes at each step, and which are left after some steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_shards.errors import UsageError
from beam_shards.ragged import Ints, offsets_of


class Division(NamedTuple):
    """How an epoch is dealt out. A rank's steps take turns between `lanes` separate stretches of it."""

    world_size: int
    batch_size: int
    drop_remainder: bool
    lanes: int


class Schedule:
    """Deals out some spans of places. Each rank gets one stretch of them and the same number of steps."""

    def __init__(self, starts: Ints, stops: Ints, division: Division) -> None:
        self.division = division
        self._starts, self._offsets = starts, offsets_of(stops - starts)
        ranks, size = division.world_size, division.batch_size
        self._total = total = int(self._offsets[-1])
        self.steps = total // (ranks * size) if division.drop_remainder else -(-total // (ranks * size))
        self._dealt = self.steps * ranks * size if division.drop_remainder else total

    @classmethod
    def after(cls, count: int, history: Sequence[tuple[Division, int]], division: Division) -> "Schedule":
        """Deal what is left of `count` places after some steps under each earlier division."""
        spans = np.array([0]), np.array([count])
        for earlier, steps in history:
            spans = cls(*spans, earlier)._left_after(steps)
        schedule = cls(*spans, division)
        schedule._check(fresh=not history)
        return schedule

    def _check(self, fresh: bool) -> None:
        ranks, size = self.division.world_size, self.division.batch_size
        examples = f"{self._total:,} examples{'' if fresh else ' left in this epoch'}"
        if self._dealt // ranks < self.steps:
            raise UsageError(
                f"{examples} cannot give each of {ranks} ranks {self.steps:,} batches of at most {size} with none "
                "empty; use fewer ranks, a larger batch size, or drop_remainder=True"
            )
        if fresh and self._total and not self.steps:
            raise UsageError(
                f"{examples} do not fill one batch of {size} on each of {ranks} rank(s); "
                "use a smaller batch size, or drop_remainder=False"
            )

    def _stretch(self, rank: int) -> tuple[int, int]:
        """Return where a rank's share begins, and its size."""
        each, extra = divmod(self._dealt, self.division.world_size)
        return rank * each + min(rank, extra), each + (rank < extra)

    def _size(self, share: int, step: int) -> int:
        """Batches are full, but for the last one, and the one before if the last would be empty."""
        size = self.division.batch_size
        ends = [min((at + 1) * size, share - (self.steps - 1 - at)) if at >= 0 else 0 for at in (step - 1, step)]
        return ends[1] - ends[0]

    def _slot(self, step: int) -> int:
        """Return how many of its rank's batches lie before this step's."""
        lanes = self.division.lanes
        each, extra = divmod(self.steps, lanes)
        return step % lanes * each + min(step % lanes, extra) + step // lanes

    def _span(self, rank: int, step: int) -> tuple[int, int]:
        first, share = self._stretch(rank)
        size, slot = self.division.batch_size, self._slot(step)
        short = [at for at in range(max(self.steps - 2, 0), self.steps) if self._slot(at) < slot]
        start = first + slot * size - sum(size - self._size(share, at) for at in short)
        return start, start + self._size(share, step)

    def places(self, rank: int, step: int) -> Ints:
        dealt = np.arange(*self._span(rank, step))
        span = self._offsets.searchsorted(dealt, "right") - 1
        return self._starts[span] + dealt - self._offsets[span]

    def _left_after(self, steps: int) -> tuple[Ints, Ints]:
        lanes = self.division.lanes
        left = [(self._dealt, self._total)]
        for rank in range(self.division.world_size):
            for step in range(steps, min(steps + lanes, self.steps)):
                last = step + (self.steps - 1 - step) // lanes * lanes
                left.append((self._span(rank, step)[0], self._span(rank, last)[1]))
        lows, highs = np.array(sorted(span for span in left if span[0] < span[1]), np.int64).reshape(-1, 2).T
        # Cut them where the spans that were dealt are cut, so that each part maps back in one piece.
        cuts = np.unique(np.concatenate([lows, highs, self._offsets]))
        inside = lows.searchsorted(cuts[:-1], "right") > highs.searchsorted(cuts[:-1], "right")
        firsts, sizes = cuts[:-1][inside], np.diff(cuts)[inside]
        span = self._offsets.searchsorted(firsts, "right") - 1
        starts = self._starts[span] + firsts - self._offsets[span]
        return starts, starts + sizes
