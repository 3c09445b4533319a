"""Passes over batches that move on to the next epoch by themselves."""

from typing import Any

from beam_shards.reader.readable import Batches


class Epochs:
    """The position of a loader, counted in the batches that were handed to the training loop."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        self._just_restored = False

    def set_epoch(self, epoch: int) -> None:
        # A training loop names the epoch before each pass, also before the one that it resumes.
        if not (self._just_restored and epoch == self.batches.epoch):
            self.batches.set_epoch(epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches.load_state_dict(state)
        self._just_restored = True

    def begin_pass(self) -> None:
        """A pass that was broken off counts as an epoch, unless it was just a look at the first batch.

        One rank alone may take such a look, and must not get ahead of the others by it.
        """
        batches = self.batches
        if batches.step - batches.first_step > 1 or batches.first_step < batches.step == batches.steps:
            self.end_pass()
        batches.step = batches.first_step

    def end_pass(self) -> None:
        self.batches.set_epoch(self.batches.epoch + 1)
        self._just_restored = False
