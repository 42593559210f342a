"""Which epoch a run is, and where in it the run begins."""

from collections.abc import Collection
from typing import Any

from aiodata._checks import check_integer
from aiodata._core.plan.node import Node, seeds_to_draw
from aiodata._core.resume.changes import check_allow
from aiodata._core.resume.checkpoint import Checkpoint, unpack
from aiodata.errors import StateError


class Epochs:
    """The counter that a dataset shares with those derived from it."""

    def __init__(self) -> None:
        self.next = 0

    def begin(
        self, plan: Node, state: Any, epoch: int | None, allow: Collection[str] = ()
    ) -> Checkpoint:
        """Where a new run starts. A state also brings its seeds back, for later epochs too."""
        check_allow(allow)
        if epoch is not None:
            check_integer("epoch", epoch, 0)
        if state is None:
            start = Checkpoint(self.next if epoch is None else int(epoch), [])
        else:
            start = unpack(state, plan, allow)
            if epoch not in (None, start.epoch):
                raise StateError(f"epoch={epoch} contradicts the state, of epoch {start.epoch}")
            for seed, value in zip(seeds_to_draw(plan), start.seeds, strict=True):
                seed.value = value
        self.next = start.epoch + 1
        return start
