"""Whether a restore may read an input again, and skip by count what was delivered."""

from dataclasses import dataclass

from aiodata._core.plan.chunk import State
from aiodata._core.resume.state import Inexact


@dataclass(slots=True)
class Replay:
    """What a run has found out about one input. Positions hold this, and look at it late."""

    repeatable: bool = True  # for saving: another run would give the same elements
    diverged: bool = False  # for restoring: they may not be those that the saving run got
    drained: bool = False  # a drain cut it short, so its end is not the end of the data

    def choose(self, skipping: State, repeating: State) -> State:
        """The state that skips what was delivered, if that is safe. Else one that repeats it."""
        return skipping if self.repeatable else Inexact(repeating)

    def to_skip(self, count: int) -> int:
        """How many of the `count` that a state has left to skip can be skipped with no loss."""
        return 0 if self.diverged else count
