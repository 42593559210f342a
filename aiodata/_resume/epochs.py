"""Which epoch a run is, and where in it the run begins."""

import copy
from typing import Any

from aiodata._checks import check_integer
from aiodata._plan.chunk import State
from aiodata._plan.node import Node, seeds_to_draw
from aiodata._resume import checkpoint
from aiodata.errors import StateError


class Epochs:
    """The counter that a dataset shares with those derived from it."""

    def __init__(self) -> None:
        self.next = 0

    def begin(self, plan: Node, state: Any, epoch: int | None) -> tuple[int, State]:
        """The epoch and the position of a new run. A state also brings its seeds back."""
        position = None
        if epoch is not None:
            check_integer("epoch", epoch, 0)
        if state is not None:
            checkpoint.check(state, checkpoint.fingerprint(plan))
            if epoch not in (None, state["epoch"]):
                raise StateError(f"epoch={epoch} contradicts the state, of epoch {state['epoch']}")
            seeds = seeds_to_draw(plan)
            if len(seeds) != len(state["seeds"]):
                raise StateError("the state is damaged: it has a wrong number of seeds")
            for seed, value in zip(seeds, state["seeds"], strict=True):
                seed.value = value
            epoch, position = state["epoch"], copy.deepcopy(state["position"])
        epoch = self.next if epoch is None else int(epoch)
        self.next = epoch + 1
        return epoch, position
