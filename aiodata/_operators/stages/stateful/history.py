"""Copies of a stage's state over time, from which `Stream.state` can be made for any output.

A logic may change its state in place, so a state needs a copy. Only the keys that changed are
copied, and large ones only now and then. The state is the latest copy, with:

    input   the input's state at that moment
    skip    how many elements have been read since, which a restore reads again in silence
    given   how many outputs have been delivered of the next element, or of the end
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from aiodata._core.plan.chunk import LazyState, State
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import Inexact
from aiodata._elements.encoding import encode
from aiodata._elements.snapshot import PLAIN, snapshot, snapshot_cost
from aiodata._operators.stages.stateful.keys import KeyGroup
from aiodata._operators.stages.stateful.options import WithLogic
from aiodata.errors import InvalidArgumentError, StateError

# How many entries may be copied for each element, on average. Fewer do for event time, whose
# logics are quick. More are allowed where a state that lags would not be exact, or would need
# messages that have been acknowledged.
_COPY_BUDGET = {"usual": 64, "event time": 0.25, "inexact": 1024}
_SHORTEST_LOG = 1024  # entries

Copy = tuple[Any, Any, float | None]  # a key's label, snapshot and timer
Copies = list[tuple[Hashable, Copy | None]]  # `None` for a key that was forgotten
# The state at one moment: older copies by key, a log of later ones, its length then, and the rest.
Mark = tuple[dict[Hashable, Copy], Copies, int, Any]


class Base(NamedTuple):
    """The latest mark, the state of the input then, and how many elements have come since."""

    input: LazyState
    mark: Mark
    since: int


class History:
    def __init__(self, node: WithLogic, group: KeyGroup, replay: Replay) -> None:
        self._node, self._group, self._replay = node, group, replay
        kind = "inexact" if node.has_messages else "event time" if node.time else "usual"
        self._usual = _COPY_BUDGET[kind]
        self._older: dict[Hashable, Copy] = {}
        self._log: Copies = []
        self._credit: float = 0
        self._logged = 0  # entries
        self.follows_clock = False  # so reading again would give other outputs

    def mark_if_cheap(self) -> Mark | None:
        """Called after each element."""
        is_exact = self._replay.repeatable and not self.follows_clock
        self._credit += self._usual if is_exact else _COPY_BUDGET["inexact"]
        if self._credit < 0:
            return None
        group, log = self._group, self._log
        if len(group.changed) == 1 and not group.labels and not self._node.time:
            # One number or text, as most elements change, costs next to nothing.
            logic = group.logics.get(key := group.last_used)
            if (
                logic is not None
                and len(log) < _SHORTEST_LOG
                and type(state := logic.snapshot()) in PLAIN
            ):
                log.append((key, (key, state, logic.timer)))
                group.changed.clear()
                self._credit, self._logged = 0, self._logged + 1
                return self._older, log, len(log), None
        return self.mark(self.copy(group.changed))

    def copy(self, keys: set[Hashable]) -> Copies:
        """Copy these keys, which then count as unchanged."""
        group, cost = self._group, len(keys)
        copies: Copies = []
        for key in keys:
            if (logic := group.logics.get(key)) is None:
                copies.append((key, None))
                continue
            if type(state := logic.snapshot()) not in PLAIN:
                cost += snapshot_cost(state)
                state = snapshot(state)
            copies.append((key, (group.labels.get(key, key), state, logic.timer)))
        group.changed -= keys
        self._credit = 0 if self._credit > cost else self._credit - cost
        self._logged += cost
        return copies

    def mark(self, copies: Copies) -> Mark:
        self._log += copies
        if self._logged > _SHORTEST_LOG + len(self._older):
            self._older, self._log, self._logged = _merged(self._older, self._log), [], 0
        progress = self._group.progress() if self._node.time or self._group.ended else None
        return self._older, self._log, len(self._log), progress

    def state(self, base: Base, reached: State, given: int, ended: bool) -> State:
        """`reached` is the input's state after all that a restore will read again."""
        node, (older, log, length, progress) = self._node, base.mark
        try:
            copies = _merged(older, log[:length]).values()
            keys = [[encode(label), encode(state), timer] for label, state, timer in copies]
        except InvalidArgumentError as error:
            raise StateError(f"{node.label()} cannot save its state: {error}") from None
        state = {"input": base.input(), "keys": keys, **(progress or {})}
        if not base.since and not given:
            return state
        again = self._replay.again(state["input"], reached, ended)
        skipping = {**state, "input": again, "skip": base.since, "given": given}
        # With no copies, all that could be read again has been delivered, and it is forgotten.
        repeating = state if node.saves_keys else {**state, "input": reached}
        return (
            Inexact(repeating) if self.follows_clock else self._replay.choose(skipping, repeating)
        )


def _merged(older: dict[Hashable, Copy], log: Copies) -> dict[Hashable, Copy]:
    return {key: copy for key, copy in (older | dict(log)).items() if copy is not None}
