"""`prefetch`: the input runs ahead, in a task or on a loop of its own."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from aiodata._checks import check_choice, check_tunable, require
from aiodata._core.concurrency.host import LoopThread
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import Stage, frozen
from aiodata._core.plan.traits import (
    PASSES_THROUGH,
)
from aiodata._core.runtime.channel import Channel, read_ahead
from aiodata._core.runtime.context import Context


@frozen
class Prefetch(Stage):
    kind = "prefetch"
    traits = PASSES_THROUGH._replace(passes_demand=False, skippable=True, stateless=True)
    optional = True

    buffer_size: int
    on: str

    def __post_init__(self) -> None:
        check_tunable("buffer_size", self.buffer_size, 0)
        check_choice("on", self.on, "task", "thread")
        require(
            self.on == "task" or not any(node.traits.shared for node in self.walk()),
            "a queue belongs to the caller's loop, so it cannot be read under on='thread'",
        )

    async def run(self, ctx: Context, state: State) -> Chunks:
        chunks: AsyncIterator[Chunk]
        if self.on == "thread":
            chunks = await self._start_on_thread(ctx, state)
        else:
            source = ctx.open(self.input, state, ctx.exact_limit)
            chunks = read_ahead(ctx, source, self.buffer_size) if self.buffer_size else source
        with suppress(StopAsyncIteration):
            while True:
                yield await (chunks.joined() if isinstance(chunks, Channel) else anext(chunks))

    async def _start_on_thread(self, ctx: Context, state: State) -> Channel:
        threads = ctx.resources.loop_threads
        if ctx.meter not in threads:
            threads[ctx.meter] = LoopThread()
        host = await threads[ctx.meter].host()
        ctx.mark_concurrent()
        channel = ctx.own(Channel(ctx, self.buffer_size or 1))
        far = Context(ctx.resources, host, self, ctx.meter, ctx.scope, ctx, site=ctx.site)
        ctx.own(_Far(far))
        opened = partial(far.open, self.input, state, ctx.exact_limit)
        host.loop.call_soon_threadsafe(lambda: far.spawn(channel.feed(opened())))
        return channel


class _Far:
    """Closes a context that runs on another loop."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    async def aclose(self) -> None:
        closing = asyncio.run_coroutine_threadsafe(self._ctx.aclose(), self._ctx.host.loop)
        await self._ctx.resources.threads.wait_for(asyncio.shield(asyncio.wrap_future(closing)))
