"""`transform`: a user's async generator as a stage."""

from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from aiodata._checks import require
from aiodata._core.calls.reuse import unshared
from aiodata._core.concurrency.bridge import iterate_on_caller, iterate_on_engine
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, State, constant
from aiodata._core.plan.holes import Vacancy
from aiodata._core.plan.node import Accumulating, frozen
from aiodata._core.plan.traits import (
    SHARDABLE,
)
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import past_the_end
from aiodata._core.resume.trail import changed
from aiodata._core.runtime.context import Context


class _Drained(BaseException):
    """Stops the user's generator without an end of input, at which it might flush."""


@frozen
class Transform(Accumulating):
    """Its position is a count of its output. A restore starts again, and discards that many."""

    kind = "transform"
    traits = SHARDABLE._replace(reads_unevenly=True)
    free = ("per_shard",)

    function: Callable[[Any], Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(callable(self.function), f"fn must be callable, not {self.function!r:.80}")

    async def run(self, ctx: Context, state: State) -> Chunks:
        source = ctx.open(self.input, state and state.get("input"), rereads=True)
        failures: deque[Exception] = deque()
        resumes = source.rereadable  # if not, its queue only has to hear what was taken from it
        read = reached = constant(None)  # after the last whole chunk, and the last element
        ended, count, delivered = False, 0, state["count"] if state else 0
        given = None

        async def elements() -> AsyncGenerator[Any, None]:
            nonlocal read, reached, ended, given
            async for chunk in source:
                failure, catching_up = chunk.failure, count < source.replay.to_skip(delivered)
                if catching_up and isinstance(failure, Vacancy) and failure.reason:
                    raise changed(self.label(), failure.complaint)
                if chunk.failure is not None:
                    failures.append(chunk.failure)
                for taken, given in enumerate(chunk.items, 1):
                    reached = chunk.state_after(taken)
                    yield given
                read = reached = chunk.end
            ended = not source.drained
            if source.drained and source.rereadable:
                raise _Drained

        def position() -> LazyState:
            if not resumes:
                return read
            return partial(_save, source.replay, max(count, delivered), reached, ended)

        outputs = self.function(ctx.own(iterate_on_engine(elements())))
        require(hasattr(outputs, "__anext__"), "fn must be an async generator function")
        outputs = iterate_on_caller(outputs)
        if hasattr(outputs, "aclose"):
            ctx.own(outputs)
        try:
            while True:
                results = [unshared(await anext(outputs), given)]
                while failures:
                    yield Chunk.at(position(), failure=failures.popleft())
                count += 1
                is_new = count > source.replay.to_skip(delivered)
                yield Chunk.at(position(), results if is_new else ())
        except (StopAsyncIteration, _Drained):
            pass
        if count < source.replay.to_skip(delivered) and not source.drained:
            raise past_the_end(self)
        for failure in (*failures, None):
            yield Chunk.at(position(), failure=failure)


def _save(replay: Replay, count: int, reached: LazyState, ended: bool) -> State:
    skipping = {"count": count, "input": replay.again(None, reached(), ended)}
    return replay.choose(skipping, {"count": 0}) if count else {"count": 0}
