"""Running a stream to its end: into a function or a value."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from aiodata._checks import check_tunable, require
from aiodata._core.calls.failures import is_end, unless_cancelled
from aiodata._core.calls.function import UserFunction, then
from aiodata._core.calls.retry import Retry
from aiodata._core.concurrency.host import Host
from aiodata._core.concurrency.interrupt import Interrupt, complete, interruptible
from aiodata._core.concurrency.threads import Threads
from aiodata._core.monitor.meter import Meter
from aiodata._core.plan.chunk import Chunks, LazyState, State
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.resume.ledger import Hold, entries
from aiodata._core.resume.state import Deferred, Inexact, unmarked
from aiodata._core.runtime.calls import GENERATORS, never_ran
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.outlet import Outlet
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._core.runtime.resources import Scope
from aiodata._operators.parallel.order import FinishOrder
from aiodata._operators.parallel.scheduler import Scheduler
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
        await _until(consumer.run.aborted, partial(_drive, consumer, fn.direct))
        return
    fn.guard.enabled = False  # its results are dropped
    plan = _Calls(
        _Received(consumer), fn, num_parallel_calls, retry=retry, key=key, name="for_each"
    )
    await consumer.on_asyncio(partial(_run_beside, consumer, plan))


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
            result = await result
        if type(result) in GENERATORS:
            raise never_ran("fn")


async def _until(stop: Interrupt, work: Callable[[], Awaitable[None]]) -> None:
    try:
        await interruptible(stop, work)
    except Exception as error:
        if not is_end(error):
            raise


async def _run_beside(consumer: Consumer, plan: "_Calls") -> None:
    """Run the calls on the caller's loop, which need not be that of the stream's stages."""
    run, meter, failure = consumer.run, Meter("consumer"), None
    run.monitor.consumer = meter.input(-1, plan)
    # With threads of their own, the calls can finish after the stream has been closed.
    resources = replace(run.resources, threads=Threads(run.abort))
    async with asyncio.TaskGroup() as group:
        root = Context(resources, Host(group, background=False), Node(), meter, Scope(0))
        root.own(resources.threads)
        try:
            await _until(run.aborted, partial(_finish_each, run.outlet, root, plan))
        except BaseException as error:  # which the group would wrap
            failure = unless_cancelled(error)
        finally:
            failure = await complete(root.aclose) or failure
    if failure is not None:
        raise failure


async def _finish_each(outlet: Outlet, root: Context, plan: "_Calls") -> None:
    count = outlet.taken
    outlet.gives_empty = True
    outlet.finished_up_to = partial(_finished, outlet, outlet.received(), count)
    results = root.open(plan, None)
    results.want(CHUNK_ELEMENTS)
    async for chunk in results:
        if not set(map(type, chunk.items)).isdisjoint(GENERATORS):
            raise never_ran("fn")
        count += chunk.size
        outlet.finished_up_to = partial(_finished, outlet, chunk.end, count)
        if chunk.barrier:
            outlet.barriers.append(chunk.barrier)
        outlet.request_commit()


def _finished(outlet: Outlet, reached: LazyState, count: int) -> State:
    """The state after `count` finished calls. A restore repeats any other that has begun."""
    return reached() if count == outlet.taken else Inexact(unmarked(reached()))


@frozen
class _Received(Node):
    """The chunks of a stream, with their own positions."""

    kind = "received"
    traits = Traits(acknowledged=True)  # so that little is read ahead of a drain

    consumer: Consumer

    async def run(self, ctx: Context, state: State) -> Chunks:
        consumer, outlet = self.consumer, self.consumer.run.outlet
        while True:
            consumer.run.demand = ctx.demand()
            if not (consumer.has_next() or await consumer.wait() or outlet.empty):
                return
            yield outlet.take_chunk()


@frozen
class _Calls(Map):
    """An unordered map with no state of its own: that of its input before the oldest call."""

    input: _Received

    async def run(self, ctx: Context, state: State) -> Chunks:
        width, start = self.num_parallel_calls, self.input.consumer.run.outlet.received()
        ctx.meter.remedy = self._remedy()
        source = ctx.open(self.input, None)
        work = await self._work(ctx, width or 1, on_loop=self.function.is_async or not width)
        order, capacity = FinishOrder(_before_oldest, start), None if width else 1
        with closing(Scheduler(ctx, work, order, capacity, self.key)) as results:
            results.start(ctx.own(entries(source, start())), source)
            async for chunk in results:
                yield chunk


def _before_oldest(holds: list[Hold], frontier: LazyState) -> State:
    if not holds:
        return frontier()
    if not all(hold.origins for hold in holds):
        return holds[0].before()
    origins = [origin for hold in holds for origin in hold.origins or ()]
    return Deferred(holds[0].before, frontier(), origins)
