"""What an iterable dataset does for a plain `Trainer` of Transformers, which knows none of it."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.connectors.torch._callers import nearest_caller
from aiodata.connectors.torch._packed import has_causal_model, is_packed, with_boundaries

_TRAINING, _EVALUATING = "Trainer._run_epoch", "Trainer.evaluation_loop"
_KEY = "aiodata.epoch"  # in `trainer_state.json`
_REMEDY = "pass the Dataset itself to a Trainer with aiodata.connectors.transformers.TrainerMixin"


def follow_trainer(
    iterable: Any, dataset: Dataset[Any], epoch: int
) -> tuple[int, Callable[[Any], Any] | None]:
    """The epoch that a caller of `set_epoch(epoch)` means, and what to apply to its examples."""
    name, variables = nearest_caller(_TRAINING, _EVALUATING)
    if name is None:
        return epoch, None
    trainer = variables["self"]
    if name == _TRAINING and trainer.train_dataset is iterable:
        epoch = _note_epoch(trainer, dataset, variables, hasattr(iterable, "__len__"))
    return epoch, _converter(trainer)


def _note_epoch(trainer: Any, dataset: Dataset[Any], run: dict[str, Any], has_length: bool) -> int:
    """Keep in the checkpoint at which step the epoch began, and with which drawn seeds.

    A `Trainer` resumes by reading an epoch again. With no length, it takes all of its steps for
    those of the first epoch, and would then start the second from its beginning.
    """
    step, notes = trainer.state.global_step, trainer.state.stateful_callbacks
    note = notes.get(_KEY)
    resumes = run["resume_from_checkpoint"] and run["epoch"] == run["epochs_trained"]
    if resumes and note and note["state"] and not trainer.args.ignore_data_skip:
        dataset.open(state=note["state"]).close()
    if run["steps_trained_in_current_epoch"] and resumes and not has_length:
        if note is None and trainer.state.epoch > 1:
            raise StateError(
                "the checkpoint does not say where its epoch began: pass ignore_data_skip=True"
            )
        note = notes[_KEY] = note or _note(dataset, 0, 0)
        batches = (step - note["step"]) * trainer.args.gradient_accumulation_steps
        run["train_dataloader"].skip_batches = batches
    elif has_length or note is None:
        note = notes[_KEY] = _note(dataset, run["epoch"], step)
    elif note["step"] != step:
        note = notes[_KEY] = _note(dataset, note["epoch"] + 1, step)
    return int(note["epoch"])


def _note(dataset: Dataset[Any], epoch: int, step: int) -> dict[str, Any]:
    note: dict[str, Any] = {"epoch": epoch, "step": step, "state": None}
    with dataset.open(epoch=epoch) as stream, suppress(StateError):
        note["state"] = stream.state()
    return note


def _converter(trainer: Any) -> Callable[[Any], Any] | None:
    """A `Trainer` drops the keys that its model does not name, such as those that `pack` adds."""
    if getattr(trainer, "_takes_packed_rows", False) or not trainer.args.remove_unused_columns:
        return None
    is_causal, config = has_causal_model(trainer), getattr(trainer.model, "config", None)
    if {"segment_ids", "positions"} & {*trainer._signature_columns}:
        return None
    # Models find the documents from `position_ids`, but only with no mask and no cache. Flash
    # attention does not in a batch of several rows.
    finds_documents = (
        is_causal
        and getattr(trainer.data_collator, "__name__", "") == "default_data_collator"
        and not getattr(config, "use_cache", False)
        and "flash" not in str(getattr(config, "_attn_implementation", ""))
    )
    return functools.partial(_converted, finds_documents)


def _converted(finds_documents: bool, example: Any) -> Any:
    if not is_packed(example):
        return example
    if not finds_documents:
        raise InvalidArgumentError(
            f"this Trainer would let the documents of a packed row attend to one another: {_REMEDY}"
            ". To handle segment_ids in your own collator, pass remove_unused_columns=False"
        )
    return with_boundaries(example)
