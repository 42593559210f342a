"""In the parent: the chunks of one worker, through as many restarts as it is allowed."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from time import perf_counter
from typing import Any, Literal

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunk, Chunks, constant
from aiodata._core.plan.node import Node, seeds_to_draw
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.resources import Scope
from aiodata._core.runtime.run import RunOptions
from aiodata._scale.arrivals import Arrivals
from aiodata._scale.connection import Connection, Died
from aiodata._scale.local import LocalWorkers
from aiodata._scale.messages import (
    Assignment,
    Bookmark,
    Fetch,
    Packet,
    Start,
    decode_result,
    encode_work,
)
from aiodata._scale.workers import Workers
from aiodata.errors import WorkerError

Claim = Callable[[int], Awaitable[list[Any] | Exception]]


def check_on(on: object) -> None:
    is_workers = callable(getattr(on, "start", None)) and not isinstance(on, type)
    require(
        is_workers or on == "process",
        f"on must be 'process' or an instance of Workers, not {on!r:.80}",
    )


def placed(
    ctx: Context, on: Literal["process"] | Workers, plans: list[Node], scope: Scope
) -> tuple[Workers, Assignment]:
    """Where one of a stage's workers runs, and its plans with its share of the run's resources."""
    resources, count = ctx.resources, ctx.meter.parallelism
    drawn = {seed for plan in plans for seed in seeds_to_draw(plan)}
    seeds = {seed: value for seed, value in resources.seeds.items() if seed in drawn}
    memory = max(1, resources.memory.share() // (2 * count))
    if isinstance(on, str):
        options = RunOptions(memory, max(1, resources.cpus // count))
        return LocalWorkers(resources.threads), Assignment(plans, scope, seeds, options)
    return on, Assignment(plans, scope, seeds, RunOptions(memory))


class Link:
    """It asks its worker for more only when its own reader does. A drain ends it as a source."""

    def __init__(
        self,
        ctx: Context,
        workers: Workers,
        index: int,
        bookmarks: list[Bookmark],
        claim: Claim | None,
    ) -> None:
        self._ctx, self._workers, self._index, self._claim = ctx, workers, index, claim
        self._arrivals = Arrivals(ctx, bookmarks, f"worker {index}")

    async def chunks(self, assignment: Assignment, max_restarts: int) -> Chunks:
        ctx, restarts = self._ctx, 0
        is_local = isinstance(self._workers, LocalWorkers)
        packet = await ctx.resources.threads.run(encode_work, assignment, is_local)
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
        ctx = self._ctx
        request: Start | Fetch = Start(assignment, self._arrivals.bookmarks())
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
                        yield Chunk.at(constant(self._arrivals.states[0]), failure=claim)
                    else:
                        request = Fetch(encode_work(claim))
