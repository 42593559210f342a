"""Sources that read a user's iterator."""

from collections.abc import AsyncIterable, Callable, Generator, Iterable
from functools import partial
from itertools import chain
from operator import add
from typing import Any

from aiodata._checks import require
from aiodata._elements.size import row_nbytes
from aiodata._elements.spec import check_signature, conform
from aiodata._plan.chunk import Chunk, Chunks, State, constant
from aiodata._plan.node import Node, frozen
from aiodata._runtime.context import Context
from aiodata._runtime.off_loop import off_loop
from aiodata._runtime.pace import chunk_capacity
from aiodata.errors import StateError


@frozen
class FromGenerator(Node):
    """Its position is a count. A restore starts again, and discards that many."""

    kind = "from_generator"

    generator: Callable[[], Any]
    signature: Any = None

    def __post_init__(self) -> None:
        require(
            callable(self.generator),
            f"generator must be a function that makes an iterable, not {self.generator!r:.80}: "
            "pass the function without calling it, or use from_iterable",
        )
        check_signature(self.signature)

    def run(self, ctx: Context, state: State) -> Chunks:
        chunks = self._read(ctx, state or 0)
        if state:
            chunks = _after(ctx, ctx.own(chunks), state)
        return chunks if self.signature is None else self._conformed(ctx.own(chunks))

    async def _read(self, ctx: Context, delivered: int) -> Chunks:
        iterable, count, most = self.generator(), 0, 1

        def wanted() -> int:
            return min(most, max(delivered - count, ctx.demand()))

        if not isinstance(iterable, AsyncIterable):
            async for elements in off_loop(ctx, lambda: iterable, wanted):
                most = min(2 * most, chunk_capacity(row_nbytes(elements)))
                yield Chunk(elements, partial(add, count))
                count += len(elements)
            return
        iterator: Any = aiter(iterable)
        if hasattr(iterator, "aclose"):
            ctx.own(iterator)
        watch = ctx.watch()
        while True:
            try:
                with watch:
                    element = await anext(iterator)
            except StopAsyncIteration:
                return
            yield Chunk([element], partial(add, count))
            count += 1

    async def _conformed(self, chunks: Chunks) -> Chunks:
        async for chunk in chunks:
            if not chunk.size:
                yield chunk
            for count, element in enumerate(chunk.items, 1):
                yield Chunk.at(chunk.state_after(count), [conform(self.signature, element)])

    def spec(self) -> Any:
        return self.signature


@frozen
class FromIterable(FromGenerator):
    kind = "from_iterable"

    one_shot: bool = False

    @classmethod
    def of(cls, iterable: Any, name: str | None = None) -> "FromIterable":
        require(
            isinstance(iterable, Iterable | AsyncIterable) or hasattr(iterable, "__getitem__"),
            f"from_iterable needs an iterable, not {iterable!r:.80}",
        )
        one_shot = hasattr(iterable, "__next__") or hasattr(iterable, "__anext__")
        if hasattr(iterable, "__next__") and not isinstance(iterable, Generator):
            iterable = chain(iterable)  # so that a file of the user's is not closed
        return cls(lambda: iterable, one_shot=one_shot, name=name)

    @property
    def rereads(self) -> bool:
        return not self.one_shot


async def _after(ctx: Context, chunks: Chunks, delivered: int) -> Chunks:
    count = 0
    async for chunk in chunks:
        start, count = max(0, delivered - count), count + chunk.size
        yield (
            chunk.slice(start, chunk.size) if start < chunk.size else Chunk.at(constant(delivered))
        )
    if count < delivered and not ctx.drained:
        raise StateError(f"the state is {delivered} elements in, but there are only {count}")
