"""The source that takes from a queue."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import anyio

from aiodata._core.concurrency.bridge import iterate_on_caller
from aiodata._core.concurrency.signals import on_trio
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.traits import (
    Traits,
)
from aiodata._core.resume.commits import PrefixAccount
from aiodata._core.resume.state import SourcePosition
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import NOT_NOW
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
        return iterate_on_caller(_QueueReader(self, ctx).chunks())  # type: ignore[no-any-return]


class _QueueReader:
    """Takes only what the next stage is sure to use. All else stays for other readers."""

    def __init__(self, node: FromQueue, ctx: Context) -> None:
        self._queue, self._ctx, self._count = node.queue, ctx, 0
        # The state of an inner dataset is dropped at its end, perhaps before a commit sees it.
        is_inner = ctx.scope.inner is not None
        account = PrefixAccount(ctx.source_meter(), self._finish)
        self._number = None if is_inner else ctx.resources.commits.register(node, account)
        self._drain = ctx.resources.drain
        ctx.read_now = self._read_now

    async def chunks(self) -> Chunks:
        queue, ctx, last = self._queue, self._ctx, None
        if on_trio() and not hasattr(queue.queue, "receive"):
            raise InvalidArgumentError("on trio, from_queue needs an anyio memory stream")
        while True:
            if last is None and ctx.resources.drain.fired:
                last = self._count + queue.size()
            try:
                taken = [queue.get_nowait()] if self._count != last else []
            except _EMPTY:
                taken = []
            except _CLOSED:
                return
            if not taken and last is not None:
                ctx.cut_short()
                return
            try:
                taken = taken or await self._wait()
            except _CLOSED:
                return
            if last is None and not (ctx.likely or self._number is None):
                with suppress(Exception):  # empty, closed or failed, which the next lap finds again
                    for _ in range(min(ctx.wanted, ctx.limit or ctx.wanted) - len(taken)):
                        taken.append(queue.get_nowait())
            yield self._chunk(taken)
            if self._number is None:
                await self._finish(None, len(taken))

    def _read_now(self) -> Any:
        if self._drain.fired or self._ctx.wanted > 1:
            return NOT_NOW
        try:
            element = self._queue.get_nowait()
        except Exception:  # as above
            return NOT_NOW
        self._count += 1
        return element

    def _chunk(self, taken: list[Any]) -> Chunk:
        number, start = self._number, self._count
        self._count += len(taken)
        origins = None if number is None else [(number, n, None) for n in range(start, self._count)]
        return Chunk(taken, partial(_position, number, start), None, origins)

    async def _finish(self, _: object, count: int) -> None:
        for _ in range(count):
            self._queue.task_done()

    async def _wait(self) -> list[Any]:
        """One element, or none if a drain begins.

        A cancel scope spares a wait that has been answered. `Task.cancel` would drop the element
        that an anyio stream had just handed over.
        """
        drain = self._ctx.resources.drain
        with anyio.CancelScope() as scope, drain.calling(scope.cancel):
            if not drain.fired:
                return [await self._queue.get()]
        return []


def _position(number: int | None, start: int, k: int) -> State:
    return SourcePosition(number, start + k)
