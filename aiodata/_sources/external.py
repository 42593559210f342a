"""The source that a user writes: it resumes from its own positions, and may be acknowledged."""

import asyncio
import copy
from collections.abc import AsyncIterator
from typing import Any, Protocol, TypeVar

from aiodata._calls.function import resolved
from aiodata._calls.retry import Retry, check_retry, next_delay
from aiodata._checks import require
from aiodata._plan.chunk import Chunk, Chunks, State, constant
from aiodata._plan.node import Node, frozen
from aiodata._runtime.context import Context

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

    source: Any
    retry: Retry | None = None

    def __post_init__(self) -> None:
        require(
            callable(getattr(self.source, "read", None)),
            f"a source needs a method read(position), which {self.source!r:.80} lacks",
        )
        check_retry(self.retry)

    async def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "it is waiting for input, or else its read() is slow"
        number = ctx.resources.commits.register(self, self._commit) if self.acknowledged else None
        count, position = (state["count"], state["value"]) if state else (0, None)
        failures, watch = 0, ctx.watch(live=self.acknowledged)
        while True:
            pairs = self._open(ctx, position)
            try:
                while True:
                    with watch:
                        pair = await anext(pairs)
                    if type(pair) is not tuple or len(pair) != 2:
                        break
                    count, position, failures = count + 1, _own_copy(pair[1]), 0
                    after = {"source": number, "count": count, "value": position}
                    yield Chunk.at(constant(after), [pair[0]])
            except StopAsyncIteration:
                return
            except Exception as error:
                failures += 1
                delay = next_delay(self.retry, error, failures, ctx.meter)
            else:
                require(False, f"read() must yield (element, position), not {pair!r:.80}")
            ctx.disown(pairs)
            with watch:
                await asyncio.sleep(delay)

    def _open(self, ctx: Context, position: Any) -> Any:
        pairs = self.source.read(_own_copy(position))
        require(hasattr(pairs, "__anext__"), "a source's read() must be an async generator")
        return ctx.own(pairs) if hasattr(pairs, "aclose") else pairs

    async def _commit(self, position: Any, _: int) -> None:
        await resolved(self.source.commit(position))

    @property
    def acknowledged(self) -> bool:
        return hasattr(self.source, "commit")

    @property
    def repeatable(self) -> bool:
        return bool(getattr(self.source, "replays", not self.acknowledged))


def _own_copy(position: Any) -> Any:
    return copy.deepcopy(position) if isinstance(position, dict | list) else position
