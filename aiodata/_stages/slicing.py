"""Stages that go by an element's place."""

from typing import Any

from aiodata._checks import check_integer, require
from aiodata._elements.spec import SCALAR_INT
from aiodata._plan.chunk import Chunk, Chunks, State, resume_count
from aiodata._plan.node import INFINITE, OneToOne, Stage, frozen
from aiodata._runtime.context import Context


@frozen
class Take(Stage):
    kind = "take"
    fixed = ("count",)
    passes_demand = True

    count: int

    def __post_init__(self) -> None:
        check_integer("count", self.count, -1)

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, taken = resume_count(state)
        limits = [ctx.exact_limit, None if self.count < 0 else self.count - taken]
        limit = min((limit for limit in limits if limit is not None), default=None)
        async for chunk in ctx.open(self.input, position, limit):
            yield chunk.counted(taken)
            taken += chunk.size

    def cardinality(self) -> int:
        size = self.input.cardinality()
        if self.count < 0:
            return size
        return self.count if size == INFINITE or not self.count else min(size, self.count)


@frozen
class Skip(Stage):
    kind = "skip"
    fixed = ("count",)
    passes_demand = True

    count: int

    def __post_init__(self) -> None:
        check_integer("count", self.count, -1)

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        limit = ctx.exact_limit and ctx.exact_limit + max(0, self.count - seen)
        async for chunk in ctx.open(self.input, position, limit if self.count >= 0 else 0):
            start, counted = max(0, self.count - seen), chunk.counted(seen)
            if start < chunk.size:
                yield counted.slice(start, chunk.size)
            else:
                yield Chunk.at(counted.end, failure=chunk.failure)
            seen += chunk.size

    def cardinality(self) -> int:
        return 0 if self.count < 0 else self.cardinality_through(lambda n: max(0, n - self.count))


@frozen
class Shard(Stage):
    kind = "shard"
    fixed = ("num_shards", "index")
    passes_demand = True

    num_shards: int
    index: int

    def __post_init__(self) -> None:
        check_shard(self.num_shards, self.index)

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        limit = ctx.exact_limit and ctx.exact_limit * self.num_shards
        async for chunk in ctx.open(self.input, position, limit):
            ours = range((self.index - seen) % self.num_shards, chunk.places, self.num_shards)
            if chunk.failure is None:
                yield chunk.counted(seen).select(ours)
            else:
                yield Chunk.at(chunk.counted(seen + 1).end, failure=chunk.failure if ours else None)
            seen += chunk.places

    def cardinality(self) -> int:
        return self.cardinality_through(lambda n: len(range(self.index, n, self.num_shards)))


@frozen
class Enumerate(OneToOne):
    kind = "enumerate"
    fixed = ("start",)
    passes_demand = True

    start: int

    def __post_init__(self) -> None:
        check_integer("start", self.start)

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        async for chunk in ctx.open(self.input, position, ctx.exact_limit):
            pairs = list(enumerate(chunk.items, self.start + seen))
            yield chunk.replace(pairs).counted(seen + chunk.places - chunk.size)
            seen += chunk.places

    def spec(self) -> Any:
        spec = self.input.spec()
        return None if spec is None else (SCALAR_INT, spec)


def check_shard(num_shards: int, index: int) -> None:
    check_integer("num_shards", num_shards, 1)
    check_integer("index", index, 0)
    require(index < num_shards, f"index must be below num_shards={num_shards}, not {index}")
