"""Stages that drop elements by looking at them."""

import logging
from collections.abc import Hashable
from contextlib import suppress
from itertools import compress

from aiodata._core.calls.function import UserFunction, then
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.holes import Placeholder
from aiodata._core.plan.node import Stage, frozen, is_repeatable
from aiodata._core.plan.traits import (
    REPEATABLE,
    SELECTS,
)
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import past_the_end
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.context import Context
from aiodata._elements.identity import identity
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


@frozen
class Unique(Stage):
    """A restore reads `count` elements from `start` again, to learn what has been seen."""

    kind = "unique"
    traits = REPEATABLE._replace(keeps_elements=True, passes_barriers=True)

    def __post_init__(self) -> None:
        if is_repeatable(self.walk()):
            self.refuse_acknowledged("a restore would read all of its messages again")

    async def run(self, ctx: Context, state: State) -> Chunks:
        start, known = (state["start"], state["count"]) if state else (None, 0)
        source = ctx.open(self.input, start, rereads=True)
        seen: set[Hashable] = set()
        count = 0
        async for chunk in source:
            known = source.replay.to_skip(known)
            fresh = []
            for index, key in enumerate(map(identity, chunk.items)):
                if key not in seen and count + index >= known:
                    fresh.append(index)
                seen.add(key)
            if count + chunk.length > known or not chunk.length:
                first = count + chunk.length - chunk.size
                yield chunk.restate(self._save, source.replay, start, first, known).select(fresh)
            count += chunk.length
        if count < known and not source.drained:
            raise past_the_end(self)

    @staticmethod
    def _save(replay: Replay, start: State, count: int, known: int, now: State, k: int) -> State:
        replaying = {"start": replay.again(start, now), "count": max(count + k, known)}
        return replay.choose(replaying, {"start": now, "count": 0})
