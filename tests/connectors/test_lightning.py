"""`Loader` with Lightning: a fit from any checkpoint goes on as an unbroken one does."""

import logging

import pytest

from aiodata import Dataset, StateError
from aiodata.connectors.torch import Loader

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::Warning:lightning")]

HOOKS = [
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_train_batch_end",
    "on_validation_end",
    "on_train_epoch_end",
]


class Model(lightning.LightningModule):
    """It notes its steps, and saves a checkpoint in the `hooks` after certain numbers of them."""

    def __init__(self, loader, folder=None, hooks=HOOKS, after=(), estimates_steps=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
        self.loader, self.estimates_steps = loader, estimates_steps
        self.steps, self.validated, self.checkpoints = [], [], []
        for hook in hooks:
            setattr(self, hook, lambda *_, hook=hook: self.save(folder, hook, after))

    @property
    def batches(self):
        return [batch for *_, batch in self.steps]

    def save(self, folder, hook, after):
        if len(self.steps) in after:
            self.checkpoints.append(folder / f"{hook}-{len(self.steps)}.ckpt")
            self.trainer.save_checkpoint(self.checkpoints[-1])

    def train_dataloader(self):
        return self.loader(self)

    def training_step(self, batch, index):
        batch = torch.cat(batch) if isinstance(batch, list) else batch
        self.steps.append((self.current_epoch, index, self.global_step, batch.tolist()))
        return (self.weight - batch).square().mean()

    def validation_step(self, batch):
        self.validated += [] if batch is None else batch.tolist()

    def configure_optimizers(self):
        if self.estimates_steps:  # as a schedule of the learning rate does
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(model, checkpoint=None, validation=None, **options):
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    options = {"max_epochs": 3, "limit_val_batches": float(bool(validation)), **options}
    trainer = lightning.Trainer(
        accelerator="cpu", num_sanity_val_steps=0, **dict.fromkeys(quiet, False), **options
    )
    trainer.fit(model, val_dataloaders=validation, ckpt_path=checkpoint)
    return model


def batches(sized, size=6, seed=0):
    rows = Dataset.range(size).shuffle(size, seed)
    return (rows if sized else rows.filter(lambda _: True)).batch(2)


def loader(sized, size=6, seed=0, **options):
    return lambda _: Loader(batches(sized, size, seed), **options)


def epochs(count, size=6):
    return [batch.tolist() for n in range(count) for batch in batches(True, size).open(epoch=n)]


def check_resumes(make_loader, folder, after=(3, 4), estimates_steps=False, **options):
    """Batches whose gradients no checkpoint holds are read again, so the weights are the proof."""
    first = fit(Model(make_loader, folder, HOOKS, after, estimates_steps), **options)
    assert first.checkpoints
    for path in first.checkpoints:
        rest = fit(Model(make_loader, estimates_steps=estimates_steps), path, **options)
        assert rest.steps == first.steps[-len(rest.steps) :], path.name
        assert rest.weight == first.weight, path.name
    return first


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
@pytest.mark.parametrize("limit", [{}, {"max_epochs": -1, "max_steps": 9}], ids=["epochs", "steps"])
@pytest.mark.parametrize("validates", [True, False], ids=["validation", "no validation"])
def test_a_fit_goes_on_from_every_checkpoint(sized, limit, validates, tmp_path):
    options = {**limit, "validation": Loader(batches(False)) if validates else None}
    first = check_resumes(loader(sized, overlap_epochs=validates), tmp_path, (0, 3, 4), **options)
    assert first.batches == epochs(3)


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 2, "val_check_interval": 1, "after": (1, 3, 5)},
        {"estimates_steps": True, "max_steps": 8},
        {"limit_train_batches": 2, "after": (1, 2)},
        {"reload_dataloaders_every_n_epochs": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_fit_goes_on_with_the_trainers_options(sized, options, tmp_path):
    validation = Loader(batches(True, 2)) if "val_check_interval" in options else None
    check_resumes(loader(sized), tmp_path, validation=validation, **options)


def test_seeds_that_were_drawn_come_back(tmp_path):
    check_resumes(loader(True, seed=None), tmp_path, (3,))


def test_a_lookahead_is_not_counted_twice(tmp_path):
    check_resumes(loader(True, lookahead=1), tmp_path, (1,), limit_train_batches=2)


@pytest.mark.parametrize("limit", [{}, {"max_steps": 99}], ids=["epochs", "steps"])
def test_each_epoch_may_have_another_pipeline(limit, tmp_path):
    def growing(model):
        return Loader(batches(True, 6 + 2 * model.current_epoch))

    check_resumes(growing, tmp_path, reload_dataloaders_every_n_epochs=1, **limit)


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
def test_the_shorter_of_two_loaders_is_read_again(sized, tmp_path):
    def both(_):
        return [Loader(batches(sized, 10)), Loader(batches(sized, 6, seed=1))]

    check_resumes(both, tmp_path, (3, 4, 5), max_epochs=2)


@pytest.mark.parametrize("reloads", [0, 1])
@pytest.mark.parametrize("filters", [False, True])
def test_an_endless_dataset_goes_on_through_the_epochs(filters, reloads, tmp_path):
    rows = Dataset.range(100).repeat()
    rows = (rows.filter(lambda _: True) if filters else rows).batch(1)
    options = {"limit_train_batches": 3, "reload_dataloaders_every_n_epochs": reloads}
    first = check_resumes(lambda _: Loader(rows), tmp_path, (3,), **options)
    assert first.batches == [[n] for n in range(9)]


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
@pytest.mark.parametrize("steps", [2, 3, 4])
def test_a_fit_that_max_steps_has_ended_goes_on(sized, steps, tmp_path):
    first = fit(Model(loader(sized)), max_steps=steps)
    first.trainer.save_checkpoint(tmp_path / "last.ckpt")
    rest = fit(Model(loader(sized)), tmp_path / "last.ckpt")
    assert first.steps + rest.steps == fit(Model(loader(sized))).steps


def test_a_second_fit_goes_on_with_an_endless_dataset():
    endless = Loader(Dataset.counter().batch(1))
    model = fit(Model(lambda _: endless), max_steps=2)
    model.trainer.fit_loop.epoch_loop.max_steps = 4
    model.trainer.fit(model)
    assert model.batches == [[0], [1], [2], [3]]


@pytest.mark.parametrize("hook", ["on_train_batch_start", "on_train_batch_end"])
def test_a_fit_that_is_resumed_after_every_step_is_unbroken(hook, tmp_path):
    steps, path = [], None
    for _ in range(8):
        model = fit(Model(loader(False), tmp_path, [hook], after=[1]), path)
        steps, [path, *_] = steps + model.steps[:1], model.checkpoints
    assert steps == fit(Model(loader(False))).steps[:8]


def test_a_wrapped_loader_loses_no_batch_in_silence(tmp_path):
    class Wrapper:
        def __init__(self, loader):
            self.loader, self.sampler = loader, loader.sampler
            self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

        def __iter__(self):
            return iter(self.loader)

    with pytest.raises(StateError, match="lookahead=1"):
        fit(Model(lambda _: Wrapper(Loader(batches(False))), tmp_path, after=[1]))

    def remedy(_):
        return Wrapper(Loader(batches(False), lookahead=1))

    first = fit(Model(remedy, tmp_path, ["on_train_batch_end", "on_train_epoch_end"], [1, 3]))
    for path, steps in zip(first.checkpoints, [1, 3, 3], strict=True):
        assert fit(Model(remedy), path).batches == epochs(3)[steps:], path.name


@pytest.mark.parametrize("sized", [True, False], ids=["length", "no length"])
def test_a_step_gets_the_records_of_its_own_batch(sized):
    traced, found = Loader(batches(sized), trace=True), []
    model = Model(lambda _: traced, hooks=())
    model.on_before_backward = lambda _: found.append([r["place"] for r in traced.records()])
    assert fit(model, accumulate_grad_batches=2).batches == found == epochs(3)
