"""Opening a source again after a failure, where it stopped."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.runtime.context import Context
from aiodata.errors import InvalidArgumentError, StateError


def retrying(
    ctx: Context, retry: Retry | None, read: Callable[[State], Chunks], state: State
) -> Chunks:
    """The chunks of `read(state)`, and after a failure those from the last chunk's state."""

    async def chunks() -> Chunks:
        backoff = Backoff(retry, ctx.meter, final=(StateError, InvalidArgumentError))
        reached = constant(state)
        opened: Chunks | None = None

        async def next_chunk() -> Chunk | None:
            nonlocal opened
            opened = opened or ctx.own(read(reached()))
            try:
                return await anext(opened, None)
            except Exception:
                ctx.disown(opened)
                opened = None
                raise

        async def sleep(seconds: float) -> None:
            await ctx.poll(partial(asyncio.sleep, seconds))

        while (chunk := await backoff.call(next_chunk, sleep)) is not None:
            reached = chunk.end
            yield chunk

    return chunks() if retry else read(state)
