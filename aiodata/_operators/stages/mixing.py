"""Stages that make one stream of several: by choice, by chance, or as elements arrive."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aiodata._checks import require
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, Position, State
from aiodata._core.plan.node import (
    INFINITE,
    UNKNOWN,
    Junction,
    Node,
    Partition,
    Stage,
    frozen,
    is_live,
)
from aiodata._core.plan.seeds import random_floats
from aiodata._core.plan.traits import (
    REPEATABLE,
    Traits,
)
from aiodata._core.resume.cursor import Cursor, Cursors
from aiodata._core.runtime.channel import read_ahead
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._elements.columns import Items
from aiodata._elements.spec import common_spec
from aiodata._operators.sources.numbers import Draws
from aiodata._operators.stages.repeat import total_cardinality
from aiodata.errors import InvalidArgumentError

# Rounds of the loop that `merge` waits for an input that had the last turn. Or a busy input whose
# elements come through one more task would get half as many turns as the others.
_GRACE_ROUNDS = 2


class Going:
    """The `numbers` of the inputs still to be read. Other choices below `count` give none."""

    def __init__(self, numbers: set[int], count: int) -> None:
        self.numbers, self.count = numbers, count

    def __bool__(self) -> bool:
        return bool(self.numbers)

    def end(self, number: int) -> None:
        self.numbers.remove(number)


@frozen
class Choose(Junction):
    """The last branch gives the numbers of the others."""

    kind = "choose_from_datasets"
    traits = REPEATABLE._replace(seeks=True, passes_barriers=True, lockstep=True)

    stop_on_empty_dataset: bool

    def __post_init__(self) -> None:
        require(len(self.branches) > 1, f"{self.kind} needs at least one dataset")
        super().__post_init__()

    @property
    def steering(self) -> tuple[Node, ...]:
        return self.branches[-1:]

    @property
    def input_names(self) -> tuple[str, ...]:
        return super().input_names[:-1]

    def reachable(self) -> set[int]:
        return set(range(len(self.branches) - 1))

    def open_inputs(self, ctx: Context, positions: list[State]) -> list[Input]:
        inputs = [ctx.open(*pair) for pair in zip(self.branches[:-1], positions, strict=False)]
        return [*inputs, ctx.open(self.branches[-1], positions[-1], source=None)]

    def going(self, chooser: Input, cursor: Cursor) -> Going:
        return Going(self.reachable(), len(self.branches) - 1)

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions = state or [None] * len(self.branches)
        sources = self.open_inputs(ctx, positions)
        cursors, last = Cursors.of(sources, positions), len(sources) - 1
        chooser, going = cursors[last], self.going(sources[last], cursors[last])
        live = {number for number in going.numbers if is_live(self.branches[number].walk())}
        # Beside live inputs the others outlast a drain, so the mix itself has to stop.
        must_stop = is_live(self.walk()) and not is_live(self.branches[last].walk())
        while going and not (must_stop and live.isdisjoint(going.numbers) and ctx.must_stop()):
            choices, places, blocker = _ready_choices(chooser.peek(), cursors, going)
            if places[-1]:
                chosen = chooser.take(places[-1]).select(places[:-1])
                woven = cursors.weave(choices)
                position = partial(_listed, woven.position, chosen.position)
                yield Chunk(woven.items, position, None, woven.origins)
                continue
            cursor, failure = chooser if blocker is None else cursors[blocker], None
            if cursor.left:
                failure = cursor.take(1).failure
                if cursor is not chooser:
                    chooser.take(1)
            elif not await cursor.refill():
                if blocker is None:
                    return
                if blocker not in live if sources[blocker].drained else self.stop_on_empty_dataset:
                    return
                going.end(blocker)
            elif cursor.chunk.barrier:
                yield cursor.chunk.moved_to(_moved(cursors, None).end)
                continue
            if not cursor.left:
                yield _moved(cursors, failure)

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

    def partitioned(self, part: Partition) -> Node:
        *branches, chooser = self.branches
        if isinstance(chooser, WeightedChoices):
            chooser = _for_part(chooser, part)
        elif part.elastic:  # A partition has its share of the weights, and draws of its own.
            assert isinstance(chooser, Stage) and isinstance(chooser.input, Junction)
            weights, draws = chooser.input.branches
            assert isinstance(draws, Draws)
            pairs = replace(chooser.input, branches=(part.of(weights), _for_part(draws, part)))
            chooser = replace(chooser, input=pairs)
        else:
            return part.of_output(self)
        return replace(self, branches=(*map(part.of, branches), chooser))


def _for_part(draws: Draws, part: Partition) -> Draws:
    return replace(draws, for_shards=draws.for_shards | {(part.total, part.number)})


@frozen
class WeightedChoices(Draws):
    kind = "choices"
    traits = Draws.traits._replace(permutes=True)

    weights: list[float]

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        draws = random_floats(ctx.random_key(self), start, stop - start)
        return choose_by_weight(self.weights, draws).tolist()  # type: ignore[no-any-return]


def checked_weights(weights: Any, count: int, names: Sequence[str] = ()) -> list[float]:
    if isinstance(weights, Mapping):
        require(names, "weights by name need a dict of datasets")
        if weights.keys() != set(names):
            require(False, f"weights must be those of {list(names)}, not of {list(weights)}")
        weights = [weights[name] for name in names]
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
    traits = Traits(shardable=True, seeks=True, passes_barriers=True, aligns_barriers=True)

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions, arrived = state or [None] * len(self.branches), Signal()
        channels = {
            number: read_ahead(ctx, ctx.open(branch, positions[number]), 1, arrived)
            for number, branch in enumerate(self.branches)
        }
        cursors = Cursors.of(channels.values(), positions)

        turns: list[int] = []
        # A checkpoint's barrier comes from each of these, and passes once all have given it.
        senders = {n for n, branch in enumerate(self.branches) if branch.has_messages}
        waiting: dict[int, Chunk] = {}

        def has_news(number: int) -> bool:
            return number not in waiting and (
                bool(cursors[number].left) or channels[number].ready()
            )

        while channels:
            await arrived.until(lambda: any(map(has_news, channels)))
            for _ in range(_GRACE_ROUNDS):
                if not all(map(has_news, turns)):
                    await asyncio.sleep(0)
            for number, channel in list(channels.items()):
                cursor = cursors[number]
                if cursor.left or number in waiting or not channel.ready():
                    continue
                if not await cursor.refill():
                    del channels[number]
                elif cursor.chunk.barrier and cursor.chunk.barrier.saves:
                    waiting[number] = cursor.chunk
                elif not cursor.available:
                    passing = cursor.take(1) if cursor.left else cursor.chunk
                    yield passing.moved_to(_moved(cursors, None).end)
            if waiting and waiting.keys() >= senders & channels.keys():
                yield waiting.popitem()[1].moved_to(_moved(cursors, None).end)
                waiting.clear()
            if turns := [number for number in channels if cursors[number].left]:
                rounds = min(cursors[number].left for number in turns)
                woven = cursors.weave(turns * rounds)
                yield Chunk(
                    woven.items, partial(_listed, woven.position, None), None, woven.origins
                )

    def cardinality(self) -> int:
        return total_cardinality(self)

    def spec(self) -> Any:
        return common_spec([branch.spec() for branch in self.branches])


def _ready_choices(
    wanted: Items, cursors: Cursors, going: Going
) -> tuple[list[int], list[int], int | None]:
    """Take choices while the chosen input has an element ready, passing over those that ended.

    Returns the choices, their places followed by the next place, and the input to wait for.
    """
    count, numbers = going.count, going.numbers
    left: dict[Any, int] = {number: cursors[number].available for number in range(count)}
    choices: list[int] = []
    places: list[int] = []
    for place, choice in enumerate(wanted):
        if not isinstance(choice, int | np.integer) or choice not in left:
            if place:
                return choices, [*places, place], None
            raise InvalidArgumentError(f"a choice must be from 0 to {count - 1}, not {choice!r}")
        if choice in numbers:
            if not left[choice]:
                return choices, [*places, place], int(choice)
            left[choice] -= 1
            choices.append(int(choice))
            places.append(place)
    return choices, [*places, len(wanted)], None


def _moved(cursors: Cursors, failure: Exception | None) -> Chunk:
    state = cursors.state()
    return Chunk.at(lambda: list(state().values()), (), failure)


def _listed(woven: Position, chooser: Position | None, k: int) -> State:
    parts = list(woven(k).values())
    return [*parts[:-1], chooser(k)] if chooser else parts
