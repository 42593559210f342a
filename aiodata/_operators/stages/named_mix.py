"""A mix whose inputs have names, so that they and their weights may change at a restore.

A stage downstream that restores by reading again needs the elements that it had. So the draws
within its stretch are made as they were, and the new weights begin after them.
"""

from collections.abc import Iterator
from dataclasses import field
from functools import partial
from operator import add
from typing import Any

from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.holes import Vacancy
from aiodata._core.plan.node import frozen
from aiodata._core.plan.seeds import random_floats
from aiodata._core.resume import mixes
from aiodata._core.resume.cursor import Cursor
from aiodata._core.resume.trail import Era, extent
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._operators.stages.mixing import Going, Sample, WeightedChoices, choose_by_weight

_GONE = "/"  # before the name of an input that has gone. No name of a present one has it.


@frozen
class NamedSample(Sample):
    """Its state has those of its inputs by name, and that of its `choices`."""

    free = ("names",)

    names: tuple[str, ...] = field(kw_only=True)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.names

    def settings(self) -> dict[str, Any]:
        return {mixes.NAMED: mixes.sizes(self)}

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions = state and [*map(state[mixes.NAMED].get, self.names), state["choices"]]
        async for chunk in ctx.own(super().run(ctx, positions)):
            yield chunk.restate(_by_name, self.names)

    def open_inputs(self, ctx: Context, positions: list[State]) -> list[Input]:
        triples = zip(self.branches, positions, self.names, strict=False)
        inputs = [ctx.open(branch, position, key=name) for branch, position, name in triples]
        return [*inputs, ctx.open(self.branches[-1], positions[-1], key="", source=None)]

    def going(self, chooser: Input, cursor: Cursor) -> Going:
        choices, trail = self.branches[-1], chooser.replay.trail
        if trail is None or not isinstance(choices, NamedChoices):
            return super().going(chooser, cursor)
        ended: dict[str, int] = {}
        now = {"names": list(self.names), "weights": choices.weights, "ended": ended}
        earlier = trail.begin_era(now, self._without_gone)
        return _GoingInEras(self, earlier, cursor, ended)

    def _without_gone(self, setting: Any) -> Any:
        new = {name: name if name in self.names else _GONE + name for name in setting["names"]}
        ended = {new[name]: draw for name, draw in setting["ended"].items()}
        return {**setting, "names": list(new.values()), "ended": ended}


class _GoingInEras(Going):
    """An input that has no weight now is read for as long as earlier draws are made again."""

    def __init__(
        self, mix: NamedSample, earlier: list[Era], chooser: Cursor, ended: dict[str, int]
    ) -> None:
        super().__init__(mix.reachable(), len(mix.names) + 1)
        self._names, self._chooser, self._ended = mix.names, chooser, ended
        self._until = earlier[-1][0] if earlier else 0
        self._stale = set(range(len(mix.names))) - self.numbers if earlier else set()
        self.numbers |= self._stale

    def __bool__(self) -> bool:
        if self._stale and self._draw() >= self._until:
            self.numbers -= self._stale
            self._stale = set()
        return super().__bool__()

    def end(self, number: int) -> None:
        super().end(number)
        self._ended[self._names[number]] = self._draw()

    def _draw(self) -> int:
        return extent(self._chooser.state())[0]


@frozen
class NamedChoices(WeightedChoices):
    free = (*WeightedChoices.free, "names")

    names: tuple[str, ...] = field(kw_only=True)

    async def run(self, ctx: Context, state: State) -> Chunks:
        trail, start = ctx.replay.trail, state or 0
        for until, setting in trail.eras[:-1] if trail else ():
            while start < until:
                stop = min(int(until), start + CHUNK_ELEMENTS)
                for chunk in self._drawn_again(ctx, setting, start, stop):
                    yield chunk
                start = stop
        async for chunk in ctx.own(super().run(ctx, start)):
            yield chunk

    def _drawn_again(self, ctx: Context, setting: Any, start: int, stop: int) -> Iterator[Chunk]:
        """An element of an input that has gone leaves its place vacant."""
        draws = random_floats(ctx.random_key(self), start, stop - start)
        numbers = {name: number for number, name in enumerate(self.names)}
        choices: list[int] = []
        for draw, choice in enumerate(choose_by_weight(setting["weights"], draws).tolist(), start):
            name = setting["names"][choice]
            if name in numbers or draw >= setting["ended"].get(name, stop):
                choices.append(numbers.get(name, len(numbers)))  # which is passed over
                continue
            if choices:
                yield Chunk(choices, partial(add, draw - len(choices)))
            vacancy = Vacancy(f"the input {name.lstrip(_GONE)!r} has gone")
            yield Chunk((), partial(add, draw + 1), vacancy)
            choices = []
        if choices:
            yield Chunk(choices, partial(add, stop - len(choices)))


def _by_name(names: tuple[str, ...], parts: list[State], _: int) -> State:
    return {mixes.NAMED: dict(zip(names, parts, strict=False)), "choices": parts[-1]}
