from accelerate import Accelerator, DataLoaderConfiguration

from tests.trainers.programs import common

early = [common.loader(0)]  # Made before the process group.


def train_and_skip(workers, first_epoch=0, skipped=0, **options):
    accelerator, steps = Accelerator(cpu=True), []
    loader = accelerator.prepare(early.pop() if early else common.loader(workers, **options))
    assert len(loader) == common.EPOCH_STEPS
    for epoch in range(first_epoch, common.EPOCHS):
        loader.set_epoch(epoch)
        for batch in accelerator.skip_first_batches(loader, skipped) if epoch == first_epoch else loader:
            steps.append(common.seen(batch))
    return steps


def place(step, ended):
    epoch = (step - (not ended)) // common.EPOCH_STEPS
    return epoch, step - epoch * common.EPOCH_STEPS


def by_skipping(workers, **options):
    whole = train_and_skip(workers, **options)
    resumed = [(stop[0], train_and_skip(workers, *place(*stop), **options)) for stop in common.STOPS]
    return {"whole": whole, "resumed": resumed}


def train_stateful(workers, stop=None):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    loader, steps, states = accelerator.prepare(common.loader(workers)), [], {}
    if stop:
        loader.load_state_dict(stop["state"])
    for epoch in range(stop["epoch"] if stop else 0, common.EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            steps.append(common.seen(batch))
            # At an epoch's last step Accelerate's state already stands for the start of the next.
            states[len(steps)] = {"state": loader.state_dict(), "epoch": epoch + loader.end_of_dataloader}
    return steps, states


def by_state(workers):
    whole, states = train_stateful(workers)
    return {"whole": whole, "resumed": [(step, train_stateful(workers, states[step])[0]) for step in (2, 5, 8)]}


common.report(
    {
        **{f"{workers} workers, skipping": by_skipping(workers) for workers in (0, 2)},
        "persistent workers": by_skipping(2, persistent_workers=True),
        **{f"{workers} workers, stateful": by_state(workers) for workers in (0, 2)},
    }
)
