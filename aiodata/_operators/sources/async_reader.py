"""Reading a user's async iterator."""

from collections.abc import AsyncIterator, Callable
from time import perf_counter
from typing import Any

from aiodata._core.calls.failures import Ending, ending_of
from aiodata._core.calls.reuse import unshared
from aiodata._core.concurrency.host import TURN
from aiodata._core.concurrency.interrupt import Watch
from aiodata._core.concurrency.signals import Signal
from aiodata._core.monitor.activity import Activity
from aiodata._core.runtime.context import Context
from aiodata._elements.size import nbytes

_WEIGHED_EVERY = 8  # elements


class OneByOne(AsyncIterator[list[Any]]):
    """Gives lists of one element."""

    def __init__(self, ctx: Context, iterator: Any) -> None:
        self._iterator = ctx.own(iterator) if hasattr(iterator, "aclose") else iterator
        self._watch = ctx.watch()

    async def __anext__(self) -> list[Any]:
        with self._watch:
            return [unshared(await anext(self._iterator))]


class InGroups(AsyncIterator[list[Any]]):
    """Gives lists of up to `wanted()` elements: those that come before a generator has to wait.

    Only a step that has begun shows whether it waits, and a timeout inside a generator cancels the
    task that runs it. So that task is the reader's own, and what is ready can go on meanwhile.
    """

    def __init__(self, ctx: Context, iterator: Any, wanted: Callable[[], int]) -> None:
        self._ctx, self._iterator, self._wanted = ctx, iterator, wanted
        self._ready: list[Any] = []
        self._asked = 0  # how many the task is to read, until it has done so
        self._ending: Ending | None = None
        self._changed = Signal()
        ctx.spawn(self._serve())

    async def __anext__(self) -> list[Any]:
        while not self._ready:
            if self._ending is not None:
                raise self._ending
            if not self._asked:
                self._asked = self._wanted()
                self._changed.notify()
            await self._changed.until(lambda: self._ready or self._ending or not self._asked)
        elements, self._ready = self._ready, []
        return elements

    async def _serve(self) -> None:
        ctx, watch = self._ctx, self._ctx.watch()
        try:
            with ctx.meter.at_work() as activity:
                while True:
                    activity.since = 0.0
                    await self._changed.until(lambda: self._asked)
                    await self._read(watch, activity)
        except BaseException as error:
            self._ending = RuntimeError("the task that read the generator was cancelled")
            self._ending = ending_of(error)
        finally:
            self._changed.notify()
            await ctx.host.clean_up(self._close)

    async def _read(self, watch: Watch, activity: Activity) -> None:
        ctx, host, step = self._ctx, self._ctx.host, self._iterator.__anext__
        drain, room = ctx.resources.drain, ctx.resources.memory.chunk_bytes()
        activity.since = started = perf_counter()
        rounds, turn_ends, sure = host.watch_rounds(), started + TURN, ctx.demand()
        with watch:
            for count in range(1, self._asked + 1):
                element = unshared(await step())
                self._ready.append(element)  # to a new list, if the step waited
                if drain.fired or perf_counter() > turn_ends:
                    break
                if host.rounds != rounds and count >= sure:  # it waited, so read no further ahead
                    break
                if len(self._ready) == 1:
                    self._changed.notify()  # which takes effect as soon as a step waits
                if not count % _WEIGHED_EVERY:
                    room -= _WEIGHED_EVERY * nbytes(element)
                    if room < 0:
                        break
        seconds, self._asked = perf_counter() - started, 0
        ctx.meter.busy_seconds += seconds
        ctx.meter.saturated_seconds += seconds / ctx.scope.parallel_copies
        self._changed.notify()

    async def _close(self) -> None:
        try:
            await self._iterator.aclose()
        except Exception as error:
            self._ctx.resources.report(error)
