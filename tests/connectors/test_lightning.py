"""`Loader` with Lightning: a fit from any checkpoint gives the batches of an unbroken one."""

import logging

import pytest

from aiodata import Dataset, InvalidArgumentError
from aiodata.connectors.torch import Loader

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::Warning:lightning")]

HOOKS = ["on_train_epoch_start", "on_train_batch_end", "on_validation_end", "on_train_epoch_end"]


class Model(lightning.LightningModule):
    """It notes its batches, and saves a checkpoint in each of the `hooks`."""

    def __init__(self, folder=None, hooks=()):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.batches, self.checkpoints = [], []
        for hook in hooks:
            setattr(self, hook, lambda *_, hook=hook: self.save(folder, hook))

    def save(self, folder, hook):
        path = folder / f"{hook}-{len(self.batches)}.ckpt"
        self.trainer.save_checkpoint(path)
        self.checkpoints.append((path, len(self.batches)))

    def training_step(self, batch):
        self.batches.append(batch.tolist())
        return (self.weight - batch).square().mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(model, loader, checkpoint=None, validation=None, **options):
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    options = {"max_epochs": 3, "limit_val_batches": int(bool(validation)), **options}
    trainer = lightning.Trainer(
        accelerator="cpu", num_sanity_val_steps=0, **dict.fromkeys(quiet, False), **options
    )
    trainer.fit(model, loader, validation, ckpt_path=checkpoint)
    return model


def batches(sized):
    rows = Dataset.range(6).shuffle(6, seed=0)
    return (rows if sized else rows.filter(lambda _: True)).batch(2)


def loader(sized, **options):
    return Loader(batches(sized), lookahead=0 if sized else 1, **options)


def unbroken():
    return [batch.tolist() for epoch in range(3) for batch in batches(True).open(epoch=epoch)]


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
@pytest.mark.parametrize("limit", [{}, {"max_epochs": -1, "max_steps": 9}], ids=["epochs", "steps"])
@pytest.mark.parametrize("validates", [True, False], ids=["validation", "no validation"])
def test_a_fit_goes_on_from_every_checkpoint(sized, limit, validates, tmp_path):
    options = {**limit, "validation": Loader(batches(False)) if validates else None}
    first = fit(Model(tmp_path, HOOKS), loader(sized, overlap_epochs=validates), **options)
    assert first.batches == unbroken()
    for path, steps in first.checkpoints:
        if steps in (3, 4):
            seen = first.batches[:steps] + fit(Model(), loader(sized), path, **options).batches
            # From there, Lightning ends its first epoch early, and so has fewer steps.
            is_shorter = "epoch_start" in path.name and not limit
            assert seen == unbroken()[: max(6, len(seen)) if is_shorter else None], path.name


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
@pytest.mark.parametrize("steps", [2, 3, 4])
def test_a_fit_that_max_steps_has_ended_goes_on(sized, steps, tmp_path):
    first = fit(Model(), loader(sized), max_epochs=-1, max_steps=steps)
    first.trainer.save_checkpoint(tmp_path / "last.ckpt")
    rest = fit(Model(), loader(sized), tmp_path / "last.ckpt", max_epochs=-1, max_steps=9)
    assert first.batches + rest.batches == unbroken()


def test_the_batch_that_lightning_reads_ahead_cannot_be_lost_in_silence():
    with pytest.raises(InvalidArgumentError, match="lookahead=1"):
        fit(Model(), Loader(batches(sized=False)))


def test_a_needless_lookahead_repeats_nothing(tmp_path):
    first = fit(Model(tmp_path, ["on_train_batch_end"]), Loader(batches(True), lookahead=1))
    rest = fit(Model(), Loader(batches(True), lookahead=1), first.checkpoints[3][0])
    assert first.batches[:4] + rest.batches == unbroken()
