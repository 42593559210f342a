"""The order of `data_parallel` and `distribute`: in rounds, with an element from each input."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Position, State
from aiodata._core.resume.cursor import Cursors
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.columns import LARGE_ROW, Columns

Save = Callable[[list[State], int], State]  # takes the inputs' states, and whose turn it is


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
    cursors = Cursors.of([ctx.own(_large_as_rows(chunks)) for chunks in inputs], states)
    counts = dict(enumerate(given))  # of those going on
    while counts:
        lowest = min(counts.values())
        ready: list[int] = []
        for number in [number for number, count in counts.items() if count == lowest]:
            cursor = cursors[number]
            if ready and not cursor.available:
                yield _woven(cursors, ready, save)
                ready = []
            while not cursor.left and await cursor.refill():
                pass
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
            rounds = min(rounds, max(1, CHUNK_ELEMENTS // len(ready)))
            counts, ready = dict.fromkeys(ready, lowest + rounds), ready * rounds
        if ready:
            yield _woven(cursors, ready, save)
    yield Chunk.at(partial(_now, save, cursors.state(), 0))


async def _large_as_rows(chunks: AsyncIterator[Chunk]) -> Chunks:
    """Weaving columns copies them twice, and slices each of them for every few rows."""
    async for chunk in chunks:
        items = chunk.items
        is_large = isinstance(items, Columns) and items.nbytes() > LARGE_ROW * len(items)
        yield chunk.replace(list(items)) if is_large else chunk


def _woven(cursors: Cursors, choices: list[int], save: Save) -> Chunk:
    chunk = cursors.weave(choices)
    return Chunk(chunk.items, partial(_after, save, chunk.position, choices), None, chunk.origins)


def _after(save: Save, position: Position, choices: list[int], k: int) -> State:
    return save(list(position(k).values()), choices[k - 1] + 1)


def _now(save: Save, states: LazyState, turn: int) -> State:
    return save(list(states().values()), turn)
