"""All that a loader knows of Lightning's fit loop, which has no public interface.

Lightning counts epochs and batches by itself. From some checkpoints it loads no loader's state, or
goes on with counts at which an unbroken run never was. So a loader takes its place from those
counts, and first corrects them.
"""

from typing import Any, Self

from aiodata import StateError
from aiodata.connectors.torch._callers import nearest_caller
from aiodata.connectors.torch._epoch import State

_SETUP = "_FitLoop.setup_data"
_NEW_EPOCH = "_TrainingEpochLoop.on_run_start"
_CYCLE = "_MaxSizeCycle.__next__"  # the shorter of several loaders is read again within an epoch
_COUNTS = ("ready", "started", "processed", "completed")


def is_probing() -> bool:
    """Lightning calls `iter` once only to see that it can."""
    return nearest_caller("_check_dataloader_iterable")[0] is not None


def is_cycling() -> bool:
    return nearest_caller(_CYCLE, _SETUP, _NEW_EPOCH)[0] == _CYCLE


def on_set_epoch() -> bool:
    """Whether the caller is Lightning, which is about to begin an epoch. If so, prepare that."""
    loop = nearest_caller("_FitLoop.on_advance_start")[1].get("self")
    if _is_known(loop):
        Fit(loop).before_epoch()
    return loop is not None


def epoch_being_set_up() -> int | None:
    """For a loader inside another iterable. Lightning reads a batch before it calls `set_epoch`."""
    loop = nearest_caller(_SETUP)[1].get("self")
    return loop and int(loop.epoch_progress.current.processed)


def check_lookahead(lookahead: int) -> None:
    """For such a loader too, which cannot ask the loop how many of its batches were trained on."""
    loop = nearest_caller("_FitLoop.on_save_checkpoint")[1].get("self")
    if loop and len(getattr(loop._data_fetcher, "batches", ())) > lookahead:
        raise StateError(
            "the checkpoint would skip a batch that Lightning has read ahead: give Lightning the "
            "Loader itself, or pass lookahead=1 to it"
        )


class Fit:
    """The fit loop, as one of its training loaders sees it."""

    def __init__(self, loop: Any, index: int = 0) -> None:
        self._loop, self._index = loop, index
        self._epochs, self._batches = loop.epoch_progress, loop.epoch_loop.batch_progress

    @classmethod
    def starting(cls, loader: object) -> Self | None:
        """The loop that is starting an epoch of this loader, if one is."""
        name, variables = nearest_caller(_SETUP, _NEW_EPOCH)
        if name is None:
            return None
        loop = variables["self"].trainer.fit_loop
        if not _is_known(loop) or loader not in getattr(loop._combined_loader, "flattened", ()):
            return None
        if nearest_caller("_FitLoop.run")[0] is None:
            _set_up_again_after_a_restore(loop)
        stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
        return cls(loop, stateful.index(loader))

    @property
    def is_resuming(self) -> bool:
        return bool(self._loop.is_resuming)

    @property
    def reloads(self) -> bool:
        """Whether an epoch may have another loader than the one before it."""
        return bool(self._loop.trainer.reload_dataloaders_every_n_epochs)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        saved_at_last_batch = (
            self.is_resuming
            and self._epochs.current.started > self._epochs.current.processed
            and self._batches.is_last_batch
            and self._batches.total.completed < self._batches.total.processed
        )
        return int(self._epochs.current.processed + saved_at_last_batch)

    @property
    def resumes_in_epoch(self) -> bool:
        return self.is_resuming and self._epochs.current.started > self.epoch

    @property
    def has_no_batch_left(self) -> bool:
        """In the epoch that it resumes, as after a checkpoint in that epoch's last validation."""
        return self.resumes_in_epoch and self._batches.is_last_batch

    @property
    def processed(self) -> int:
        """The number of batches in all epochs so far."""
        return int(self._batches.total.processed)

    @property
    def trained(self) -> int | None:
        """How many of those are in the weights. A checkpoint has no accumulated gradients.

        It is `None` if the step takes an iterator, and so any number of batches.
        """
        if type(self._loop._data_fetcher).__name__ == "_DataLoaderIterDataFetcher":
            return None
        current = self._batches.current
        if self._batches.is_last_batch and current.processed == current.ready:
            return self.processed
        return self.processed - int(current.processed % self._loop.trainer.accumulate_grad_batches)

    def succeed(self, loader: Any) -> Any:
        """Note the loader of this epoch, and return that of the one before."""
        loaders = vars(self._loop).setdefault("aiodata_loaders", {})
        previous, loaders[self._index] = loaders.get(self._index), loader
        return previous

    def state_not_loaded(self) -> State | None:
        """The loader's state in a checkpoint from an epoch's end."""
        states = self._loop._combined_loader_states_to_load if self.is_resuming else []
        return states[self._index] if self._index < len(states) else None

    def rewind(self, trained: int) -> None:
        """Make the loop go on after that many batches, in the epoch that they leave unfinished."""
        epochs, batches = self._epochs, self._batches
        lost = self.processed - trained
        if lost or batches.current.ready > batches.current.processed:
            _set_counts(batches.current, batches.current.processed - lost)
            _set_counts(batches.total, trained)
            batches.is_last_batch = False
        # `max_steps` and `should_stop` count the epoch that they interrupt as finished.
        if epochs.current.ready == epochs.current.processed > 0 and not batches.is_last_batch:
            for counts in epochs.current, epochs.total:
                counts.processed = counts.completed = counts.started - 1
            self._loop._restarting = self._loop.epoch_loop.restarting = True

    def mark_cycled(self) -> None:
        """An epoch ends when each loader has run out once, which a checkpoint does not record."""
        if consumed := getattr(self._loop._combined_loader._iterator, "_consumed", None):
            consumed[self._index] = True

    def before_epoch(self) -> None:
        """Make an epoch that follows a restore begin as any other does, from batch 0."""
        if not self.is_resuming or self.resumes_in_epoch:
            return
        loop, epoch_loop = self._loop, self._loop.epoch_loop
        epoch_loop.reset()  # which finishes counting the batch that saved the checkpoint
        epoch_loop.restarting = loop._restarting = False
        for each in loop, epoch_loop:
            each.reset_restart_stage()
        for counts in self._epochs.current, self._epochs.total:
            _set_counts(counts, counts.processed)
        loop.setup_data()  # in case this epoch is to have new loaders


def _is_known(loop: Any) -> bool:
    """Older releases of Lightning resume in other ways, and get what a wrapped loader gives."""
    return hasattr(loop, "is_resuming")


def _set_counts(counts: Any, value: int) -> None:
    for name in _COUNTS:
        setattr(counts, name, value)


def _set_up_again_after_a_restore(loop: Any) -> None:
    """`estimated_stepping_batches` starts the loaders before the checkpoint is loaded."""

    def on_load_checkpoint(state: State) -> None:
        del loop.on_load_checkpoint
        loop._combined_loader = None
        loop.on_load_checkpoint(state)

    loop.on_load_checkpoint = on_load_checkpoint
