import lightning

from tests.trainers.programs import common

_, RANK, RANKS = common.arguments()
fabric = lightning.Fabric(accelerator="cpu", devices=RANKS, strategy="ddp" if RANKS > 1 else "auto")
early = [common.loader(0)]  # Made before the process group.
fabric.launch()


def train(workers, checkpoint=None):
    loader = fabric.setup_dataloaders(early.pop() if early else common.loader(workers))
    state, steps = {"loader": loader, "epoch": 0, "step": 0}, []
    if checkpoint:
        fabric.load(checkpoint, state)
    while state["epoch"] < common.EPOCHS:
        for batch in loader:
            steps.append(common.seen(batch))
            state["step"] += 1
            fabric.save(f"{state['step']}-False.ckpt", state)
        state["epoch"] += 1
        fabric.save(f"{state['step']}-True.ckpt", state)
    return steps


def experiment(workers):
    # Each run saves over the checkpoints after its own, so the later runs resume what was itself resumed.
    whole = train(workers)
    return {"whole": whole, "resumed": [(step, train(workers, f"{step}-{ended}.ckpt")) for step, ended in common.STOPS]}


common.report({f"{workers} workers": experiment(workers) for workers in (0, 2)})
