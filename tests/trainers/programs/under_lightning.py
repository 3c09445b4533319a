import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.trainers.programs import common

_, RANK, RANKS = common.arguments()


class Model(lightning.LightningModule):
    def __init__(self, workers):
        super().__init__()
        self.layer, self.workers, self.steps = torch.nn.Linear(1, 1), workers, []

    def training_step(self, batch, _):
        self.steps.append(common.seen(batch))
        return self.layer(batch["n"].float()[:, None]).sum()

    def validation_step(self, batch, _):
        assert len(batch["n"])

    def predict_step(self, batch, _):
        return common.seen(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)

    def train_dataloader(self):
        return common.loader(self.workers)


def trainer(**options):
    spread = {"strategy": "ddp", "devices": RANKS} if RANKS > 1 else {}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    length = {} if "max_steps" in options else {"max_epochs": common.EPOCHS}
    saves = "callbacks" in options
    return lightning.Trainer(accelerator="cpu", enable_checkpointing=saves, **spread, **quiet, **length, **options)


def experiment(name, workers, make_loader=lambda: None, validates=False, **options):
    def fit(checkpoint=None, **more):
        model, validation = Model(workers), common.loader(0) if validates else None
        trainer(**options, **more).fit(model, make_loader(), validation, ckpt_path=checkpoint)
        return model.steps

    each_step = ModelCheckpoint(name, "{step}-False", every_n_train_steps=1, save_top_k=-1)
    each_epoch = ModelCheckpoint(name, "{step}-True", every_n_epochs=1, save_top_k=-1)
    whole = fit(callbacks=[each_step, each_epoch])
    resumed = [(step, fit(f"{name}/step={step}-{ended}.ckpt")) for step, ended in common.STOPS]
    return name, {"whole": whole, "resumed": resumed}


def extended():
    """A run ends by `max_steps`, is saved when Lightning has dropped its iterator, and goes on with more steps."""
    total, resumed = common.EPOCHS * common.EPOCH_STEPS, []
    for stop in (1, 4, 5, 6):
        first = trainer(max_steps=stop)
        first.fit(Model(0))
        first.save_checkpoint(f"after-{stop}.ckpt")
        trainer(max_steps=total).fit(model := Model(0), ckpt_path=f"after-{stop}.ckpt")
        resumed.append((stop, model.steps))
    trainer(max_steps=total).fit(model := Model(0))
    return "extended", {"whole": model.steps, "resumed": resumed}


early = [common.loader(0)]  # Made before the process group.
experiments = [
    experiment("made early", 0, lambda: early.pop() if early else common.loader(0)),
    experiment("two workers", 2),
    experiment("persistent workers", 2, lambda: common.loader(2, persistent_workers=True)),
    experiment("reloaded", 0, reload_dataloaders_every_n_epochs=1),
    experiment("validated", 0, validates=True),
    experiment("validated twice an epoch", 0, validates=True, val_check_interval=2),
    experiment("counted in steps", 0, max_steps=common.EPOCHS * common.EPOCH_STEPS),
    experiment("counted in steps, validated", 0, validates=True, max_steps=common.EPOCHS * common.EPOCH_STEPS),
    extended(),
]
assert trainer().predict(Model(0), common.loader(0)) == experiments[0][1]["whole"][: common.EPOCH_STEPS]
common.report(dict(experiments))
