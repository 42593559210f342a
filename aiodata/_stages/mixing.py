"""Stages that make one stream of several: by choice, by chance, or as elements arrive."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from aiodata._checks import require
from aiodata._concurrency.signals import Signal
from aiodata._elements.columns import Items
from aiodata._elements.spec import common_spec
from aiodata._plan.chunk import Chunk, Chunks, Position, State
from aiodata._plan.node import INFINITE, UNKNOWN, Junction, frozen
from aiodata._plan.seeds import Seed, random_floats
from aiodata._resume.cursor import Cursor, states, weave
from aiodata._runtime.channel import read_ahead
from aiodata._runtime.context import Context
from aiodata._sources.numbers import Indexed
from aiodata._stages.repeat import total_cardinality
from aiodata.errors import InvalidArgumentError


@frozen
class Choose(Junction):
    """The last branch gives the numbers of the others."""

    kind = "choose_from_datasets"
    fixed = ("stop_on_empty_dataset",)

    stop_on_empty_dataset: bool

    def __post_init__(self) -> None:
        require(len(self.branches) > 1, f"{self.kind} needs at least one dataset")

    def reachable(self) -> set[int]:
        return set(range(len(self.branches) - 1))

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions = state or [None] * len(self.branches)
        sources = [ctx.open(*pair) for pair in zip(self.branches, positions, strict=True)]
        *cursors, chooser = map(Cursor, sources, positions)
        going = self.reachable()
        while going:
            choices, places, blocker = self._plan(chooser.peek(), cursors, going)
            if places[-1]:
                chosen = chooser.take(places[-1]).select(places[:-1])
                woven = weave(dict(enumerate(cursors)), choices)
                yield Chunk(woven.items, partial(_listed, woven.position, chosen.position))
                continue
            cursor, failure = chooser if blocker is None else cursors[blocker], None
            if cursor.left:
                failure = cursor.take(1).failure
                if cursor is not chooser:
                    chooser.take(1)
            elif not await cursor.refill():
                if blocker is None or self.stop_on_empty_dataset or sources[blocker].drained:
                    return
                going.remove(blocker)
            if not cursor.left:
                yield Chunk.at(partial(states, [c.mark for c in (*cursors, chooser)]), (), failure)

    @staticmethod
    def _plan(
        wishes: Items, cursors: list[Cursor], going: set[int]
    ) -> tuple[list[int], list[int], int | None]:
        """The wishes that can be met now, their places and the next place, and who blocks that."""
        left: dict[Any, int] = {number: cursor.available for number, cursor in enumerate(cursors)}
        choices: list[int] = []
        places: list[int] = []
        for place, wish in enumerate(wishes):
            if not isinstance(wish, int | np.integer) or wish not in left:
                if place:
                    return choices, [*places, place], None
                raise InvalidArgumentError(
                    f"a choice must be from 0 to {len(left) - 1}, not {wish!r}"
                )
            if wish in going:
                if not left[wish]:
                    return choices, [*places, place], int(wish)
                left[wish] -= 1
                choices.append(int(wish))
                places.append(place)
        return choices, [*places, len(wishes)], None

    def cardinality(self) -> int:
        return INFINITE if all(b.cardinality() == INFINITE for b in self.branches) else UNKNOWN

    def spec(self) -> Any:
        return common_spec([branch.spec() for branch in self.branches[:-1]])


@frozen
class Sample(Choose):
    kind = "sample_from_datasets"

    def reachable(self) -> set[int]:
        chooser = self.branches[-1]
        if isinstance(chooser, WeightedChoices):
            return {number for number, weight in enumerate(chooser.weights) if weight}
        return super().reachable()

    def cardinality(self) -> int:
        endless = [self.branches[n].cardinality() == INFINITE for n in self.reachable()]
        goes_on = all(endless) if self.stop_on_empty_dataset else any(endless)
        return INFINITE if goes_on and isinstance(self.branches[-1], WeightedChoices) else UNKNOWN


@frozen
class WeightedChoices(Indexed):
    kind = "choices"
    fixed = ("weights", "seed")

    weights: list[float]
    seed: Seed

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        draws = random_floats(ctx.random_key(self.seed), start, stop - start)
        return choose_by_weight(self.weights, draws).tolist()  # type: ignore[no-any-return]

    def cardinality(self) -> int:
        return INFINITE


def checked_weights(weights: Any, count: int) -> list[float]:
    values = np.asarray(weights)
    require(values.shape == (count,), f"weights must be {count} numbers, one for each dataset")
    require(
        values.dtype.kind in "iuf"
        and np.isfinite(values).all()
        and values.min() >= 0 < values.sum(),
        f"weights must be finite, none below zero and not all zero, but they are {weights}",
    )
    return [float(value) for value in values]


def choose_by_weight(weights: Sequence[float], draws: Any) -> Any:
    """The numbers that uniform `draws` in [0, 1) pick."""
    bounds = np.cumsum(weights)
    return np.searchsorted(bounds / bounds[-1], draws, side="right")


@frozen
class Merge(Junction):
    kind = "merge"

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions, arrived = state or [None] * len(self.branches), Signal()
        channels = {
            number: read_ahead(ctx, ctx.open(branch, positions[number]), 1, arrived)
            for number, branch in enumerate(self.branches)
        }
        cursors = dict(enumerate(map(Cursor, channels.values(), positions)))

        def has_news() -> bool:
            return any(cursors[number].left or channels[number].ready() for number in channels)

        while channels:
            await arrived.until(has_news)
            for number, channel in list(channels.items()):
                cursor = cursors[number]
                if cursor.left or not channel.ready():
                    continue
                if not await cursor.refill():
                    del channels[number]
                elif not cursor.available:
                    failure = cursor.take(1).failure if cursor.left else None
                    yield Chunk.at(partial(states, [c.mark for c in cursors.values()]), (), failure)
            if turns := [number for number in channels if cursors[number].left]:
                rounds = min(cursors[number].left for number in turns)
                woven = weave(cursors, turns * rounds)
                yield Chunk(woven.items, partial(_listed, woven.position, None))

    @property
    def repeatable(self) -> bool:
        return False

    def cardinality(self) -> int:
        return total_cardinality(self)

    def spec(self) -> Any:
        return common_spec([branch.spec() for branch in self.branches])


def _listed(woven: Position, chooser: Position | None, k: int) -> State:
    return [*woven(k).values(), *([chooser(k)] if chooser else [])]
