"""Running the calls of several keys at once. Each key's run in order, and all leave in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from aiodata._core.calls.failures import is_end, unless_cancelled
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, Origin
from aiodata._core.runtime.calls import skip_or_raise
from aiodata._core.runtime.channel import read_ahead
from aiodata._core.runtime.context import Context
from aiodata._elements.identity import identity
from aiodata._operators.stages.stateful.options import WithLogic

_AHEAD = 8  # elements for each call that may run, so that a busy key leaves others some room


@dataclass(slots=True)
class _Call:
    piece: Chunk  # of one element
    key: Hashable = None
    result: Any = None
    error: BaseException | None = None
    finished: bool = False


async def in_parallel(
    ctx: Context,
    node: WithLogic,
    chunks: Chunks,
    apply: Callable[[Any, Any, Origin | None], Awaitable[Any]],
) -> AsyncGenerator[tuple[Chunk, list[Any]], None]:
    """As `calls` does, with `apply(element, label, origin)`. Nothing runs at an empty chunk."""
    assert node.key is not None
    assert node.num_parallel_calls is not None
    ctx.meter.parallelism = width = node.num_parallel_calls
    changed, slots = Signal(), asyncio.Semaphore(width)
    channel = read_ahead(ctx, chunks, 1, changed)
    calls: deque[_Call] = deque()
    queues: dict[Hashable, deque[tuple[_Call, Any]]] = {}
    unread: deque[Chunk] = deque()
    index, has_ended = 0, False

    async def work_off(key: Hashable) -> None:
        while queue := queues[key]:
            call, label = queue.popleft()
            async with slots:
                with ctx.meter.at_work() as activity:
                    try:
                        call.result = await apply(call.piece.items[0], label, call.piece.origin(0))
                    except BaseException as error:
                        call.error = unless_cancelled(error)
            ctx.meter.time(seconds := perf_counter() - activity.since, 1)
            ctx.meter.busy_seconds += seconds
            ctx.meter.saturated_seconds += seconds / width
            call.finished = True
            changed.notify()
        del queues[key]

    async def start(piece: Chunk) -> None:
        calls.append(call := _Call(piece))
        try:
            label = await node.key.call(piece.items[0])  # type: ignore[union-attr]
            is_waiting = (key := identity(label)) in queues
        except Exception as error:
            call.error, call.finished = error, True
            return
        queues.setdefault(key, deque()).append((call, label))
        if not is_waiting:
            ctx.spawn(work_off(key))

    def can_start() -> bool:
        if not unread:
            return not has_ended and channel.ready()
        return len(calls) < _AHEAD * width if unread[0].size else not calls

    ending: Exception | None = None  # the input's, which comes after the calls that had begun
    while calls or unread or not has_ended:
        await changed.until(lambda: (calls and calls[0].finished) or can_start())
        if calls and calls[0].finished:
            call, index = calls.popleft(), index + 1
            if call.error is None:
                yield call.piece, [call.result]
            elif is_end(call.error):
                return
            else:
                yield await skip_or_raise(ctx, call.piece, index - 1, call.error, None), []
        elif not unread:
            try:
                chunk = await anext(channel)
                unread += [chunk.slice(n, n + 1) for n in range(chunk.size)] or [chunk]
            except Exception as error:
                has_ended, ending = True, error
        elif unread[0].size:
            await start(unread.popleft())
        else:
            yield unread.popleft(), []
    if not isinstance(ending, StopAsyncIteration):
        assert ending is not None
        raise ending
