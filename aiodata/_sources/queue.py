"""The source that takes from a queue."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

import anyio

from aiodata._concurrency.bridge import iterate_on_caller
from aiodata._concurrency.signals import on_trio
from aiodata._plan.chunk import Chunk, Chunks, State, constant
from aiodata._plan.node import Node, frozen
from aiodata._plan.traits import (
    Traits,
)
from aiodata._resume.commits import PrefixAccount
from aiodata._resume.state import SourcePosition
from aiodata._runtime.context import Context
from aiodata.errors import InvalidArgumentError

_EMPTY = (asyncio.QueueEmpty, anyio.WouldBlock)
_CLOSED = (
    StopAsyncIteration,
    anyio.EndOfStream,
    getattr(asyncio, "QueueShutDown", anyio.EndOfStream),
)


class QueueAdapter(NamedTuple):
    """The methods of a queue, whatever its kind calls them."""

    queue: Any
    get: Callable[[], Any]
    get_nowait: Callable[[], Any]
    size: Callable[[], int]
    task_done: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, queue: Any) -> "QueueAdapter":
        if isinstance(queue, asyncio.Queue):
            return cls(queue, queue.get, queue.get_nowait, queue.qsize, queue.task_done)
        if hasattr(queue, "dequeue_nowait"):
            return cls(queue, queue.dequeue, queue.dequeue_nowait, queue.size)
        if hasattr(queue, "receive_nowait"):
            statistics = queue.statistics
            return cls(
                queue, queue.receive, queue.receive_nowait, lambda: statistics().current_buffer_used
            )
        raise InvalidArgumentError(
            "from_queue needs an aiodata queue, an asyncio.Queue or an anyio memory stream, "
            f"not {queue!r:.80}"
        )


@frozen
class FromQueue(Node):
    kind = "from_queue"
    traits = Traits(shared=True)
    free = ("queue",)

    queue: QueueAdapter

    @property
    def consumes(self) -> object:
        return self.queue.queue

    def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "it is waiting for input"

        # The state of an inner dataset is dropped at its end, perhaps before a commit sees it.
        is_inner = ctx.scope.inner is not None
        account = PrefixAccount(self._finish)
        number = None if is_inner else ctx.resources.commits.register(self, account)
        return iterate_on_caller(self._read(ctx, number))  # type: ignore[no-any-return]

    async def _read(self, ctx: Context, number: int | None) -> Chunks:
        if on_trio() and not hasattr(self.queue.queue, "receive"):
            raise InvalidArgumentError("on trio, from_queue needs an anyio memory stream")
        count, last = 0, None
        while True:
            if last is None and ctx.resources.drain.fired:
                last = count + self.queue.size()
            try:
                taken = [self.queue.get_nowait()] if count != last else []
            except _EMPTY:
                taken = []
            except _CLOSED:
                return
            if not taken and last is not None:
                ctx.cut_short()
                return
            try:
                taken = taken or await self._wait(ctx)
            except _CLOSED:
                return
            origin = None if number is None else (number, count, None)
            count += len(taken)
            yield Chunk.at(constant(SourcePosition(number, count)), taken).from_origin(origin)
            if number is None:
                await self._finish(None, len(taken))

    async def _finish(self, _: object, count: int) -> None:
        for _ in range(count):
            self.queue.task_done()

    async def _wait(self, ctx: Context) -> list[Any]:
        """One element, or none if a drain begins.

        A cancel scope spares a wait that has been answered. `Task.cancel` would drop the element
        that an anyio stream had just handed over.
        """
        with anyio.CancelScope() as scope, ctx.resources.drain.calling(scope.cancel):
            if not ctx.resources.drain.fired:
                return [await self.queue.get()]
        return []
