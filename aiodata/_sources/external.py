"""The source that a user writes: it resumes from its own positions, and may be acknowledged."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any, Protocol, TypeVar

from aiodata._calls.function import resolved
from aiodata._calls.retry import Retry, check_retry
from aiodata._calls.reuse import ReuseGuard
from aiodata._checks import require
from aiodata._concurrency.bridge import iterate_on_caller
from aiodata._elements.snapshot import json_snapshot
from aiodata._plan.chunk import Chunk, Chunks, State, constant
from aiodata._plan.node import Node, frozen
from aiodata._plan.traits import (
    REREADABLE,
)
from aiodata._resume.state import SourcePosition
from aiodata._runtime.context import Context
from aiodata._sources.retrying import retrying

T_co = TypeVar("T_co", covariant=True)


class Source(Protocol[T_co]):
    """What `Dataset.from_source` reads.

    With an `async def commit(position)` too, it is an acknowledged source. A restore does not
    count on such a source to give the same elements again, unless it sets `replays = True`.
    """

    def read(self, position: Any, /) -> AsyncIterator[tuple[T_co, Any]]:
        """Yield `(element, position after it)`, from `position` on. It is `None` at the start."""


@frozen
class FromSource(Node):
    kind = "from_source"
    traits = REREADABLE
    free = ("source", "retry")

    source: Any
    retry: Retry | None = None

    def __post_init__(self) -> None:
        require(
            callable(getattr(self.source, "read", None)),
            f"a source needs a method read(position), which {self.source!r:.80} lacks",
        )
        check_retry(self.retry)
        acknowledged = hasattr(self.source, "commit")
        repeatable = bool(getattr(self.source, "replays", not acknowledged))
        self.amend_traits(acknowledged=acknowledged, repeatable=repeatable)

    def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "it is waiting for input, or else its read() is slow"
        acknowledged = self.traits.acknowledged
        number = ctx.resources.commits.register(self, self._commit) if acknowledged else None
        return retrying(ctx, self.retry, partial(self._read, ctx, number), state)

    async def _read(self, ctx: Context, number: int | None, state: State) -> Chunks:
        count, position = (state.count, state.value) if state else (0, None)
        watch, guard = ctx.watch(live=self.traits.acknowledged), ReuseGuard()
        pairs = self.source.read(json_snapshot(position))
        require(hasattr(pairs, "__anext__"), "a source's read() must be an async generator")
        pairs = iterate_on_caller(pairs)
        if hasattr(pairs, "aclose"):
            ctx.own(pairs)
        while True:
            try:
                with watch:
                    pair = await anext(pairs)
            except StopAsyncIteration:
                return
            except Exception:  # or each retry would leave these behind
                ctx.disown(pairs)
                await watch.aclose()
                ctx.disown(watch)
                raise
            if type(pair) is not tuple or len(pair) != 2:
                require(False, f"read() must yield (element, position), not {pair!r:.80}")
            count += 1
            after = SourcePosition(number, count, json_snapshot(pair[1]))
            elements, pair = [pair[0]], None  # the guard counts references
            guard.protect(elements)
            yield Chunk.at(constant(after), elements)

    async def _commit(self, position: Any, _: int) -> None:
        await resolved(self.source.commit(position))
