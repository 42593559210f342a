"""In the parent: the chunks of one worker, through as many restarts as it is allowed."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from time import perf_counter
from typing import Any

from aiodata._distribute.arrivals import Arrivals
from aiodata._distribute.connection import Connection, Died
from aiodata._distribute.messages import (
    Assignment,
    Fetch,
    Packet,
    Start,
    decode_result,
    encode_work,
)
from aiodata._distribute.workers import Workers
from aiodata._plan.chunk import Chunk, Chunks, State, constant
from aiodata._resume.state import unmarked
from aiodata._runtime.context import Context
from aiodata.errors import WorkerError

Claim = Callable[[int], Awaitable[list[Any] | Exception]]


class Link:
    """It asks its worker for more only when its own reader does. A drain ends it as a source."""

    def __init__(
        self, ctx: Context, workers: Workers, index: int, state: State, claim: Claim | None
    ) -> None:
        self._ctx, self._workers, self._index, self._claim = ctx, workers, index, claim
        self._arrivals = Arrivals(ctx, state)

    async def chunks(self, assignment: Assignment, max_restarts: int) -> Chunks:
        ctx, restarts = self._ctx, 0
        packet = await ctx.resources.threads.run(encode_work, assignment)
        while True:
            try:
                async with (
                    aclosing(Connection(ctx)) as connection,
                    aclosing(self._one_life(connection, packet)) as chunks,
                ):
                    async for chunk in chunks:
                        yield chunk
                return
            except Died as death:
                if restarts == max_restarts:
                    raise WorkerError(
                        f"{ctx.node.label()} lost worker {self._index}, which has had its "
                        f"max_restarts={max_restarts}: {death}"
                    ) from death.__cause__
                restarts += 1
                ctx.meter.retries += 1

    async def _one_life(self, connection: Connection, assignment: Packet) -> Chunks:
        ctx, state = self._ctx, self._arrivals.state
        request: Start | Fetch = Start(assignment, unmarked(state["input"]), state["skip"])
        with suppress(StopAsyncIteration):  # a drain
            await ctx.poll(partial(connection.open, self._workers, self._index))
            while True:
                reply = await ctx.poll(partial(connection.ask, request))
                for chunk in self._arrivals.chunks(reply.parcels):
                    yield chunk
                    if perf_counter() > ctx.host.turn_ends:
                        await ctx.host.give_way()
                if reply.error is not None:
                    raise decode_result(reply.error)
                if reply.ended:
                    return
                request = Fetch()
                if self._claim is not None and reply.wanted is not None:
                    claim = await self._claim(reply.wanted)
                    if isinstance(claim, Exception):
                        yield Chunk.at(constant(self._arrivals.state), failure=claim)
                    else:
                        request = Fetch(encode_work(claim))
