"""Stages that drop elements by looking at them."""

import logging
from contextlib import suppress
from itertools import compress

from aiodata._core.calls.function import UserFunction, then
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.holes import Placeholder
from aiodata._core.plan.node import Stage, frozen
from aiodata._core.plan.traits import (
    REPEATABLE,
    SELECTS,
)
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.context import Context
from aiodata.errors import OutOfRangeError

_log = logging.getLogger("aiodata")


@frozen
class Filter(Stage):
    kind = "filter"
    traits = SELECTS._replace(shardable=True, filters=True, stateless=True)

    predicate: UserFunction

    async def run(self, ctx: Context, state: State) -> Chunks:
        pieces = calls(ctx, ctx.open(self.input, state), self.predicate)
        with suppress(StopAsyncIteration):
            while True:  # a variable would keep the elements in memory
                yield _kept(*await anext(pieces))


def _kept(chunk: Chunk, verdicts: list[object]) -> Chunk:
    return chunk.select(list(compress(range(chunk.size), verdicts)))


@frozen
class TakeWhile(Stage):
    kind = "take_while"
    traits = REPEATABLE._replace(keeps_elements=True, filters=True, passes_barriers=True)

    predicate: UserFunction

    async def run(self, ctx: Context, state: State) -> Chunks:
        def end_unless(verdict: object) -> None:
            if not verdict:
                raise OutOfRangeError

        check = UserFunction(lambda x: then(self.predicate(x), end_unless), "predicate", False)
        async for chunk, _ in calls(ctx, ctx.open(self.input, state), check):
            yield chunk


@frozen
class IgnoreErrors(Stage):
    kind = "ignore_errors"
    traits = SELECTS._replace(shardable=True, repeatable=False, drops_failures=True, stateless=True)
    free = ("log_warning",)

    log_warning: bool = False

    async def run(self, ctx: Context, state: State) -> Chunks:
        async for chunk in ctx.open(self.input, state, skips_errors=True):
            if chunk.failure is None or isinstance(chunk.failure, Placeholder):
                yield chunk
                continue
            ctx.meter.skip(chunk.failure)
            if self.log_warning:
                _log.warning("ignore_errors skipped an element", exc_info=chunk.failure)
            yield Chunk.at(chunk.end)
