"""Restoring by reading an input again, and skipping by count what was delivered."""

from dataclasses import dataclass
from functools import partial

from aiodata._core.plan.chunk import Chunk, State
from aiodata._core.resume.state import Inexact, Reread, Stretch
from aiodata._core.resume.trail import Expected, Trail, base_of, extent, stretch_between


@dataclass(slots=True)
class Replay:
    """What a run has found out about one input. Positions hold this, and look at it late."""

    repeatable: bool = True  # for saving: another run would give the same elements
    diverged: bool = False  # for restoring: they may not be those that the saving run got
    drained: bool = False  # a drain cut it short, so its end is not the end of the data
    trail: Trail | None = None  # if a stage downstream may read it again
    saved: Reread | None = None  # the state that it was opened with, if that has a stretch
    _left: int = 0  # of the elements of that stretch
    _failures_left: int = 0  # of those after its last element

    @property
    def has_holes(self) -> bool:
        return bool(self.trail and self.trail.holed)

    # Saving

    def again(self, base: State, reached: State, ended: bool = False) -> State:
        """The input's state `base`, for a stage that will read from there up to `reached` again.

        A restore checks that stretch, and skips the elements in it that failed. `ended` says that
        the stage has acted on the end of its input.
        """
        base = base_of(base)
        if self.trail is None or not self.repeatable:
            return base
        if self.saved and not self.diverged:
            stretch = self.saved.stretch()
            if type(reached) is Reread or extent(reached) < (_count(stretch), stretch["failures"]):
                return Reread(base, self.saved.stretch)
        reached = base_of(reached)
        return Reread(base, partial(_stretch, self.trail, base, reached, ended), reached)

    def choose(self, skipping: State, repeating: State) -> State:
        """The state that skips what was delivered, if that is safe. Else one that repeats it."""
        return skipping if self.repeatable else Inexact(repeating)

    def exact_if_repeatable(self, state: State) -> State:
        return state if self.repeatable else Inexact(state)

    # Restoring

    def expect(self, path: str, saved: Reread) -> Expected:
        stretch = saved.stretch()
        self.saved = saved
        self._left = _count(stretch) - extent(saved.state)[0]
        self._failures_left = stretch["failures"]
        return Expected(path, stretch, lambda: not self.diverged)

    @property
    def is_catching_up(self) -> bool:
        """Whether some of the saved stretch is yet to be read, and so to be checked."""
        is_unchecked = self.trail is not None and self.trail.is_unchecked
        return is_unchecked or (self._left > 0 and not self.diverged)

    def to_skip(self, count: int) -> int:
        """How many of the `count` that a state has left to skip can be skipped with no loss."""
        return 0 if self.diverged else count

    def recognise(self, chunk: Chunk) -> Chunk:
        """The next chunk of a restored input, less a failure that the saving run passed on."""
        assert self.saved is not None
        assert self.trail is not None
        if self.diverged:
            return chunk
        self._left -= chunk.length
        if self._left < 0 and self.saved.stretch().get("ended"):
            raise self.trail.changed("goes on where it had ended")
        if chunk.failure is None or chunk.length or self._left < 0:
            return chunk
        self._failures_left -= not self._left
        return Chunk.at(chunk.end) if self._failures_left >= 0 else chunk


def _count(stretch: Stretch) -> int:
    return int(stretch["stages"][""]["count"])


def _stretch(trail: Trail, base: State, reached: State, ended: bool) -> Stretch:
    return stretch_between(trail, base, reached) | ({"ended": True} if ended else {})
