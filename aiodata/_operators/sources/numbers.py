"""Sources of numbers that follow from their index."""

from array import array
from dataclasses import field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import check_integer, require
from aiodata._core.plan.node import INFINITE, Node, Partition, Shards, frozen
from aiodata._core.plan.seeds import Seed, permuted, random_bits
from aiodata._core.runtime.context import Context
from aiodata._elements.columns import Columns, Items
from aiodata._elements.spec import SCALAR_INT, TensorSpec
from aiodata._operators.sources.indexed import Indexed, RandomAccess


@frozen
class Range(RandomAccess):
    kind = "range"

    start: int
    stop: int | None
    step: int = 1
    dtype: Any = None

    def __post_init__(self) -> None:
        for name in ("start", "stop", "step"):
            if name != "stop" or self.stop is not None:
                check_integer(name, getattr(self, name))
        require(self.step, "step must not be zero")

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        numbers = range(self.start + start * self.step, self.start + stop * self.step, self.step)
        return self._typed(numbers)

    def items_at(self, ctx: Context, indices: NDArray[np.int64]) -> Items:
        return self._typed([self.start + index * self.step for index in indices.tolist()])

    def _typed(self, numbers: Items) -> Items:
        if self.dtype is None:
            return numbers
        return Columns(np.array(numbers, self.dtype), len(numbers))

    def cardinality(self) -> int:
        if self.stop is None:
            return INFINITE
        return max(0, -((self.start - self.stop) // self.step))

    def spec(self) -> Any:
        return SCALAR_INT if self.dtype is None else TensorSpec((), self.dtype)

    def settings(self) -> dict[str, Any]:
        return {"dtype": None if self.dtype is None else np.dtype(self.dtype)}


@frozen
class Draws(Indexed):
    """An endless stream of random values."""

    free: ClassVar[tuple[str, ...]] = ("for_shards",)

    seed: Seed
    for_shards: Shards = field(default=frozenset(), kw_only=True)  # of the data that they go with

    @property
    def own_shards(self) -> Shards:
        return self.for_shards

    def cardinality(self) -> int:
        return INFINITE

    def spec(self) -> Any:
        return SCALAR_INT


@frozen
class Random(Draws):
    kind = "random"

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        bits = random_bits(ctx.random_key(self), start, stop - start)
        return (bits >> np.uint64(32)).tolist()  # type: ignore[no-any-return]


@frozen
class Indices(RandomAccess):
    """The numbers of a range, in a random order if there is a seed."""

    kind = "indices"
    items_are_places = True

    numbers: range
    seed: Seed | None = None

    def __post_init__(self) -> None:
        self.amend_traits(permutes=self.seed is not None)

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        if self.seed is None:
            return self.numbers[start:stop]
        return self.items_at(ctx, np.arange(start, stop))

    def items_at(self, ctx: Context, indices: NDArray[np.int64]) -> Items:
        if self.seed is not None:
            indices = permuted(ctx.random_key(self), len(self.numbers), indices)
        # It gives Python's integers, but a load of a whole group need not make any.
        return array("q", (self.numbers.start + indices * self.numbers.step).tobytes())

    def fewest_at_once(self) -> int:
        return 16384  # a permutation takes hundreds of numpy's calls, even for one index

    def partitioned(self, part: Partition) -> Node:
        """It is cut before it is shuffled, so that the shards need not agree on a seed."""
        if part.elastic and self.seed is not None:  # they do agree, so each epoch is dealt anew
            return part.of_output(self)
        return replace(self, numbers=self.numbers[part.number :: part.total])

    @property
    def own_shards(self) -> Shards:
        step = self.numbers.step
        return frozenset([(step, self.numbers.start)] if step > 1 else [])

    def cardinality(self) -> int:
        return len(self.numbers)

    def spec(self) -> Any:
        return SCALAR_INT
