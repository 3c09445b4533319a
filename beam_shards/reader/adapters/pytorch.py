"""A `DataLoader` whose workers make whole batches, as the main process tells them to."""

import copy
import gc
import inspect
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_shards.errors import UsageError, choices, import_extra
from beam_shards.reader.adapters.epochs import Epochs
from beam_shards.reader.readable import Batches, BatchOptions, Readable

torch = import_extra("torch", "torch")

# A forked worker must not collect its parent's garbage: a tf.data iterator in it would wait for ever for its threads.
os.register_at_fork(after_in_child=gc.freeze)

_OURS = {"self", "dataset", "sampler", "batch_sampler", "collate_fn", "drop_last", "in_order"}
_RENAMED = {"drop_last": "drop_remainder", "collate_fn": "collate"}


class _Feed:
    """The loader's dataset. An index is the state at the start of a pass, and a step.

    So even persistent workers learn each epoch. A worker gets every n-th step, and reads on ahead.
    """

    def __init__(self, batches: Batches) -> None:
        self._batches = copy.copy(batches)
        self._expected: tuple[str, int] | None = None
        self._running: Iterator[Any] = iter(())
        self._reported = 0

    def __len__(self) -> int:
        return len(self._batches.dataset)  # type: ignore[arg-type]

    def __getitem__(self, index: tuple[str, int]) -> tuple[bool, Any, list[Any]]:
        """Return whether the step exists, its batch, and what was newly skipped."""
        (state, step), batches = index, self._batches
        worker = torch.utils.data.get_worker_info()
        stride = worker.num_workers if worker else 1
        if index != self._expected:
            batches.load_state_dict(json.loads(state))
            self._running = batches.take(step, stride, threads=worker is None)
        self._expected = None
        batch = next(self._running, self)
        self._expected = state, step + stride
        skipped = batches.dataset.skipped[self._reported :] if batches.dataset.on_damage else []
        self._reported += len(skipped)
        if batch is self or batch is None:
            return batch is None, None, skipped
        return True, batch if batches.options.collate else _to_tensors(batch), skipped


def _to_tensors(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _to_tensors(value) for name, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_to_tensors, batch))
    if isinstance(batch, np.ndarray):
        return torch.from_numpy(batch.view(np.int64) if batch.dtype.kind == "M" else batch)
    return batch


def _as_it_is(item: Any) -> Any:
    return item


class _Steps:
    """The loader's sampler."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[tuple[str, int]]:
        batches = self._batches
        steps = itertools.count(batches.step) if batches.steps is None else range(batches.step, batches.steps)
        return zip(itertools.repeat(json.dumps(batches.state_dict())), steps)

    def __len__(self) -> int:
        return len(self._batches)


def _find_rank() -> dict[str, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {"rank": torch.distributed.get_rank(), "world_size": torch.distributed.get_world_size()}
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # Under torchrun, before the group is made.
        return {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    return {}


class Loader(torch.utils.data.DataLoader):  # type: ignore[misc, name-defined]
    """Each pass is the next epoch, unless `set_epoch` or `load_state_dict` says otherwise."""

    def __init__(self, dataset: Readable, batch_size: int, given: dict[str, Any]) -> None:
        theirs = inspect.signature(torch.utils.data.DataLoader.__init__).parameters.keys() - _OURS
        for name in given.keys() - theirs - {*BatchOptions.names()}:
            advice = f"write {_RENAMED[name]}" if name in _RENAMED else choices(name, [*BatchOptions.names(), *theirs])
            raise UsageError(f"to_torch has no option {name!r}; {advice}")
        options = {name: value for name, value in given.items() if name in BatchOptions.names()}
        batches = dataset.make_batches(
            BatchOptions.of(batch_size, _find_rank() | options), max(given.get("num_workers", 0), 1)
        )
        self._epochs = Epochs(batches)
        arguments = {name: value for name, value in given.items() if name not in options}
        super().__init__(_Feed(batches), None, sampler=_Steps(batches), collate_fn=_as_it_is, **arguments)

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batches handed out so far, whatever the workers have prefetched."""
        return self._epochs.batches.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epochs.load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        self._epochs.begin_pass()
        batches, ended = self._epochs.batches, 0
        for exists, batch, skipped in super().__iter__():
            batches.dataset.note_skipped(skipped)
            batches.step += 1
            ended = 0 if exists else ended + 1
            if ended == batches.lanes:  # Every worker's stream has run dry.
                break
            if batch is not None:
                yield batch
        self._epochs.end_pass()
