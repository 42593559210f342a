"""Sources of numbers that follow from their index."""

from functools import partial
from operator import add
from typing import Any

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._elements.columns import Columns, Items
from aiodata._elements.spec import SCALAR_INT, TensorSpec
from aiodata._plan.chunk import Chunk, Chunks, State
from aiodata._plan.node import INFINITE, Node, frozen
from aiodata._plan.seeds import Seed, permuted, random_bits
from aiodata._runtime.context import Context
from aiodata._runtime.pace import spans


@frozen
class Indexed(Node):
    """A source that can make any span of its elements. Its position is an index."""

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        raise NotImplementedError

    def element_bytes(self) -> int:
        return 8

    async def run(self, ctx: Context, state: State) -> Chunks:
        size = self.cardinality()
        end = None if size == INFINITE else size
        for start, stop in spans(ctx, state or 0, end, self.element_bytes()):
            yield Chunk(self.items(ctx, start, stop), partial(add, start))

    def spec(self) -> Any:
        return SCALAR_INT


@frozen
class Range(Indexed):
    kind = "range"
    fixed = ("start", "stop", "step")

    start: int
    stop: int | None
    step: int = 1
    dtype: Any = None

    def __post_init__(self) -> None:
        for name in self.fixed:
            if name != "stop" or self.stop is not None:
                check_integer(name, getattr(self, name))
        require(self.step, "step must not be zero")

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        numbers = range(self.start + start * self.step, self.start + stop * self.step, self.step)
        if self.dtype is None:
            return numbers
        return Columns(np.array(numbers, self.dtype), len(numbers))

    def cardinality(self) -> int:
        if self.stop is None:
            return INFINITE
        return max(0, -((self.start - self.stop) // self.step))

    def spec(self) -> Any:
        return SCALAR_INT if self.dtype is None else TensorSpec((), self.dtype)


@frozen
class Random(Indexed):
    kind = "random"
    fixed = ("seed",)

    seed: Seed

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        bits = random_bits(ctx.random_key(self.seed), start, stop - start)
        return (bits >> np.uint64(32)).tolist()  # type: ignore[no-any-return]

    def cardinality(self) -> int:
        return INFINITE


@frozen
class Indices(Indexed):
    """The numbers of a range, in a random order if there is a seed."""

    kind = "indices"
    fixed = ("numbers", "seed")

    numbers: range
    seed: Seed | None = None

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        if self.seed is None:
            return self.numbers[start:stop]
        order = permuted(ctx.random_key(self.seed), len(self.numbers), start, stop - start)
        return (self.numbers.start + order * self.numbers.step).tolist()  # type: ignore[no-any-return]

    def cardinality(self) -> int:
        return len(self.numbers)
