"""The `Trainer` of Hugging Face, with `TrainerMixin` and with `as_iterable_dataset`."""

import json

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata.connectors.torch import Loader, as_iterable_dataset
from aiodata.connectors.transformers import TrainerMixin, causal_lm_inputs

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

DOCUMENTS = [[1 + (7 * n + k * k) % 60 for k in range(2 + n % 5)] for n in range(20)]


class Trainer(TrainerMixin, transformers.Trainer):
    pass


def llama(**options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=64, num_hidden_layers=1, initializer_range=0.5, **sizes, **options
    )
    return transformers.LlamaForCausalLM(config)


def make(folder, rows, mixin=True, extras=(), **options):
    """A trainer, whose `seen` has the step and the tokens of each call of its model."""
    options = {"per_device_train_batch_size": 2, "save_steps": 1, **options}
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(str(folder), **quiet, **options)
    kind, rows = (Trainer, rows) if mixin else (transformers.Trainer, as_iterable_dataset(rows))
    trainer = kind(llama(), arguments, train_dataset=rows, **dict(extras))
    trainer.seen = []

    def note(model, _, inputs):
        trainer.seen.append((trainer.state.global_step, inputs["input_ids"].tolist()))

    trainer.model.register_forward_pre_hook(note, with_kwargs=True)
    return trainer


def train(folder, rows, step=None, **options):
    trainer = make(folder, rows, **options)
    trainer.train(resume_from_checkpoint=step and str(folder / f"checkpoint-{step}"))
    return trainer


def packed(seed=0):
    """Ten rows, and no length."""
    return Dataset.from_iterable(DOCUMENTS).pack(8).shuffle(10, seed)


def plain(seed=0):
    rows = Dataset.range(10).shuffle(10, seed)
    return rows.map(lambda n: {"input_ids": [n, n + 1], "labels": [n, n + 1]})


def unpacked_loss(model):
    documents = [torch.tensor([document]) for document in DOCUMENTS]
    losses = [model(ids, labels=ids).loss.item() for ids in documents]
    return np.average(losses, weights=[len(document) - 1 for document in DOCUMENTS])


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_packed_loss_is_the_unpacked_one(attention):
    model = llama(attn_implementation=attention)
    rows = Dataset.from_iterable(DOCUMENTS).pack(13, keep_whole=True).batch(99)
    [inputs] = Loader(rows.map(causal_lm_inputs))
    assert model(**inputs).loss.item() == pytest.approx(unpacked_loss(model), rel=1e-5)
    del inputs["position_ids"]
    assert model(**inputs).loss.item() != pytest.approx(unpacked_loss(model), rel=1e-3)


def test_the_lengths_are_those_of_the_librarys_own_collator():
    documents = [{"input_ids": ids, "labels": [-100, -100, *ids[2:]]} for ids in DOCUMENTS]
    flatten = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    [inputs] = Loader(Dataset.from_iterable(documents).pack(80).batch(1).map(causal_lm_inputs))
    for key, expected in flatten(documents).items():
        torch.testing.assert_close(inputs[key], expected)
    with pytest.raises(ad.InvalidArgumentError, match="batch of packed rows"):
        causal_lm_inputs(next(iter(packed())))


@pytest.mark.parametrize("mixin", [True, False], ids=["mixin", "iterable"])
def test_a_trainer_has_the_unpacked_loss(mixin, tmp_path):
    rows = Dataset.from_iterable(DOCUMENTS).pack(13, keep_whole=True)
    sizes = {"per_device_train_batch_size": 99, "per_device_eval_batch_size": 99}
    trainer = make(tmp_path, rows, mixin, max_steps=1, **sizes)
    evaluated = trainer.evaluate(rows if mixin else as_iterable_dataset(rows))["eval_loss"]
    expected = pytest.approx(unpacked_loss(llama()), rel=1e-5)
    assert evaluated == expected and trainer.train().training_loss == expected


@pytest.mark.parametrize("mixin", [True, False], ids=["mixin", "iterable"])
@pytest.mark.parametrize(
    ("rows", "accumulation", "seed"), [(plain, 2, None), (packed, 1, 0), (packed, 2, None)]
)
def test_a_trainer_resumes_in_any_epoch(mixin, rows, accumulation, seed, tmp_path):
    """An epoch is 5 batches. Each resumed run writes the checkpoint from which the next starts."""
    options = {"mixin": mixin, "max_steps": 12, "gradient_accumulation_steps": accumulation}
    unbroken = train(tmp_path, rows(seed), **options)
    tokens = [batch for _, batch in unbroken.seen]
    assert tokens[:5] != tokens[5:10] and len({str(r) for b in tokens[5:10] for r in b}) == 10
    for step in 3, 5, 7, 11:
        resumed = train(tmp_path, rows(seed), step, **options)
        assert resumed.seen == [call for call in unbroken.seen if call[0] >= step], step
        assert torch.equal(resumed.model.lm_head.weight, unbroken.model.lm_head.weight)


def test_an_iterable_dataset_resumes_with_workers(tmp_path):
    options = {"mixin": False, "max_steps": 9, "dataloader_num_workers": 2}
    unbroken = train(tmp_path, packed(), **options)
    assert train(tmp_path, packed(), 7, **options).seen == unbroken.seen[7:]


def test_a_resume_reads_nothing_again(tmp_path):
    read = []
    rows = Dataset.range(40).map(lambda n: read.append(n) or {"input_ids": [n], "labels": [n]})
    train(tmp_path, rows, max_steps=12, save_steps=10)
    read.clear()
    train(tmp_path, rows, 10, max_steps=12)
    assert min(read) == 20


def test_a_checkpoint_in_the_middle_of_a_step_loses_no_batch(tmp_path):
    """`enable_jit_checkpoint` saves there, after a signal."""

    class Signalled(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == 2:
                first._save_checkpoint(first.model, None)

    options = {"max_steps": 5, "save_steps": 99, "gradient_accumulation_steps": 2}
    first = make(tmp_path, packed(), extras={"callbacks": [Signalled()]}, **options)
    first.train()
    assert train(tmp_path, packed(), 2, **options).seen == first.seen[4:]


def test_a_checkpoint_with_no_place_in_the_data_is_refused(tmp_path):
    train(tmp_path, packed(), mixin=False, max_steps=8, save_steps=7)
    path = tmp_path / "checkpoint-7" / "trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["aiodata.epoch"]
    path.write_text(json.dumps(state))
    for mixin in True, False:
        options = {"mixin": mixin, "max_steps": 8, "save_steps": 99}
        with pytest.raises(ad.StateError, match="ignore_data_skip=True"):
            train(tmp_path, packed(), 7, **options)
        assert len(train(tmp_path, packed(), 7, ignore_data_skip=True, **options).seen) == 1


def test_packed_rows_that_a_model_would_mix_up_are_refused(tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match="TrainerMixin"):
        train(tmp_path, packed(), mixin=False, max_steps=1, use_cache=True)
    assert len(train(tmp_path, packed(), max_steps=1, use_cache=True).seen) == 1

    trainer = make(tmp_path, packed(), max_steps=1)
    trainer.model.can_generate = lambda: False
    with pytest.raises(ad.InvalidArgumentError, match="data_collator of your own"):
        trainer.train()

    def collate(rows):
        return causal_lm_inputs(transformers.default_data_collator(rows, "np"))

    trainer.data_collator = lambda rows: next(iter(Loader(Dataset.from_iterable([collate(rows)]))))
    assert trainer.train().global_step == 1
