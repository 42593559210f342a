"""`reduce_by_window`: one key's open windows."""

from collections.abc import Awaitable, Callable, Generator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from aiodata._logics.windows import Sessions, Sliding, Tumbling, Window
from aiodata.abc import LATE, Logic
from aiodata.checks import awaits

# It yields what a user's function returned, and is sent that, once it has been awaited.
Work = Generator[Any, Any, Any]
# Go and .NET write this for a missing time. No `datetime` can show a window that starts before it.
_FIRST_DATE = datetime.min.replace(tzinfo=UTC).timestamp()


class Reduction(NamedTuple):
    window: Tumbling | Sliding | Sessions
    initial: Callable[[], Any]
    fn: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any] | None
    time: Callable[[Any], Any]

    def make_logic(self, key: Any) -> Logic[Any, Window[Any]]:
        return (_Sessions if isinstance(self.window, Sessions) else _Aligned)(self, key)


class _Windows(Logic[Any, Window[Any]]):
    """The timer is the earliest end."""

    def __init__(self, reduction: Reduction, key: Any) -> None:
        self._reduction, self._key = reduction, key
        self._open: dict[float, list[Any]] = {}  # by end: the start and the value
        self._unit = ""  # in which times come: "date", "float" or "int"

    def on_timer(self, time: float) -> list[Window[Any]]:
        start, value = self._open.pop(time)
        self._set_timer()
        return [Window(self._key, self._shown(start), self._shown(time), value)]

    def on_end(self) -> list[Window[Any]]:
        return self.on_timer(min(self._open))

    def snapshot(self) -> list[Any]:
        parts = [part for end, window in self._open.items() for part in (end, *window)]
        return [self._unit, *parts]

    def restore(self, snapshot: list[Any]) -> None:
        self._unit, *parts = snapshot
        self._open = {parts[n]: parts[n + 1 : n + 3] for n in range(0, len(parts), 3)}

    def _set_timer(self) -> None:
        self.timer, self.done = min(self._open, default=None), not self._open

    def _begin(self, element: Any, time: float) -> None:
        self._set_timer()  # so that a key is forgotten if its first event is late, or fails
        if not self._unit:
            is_date = isinstance(self._reduction.time(element), datetime | np.datetime64)
            self._unit = "date" if is_date else type(time).__name__

    def _shown(self, time: float) -> Any:
        if self._unit == "date":
            return datetime.fromtimestamp(time, UTC)
        return float(time) if self._unit == "float" else time


class _Aligned(_Windows):
    def __init__(self, reduction: Reduction, key: Any) -> None:
        super().__init__(reduction, key)
        self._fn, self._size = reduction.fn, reduction.window.size  # type: ignore[union-attr]
        self._step = getattr(reduction.window, "step", self._size)

    def on_element(self, element: Any, time: float, watermark: float) -> Any:
        step = self._step
        if step == self._size:
            end = (time // step + 1) * step
            if end > watermark and (window := self._open.get(end)):  # as most events find
                value = self._fn(window[1], element)
                if type(value) is not int and awaits(type(value)):
                    return _store_later(window, value)
                window[1] = value
                return None
        return _run(self._add(element, time, watermark))

    def _add(self, element: Any, time: float, watermark: float) -> Work:
        """An event that has missed some of its windows counts in the others, and is late too."""
        self._begin(element, time)
        size, step, number = self._size, self._step, int(time // self._step)
        changed: dict[float, list[Any]] = {}
        missed = False
        while not missed:
            end = (number + 1) * step if step == size else number * step + size
            if changed and (end <= time or step == size):
                break
            is_too_old = self._unit == "date" and number * step < _FIRST_DATE
            if not (missed := end <= watermark or is_too_old):
                value = self._open[end][1] if end in self._open else self._reduction.initial()
                changed[end] = [number * step, (yield self._fn(value, element))]
            number -= 1
        self._open |= changed
        self._set_timer()
        return LATE if missed else None


class _Sessions(_Windows):
    def on_element(self, element: Any, time: float, watermark: float) -> Any:
        return _run(self._add(element, time, watermark))

    def _add(self, element: Any, time: float, watermark: float) -> Work:
        self._begin(element, time)
        if time < watermark:  # it may belong to a session that has closed, or that is about to
            return LATE
        window, initial, fn, merge, _ = self._reduction
        assert isinstance(window, Sessions)
        assert merge is not None
        end = time + window.gap
        ends = sorted(e for e, (start, _) in self._open.items() if start < end and time < e)
        start, value = self._open[ends[0]] if ends else (time, initial())
        value = yield fn(value, element)  # first, so that its failure leaves none half merged
        for later in ends[1:]:
            value = yield merge(value, self._open[later][1])
        for joined in ends:
            del self._open[joined]
        self._open[max([end, *ends])] = [min(start, time), value]
        self._set_timer()
        return None


async def _store_later(window: list[Any], value: Awaitable[Any]) -> None:
    window[1] = await value


def _run(work: Work) -> Any:
    """Its result, or an awaitable of that as soon as a function turns out to be async."""
    result = None
    try:
        while not awaits(type(result := work.send(result))):
            pass
    except StopIteration as stop:
        return stop.value
    return _run_later(work, result)


async def _run_later(work: Work, result: Any) -> Any:
    while True:
        result = await result if awaits(type(result)) else result
        try:
            result = work.send(result)
        except StopIteration as stop:
            return stop.value
