"""The source that a user writes: it resumes from its own positions, and may be acknowledged."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from aiodata._checks import require
from aiodata._core.calls.function import resolved
from aiodata._core.calls.retry import Backoff, Retry, check_retry
from aiodata._core.calls.reuse import unshared_first
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.traits import (
    REREADABLE,
)
from aiodata._core.resume.commits import PrefixAccount
from aiodata._core.resume.state import SourcePosition
from aiodata._core.runtime.context import Context
from aiodata._elements.snapshot import json_snapshot
from aiodata._operators.sources.acknowledged import read_pages
from aiodata._operators.sources.retrying import retrying
from aiodata._operators.sources.session import Reader, checked_pair, open_pairs

T_co = TypeVar("T_co", covariant=True)


class Source(Protocol[T_co]):
    """What `Dataset.from_source` reads.

    With an `async def commit(position)` too, it is an acknowledged source. A restore does not
    count on such a source to give the same elements again, unless it sets `replays = True`.

    Examples:
        >>> class Letters:
        ...     async def read(self, position):
        ...         for index in range(position or 0, 3):
        ...             yield "abc"[index], index + 1
        >>> list(Dataset.from_source(Letters()))
        ['a', 'b', 'c']
    """

    def read(self, position: Any, /) -> AsyncIterator[tuple[T_co, Any]]:
        """Yield `(element, position after it)` for each element. A position is any JSON value.

        Args:
            position: One that was yielded earlier, to go on from there, or `None` at the start.
        """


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
        if self.traits.acknowledged:
            return self._read_and_commit(ctx, state or SourcePosition(None, 0))
        return retrying(ctx, self.retry, partial(self._read, ctx), state)

    async def _read(self, ctx: Context, state: State) -> Chunks:
        count, position = (state.count, state.value) if state else (0, None)
        watch = ctx.watch()
        pairs = open_pairs(self._open(position))
        if hasattr(pairs, "aclose"):
            ctx.own(pairs)
        while True:
            try:
                with watch:
                    element, position = unshared_first(checked_pair(await anext(pairs)))
            except StopAsyncIteration:
                return
            except Exception:  # or each retry would leave these behind
                ctx.disown(pairs)
                await watch.aclose()
                ctx.disown(watch)
                raise
            count += 1
            after = SourcePosition(None, count, json_snapshot(position))
            yield Chunk.at(constant(after), [element])

    async def _read_and_commit(self, ctx: Context, start: SourcePosition) -> Chunks:
        count, before = start.count, start.value
        reader = Reader(ctx, self._open, before, self.retry, json_snapshot)
        commit = partial(self._commit, Backoff(self.retry, ctx.meter))
        account = PrefixAccount(ctx.source_meter(), commit, count, reader.aclose)
        number = ctx.resources.commits.register(self, account)
        async for elements, after, _ in read_pages(ctx, reader):
            origins = [(number, n, value) for n, value in enumerate([before, *after[:-1]], count)]
            account.meter.read += len(elements)
            yield Chunk(elements, partial(_save, number, count, after), origins=origins)
            count, before = count + len(after), after[-1]

    def _open(self, position: Any) -> Any:
        return self.source.read(json_snapshot(position))

    async def _commit(self, backoff: Backoff, position: Any, _: int) -> None:
        await backoff.call(lambda: resolved(self.source.commit(position)))


def _save(source: int, count: int, positions: Sequence[Any], k: int) -> State:
    return SourcePosition(source, count + k, positions[k - 1])
