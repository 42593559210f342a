"""`as_iterable_dataset` with the `Trainer` of Hugging Face."""

import pytest

from aiodata import Dataset
from aiodata.connectors.torch import as_iterable_dataset

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def train(folder, sized, workers, checkpoint=None):
    torch, transformers = map(pytest.importorskip, ["torch", "transformers"])
    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.append(x.tolist())
            return {"loss": super().forward(x.float()[:, None]).square().mean()}

    rows = Dataset.range(8).shuffle(8, seed=0).map(lambda x: {"x": x})
    arguments = transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=2,
        dataloader_num_workers=workers,
        **({"num_train_epochs": 3} if sized else {"max_steps": 12}),
        save_steps=2,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    dataset = as_iterable_dataset(rows if sized else rows.filter(bool).repeat())
    trainer = transformers.Trainer(Model(1, 1), arguments, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=checkpoint and str(folder / f"checkpoint-{checkpoint}"))
    return seen


@pytest.mark.parametrize(("sized", "workers"), [(True, 0), (False, 0), (True, 2)])
def test_a_trainer_resumes_in_mid_epoch_and_at_an_end(sized, workers, tmp_path):
    unbroken = train(tmp_path, sized, workers)
    assert len(unbroken) == 12 and unbroken[:4] != unbroken[4:8]
    assert sorted(x for batch in unbroken for x in batch) == sorted([*range(8)] * 3)
    for steps in 4, 6:
        assert train(tmp_path, sized, workers, steps) == unbroken[steps:]
