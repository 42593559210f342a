"""`Loader`: epochs, checkpoints and uneven ranks, as training frameworks expect them."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from aiodata import INFINITE, Dataset, InvalidArgumentError, StateError
from aiodata.connectors.torch import _lightning
from aiodata.connectors.torch._arguments import check_count, check_dataset
from aiodata.connectors.torch._epoch import Epoch, LateState, Records, State, state_now
from aiodata.connectors.torch._lightning import Fit
from aiodata.connectors.torch._ranks import Ranks
from aiodata.connectors.torch._tensors import checked_device, digest, mover

_PREFETCHED = 2  # batches
_OVERLAP_STEPS = 4


class Loader:
    """Takes the place of a `DataLoader`, and resumes exactly. Each pass is the next epoch.

    Under `torch.distributed`, every rank of its group makes it, iterates it and calls `state_dict`.

    Args:
        ds: This rank's batches. Their arrays become tensors.
        device: Where the tensors go. By default they stay where they are. `"cuda"` is the GPU that
            is current when a pass begins.
        uneven: For ranks with different numbers of batches. With `"stop"`, which is for training,
            all end with the first to run out. With `"pad"`, a rank yields `None` until the last one
            runs out. By default it is an error, but Lightning's training loaders stop.
        group: The process group of the ranks that divide the data among them, or `"alone"` for
            this rank only. By default it is all ranks.
        lookahead: How many batches the caller reads before it needs them. They are left out of the
            state, and the loader has no length. Lightning needs none.
        overlap_epochs: Start to load the next epoch during the last steps of this one.
        allow: What may differ from the pipeline that saved a state, as in `Dataset.open`.
        trace, exclude: As in `Dataset.open`. `records()` gives those of the batch in use.
        timeout: The seconds for which a rank waits for the others. A `group` has its own.

    Raises:
        InvalidArgumentError: If an argument is wrong. When read, if two ranks have the same
            batches, or uneven numbers of them.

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
        uneven: Literal["stop", "pad"] | None = None,
        group: Any = None,
        lookahead: int = 0,
        overlap_epochs: bool = False,
        allow: Collection[Any] = (),
        trace: bool = False,
        exclude: Iterable[Mapping[str, Any]] = (),
        timeout: float = 1800,
    ) -> None:
        check_dataset(ds)
        check_count("lookahead", lookahead)
        if uneven not in ("stop", "pad", None):
            raise InvalidArgumentError(f"uneven must be 'stop', 'pad' or None, not {uneven!r}")
        self._ranks = Ranks(group, timeout)
        self._ds, self._uneven, self._trace = ds.prefetch(_PREFETCHED), uneven, trace
        self._changes: dict[str, Any] = {"allow": allow, "exclude": list(exclude)}
        self._records: deque[Records] = deque(maxlen=lookahead + 2)  # of the latest batches
        self._device = None if device is None else checked_device(device)
        self._lookahead, self._ahead = lookahead, _OVERLAP_STEPS if overlap_epochs else 0
        self._sizes: list[int] | None = None  # of all ranks
        self._twins: list[int] | None = None  # for each rank, the first that has the same plan

        self._saved: State | None = None  # loaded, for the next pass
        self._asked: int | None = None  # by `set_epoch`, for the next pass
        self._offset = 0  # the caller's number for an epoch less ours, as a restore has shown
        self._epoch: Epoch | None = None  # the latest
        self._upcoming: Epoch | None = None
        self._ended = False  # whether the latest pass has
        self._given = 0  # batches. Under Lightning, it counts as the fit loop does.
        self._history: deque[LateState] = deque()  # the states before the batches not yet used

        self._fit: Fit | None = None
        self._endless: Iterator[Any] | None = None  # a pass that lasts through Lightning's epochs
        self._cardinalities()  # now, so that one rank may ask for the length by itself

    @property
    def sampler(self) -> "Loader":
        """For code that calls `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. What is left of a loaded state still comes first.

        Args:
            epoch: Its number, from 0, which decides the random order.
        """
        check_count("epoch", epoch)
        if not (_lightning.on_set_epoch() and self._fit):  # a `Fit` has the epoch already
            self._asked = epoch

    def records(self) -> Records:
        """This rank's source records of the batch in use, as `Stream.records` gives them.

        Raises:
            InvalidArgumentError: If the loader was made without `trace=True`.
        """
        if not self._trace:
            raise InvalidArgumentError("records() needs a Loader with trace=True")
        ahead = self._given - self._fit.processed - 1 if self._fit else self._unused()
        return (
            self._records[-1 - max(0, min(ahead, len(self._records) - 1))] if self._records else []
        )

    def state_dict(self) -> State:
        """Where the loader is, as JSON values. All ranks call it, and get one state for them all.

        That of a `data_parallel` plan is merged, and loads on any number of ranks.
        """
        if not self._fit:
            _lightning.check_lookahead(self._lookahead)
        if self._saved is not None:
            own, ended = self._start_state(self._saved)(), self._saved.get("ended", False)
        elif self._epoch is None:
            own, ended = self._start_state()(), False
        else:
            own, ended = self._used_state(), self._ended and not self._unused()
        state = {**self._ranks.joint_state(own), "ended": ended}
        if self._fit and (trained := self._fit.trained) is not None:
            state["lightning"] = {"trained": trained, "offset": self._offset}
        return state

    def load_state_dict(self, state_dict: State) -> None:
        """Make the next pass go on from a state. If its pass had ended, the next epoch begins.

        Args:
            state_dict: What `state_dict()` gave.

        Raises:
            StateError: If the state is damaged, or is that of another pipeline.
        """
        if not Fit.starting(self):  # there it may be of an epoch that had another loader
            self._start_state(state_dict)
        self.close()
        self._saved = state_dict

    def close(self) -> None:
        """Stop loading now, and not when the loader is dropped. Its state can still be taken."""
        upcoming, self._upcoming, self._endless = self._upcoming, None, None
        for epoch in filter(None, (self._epoch, upcoming)):
            epoch.close()

    def __len__(self) -> int:
        sizes = self._cardinalities()
        if min(sizes) < 0 or self._lookahead:
            raise TypeError("the loader's length is unknown")
        return max(sizes) if self._uneven == "pad" else min(sizes)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        if _lightning.is_probing():
            return iter(())
        if fit := Fit.starting(self):
            return self._pass_for(fit)
        if self._fit and _lightning.is_cycling():
            return iter(()) if self._fit.has_no_batch_left else self._pass()
        if self._saved is None and (number := _lightning.epoch_being_set_up()) is not None:
            self._asked = number
        self._fit = self._endless = None
        self._history.clear()
        return self._pass()

    def _pass(self) -> Iterator[Any]:
        saved, asked, number = self._saved, self._asked, self._next_epoch()
        self._saved, self._asked = None, None
        if saved is None:
            yield from self._batches(self._begin(number))
            return
        epoch, ended = self._begin(state=saved), saved.get("ended", False)
        moves_on = ended if asked is None else asked > epoch.number
        if moves_on and (ended or not self._has_batch(epoch)):
            epoch, ended = self._begin(epoch.number + 1), False
        self._offset = 0 if asked is None else asked - epoch.number
        self._ended = ended
        yield from self._batches(epoch)

    def _pass_for(self, fit: Fit) -> Iterator[Any]:
        """The batches of Lightning's next epoch, or the rest of the one that it resumes."""
        previous: Loader | None = fit.succeed(self)
        if previous is self and self._endless and not (self._unused() or fit.is_resuming):
            return self._endless
        saved = self._saved or fit.state_not_loaded()
        if previous and previous._epoch and not saved:
            previous._epoch.commit(previous._used_state, at_once=True)
            self._offset = previous._offset
            if self._is_endless() or (fit.is_resuming and previous is not self):
                saved = previous.state_dict()
        if previous and previous is not self:
            previous.close()
        if saved and fit.is_resuming:
            notes = saved.get("lightning", {})
            fit.rewind(notes.get("trained", fit.processed))
            self._offset = notes.get("offset", self._offset)
        self._fit, self._given, self._asked = fit, fit.processed, fit.epoch
        self._history.clear()
        if self._saved and not fit.is_resuming:  # which the user has loaded
            return self._pass()

        number, self._saved, self._asked = self._next_epoch(), None, None
        goes_on = fit.resumes_in_epoch or self._is_endless()
        try:
            if saved:
                self._start_state(saved)  # it brings back the seeds that were drawn
        except StateError:
            if fit.resumes_in_epoch or (goes_on and not fit.reloads):
                raise
            saved = None
        epoch = self._begin(state=saved) if saved and goes_on else self._begin(number)
        if fit.has_no_batch_left:
            return iter(())
        batches = self._batches(epoch, was_cycled=epoch.number > number)
        self._endless = batches if self._is_endless() else None
        return batches

    def _begin(self, number: int | None = None, state: State | None = None) -> Epoch:
        if self._twins is None and self._ranks.size > 1:
            self._find_twins()
        if self._epoch:
            self._epoch.close()
        epoch, self._upcoming = self._upcoming, None
        if not epoch or epoch.number != number:
            epoch = self._open(number, state)
        self._epoch, self._ended = epoch, False
        return epoch

    def _batches(self, epoch: Epoch, was_cycled: bool = False) -> Iterator[Any]:
        if self._fit and was_cycled:
            self._fit.mark_cycled()
        try:
            while not self._ended and self._has_batch(epoch):
                if self._twins:
                    self._refuse_twins(epoch.peek())
                if self._caller_reads_ahead:
                    self._history.append(epoch.state())
                self._given += 1
                batch = epoch.take()
                self._records.append(epoch.records)
                yield batch
                del batch
                if self._epoch is not epoch or self._saved:
                    raise InvalidArgumentError("the loader is in another pass")
                while len(self._history) > self._unused():
                    self._history.popleft()
                if not self._commits_as_it_reads:
                    epoch.commit(self._used_state)
            self._ended = True
        finally:
            epoch.close()

    def _has_batch(self, epoch: Epoch) -> bool:
        sizes = self._cardinalities()
        least = most = epoch.count_waiting()
        if set(sizes) != {INFINITE}:
            least, most = self._ranks.extremes(least)
        if not (self._uneven or self._fit) and (least < most or 0 <= min(sizes) < max(sizes)):
            raise InvalidArgumentError(
                "the ranks have different numbers of batches. For training, pass uneven='stop' to "
                "the Loader, which leaves out the rest of the epoch. For evaluation, pass "
                "uneven='pad', with which a rank that has run out yields None"
            )
        left = most if self._uneven == "pad" else least
        if self._ahead and left <= self._ahead and not self._upcoming:
            self._upcoming = self._open(epoch.number + 1)
            self._upcoming.read_in_background()
        return left > 0

    def _open(self, number: int | None, state: State | None = None) -> Epoch:
        stream = self._ds.open(
            state=state and self._ranks.own_state(state),
            epoch=number,
            auto_commit=self._commits_as_it_reads,
            trace=self._trace,
            **self._changes,
        )
        return Epoch(stream, mover(self._device), self._ahead, self._is_for_gpu, self._trace)

    def _next_epoch(self) -> int:
        if self._asked is not None:
            return max(0, self._asked - self._offset)
        return self._epoch.number + 1 if self._epoch else 0

    def _start_state(self, joint: State | None = None) -> LateState:
        """This rank's part of a loaded state, or else the state at the start of the next epoch."""
        own = None if joint is None else self._ranks.own_state(joint)
        number = self._next_epoch() if joint is None else None
        with self._ds.open(state=own, epoch=number, **self._changes) as stream:
            return state_now(stream)

    def _used_state(self) -> State:
        assert self._epoch is not None
        unused = min(self._unused(), len(self._history))
        return self._history[-unused]() if unused else self._epoch.state()()

    def _unused(self) -> int:
        """How many of the latest batches the caller has been given, and has not trained on."""
        trained = self._fit.trained if self._fit else None
        if trained is None:  # the read that finds the end is one of those ahead
            return max(0, self._lookahead - self._ended)
        return max(0, self._given - trained)

    @property
    def _caller_reads_ahead(self) -> bool:
        return bool(self._lookahead or self._fit)

    @property
    def _is_for_gpu(self) -> bool:
        return self._device is not None and self._device.type == "cuda"

    @property
    def _commits_as_it_reads(self) -> bool:
        """Reading a batch commits the one before it, which must then have been used."""
        return not (self._caller_reads_ahead or self._ahead or self._is_for_gpu)

    def _cardinalities(self) -> list[int]:
        if self._sizes is None and self._ranks.size > 1:
            self._sizes = self._ranks.gather(self._ds.cardinality())
        return self._sizes or [self._ds.cardinality()]

    def _is_endless(self) -> bool:
        if (size := self._ds.cardinality()) >= 0 or size == INFINITE:
            return size == INFINITE
        with suppress(StateError):  # after a `filter`, the length of a `repeat()` is unknown
            for entry in reversed(self._start_state()()["plan"]):
                if entry["stage"] in ("take", "take_while"):
                    return False
                if entry == {"stage": "repeat", "count": "-1"}:
                    return True
        return False

    def _find_twins(self) -> None:
        """Ranks with one plan may still differ by their functions, which only a batch can show.

        They take the same drawn seeds, or a shuffle would hide that each has all of the data.
        """
        own: State = {"plan": None}
        with suppress(StateError):
            own = self._start_state()()
        states = self._ranks.gather(own)
        plans = [str(state["plan"]) for state in states]
        firsts = {plan: rank for rank, plan in reversed(list(enumerate(plans)))}
        self._twins = [firsts[plan] for plan in plans] if len(firsts) < len(plans) else []
        if own.get("seeds"):
            self._start_state(states[firsts[str(own["plan"])]])

    def _refuse_twins(self, batch: Any) -> None:
        twins, self._twins = self._twins or [], []
        digests = self._ranks.gather(None if batch is None else digest(batch))
        known = [pair for pair in zip(twins, digests, strict=True) if pair[1]]
        if len(set(known)) < len(known):
            raise InvalidArgumentError(
                "several ranks have the same batches: give each its part with data_parallel or "
                "auto_shard. Where ranks are to share data, as in tensor parallelism, pass the "
                "Loader the group= of ranks that divide it, or group='alone'"
            )
