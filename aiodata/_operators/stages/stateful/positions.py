"""The position after each output, where an element may give any number of them."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from aiodata._core.plan.chunk import LazyState, Position, State
from aiodata._core.resume.state import Deferred
from aiodata._operators.stages.stateful.history import Base, Mark

# Makes a state from the latest base, the input's state after all that was read for it, how many
# outputs of an unfinished step were given, and whether that step is the end of the data.
Save = Callable[[Base, State, int, bool], State]


class Steps(NamedTuple):
    """Consecutive calls. Each is for an element, or else for the timers or for the end."""

    save: Save
    base: Base  # before the first
    before: LazyState  # the input's state then
    inputs: Position  # and after each
    ends: Sequence[int]  # for each, the number of the output after its last
    first: int  # the number of their first output
    marks: Sequence[Mark | None]  # for each, or empty
    ended: bool = False

    def position(self, k: int) -> State:
        """It stops at the step that gave output k, wherever chunks are cut."""
        step = bisect_left(self.ends, self.first + k)
        if self.ends[step] == self.first + k:
            return self.after(step + 1)
        given = self.first + k - (self.ends[step - 1] if step else self.first)
        now = self.inputs(step) if step else self.before()
        return Deferred(partial(self._state, step, self.inputs(step + 1), given), now)

    def after(self, count: int) -> State:
        now = self.inputs(count)
        return Deferred(partial(self._state, count, now, 0), now)

    def base_after(self, count: int) -> Base:
        for steps in range(count, 0, -1) if self.marks else ():
            if mark := self.marks[steps - 1]:
                return Base(partial(self.inputs, steps), mark, count - steps)
        return Base(self.base.input, self.base.mark, self.base.since + count)

    def _state(self, count: int, reached: State, given: int) -> State:
        return self.save(self.base_after(count), reached, given, self.ended)
