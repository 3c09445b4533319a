import torch
import transformers

from tests.trainers.programs import common

_, RANK, RANKS = common.arguments()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.steps = torch.nn.Linear(1, 1), []

    def forward(self, n, noise, **others):
        self.steps.append(common.seen({"n": n, "noise": noise}))
        return {"loss": self.layer(n.float()[:, None]).sum()}


class WithOurLoader(transformers.Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(common.loader(self.args.dataloader_num_workers))


def train(kind, workers, folder, checkpoint=None, **saving):
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        num_train_epochs=common.EPOCHS,
        per_device_train_batch_size=common.GLOBAL_BATCH // RANKS,
        dataloader_num_workers=workers,
        dataloader_persistent_workers=workers > 0,
        report_to="none",
        disable_tqdm=True,
        **(saving or {"save_strategy": "no"}),
    )
    model, dataset = Model(), common.dataset()
    kind(model, arguments, train_dataset=dataset, callbacks=[PinsEpoch(dataset)]).train(checkpoint)
    return model.steps


class PinsEpoch(transformers.TrainerCallback):
    def __init__(self, dataset):
        self.dataset = dataset

    def on_epoch_begin(self, args, state, control, **others):
        self.dataset.set_epoch(int(state.epoch))


def experiment(kind, workers):
    folder = f"{kind.__name__}-{workers}"
    whole = train(kind, workers, f"{folder}-False", save_steps=1)
    assert train(kind, workers, f"{folder}-True", save_strategy="epoch") == whole
    resumed = [(step, train(kind, workers, folder, f"{folder}-{end}/checkpoint-{step}")) for step, end in common.STOPS]
    return {"whole": whole, "resumed": resumed}


common.report(
    {
        **{f"{workers} workers": experiment(WithOurLoader, workers) for workers in (0, 2)},
        **{f"their sampler, {workers} workers": experiment(transformers.Trainer, workers) for workers in (0, 2)},
    }
)
