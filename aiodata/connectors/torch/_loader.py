"""`Loader`: epochs, checkpoints and uneven ranks, as training frameworks expect them."""

import sys
import traceback
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, Literal

from aiodata import INFINITE, Dataset
from aiodata._checks import check_choice, check_integer, check_positive, require
from aiodata.connectors.torch._epoch import Epoch, LateState
from aiodata.connectors.torch._ranks import Ranks, State
from aiodata.connectors.torch._tensors import as_tensors, import_torch, mover

_PREFETCHED = 2  # batches
_OVERLAP_STEPS = 4


class Loader:
    """Takes the place of a `DataLoader`, and resumes exactly. Each pass is the next epoch.

    Under `torch.distributed`, every rank makes it, iterates it and calls `state_dict`.

    Args:
        ds: This rank's batches. Their arrays become tensors.
        device: Where the tensors go. By default they stay where they are.
        uneven: With `"stop"`, all ranks end with the first to run out. With `"pad"`, which is for
            evaluation, a rank yields `None` until the last one runs out.
        lookahead: How many batches the caller reads before it needs them. They are left out of the
            state, and the loader has no length. Lightning needs 1 if `ds` has no length.
        overlap_epochs: Start to load the next epoch during the last steps of this one.
        allow: What may differ from the pipeline that saved a state, as in `Dataset.open`.
        timeout: The seconds for which a rank waits for the others.

    Raises:
        InvalidArgumentError: If an argument is wrong, or Lightning reads past `lookahead`.

    Examples:
        >>> loader = Loader(Dataset.range(100).shuffle(100).batch(8))  # doctest: +SKIP
        >>> trainer.fit(model, loader, ckpt_path="last")  # doctest: +SKIP
    """

    batch_sampler = None  # Lightning asks every loader that has a sampler

    def __init__(
        self,
        ds: Dataset[Any],
        *,
        device: Any = None,
        uneven: Literal["stop", "pad"] = "stop",
        lookahead: int = 0,
        overlap_epochs: bool = False,
        allow: Collection[Literal["take", "batch", "weights"]] = (),
        timeout: float = 1800,
    ) -> None:
        require(isinstance(ds, Dataset), f"expected a Dataset, not {ds!r:.80}")
        check_choice("uneven", uneven, "stop", "pad")
        check_integer("lookahead", lookahead, 0)
        check_positive("timeout", timeout)
        import_torch()
        self._ds, self._allow, self._pads = ds.prefetch(_PREFETCHED), allow, uneven == "pad"
        self._move = as_tensors if device is None else mover(device)
        self._lookahead, self._ahead = lookahead, _OVERLAP_STEPS if overlap_epochs else 0
        self._ranks = Ranks(timeout)
        self._sizes: list[int] | None = None  # of all ranks

        self._saved: State | None = None  # loaded, for the next pass
        self._asked: int | None = None  # by `set_epoch`, for the next pass
        self._offset = 0  # the caller's number for an epoch less ours, as a restore has shown
        self._epoch: Epoch | None = None  # the latest
        self._upcoming: Epoch | None = None
        self._reading = self._resumed = self._ended = False  # of the latest pass
        self._given = 0
        self._history: deque[LateState] = deque(maxlen=lookahead + 1)  # the latest states
        self._may_be_told_late = True
        self._may_be_cut_short = False
        self._cardinalities()  # now, so that one rank may ask for the length by itself

    @property
    def sampler(self) -> "Loader":
        """For code that calls `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. What is left of a loaded state still comes first.

        Args:
            epoch: Its number, from 0, which decides the random order.

        Raises:
            InvalidArgumentError: The first call comes after a pass has begun, and either that is of
                another epoch or more than `lookahead` batches were read.
        """
        check_integer("epoch", epoch, 0)
        late, self._may_be_told_late = self._may_be_told_late and self._reading, False
        if not late:
            self._asked = epoch
            return
        # Lightning starts its first pass, and only then says which epoch that is.
        assert self._epoch is not None
        require(
            self._given <= self._lookahead,
            f"{self._given} batch(es) were read before the first set_epoch, as Lightning does if "
            "a loader has no length. A checkpoint would skip what is read ahead: pass "
            f"lookahead={self._given} to the Loader",
        )
        if self._resumed:
            self._offset = max(0, epoch - self._epoch.number)
        require(
            self._resumed or epoch - self._offset == self._epoch.number,
            f"epoch {self._epoch.number} was begun before set_epoch({epoch}): call that first",
        )

    def state_dict(self) -> State:
        """Where the loader is, as JSON values. All ranks call it, and get one state for them all.

        That of a `data_parallel` plan is merged, and loads on any number of ranks.
        """
        if self._saved is not None or self._epoch is None:
            own = self._saved and self._ranks.own_state(self._saved)
            epoch = None if own else self._next_epoch()
            with self._ds.open(state=own, epoch=epoch, allow=self._allow) as stream:
                state: LateState = stream.state
            ended = (self._saved or {}).get("ended", False)
        elif self._lookahead:
            state, ended = self._history[0], self._ended and self._lookahead == 1
        else:
            state, ended = self._epoch.state(), self._ended
        return {**self._ranks.joint_state(state()), "ended": ended}

    def load_state_dict(self, state_dict: State) -> None:
        """Make the next pass go on from a state. If its pass had ended, the next epoch begins.

        Args:
            state_dict: What `state_dict()` gave.

        Raises:
            StateError: If the state is damaged, or is that of another pipeline.
        """
        self._ds.open(state=self._ranks.own_state(state_dict), allow=self._allow).close()
        self.close()
        self._saved = state_dict

    def close(self) -> None:
        """Stop loading now, and not when the loader is dropped. Its state can still be taken."""
        upcoming, self._upcoming = self._upcoming, None
        for epoch in filter(None, (self._epoch, upcoming)):
            epoch.close()

    def __len__(self) -> int:
        sizes = self._cardinalities()
        if min(sizes) < 0 or self._lookahead:  # with a length, Lightning would not read ahead
            raise TypeError("the loader's length is unknown")
        return max(sizes) if self._pads else min(sizes)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        if (epoch := _epoch_of_lightning()) is not None:
            self._may_be_told_late, self._reading = True, False
            self._may_be_cut_short = self._saved is not None
            self._asked = None if self._saved else epoch
        elif self._may_be_cut_short and self._saved is None:
            # After some checkpoints, Lightning miscounts and leaves its first epoch too early.
            self._may_be_cut_short, self._saved = False, self.state_dict()
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        epoch, self._ended = self._begin()
        self._epoch, self._reading, self._given = epoch, True, 0
        self._history.clear()
        try:
            self._remember(epoch)
            while not self._ended and self._has_batch(epoch):
                batch = self._move(epoch.take())
                self._given += 1
                self._remember(epoch)
                yield batch
                require(self._epoch is epoch and not self._saved, "the loader is in another pass")
            self._ended = True
            self._remember(epoch)
        finally:
            self._reading = self._reading and self._epoch is not epoch
            epoch.close()

    def _begin(self) -> tuple[Epoch, bool]:
        """The epoch of a new pass, and whether that has ended already."""
        saved, asked, number = self._saved, self._asked, self._next_epoch()
        self._saved, self._asked, self._resumed = None, None, saved is not None
        if self._epoch:
            self._epoch.close()
        if saved is None:
            upcoming, self._upcoming = self._upcoming, None
            if upcoming and upcoming.number == number:
                return upcoming, False
            return self._open(epoch=number), False
        epoch, ended = self._open(state=self._ranks.own_state(saved)), saved.get("ended", False)
        moves_on = ended if asked is None else asked > epoch.number
        if moves_on and (ended or not self._has_batch(epoch)):
            epoch.close()
            epoch, ended = self._open(epoch=epoch.number + 1), False
            self._upcoming = None
        self._offset = 0 if asked is None else asked - epoch.number
        return epoch, ended

    def _next_epoch(self) -> int:
        if self._asked is not None:
            return max(0, self._asked - self._offset)
        return self._epoch.number + 1 if self._epoch else 0

    def _open(self, state: State | None = None, epoch: int | None = None) -> Epoch:
        # Reading a batch commits the one before it, which may not have been used yet.
        commits = not (self._ahead or self._lookahead)
        stream = self._ds.open(state=state, epoch=epoch, allow=self._allow, auto_commit=commits)
        return Epoch(stream, self._ahead)

    def _has_batch(self, epoch: Epoch) -> bool:
        least = most = epoch.count_waiting()
        if set(self._cardinalities()) != {INFINITE}:
            least, most = self._ranks.extremes(least)
        left = most if self._pads else least
        if self._ahead and left <= self._ahead and not self._upcoming:
            self._upcoming = self._open(epoch=epoch.number + 1)
            self._upcoming.start_early()
        return left > 0

    def _remember(self, epoch: Epoch) -> None:
        if self._lookahead:
            self._history.append(epoch.state())

    def _cardinalities(self) -> list[int]:
        if self._sizes is None and self._ranks.distributed:
            self._sizes = self._ranks.gather(self._ds.cardinality())
        return self._sizes or [self._ds.cardinality()]


def _epoch_of_lightning() -> int | None:
    """The trainer's epoch, if Lightning is starting the first pass of a `fit`.

    From a checkpoint at an epoch's end it loads no state, and it reads a batch of a loader with no
    length before it calls `set_epoch`. So that batch would be one of epoch 0.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_qualname == "_FitLoop.setup_data":
            return int(frame.f_locals["self"].epoch_progress.current.processed)
    return None
