"""`transform`: a user's async generator as a stage."""

from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from aiodata._checks import require
from aiodata._plan.chunk import Chunk, Chunks, LazyState, State, constant
from aiodata._plan.node import Stage, frozen, rereadable
from aiodata._runtime.context import Context, Input


class _Drained(BaseException):
    """Stops the user's generator without an end of input, at which it might flush."""


@frozen
class Transform(Stage):
    """Its position is a count of its output. A restore starts again, and discards that many."""

    kind = "transform"

    function: Callable[[Any], Any]

    def __post_init__(self) -> None:
        require(callable(self.function), f"fn must be callable, not {self.function!r:.80}")
        self.refuse_acknowledged()

    async def run(self, ctx: Context, state: State) -> Chunks:
        source, resumes = ctx.open(self.input, None), rereadable(self)
        failures: deque[Exception] = deque()
        read, count, delivered = constant(None), 0, state["count"] if state else 0

        async def elements() -> AsyncGenerator[Any, None]:
            nonlocal read
            async for chunk in source:
                if chunk.failure is not None:
                    failures.append(chunk.failure)
                for element in chunk.items:
                    yield element
                read = chunk.end
            if source.drained and resumes:
                raise _Drained

        def mark() -> LazyState:
            # A queue cannot resume, and has only to hear what was taken from it.
            return partial(_save, source, max(count, delivered)) if resumes else read

        outputs = self.function(ctx.own(elements()))
        require(hasattr(outputs, "__anext__"), "fn must be an async generator function")
        try:
            async for element in ctx.own(outputs) if hasattr(outputs, "aclose") else outputs:
                while failures:
                    yield Chunk.at(mark(), failure=failures.popleft())
                count += 1
                is_new = count > delivered or not source.repeatable
                yield Chunk.at(mark(), [element] if is_new else ())
        except _Drained:
            pass
        for failure in (*failures, None):
            yield Chunk.at(mark(), failure=failure)

    def spec(self) -> Any:
        return None


def _save(source: Input, count: int) -> State:
    return {"count": count} if source.repeatable or not count else {"count": 0, "exact": False}
