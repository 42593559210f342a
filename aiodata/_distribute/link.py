"""In the parent: the chunks of one worker, through as many restarts as it is allowed."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from aiodata._distribute.connection import Connection, Died
from aiodata._distribute.messages import (
    Assignment,
    Fetch,
    Packet,
    Parcel,
    Start,
    decode_result,
    encode_work,
)
from aiodata._distribute.workers import Workers
from aiodata._engine.chunk import Chunk, Chunks, State, constant
from aiodata._engine.context import Context
from aiodata.errors import WorkerError

Claim = Callable[[int], Awaitable[list[Any] | Exception]]

_START: State = {"input": None, "skip": 0}


class Link:
    """A worker's state is that of its plan, and how many elements to `skip` from there.

    Positions are lazy and cannot cross, so the parent knows the plan's state only between chunks.
    """

    def __init__(
        self, ctx: Context, workers: Workers, index: int, state: State, claim: Claim | None
    ) -> None:
        self._ctx, self._workers, self._index, self._claim = ctx, workers, index, claim
        self._state = state or _START

    async def chunks(self, assignment: Assignment, max_restarts: int) -> Chunks:
        ctx, restarts = self._ctx, 0
        packet = await ctx.commons.threads.run(encode_work, assignment)
        while True:
            try:
                async with aclosing(self._one_life(packet)) as chunks:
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

    async def _one_life(self, assignment: Packet) -> Chunks:
        ctx = self._ctx
        request: Start | Fetch = Start(assignment, self._state["input"], self._state["skip"])
        async with aclosing(Connection(ctx)) as connection:
            with suppress(StopAsyncIteration):  # a drain
                await ctx.poll(partial(connection.open, self._workers, self._index))
                while True:
                    reply = await ctx.poll(partial(connection.ask, request))
                    while reply.parcels:
                        yield self._chunk(decode_result(reply.parcels.pop(0)))
                        await ctx.host.give_way()
                    if reply.error is not None:
                        raise decode_result(reply.error)
                    if reply.ended:
                        return
                    request = Fetch()
                    if self._claim is not None and reply.wanted is not None:
                        claim = await self._claim(reply.wanted)
                        if isinstance(claim, Exception):
                            yield Chunk.at(constant(self._state), failure=claim)
                        else:
                            request = Fetch(encode_work(claim))

    def _chunk(self, parcel: Parcel) -> Chunk:
        if not parcel.replays:
            self._ctx.diverge()
        before, self._state = self._state, {"input": parcel.after, "skip": 0}
        position = partial(_within, before, self._state, len(parcel.items), parcel.replays)
        return Chunk(parcel.items, position, parcel.failure)


def _within(before: State, after: State, size: int, replays: bool, k: int) -> State:
    if k == size:
        return after
    if replays:
        return {"input": before["input"], "skip": before["skip"] + k}
    return {"input": before["input"], "skip": 0, "exact": False}
