"""Opening a source again after a failure, where it stopped."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.plan.chunk import Chunks, State, constant
from aiodata._core.runtime.context import Context
from aiodata.errors import InvalidArgumentError, StateError


def retrying(
    ctx: Context, retry: Retry | None, read: Callable[[State], Chunks], state: State
) -> Chunks:
    """The chunks of `read(state)`, and after a failure those from the last chunk's state."""

    async def chunks() -> Chunks:
        backoff, reached = Backoff(retry, ctx.meter), constant(state)
        while True:
            attempt = ctx.own(read(reached()))
            try:
                async for chunk in attempt:
                    reached, backoff.failures = chunk.end, 0
                    yield chunk
                return
            except (StateError, InvalidArgumentError):  # which no other attempt would mend
                raise
            except Exception as error:
                delay = backoff.delay_after(error)
            ctx.disown(attempt)
            await ctx.poll(partial(asyncio.sleep, delay))

    return chunks() if retry else read(state)
