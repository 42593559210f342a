"""Stages that drop elements by looking at them."""

import logging
from collections.abc import Hashable

from aiodata._calls.function import UserFunction, then
from aiodata._elements.identity import identity
from aiodata._plan.chunk import Chunk, Chunks, State
from aiodata._plan.node import Stage, frozen
from aiodata._runtime.calls import calls
from aiodata._runtime.context import Context, Input
from aiodata.errors import OutOfRangeError

_log = logging.getLogger("aiodata")


@frozen
class Filter(Stage):
    kind = "filter"
    passes_demand = True

    predicate: UserFunction

    async def run(self, ctx: Context, state: State) -> Chunks:
        async for chunk, verdicts in calls(ctx, ctx.open(self.input, state), self.predicate):
            yield chunk.select([index for index, keep in enumerate(verdicts) if keep])


@frozen
class TakeWhile(Stage):
    kind = "take_while"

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
    passes_demand = True

    log_warning: bool = False

    async def run(self, ctx: Context, state: State) -> Chunks:
        async for chunk in ctx.open(self.input, state, skips_errors=True):
            if chunk.failure is None:
                yield chunk
                continue
            ctx.meter.skipped += 1
            if self.log_warning:
                _log.warning("ignore_errors skipped an element", exc_info=chunk.failure)
            yield Chunk.at(chunk.end)

    @property
    def repeatable(self) -> bool:
        return False


@frozen
class Unique(Stage):
    """A restore reads `count` elements from `start` again, to learn what has been seen."""

    kind = "unique"

    def __post_init__(self) -> None:
        if all(node.repeatable for node in self.walk()):
            self.refuse_acknowledged()

    async def run(self, ctx: Context, state: State) -> Chunks:
        start, known = (state["start"], state["count"]) if state else (None, 0)
        source = ctx.open(self.input, start)
        seen: set[Hashable] = set()
        count = 0
        async for chunk in source:
            known = known if source.repeatable else 0
            fresh = []
            for index, key in enumerate(map(identity, chunk.items)):
                if key not in seen and count + index >= known:
                    fresh.append(index)
                seen.add(key)
            yield chunk.restate(self._save, source, start, count, known).select(fresh)
            count += chunk.size

    @staticmethod
    def _save(source: Input, start: State, count: int, known: int, now: State, k: int) -> State:
        if source.repeatable:
            return {"start": start, "count": max(count + k, known)}
        return {"start": now, "count": 0, "exact": False}
