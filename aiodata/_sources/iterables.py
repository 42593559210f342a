"""Sources that read a user's iterator."""

from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from operator import add
from typing import Any

from aiodata._checks import require
from aiodata._elements.size import row_nbytes
from aiodata._elements.spec import check_signature, conform
from aiodata._engine.chunk import Chunk, Chunks, State
from aiodata._engine.context import Context
from aiodata._engine.node import Node, frozen
from aiodata._engine.off_loop import off_loop
from aiodata._engine.pace import chunk_capacity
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

    async def run(self, ctx: Context, state: State) -> Chunks:
        iterable, delivered = self.generator(), state or 0
        read = _read_async if isinstance(iterable, AsyncIterable) else _read_sync
        count = 0
        async for chunk in ctx.own(read(ctx, iterable, delivered)):
            start, count = max(0, delivered - count), count + chunk.size
            if start >= chunk.size:
                yield Chunk((), partial(add, delivered))
            elif self.signature is None:
                yield chunk.slice(start, chunk.size)
            else:
                for index in range(start, chunk.size):
                    element = conform(self.signature, chunk.items[index])
                    yield Chunk.at(chunk.mark(index + 1), [element])
        if count < delivered and not ctx.drained:
            raise StateError(f"the state is {delivered} elements in, but there are only {count}")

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
        return cls(lambda: iterable, one_shot=one_shot, name=name)

    @property
    def rereads(self) -> bool:
        return not self.one_shot


async def _read_async(ctx: Context, iterable: AsyncIterable[Any], _: int) -> Chunks:
    iterator: Any = aiter(iterable)
    if hasattr(iterator, "aclose"):
        ctx.own(iterator)
    count, read = 0, iterator.__anext__
    while True:
        try:
            element = await ctx.poll(read)
        except StopAsyncIteration:
            return
        yield Chunk([element], partial(add, count))
        count += 1


async def _read_sync(ctx: Context, iterable: Iterable[Any], delivered: int) -> Chunks:
    count, most = 0, 1

    def wanted() -> int:
        return min(most, max(delivered - count, ctx.demand()))

    async for elements in off_loop(ctx, lambda: iterable, wanted):
        most = min(2 * most, chunk_capacity(row_nbytes(elements)))
        yield Chunk(elements, partial(add, count))
        count += len(elements)
