"""The position of a stage that passes elements on in another order than it reads them."""

import math
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from aiodata._core.plan.chunk import Chunk, LazyState, Origin, Origins, Position, State, constant
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import Deferred
from aiodata._core.resume.trail import base_of, extent
from aiodata.errors import StateError


@dataclass(slots=True)
class Entry:
    """A chunk with the number of its first element, and the states before and after it."""

    number: int
    before: LazyState
    chunk: Chunk
    after: LazyState

    def state_after(self, count: int) -> LazyState:
        return self.chunk.state_after(count) if count else self.before

    def slice(self, start: int, stop: int) -> "Entry":
        chunk = self.chunk.slice(start, stop)
        return Entry(self.number + start, self.state_after(start), chunk, chunk.end)

    def hollow(self) -> "Entry":
        """Its places without its elements, for a position to keep."""
        return replace(self, chunk=self.chunk.replace(range(self.chunk.size)))


Entries = AsyncGenerator[Entry, None]


async def entries(chunks: AsyncIterable[Chunk], state: State, number: int = 0) -> Entries:
    before = constant(state)
    async for chunk in chunks:
        yield Entry(number, before, chunk, after := chunk.end)
        number, before = number + chunk.length, after


@dataclass(eq=False, slots=True)
class Hold:
    """Elements that a stage has read and not passed on. `numbers` and `origins` only grow."""

    before: LazyState
    numbers: Sequence[int]
    origins: Origins = None
    position: Position | None = None  # after k of them, if they leave one by one
    released: float = math.inf  # the ledger's count of releases, with this one


class Ledger:
    """Tracks what a stage holds, so that no position passes it.

    The state has the `input` before element number `first`, the oldest held. Of the elements
    from there up to number `read`, those in `held` are still to do, and a restore drops the rest.
    After an input that is not repeatable it drops nothing, and is not exact.

    Commits need not wait for the oldest: where the origins of all held elements are known, they
    go up to the `frontier`, and leave those out.
    """

    def __init__(self, replay: Replay, state: State) -> None:
        self._replay = replay
        self._saved = state or _START
        self._holds: list[Hold] = []  # only appended to, so that positions can share it
        self._open = self._releases = 0
        self.frontier = constant(self._saved)  # the stage moves this over what it takes in

    @staticmethod
    def input_state(state: State) -> State:
        return state and state["input"]

    @staticmethod
    def passed_early(state: State) -> list[int]:
        """The numbers of the elements that were passed on after the oldest held, in order."""
        saved = state or _START
        return sorted(set(range(saved["first"], saved["read"])).difference(saved["held"]))

    def place_in_input(self, number: int) -> int:
        """The number that the input's trail has for an element."""
        return number - int(self._saved["first"]) + extent(base_of(self._saved["input"]))[0]

    async def read(self, chunks: AsyncIterable[Chunk]) -> Entries:
        """The entries that are still to do. Their own positions assume that nothing is held."""
        saved, before, save = self._saved, self.frontier, self._save_read
        number, held = saved["first"], set(saved["held"])
        found: list[Entry] = []  # none is passed on until all that is read again has been checked
        async for chunk in chunks:
            if self._replay.diverged:  # so the numbers may have shifted
                saved = _START
            position = partial(save, saved, number + chunk.length - chunk.size, chunk.position)
            counted = Chunk(chunk.items, position, chunk.failure, chunk.origins, chunk.barrier)
            entry = Entry(number, before, counted, counted.end)
            if number >= saved["read"] and not found:
                yield entry
            else:
                found += _still_to_do(entry, saved["read"], held)
                if number + chunk.length >= saved["read"] or chunk.barrier:
                    found.reverse()
                    while found:
                        yield found.pop()
            number, before = number + chunk.length, entry.after
        if number < saved["read"] and not (self._replay.diverged or self._replay.drained):
            raise StateError("the state points past the end of the data, which must have changed")

    def hold(
        self,
        before: LazyState,
        numbers: Sequence[int],
        origins: Origins = None,
        position: Position | None = None,
    ) -> Hold:
        hold = Hold(before, numbers, origins, position)
        self._holds.append(hold)
        self._open += 1
        return hold

    def release(self, hold: Hold) -> Position:
        """Let go of a hold. Returns the position as its elements are passed on, one by one."""
        hold.released = self._releases = self._releases + 1
        self._open -= 1
        if len(self._holds) > 2 * self._open:
            self._holds = _open_holds(self._holds, len(self._holds), self._releases)
        return partial(self._save, self._snapshot(), self.frontier, hold)

    def state(self) -> LazyState:
        return partial(self._save, self._snapshot(), self.frontier, None, 0)

    def holding(self, holds: list[Hold], frontier: LazyState) -> State:
        """The state for a stage that keeps its own account of what it holds."""
        return self._save(lambda: holds, frontier, None, 0)

    def _snapshot(self) -> Callable[[], list[Hold]]:
        return partial(_open_holds, self._holds, len(self._holds), self._releases)

    def _save_read(self, saved: State, number: int, position: Position, k: int) -> State:
        state, first = position(k), number + k
        held = [later for later in saved["held"] if later >= first]
        return self._state(state, first, max(first, saved["read"]), held, state)

    def _save(
        self, snapshot: Callable[[], list[Hold]], frontier: LazyState, leaving: Hold | None, k: int
    ) -> State:
        state, holds = frontier(), snapshot()
        make = partial(self._save_holding, state, holds, leaving, k)
        origins: list[Origin] = []
        for hold, start in [*((hold, 0) for hold in holds), (leaving, k)]:
            if hold is not None and start < len(hold.numbers):
                if hold.origins is None or len(hold.origins) < len(hold.numbers):
                    return make()
                origins += hold.origins[start:]
        return Deferred(make, state, origins) if origins else make()

    def _save_holding(self, state: State, holds: list[Hold], leaving: Hold | None, k: int) -> State:
        held = {number for hold in holds for number in hold.numbers if number < state["first"]}
        if leaving is not None and k < len(leaving.numbers):
            # Those that have left may be committed, so a restore must not need them again.
            rest = leaving
            if k and leaving.position:
                rest = Hold(partial(leaving.position, k), leaving.numbers[k:])
            holds = [*holds, rest]
            held.update(leaving.numbers[k:])
        if not holds:
            return state
        oldest = min(holds, key=lambda hold: hold.numbers[0]).before()
        held.update(state["held"])
        base, first = oldest["input"], oldest["first"]
        return self._state(base, first, state["read"], sorted(held), state["input"])

    def _state(self, base: State, first: int, read: int, held: list[int], reached: State) -> State:
        replay = self._replay
        plain = {"input": base_of(base), "first": first, "read": first, "held": []}
        is_checked = replay.trail is not None and replay.repeatable
        if len(held) == read - first and not (held and is_checked):
            return plain
        skipping = {**plain, "input": replay.again(base, reached), "read": read, "held": held}
        return replay.choose(skipping, plain)


def _still_to_do(entry: Entry, read: int, held: set[int]) -> list[Entry]:
    """The parts of an entry that are `held`, or come after element number `read`."""
    number, chunk = entry.number, entry.chunk
    if number >= read or not chunk.size:
        is_due = number >= read or (number in held if chunk.length else not chunk.only_moves)
        return [entry] if is_due else []
    again = min(chunk.size, read - number)
    parts = [entry.slice(start, start + 1) for start in range(again) if number + start in held]
    return [*parts, entry.slice(again, chunk.size)] if again < chunk.size else parts


def _open_holds(holds: list[Hold], count: int, releases: int) -> list[Hold]:
    return [hold for hold in holds[:count] if hold.released > releases]


_START: State = {"input": None, "first": 0, "read": 0, "held": []}
