"""Calling the logics of one opening: on an element, on their timers and at the end."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from functools import partial
from heapq import heapify, heappop, heappush
from math import inf
from numbers import Real
from typing import Any

from aiodata._checks import awaits, require
from aiodata._core.calls.failures import StageFailure
from aiodata._core.calls.function import resolved, then
from aiodata._core.calls.reuse import unshared
from aiodata._core.concurrency.bridge import on_caller
from aiodata._core.concurrency.clock import wall_clock
from aiodata._core.plan.chunk import Origin
from aiodata._core.protocols.logic import LATE, Logic
from aiodata._core.resume.checkpointer import PIPELINE
from aiodata._core.runtime.calls import GENERATORS, never_ran
from aiodata._elements.identity import OWN_IDENTITY, identity
from aiodata._elements.snapshot import PLAIN
from aiodata._operators.stages.stateful.keys import KeyGroup, plain_label
from aiodata._operators.stages.stateful.options import WithLogic
from aiodata._operators.stages.stateful.partitions import (
    WHOLE,
    check_one_partition,
    check_route,
    message_of,
    spread,
)
from aiodata._operators.stages.stateful.times import in_seconds

Pending = Awaitable[Any] | None  # what is left to do, which is nothing unless a logic is async
_UNKNOWN = object()
_NEVER = -inf


class Logics:
    """What the logics give is added to `outputs`, and where each came from to `origins`."""

    def __init__(self, node: WithLogic, by_partition: bool, is_saved: bool) -> None:
        self.node, self.by_partition, self._is_saved = node, by_partition, is_saved
        self.whole = KeyGroup(PIPELINE)
        self.groups = {} if by_partition else {PIPELINE: self.whole}
        # The partition of every element, or `None` if that is in its origin.
        self.only_partition: str | None = WHOLE
        self.outputs: list[Any] = []
        self.origins: list[Origin | None] = []
        self.guarded = 0  # how many of the outputs are safe from later calls
        self.clock = wall_clock()
        self.now = self.clock()
        self.heard: dict[str, float] = {}  # when each partition last had an element
        self.late = 0
        self.is_replaying = False  # `on_late` has had these elements before
        self._joined: tuple[Any, Any] = _UNKNOWN, None
        self._time = node.time and node.time.direct
        self._max_delay, self._max_ahead, self._idle = node.max_delay, node.max_ahead, node.idle
        self._partition = None if node.has_messages else node.partition

    def apply(self, element: Any, label: Any, origin: Origin | None) -> Pending:
        """Give an element to the logic of its key, and call the timers that it makes due."""
        key = label if type(label) in OWN_IDENTITY else identity(label := plain_label(label))
        group, partition, route = self.whole, self.only_partition, _UNKNOWN
        if partition is None:
            message: Any = origin if type(origin) is tuple else self._message_of(origin)
            partition = message[2] if message else WHOLE
            if self.by_partition:
                if not message:
                    raise spread(label, "belongs to an element that came from no partition")
                group = self.groups[partition]
                if len(message) > 3 and group.routes.get(key, _UNKNOWN) != message[3]:
                    check_route(group, key, label, route := message[3])

        time = watermark = self.now
        if self._time:
            time = self._time(element)
            if type(time) is not int and not (type(time) is float and _NEVER < time < inf):
                time = in_seconds(time)
            if time > watermark + self._max_ahead:
                return self._report_late(element, f"its time, {time}, is far ahead of the clock")
            if self._partition:
                partition = str(self._partition(element))
            if self._idle:
                self.heard[partition] = watermark
            largest = group.largest.get(partition, _NEVER)
            watermark = (time if time > largest else largest) - self._max_delay
            if watermark < group.watermark:
                watermark = group.watermark

        logic = group.logics.get(key)
        if logic is None:
            logic, timer = self._add(group, key, label), None
        else:
            timer = logic.timer
        if route is not _UNKNOWN:
            group.routes[key] = route
        if self._is_saved:
            group.changed.add(key)
        group.last_used = key
        group.ended = False
        try:
            result: Any = logic.on_element(element, time, watermark)
        except Exception:
            self._settle(group, key, logic, timer)
            raise
        if result is not None and type(result) is not tuple and awaits(type(result)):
            return self._took_later(result, element, origin, group, key, timer, partition, time)
        return self._took(result, element, origin, group, key, logic, timer, partition, time)

    def _took(
        self,
        result: Any,
        element: Any,
        origin: Origin | None,
        group: KeyGroup,
        key: Hashable,
        logic: Logic[Any, Any],
        timer: float | None,
        partition: str,
        time: float,
    ) -> Pending:
        """The rest of `apply`, once the logic has returned."""
        if logic.done or logic.timer != timer:
            self._settle(group, key, logic, timer)
        if result is None:
            pass
        elif type(result) is tuple and len(result) == 1:
            self.outputs.append(result[0])
            self.origins.append(origin)
        elif result is LATE:
            return self._report_late(element, "it is late")
        else:
            self._emit(result, origin)
        if not self._time:
            return None
        if time > (largest := group.largest.get(partition, _NEVER)):
            group.largest[partition] = time
            if largest <= group.least:
                group.move_watermark(self._max_delay)
        return self.call_timers(group) if group.next_timer <= group.watermark else None

    async def _took_later(
        self,
        pending: Awaitable[Any],
        element: Any,
        origin: Origin | None,
        group: KeyGroup,
        key: Hashable,
        timer: float | None,
        partition: str,
        time: float,
    ) -> None:
        logic = group.logics[key]
        try:
            # With one call at a time, the caller's library already runs this whole coroutine.
            result = await (on_caller(pending) if self.node.num_parallel_calls else pending)
        except Exception:
            self._settle(group, key, logic, timer)
            raise
        if rest := self._took(result, element, origin, group, key, logic, timer, partition, time):
            await rest

    def only_logic(self) -> Logic[Any, Any]:
        return self.whole.logics.get(None) or self._add(self.whole, None, None)

    def call_timers(self, group: KeyGroup) -> Pending:
        """Those that the watermark has reached. A timer's error is no element's, so it is fatal."""
        pending = self._call_timers_up_to_async(group)
        return pending and self._await_timers(group, pending)

    def _call_timers_up_to_async(self, group: KeyGroup) -> Pending:
        try:
            while due := group.pop_due(group.watermark):
                key, logic = due
                time, logic.timer = logic.timer, None
                assert time is not None
                if pending := then(logic.on_timer(time), partial(self._rang, group, key, time)):
                    return pending  # type: ignore[no-any-return]
                self.guard()
        except Exception as error:
            raise StageFailure(error) from None
        return None

    async def _await_timers(self, group: KeyGroup, pending: Pending) -> None:
        while pending:
            try:
                await pending
            except Exception as error:
                raise StageFailure(error) from None
            self.guard()
            pending = self._call_timers_up_to_async(group)

    def _rang(self, group: KeyGroup, key: Hashable, time: float, result: Any) -> None:
        self._gave(group, key, None, result)
        if key in group.logics and (again := group.logics[key].timer) is not None:
            require(again > time, f"on_timer must set a later timer than {time}, not {again}")

    async def end(self, group: KeyGroup) -> None:
        logics = group.logics
        keys = [key for key, logic in logics.items() if type(logic).on_end is not Logic.on_end]
        timers = [(logics[key].timer, n, key) for n, key in enumerate(group.in_order(keys))]
        turns = [(inf if timer is None else timer, n, key) for timer, n, key in timers]
        heapify(turns)
        while turns:
            turn, n, key = heappop(turns)
            timer = (logic := logics[key]).timer
            self._gave(group, key, timer, await resolved(logic.on_end()))
            self.guard()
            if timer is not None and (logic.done or logic.timer != timer):
                # Should the data go on after all, what was closed here is late.
                group.watermark = max(group.watermark, timer) if self._time else group.watermark
                if not logic.done and logic.timer is not None and logic.timer > turn:
                    heappush(turns, (logic.timer, n, key))
        group.ended = bool(keys)

    def _gave(self, group: KeyGroup, key: Hashable, timer: float | None, result: Any) -> None:
        """Take outputs that belong to no element, though they do to its partition."""
        origin: Any = [] if self.node.has_messages else None
        if self.by_partition:
            origin = (0, -1, group.part, *([group.routes[key]] if key in group.routes else []))
        if result is not None:
            self._emit(result, origin)
        if self._is_saved:
            group.changed.add(key)
        self._settle(group, key, group.logics[key], timer)

    def _message_of(self, origin: Origin | None) -> Any:
        if origin is not self._joined[0]:  # the parts of a batch share one long list
            self._joined = origin, message_of(origin)
        return self._joined[1]

    def _add(self, group: KeyGroup, key: Hashable, label: Any) -> Logic[Any, Any]:
        if self.by_partition:
            check_one_partition(key, label, self.groups.values())
        logic = self.node.make_logic(label)
        if self.by_partition and key in self.whole.logics:  # from a state that had no parts
            logic = self.whole.logics.pop(key)
        if Logic not in type(logic).__mro__:  # `isinstance` is slow for an abstract base
            require(False, f"make_logic must return an aiodata.abc.Logic, not {logic!r:.80}")
        group.add(key, label, logic)
        if logic.timer is not None:
            self._settle(group, key, logic, None)
        return logic

    def _settle(self, group: KeyGroup, key: Hashable, logic: Logic[Any, Any], before: Any) -> None:
        """Act on the attributes that a call has set. `before` is what the timer was."""
        timer: Any = logic.timer
        if logic.done:
            group.forget(key)
        elif timer is not None:
            if type(timer) is not int and not (type(timer) is float and -inf < timer < inf):
                logic.timer = before
                is_time = isinstance(timer, Real) and -inf < float(timer) < inf
                require(is_time, f"a logic's timer must be seconds or None, not {timer!r:.80}")
                logic.timer = timer = float(timer)
            if before is None or timer < before:
                group.schedule(key, timer)

    def _emit(self, result: Any, origin: Origin | None) -> None:
        if type(result) is not tuple and type(result) is not list:
            if not isinstance(result, Iterable) or isinstance(result, str | bytes | Mapping):
                require(False, f"a logic must return a list of outputs or None, not {result!r:.80}")
            result = list(result)
        if result:
            self.outputs += result
            self.origins += [origin] * len(result)

    def guard(self, element: Any = None) -> None:
        """Copy the parts of the new outputs that a logic can still change, such as its state."""
        outputs = self.outputs
        for index in range(self.guarded, len(outputs)):
            if type(outputs[index]) not in PLAIN and outputs[index] is not element:
                holder, outputs[index] = [outputs[index]], None
                outputs[index] = unshared(holder.pop(), element)
        self.guarded = len(outputs)

    def take(self, count: int) -> tuple[list[Any], list[Any]]:
        """Remove the first outputs, with their origins."""
        taken = self.outputs[:count], self.origins[:count]
        del self.outputs[:count], self.origins[:count]
        self.guarded = max(0, self.guarded - count)
        return taken

    def _report_late(self, element: Any, reason: str) -> Pending:
        if self.is_replaying:
            return None
        on_late: Callable[[Any], Any] | None = self.node.on_late
        if on_late is None:
            require(False, f"this stage cannot take an element, since {reason}: pass on_late")
        assert on_late is not None
        self.late += 1
        return then(on_late(element), _refuse_generator)  # type: ignore[no-any-return]


def _refuse_generator(result: Any) -> None:
    if type(result) in GENERATORS:
        raise never_ran("on_late")
