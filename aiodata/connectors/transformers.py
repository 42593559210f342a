"""Feeding Transformers: packed rows for a causal model, and a `Trainer` that resumes."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.connectors.torch import Loader, as_iterable_dataset
from aiodata.connectors.torch._packed import has_causal_model, is_packed, with_boundaries
from aiodata.connectors.torch._ranks import Ranks
from aiodata.connectors.torch._tensors import import_torch, mover

__all__ = ["TrainerMixin", "causal_lm_inputs"]

_KEY = "aiodata.loader"  # in `trainer_state.json`
_PACKED = "aiodata.packed"  # the key that marks a batch of packed rows


def causal_lm_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with which a causal model treats each document of packed rows by itself.

    They are `input_ids`, `position_ids`, `labels` that are -100 in padding and at each document's
    first token, the lengths that flash attention needs, `seq_idx` and `use_cache=False`.

    Args:
        batch: A batch of the rows of `Dataset.pack`. Its `labels`, which are not shifted, are by
            default its `input_ids`.

    Raises:
        InvalidArgumentError: If it is no such batch.

    Examples:
        >>> rows = Dataset.from_iterable([[7, 8], [4, 5, 6]]).pack(6)
        >>> [inputs] = rows.batch(1).map(causal_lm_inputs)
        >>> inputs["labels"].tolist(), inputs["cu_seq_lens_q"].tolist()
        ([[-100, 8, -100, 5, 6, -100]], [0, 2, 5, 6])
    """
    if not is_packed(batch) or np.ndim(batch["input_ids"]) != 2:
        raise InvalidArgumentError(
            f"expected a batch of packed rows, as from pack(length).batch(size), not {batch!r:.80}"
        )
    inputs = with_boundaries(batch)
    return inputs | _attention_arguments(inputs["position_ids"])


def _attention_arguments(position_ids: Any) -> dict[str, Any]:
    """Flash attention joins the rows of a batch. Other kinds see no packing if there is a cache."""
    positions = np.asarray(position_ids)
    starts = positions == 0
    bounds = np.append(np.flatnonzero(starts), starts.size).astype(np.int32)
    return {
        **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], bounds),
        **dict.fromkeys(["max_length_q", "max_length_k"], int(positions.max()) + 1),
        "seq_idx": np.cumsum(starts, axis=-1, dtype=np.int32) - 1,  # for state-space layers
        "use_cache": False,
    }


class TrainerMixin:
    """Lets a `Trainer` take a `Dataset` of examples, and resume from its state.

    It gives each rank its part, batches, and keeps the state in `trainer_state.json`. The rows of
    `pack` go to the model as `causal_lm_inputs` gives them, unless you wrote the `data_collator`.

    Args:
        *args: Those of the `Trainer`. Its datasets have no `batch` and no shard.
        **kwargs: Those of the `Trainer` too.
        num_partitions: That of `Dataset.data_parallel`. By default it is the number of ranks. To
            resume on another number, give a multiple of both that divides the global batch size.
        allow: What may differ from the pipeline that saved a checkpoint, as in `Dataset.open`.

    Raises:
        InvalidArgumentError: In `train`, if the dataset is already one rank's part.
        StateError: In `train`, if the checkpoint has no state of this pipeline.

    Examples:
        >>> class Trainer(TrainerMixin, transformers.Trainer): ...  # doctest: +SKIP
        >>> Trainer(model, arguments, train_dataset=documents.pack(2048)).train()  # doctest: +SKIP
    """

    _takes_packed_rows = True  # so `as_iterable_dataset` leaves them as they are

    def __init__(
        self,
        *args: Any,
        num_partitions: int | None = None,
        allow: Collection[str] = (),
        **kwargs: Any,
    ) -> None:
        self._num_partitions, self._allow = num_partitions, allow
        self._batches: _Batches | None = None
        super().__init__(*args, **kwargs)

    def get_train_dataloader(self: Any) -> Any:
        """A loader of this rank's batches. The `Trainer` calls it."""
        if not isinstance(self.train_dataset, Dataset):
            return _base(self).get_train_dataloader()
        self._batches = _Batches(self)
        return self._batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The same loader, which skips nothing, since it has its state. The `Trainer` calls it.

        Args:
            dataloader, num_batches: As in the `Trainer`.
        """
        if isinstance(dataloader, _Batches):
            return dataloader
        return _base(self).get_resumed_dataloader(dataloader, num_batches)

    def _validate_args(self: Any) -> None:
        """A `Dataset` has no `len()`. If its loader has none either, `train` needs `max_steps`."""
        dataset = self.train_dataset
        if isinstance(dataset, Dataset):
            self.train_dataset = None
        _base(self)._validate_args()
        self.train_dataset = dataset

    def _get_dataloader(self: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """For evaluation. Rank 0 reads, and Accelerate divides each batch among the ranks."""
        if isinstance(dataset, Dataset):
            dataset = as_iterable_dataset(dataset)
        return _base(self)._get_dataloader(dataset, *args, **kwargs)

    def _get_collator_with_removed_columns(self: Any, collator: Any, *args: Any, **kw: Any) -> Any:
        plain = _base(self)._get_collator_with_removed_columns(collator, *args, **kw)
        return _Collator(collator, plain, has_causal_model(self))

    def _prepare_inputs(self: Any, inputs: Any) -> Any:
        if _PACKED in inputs:  # only now is it this rank's own batch
            inputs = {key: value for key, value in inputs.items() if key != _PACKED}
            inputs |= mover(None)(_attention_arguments(inputs["position_ids"].cpu()))
        return _base(self)._prepare_inputs(inputs)

    def _save_checkpoint(self: Any, *args: Any, **kwargs: Any) -> None:
        if self._batches:
            self.state.stateful_callbacks[_KEY] = self._batches.state_dict()
        _base(self)._save_checkpoint(*args, **kwargs)


def _base(trainer: Any) -> Any:
    return super(TrainerMixin, trainer)


class _Collator:
    """Packed rows skip the collators of Transformers, which would give them an attention mask."""

    def __init__(self, collator: Any, with_removed_columns: Any, is_causal: bool) -> None:
        self._collator, self._plain, self._is_causal = collator, with_removed_columns, is_causal

    def __call__(self, examples: list[Any]) -> Any:
        if not is_packed(examples[0]):
            return self._plain(examples)
        if not getattr(self._collator, "__module__", "").startswith(("transformers.", "trl.")):
            return self._collator(examples)
        if not self._is_causal or getattr(self._collator, "mlm", False):
            raise InvalidArgumentError(
                "only a causal model that takes position_ids tells the documents of a packed row "
                "apart: pass a data_collator of your own, which makes a mask from segment_ids"
            )
        rows = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
        return mover(None)({**with_boundaries(rows), _PACKED: np.ones(len(examples), np.int64)})


class _Example:
    """Keeps `batch` from stacking examples, which is the collator's job."""

    def __init__(self, *parts: Any) -> None:
        self.value = parts[0] if len(parts) == 1 else parts


class _Batches(Loader):
    """The training loader. It collates on the training thread, whose random state is saved."""

    def __init__(self, trainer: Any) -> None:
        ranks, rank, group = _data_parallel_ranks(trainer)
        examples = trainer.train_dataset
        _check_is_whole(examples, trainer.args.ddp_timeout)
        if trainer.args.world_size > 1 or trainer._num_partitions:
            partitions = trainer._num_partitions or ranks
            examples = examples.data_parallel(ranks, rank, num_partitions=partitions)
        drops = trainer.args.dataloader_drop_last
        super().__init__(
            examples.map(_Example).batch(trainer._train_batch_size, drops),
            uneven="stop",
            group=group,
            allow=trainer._allow,
            timeout=trainer.args.ddp_timeout,
        )
        self._trainer, self._has_begun = trainer, False
        self._step, self._given_before_step = -1, 0

    def __iter__(self) -> Iterator[Any]:
        trainer = self._trainer
        if not self._has_begun and trainer.state.global_step and not trainer.args.ignore_data_skip:
            if _KEY not in trainer.state.stateful_callbacks:
                raise StateError(
                    "the checkpoint was saved with no TrainerMixin, so it does not say where the "
                    "data had got to: pass ignore_data_skip=True to start that anew"
                )
            self.load_state_dict(trainer.state.stateful_callbacks[_KEY])
        self._has_begun = True
        collate = trainer._get_collator_with_removed_columns(trainer.data_collator, "Training")
        for examples in super().__iter__():
            if self._step != trainer.state.global_step:
                self._step, self._given_before_step = trainer.state.global_step, self._given - 1
            yield collate([example.value for example in examples])

    @property
    def _caller_reads_ahead(self) -> bool:
        return True

    def _unused(self) -> int:
        """Those of a step that is under way, as when a signal asks for a checkpoint."""
        is_under_way = self._step == self._trainer.state.global_step
        return self._given - self._given_before_step if is_under_way else 0


def _data_parallel_ranks(trainer: Any) -> tuple[int, int, Any]:
    """How many ranks divide the data, which of them this is, and their process group."""
    world, index = trainer.args.world_size, trainer.args.process_index
    # Neighbouring ranks share a batch, as in the device meshes of Accelerate.
    sharing = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size()
    if sharing == 1:
        return world, index, None
    groups = [list(range(first, world, sharing)) for first in range(sharing)]
    group, _ = import_torch().distributed.new_subgroups_by_enumeration(groups, backend="gloo")
    return world // sharing, index // sharing, group


def _check_is_whole(examples: Dataset[Any], timeout: float) -> None:
    plan = []
    with examples.open(epoch=0) as stream, suppress(StateError):
        plan = stream.state()["plan"]
    if any(other != plan for other in Ranks(None, timeout).gather(plan)):
        raise InvalidArgumentError(
            "the ranks have different datasets, of which each would train on only a part: give "
            "all the same one, with no shard or data_parallel"
        )
