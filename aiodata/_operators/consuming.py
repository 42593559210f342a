"""Running a stream to its end: into a function or a value."""

import itertools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from aiodata._checks import check_tunable, require
from aiodata._core.calls.failures import is_end
from aiodata._core.calls.function import UserFunction, then
from aiodata._core.calls.retry import Retry
from aiodata._core.concurrency.interrupt import Interrupt, interruptible
from aiodata._core.plan.chunk import LazyState, Origin, State
from aiodata._core.resume.state import Deferred
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.context import Scope
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._core.runtime.run import Run, RunOptions
from aiodata._operators.sources.messages import FromMessages, MessageSource
from aiodata._operators.stages.map import Map

T = TypeVar("T")


async def for_each(
    consumer: Consumer,
    fn: UserFunction,
    num_parallel_calls: int | None,
    key: UserFunction | None,
    retry: Retry | None,
) -> None:
    """Call `fn` on every element. A drain that runs out of time cancels the calls."""
    check_tunable("num_parallel_calls", num_parallel_calls)
    if num_parallel_calls is None and retry is None:
        await _call_until(consumer.run.aborted, consumer, fn)
        return
    # A second run maps over the first, which it reads as an acknowledged source.
    source, resources = FromMessages(_RunAsSource(consumer)), consumer.run.resources
    fn.guard.enabled = False  # its results are dropped
    plan = Map(
        source, fn, num_parallel_calls, deterministic=False, retry=retry, key=key, name="for_each"
    )
    run = Run(plan, Scope(0), None, RunOptions(resources.memory.requested, resources.cpus))
    consumer.run.monitor.consumer = run.meter.input(-1, plan)
    if num_parallel_calls is not None:  # or each element would be read, and committed, by itself
        consumer.run.demand, run.demand = max(1, num_parallel_calls), CHUNK_ELEMENTS
    async with aclosing(Consumer(run)) as calls:
        await _call_until(consumer.run.aborted, calls, lambda result: None)
    run.outlet.raise_error()


async def fold(consumer: Consumer, take: Callable[[Any], Any], finish: Any = None) -> None:
    """Give every element to `take`, then await `finish()`. Only then are they committed."""
    outlet = consumer.run.outlet
    outlet.finished_up_to = outlet.received()
    await _drive(consumer, take)
    outlet.raise_error()
    if finish is not None:
        await finish()
    outlet.finished_up_to = None


async def to_list(consumer: Consumer) -> list[Any]:
    elements: list[Any] = []
    consumer.run.demand = CHUNK_ELEMENTS
    await fold(consumer, elements.append)
    return elements


async def single(consumer: Consumer) -> Any:
    elements: list[Any] = []

    def take(element: Any) -> None:
        require(not elements, "get_single_element needs one element, but there are more")
        elements.append(element)

    await fold(consumer, take)
    require(elements, "get_single_element needs one element, but there are none")
    return elements[0]


async def reduce(consumer: Consumer, initial: T, function: UserFunction) -> T:
    value = initial

    def keep(result: T) -> None:
        nonlocal value
        value = result

    await fold(consumer, lambda element: then(function.fn(value, element), keep))
    return value


async def _drive(consumer: Consumer, take: Callable[[Any], Any]) -> None:
    outlet = consumer.run.outlet
    while consumer.has_next() or await consumer.wait():
        result = take(outlet.take())
        if hasattr(type(result), "__await__"):
            await result


async def _call_until(stop: Interrupt, consumer: Consumer, fn: Callable[[Any], Any]) -> None:
    try:
        await interruptible(stop, lambda: _drive(consumer, fn))
    except Exception as error:
        if not is_end(error):
            raise


class _RunAsSource(MessageSource[Any]):
    """A run whose elements are finished in any order."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer, self._outlet = consumer, consumer.run.outlet
        # By token: the state before the element, and its origin.
        self._unfinished: dict[int, tuple[LazyState, Origin | None]] = {}

    async def read(self, _: None) -> AsyncGenerator[tuple[Any, int], None]:
        outlet, tokens = self._outlet, itertools.count()
        outlet.finished_up_to = self._finished
        while self._consumer.has_next() or await self._consumer.wait():
            token, current = next(tokens), outlet.current
            origin = current.origins[current.taken] if current.origins else None
            self._unfinished[token] = outlet.received(), origin
            yield outlet.take(), token

    async def ack(self, tokens: list[int]) -> None:
        for token in tokens:
            del self._unfinished[token]
        self._outlet.request_commit()

    def _finished(self) -> State:
        received = self._outlet.received()  # first, since another thread may be taking more
        unfinished = list(self._unfinished.values())
        if not unfinished:
            return received()
        before_oldest = unfinished[0][0]
        origins = [origin for _, origin in unfinished if origin is not None]
        if len(origins) < len(unfinished):
            return before_oldest()
        return Deferred(before_oldest, received(), origins)
