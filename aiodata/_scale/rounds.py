"""The order of `data_parallel`: round after round, with an element from each partition."""

from functools import partial

from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Position, State
from aiodata._core.resume.cursor import Cursors
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.columns import LARGE_ROW, Columns


async def in_rounds(ctx: Context, partitions: list[Chunks], states: list[State]) -> Chunks:
    """A failed element uses up its turn.

    After a restore in mid-round, some partitions have given more than others. Those that are
    behind go first, and so finish that round.
    """
    cursors = Cursors.of([ctx.own(_large_as_rows(chunks)) for chunks in partitions], states)
    counts = {number: state["count"] for number, state in enumerate(states)}  # of those going on
    while counts:
        lowest = min(counts.values())
        ready: list[int] = []
        for number in [number for number, count in counts.items() if count == lowest]:
            cursor = cursors[number]
            if ready and not cursor.available:
                yield _woven(cursors, ready)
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
                yield Chunk.at(partial(_now, cursors.state()), failure=failure)
        if ready and len(ready) == len(counts):  # a whole round, and perhaps more are there
            rounds = min(cursors[number].available for number in ready)
            rounds = min(rounds, max(1, CHUNK_ELEMENTS // len(ready)))
            counts, ready = dict.fromkeys(ready, lowest + rounds), ready * rounds
        if ready:
            yield _woven(cursors, ready)
    yield Chunk.at(partial(_now, cursors.state()))


async def _large_as_rows(chunks: Chunks) -> Chunks:
    """Weaving columns copies them twice, and slices each of them for every few rows."""
    async for chunk in chunks:
        items = chunk.items
        is_large = isinstance(items, Columns) and items.nbytes() > LARGE_ROW * len(items)
        yield chunk.replace(list(items)) if is_large else chunk


def _woven(cursors: Cursors, choices: list[int]) -> Chunk:
    chunk = cursors.weave(choices)
    return Chunk(chunk.items, partial(_after, chunk.position))


def _after(position: Position, k: int) -> State:
    return list(position(k).values())


def _now(states: LazyState) -> State:
    return list(states().values())
