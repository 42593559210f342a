"""Sources that read a user's iterator."""

from bisect import bisect_left
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any
from zlib import crc32

from aiodata._checks import require
from aiodata._core.calls.reuse import guarded
from aiodata._core.concurrency.bridge import iterate_on_caller
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.seeds import Seed
from aiodata._core.plan.traits import (
    REREADABLE,
)
from aiodata._core.runtime.calls import GENERATORS
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.off_loop import off_loop
from aiodata._core.runtime.pace import Streak, chunk_capacity
from aiodata._elements.digest import digest
from aiodata._elements.nest import leaves
from aiodata._elements.size import row_nbytes
from aiodata._elements.spec import check_signature, conform
from aiodata._operators.sources.async_reader import InGroups, OneByOne
from aiodata.errors import StateError


@frozen
class FromGenerator(Node):
    """Its position is a count, and a checksum of some of those elements.

    A restore starts again and discards that many, provided that their checksum is the same.
    """

    kind = "from_generator"
    traits = REREADABLE

    generator: Callable[[], Any]
    signature: Any = None
    arguments: str | None = None  # a digest of those that the generator is called with

    def __post_init__(self) -> None:
        require(
            callable(self.generator),
            f"generator must be a function that makes an iterable, not {self.generator!r:.80}: "
            "pass the function without calling it, or use from_iterable",
        )
        check_signature(self.signature)

    def run(self, ctx: Context, state: State) -> Chunks:
        # Format 1 had the count alone.
        delivered, checksum = state if isinstance(state, list) else (state or 0, None)
        chunks = self._read(ctx, delivered)
        if delivered:
            chunks = self._after(ctx, ctx.own(chunks), delivered, checksum)
        return chunks if self.signature is None else self._conformed(ctx.own(chunks))

    async def _read(self, ctx: Context, delivered: int) -> Chunks:
        iterable, tally, streak, most = self.generator(), _Tally(), Streak(), 1
        is_async, clock = isinstance(iterable, AsyncIterable), ctx.host.loop.time
        source = aiter(iterable) if is_async else iterable
        # A generator is closed with the run. Any other iterator may have other readers to come.
        is_lent = isinstance(source, Iterator | AsyncIterator) and type(source) not in GENERATORS

        def wanted() -> int:
            ahead = 1 if is_lent else min(ctx.uptake(), streak.ahead)
            return min(most, max(delivered - tally.count, ahead, 1 if is_async else ctx.demand()))

        lists: AsyncIterator[list[Any]]
        if not is_async:
            lists = off_loop(ctx, partial(guarded, source), wanted)
        elif is_lent or ctx.scope.inner:  # an inner dataset is often too short to pay for a task
            lists = OneByOne(ctx, iterate_on_caller(source))
        else:
            lists = InGroups(ctx, iterate_on_caller(source), wanted)
        with suppress(StopAsyncIteration):
            while True:
                chunks = [tally.chunk(await anext(lists))]
                size, yielded = chunks[0].size, clock()
                most = min(2 * most, chunk_capacity(row_nbytes(chunks[0].items)))
                yield chunks.pop()  # a variable would keep the elements in memory
                streak.note(size, clock() - yielded)

    async def _after(self, ctx: Context, chunks: Chunks, delivered: int, checksum: Any) -> Chunks:
        count = 0
        async for chunk in chunks:
            start, count = max(0, delivered - count), count + chunk.size
            if 0 < start <= chunk.size and checksum not in (None, chunk.position(start)[1]):
                raise StateError(
                    f"{self.label()} gives other elements than when the state was saved, so it "
                    "cannot skip those that were delivered: make it give the same ones in the "
                    "same order (sort a set, and move randomness to random_map)"
                )
            if start < chunk.size:
                yield chunk.slice(start, chunk.size)
            else:
                yield Chunk.at(constant([delivered, checksum]))
        if count < delivered and not ctx.replay.drained:
            raise StateError(f"the state is {delivered} elements in, but there are only {count}")

    async def _conformed(self, chunks: Chunks) -> Chunks:
        async for chunk in chunks:
            if not chunk.size:
                yield chunk
            for count, element in enumerate(chunk.items, 1):
                yield Chunk.at(chunk.state_after(count), [conform(self.signature, element)])

    def spec(self) -> Any:
        return self.signature

    def settings(self) -> dict[str, Any]:
        """The signature casts the elements."""
        return {"signature": self.signature and [leaf.dtype for leaf in leaves(self.signature)]}


@frozen
class FromIterable(FromGenerator):
    kind = "from_iterable"
    free = ("iterable",)

    iterable: Any = None

    def __post_init__(self) -> None:
        # The order of a set follows its members' hashes. Those of text differ between processes.
        members = islice(self.iterable, 16) if isinstance(self.iterable, set | frozenset) else ()
        permutes = not all(isinstance(member, int | float) for member in members)
        self.amend_traits(rereadable=self.consumes is None, permutes=permutes)

    def run(self, ctx: Context, state: State) -> Chunks:
        if hasattr(self.iterable, "set_epoch") and ctx.scope.began_in > 1:
            start = partial(_in_epoch, self.iterable, ctx.scope.source_epoch)
            return FromGenerator.run(replace(self, generator=start), ctx, state)
        return super().run(ctx, state)

    @property
    def own_seed(self) -> Seed | None:
        """With `set_epoch`, the order may differ in each epoch, as if it had a seed."""
        return Seed(0) if hasattr(self.iterable, "set_epoch") else None

    @classmethod
    def of(cls, iterable: Any, name: str | None = None) -> "FromIterable":
        require(
            isinstance(iterable, Iterable | AsyncIterable) or hasattr(iterable, "__getitem__"),
            f"from_iterable needs an iterable, not a {type(iterable).__name__}",
        )
        is_borrowed = hasattr(iterable, "__next__") and not isinstance(iterable, Generator)
        opened = chain(iterable) if is_borrowed else iterable  # which leaves a user's file open
        return cls(lambda: opened, iterable=iterable, name=name)

    @property
    def consumes(self) -> object:
        is_iterator = hasattr(self.iterable, "__next__") or hasattr(self.iterable, "__anext__")
        return self.iterable if is_iterator else None


def _in_epoch(iterable: Any, epoch: int) -> Any:
    iterable.set_epoch(epoch)
    return iterable


class _Tally:
    """Counts elements, and keeps a running checksum of samples that lie ever further apart."""

    def __init__(self) -> None:
        self.count = self._next_sample = 0
        self._checksums = [(0, 0)]  # each with the count from which it holds

    def chunk(self, elements: list[Any]) -> Chunk:
        start = self.count
        self.count = stop = start + len(elements)
        while (index := self._next_sample) < stop:
            checksum = crc32(digest(elements[index - start]).encode(), self._checksums[-1][1])
            self._checksums.append((index + 1, checksum))
            self._next_sample += 1 + index // 4
        return Chunk(elements, partial(_position, self._checksums, start))


def _position(checksums: list[tuple[int, int]], start: int, k: int) -> State:
    return [start + k, checksums[bisect_left(checksums, (start + k + 1, 0)) - 1][1]]
