"""The order of `data_parallel` and `distribute`: in rounds, with an element from each input."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Position, State
from aiodata._core.resume.cursor import Cursors
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._elements.columns import Columns, Items
from aiodata._elements.joined import UnwrittenRows
from aiodata._elements.size import row_nbytes

Save = Callable[[list[State], int], State]  # takes the inputs' states, and whose turn it is

_WOVEN_BYTES = 3 << 20


async def in_rounds(
    ctx: Context,
    inputs: Sequence[AsyncIterator[Chunk]],
    states: list[State],
    given: list[int],
    save: Save,
) -> Chunks:
    """A failed element uses up its turn.

    After a restore in mid-round, some inputs have `given` more than others. Those that are
    behind go first, and so finish that round.
    """
    cursors = Cursors.of(inputs, states)
    counts = dict(enumerate(given))  # of those going on
    while counts:
        lowest = min(counts.values())
        ready: list[int] = []
        for number in [number for number, count in counts.items() if count == lowest]:
            cursor = cursors[number]
            if ready and not cursor.left and len(ready) >= _awaited(ctx):
                yield _woven(cursors, ready, save)  # since the next may be long in coming
                ready = []
            while not cursor.left and await cursor.refill():
                pass
            if ready and not cursor.available:
                yield _woven(cursors, ready, save)
                ready = []
            if not cursor.left:
                if ctx.replay.drained:
                    return
                del counts[number]
                continue
            counts[number] += 1
            if cursor.available:
                ready.append(number)
            else:
                failure = cursor.take(1).failure
                yield Chunk.at(partial(_now, save, cursors.state(), number + 1), failure=failure)
        if ready and len(ready) == len(counts):  # a whole round, and perhaps more are there
            rounds = min(cursors[number].available for number in ready)
            rounds = min(rounds, max(1, _capacity(cursors[ready[0]].chunk.items) // len(ready)))
            counts, ready = dict.fromkeys(ready, lowest + rounds), ready * rounds
        if ready:
            yield _woven(cursors, ready, save)
    yield Chunk.at(partial(_now, save, cursors.state(), 0))


def _awaited(ctx: Context) -> int:
    """How many more elements the next stage needs before it gives one, if it is a plain batch."""
    traits = ctx.consumer and ctx.consumer.node.traits
    return ctx.wanted if traits and traits.stacks and traits.stateless else 1


def _capacity(sample: Items) -> int:
    """How many elements to weave at once. Those in a list are not copied."""
    if type(sample) is UnwrittenRows:
        return chunk_capacity(sample.row_nbytes, _WOVEN_BYTES)
    return chunk_capacity(row_nbytes(sample) if type(sample) is Columns else 0, _WOVEN_BYTES)


def _woven(cursors: Cursors, choices: list[int], save: Save) -> Chunk:
    chunk = cursors.weave(choices)
    return Chunk(chunk.items, partial(_after, save, chunk.position, choices), None, chunk.origins)


def _after(save: Save, position: Position, choices: list[int], k: int) -> State:
    return save(list(position(k).values()), choices[k - 1] + 1)


def _now(save: Save, states: LazyState, turn: int) -> State:
    return save(list(states().values()), turn)
