"""Which indices belong to one part of a `split`. States depend on these exact draws.

It is stratified sampling: for a tenth, one index is drawn from every ten in a row. So a part has
its exact size, keeps its order and stays the same when the data grows. Any of its indices can be
computed without the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiodata._core.plan.seeds import derive_key, scramble

Integers = NDArray[np.int64]

SMALLEST_FRACTION = 1e-9
_LARGEST_DENOMINATOR = 2**30  # so that a product of two fits in int64


@dataclass(frozen=True)
class Share:
    """Part `number` of those that have these `fractions`."""

    fractions: tuple[float, ...]
    number: int
    seed: int

    def indices(self, places: Integers) -> Integers:
        """The part's indices at these places in it."""
        for sample, inside in reversed(list(self._samples())):
            places = sample.drawn(places) if inside else sample.left(places)
        return places

    def count_below(self, stops: Integers) -> Integers:
        """For each stop, how many of the part's indices are below it."""
        for sample, inside in self._samples():
            drawn = sample.count_below(stops)
            stops = drawn if inside else stops - drawn
        return stops

    def size(self, total: int) -> int:
        return int(self.count_below(np.array([total]))[0])

    def contains(self, indices: Integers) -> NDArray[np.bool_]:
        return self.count_below(indices + 1) > self.count_below(indices)

    def _samples(self) -> Iterator[tuple["_Sample", bool]]:
        """Each part is cut from what earlier ones have left. Also say which side leads to ours."""
        for step in range(min(self.number + 1, len(self.fractions) - 1)):
            share = self.fractions[step] / sum(self.fractions[step:])
            smaller = Fraction(min(share, 1 - share)).limit_denominator(_LARGEST_DENOMINATOR)
            sample = _Sample(*smaller.as_integer_ratio(), derive_key("split", self.seed, step))
            yield sample, (step == self.number) == (share <= 0.5)


class _Sample(NamedTuple):
    """`some` of `every` indices, at most half: one from each stratum of `every / some`."""

    some: int
    every: int
    key: int

    def drawn(self, strata: Integers) -> Integers:
        """The index that is drawn from each stratum.

        An index on a border goes to one side at random, and has its usual chance there. The
        others share the rest. Plain rounding would favour the indices of the shorter strata.
        """
        first, into_first = _scaled(strata, self.every, self.some)
        last, into_last = _scaled(strata + 1, self.every, self.some)
        has_first = self._random(0, strata, self.some) >= into_first
        has_last = self._random(0, strata + 1, self.some) < into_last
        lot = self._random(1, strata, self.every)
        return np.select(
            [has_first & (lot < self.some), has_last & (lot >= self.every - self.some)],
            [first, last],
            first + 1 + self._random(2, strata, last - first - 1),
        )

    def left(self, places: Integers) -> Integers:
        """The indices at these places among those that are not drawn."""
        near, _ = _scaled(places, self.some, self.every - self.some)
        return places + _count_strata(near, lambda strata: self.drawn(strata) - strata <= places)

    def count_below(self, stops: Integers) -> Integers:
        near, _ = _scaled(stops, self.some, self.every)
        return _count_strata(near, lambda strata: self.drawn(strata) < stops)

    def _random(self, purpose: int, strata: Integers, stop: int | Integers) -> Integers:
        bits = scramble(derive_key(self.key, purpose), strata.astype(np.uint64))
        return (bits >> np.uint64(1)).astype(np.int64) % stop


def _count_strata(near: Integers, passes: Callable[[Integers], NDArray[np.bool_]]) -> Integers:
    """How many strata pass a test, if all do that are well before `near`, and none well after."""
    first = np.maximum(near - 1, 0)
    count: Integers = first + passes(first + np.arange(3)[:, None]).sum(axis=0)
    return count


def _scaled(values: Integers, times: int, over: int) -> tuple[Integers, Integers]:
    """`divmod(values * times, over)`, with no overflow."""
    wholes, rest = np.divmod(values, over)
    quotient, remainder = np.divmod(rest * times, over)
    return wholes * times + quotient, remainder
