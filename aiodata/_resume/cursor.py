"""Reading several inputs at their own pace, and weaving their elements into chunks."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

import numpy as np

from aiodata._elements.columns import Columns, Items, concatenate, take
from aiodata._plan.chunk import Chunk, LazyState, State, constant


class Cursor:
    """An input that is taken from in any amounts. `mark` is the state after what was taken."""

    def __init__(self, chunks: AsyncIterator[Chunk], state: State) -> None:
        self.chunks = chunks
        self.mark = constant(state)
        self.chunk = Chunk.at(self.mark)
        self.left = 0  # the places of `chunk` that were not taken

    async def refill(self) -> bool:
        """Read the next chunk, which may be empty. False at the end of the input."""
        try:
            self.chunk = await anext(self.chunks)
        except StopAsyncIteration:
            return False
        self.left = self.chunk.places
        if not self.left:
            self.mark = self.chunk.end
        return True

    @property
    def available(self) -> int:
        """How many elements can be taken now. A failure is not one."""
        return self.left if self.chunk.failure is None else 0

    def peek(self) -> Items:
        return self.chunk.items[self.chunk.size - self.available :]

    def take(self, count: int) -> Chunk:
        start = self.chunk.places - self.left
        piece = self.chunk.slice(start, start + count)
        self.left -= count
        self.mark = piece.end
        return piece


def states(marks: Sequence[LazyState]) -> list[State]:
    return [mark() for mark in marks]


def weave(cursors: Mapping[int, Cursor], choices: list[int]) -> Chunk:
    """Take an element from each chosen cursor in turn. The state is a dict of all their states."""
    marks = {key: cursor.mark for key, cursor in cursors.items()}
    counts = Counter(choices)
    pieces = {key: cursors[key].take(counts[key]) for key in sorted(counts)}
    positions = {key: piece.position for key, piece in pieces.items()}
    runs = [piece.items for piece in pieces.values()]
    if len(runs) == 1:
        items = runs[0]
    elif all(isinstance(run, Columns) for run in runs):
        places = np.empty(len(choices), np.intp)
        places[np.argsort(choices, kind="stable")] = np.arange(len(choices))
        items = take(concatenate(runs), places)  # type: ignore[arg-type]
    else:
        nexts = {key: iter(piece.items).__next__ for key, piece in pieces.items()}
        items = [nexts[key]() for key in choices]
    return Chunk(items, partial(_woven, marks, positions, choices))


def _woven(marks: dict[int, LazyState], positions: State, choices: list[int], k: int) -> State:
    counts = Counter(choices[:k])
    return {key: positions[key](counts[key]) if counts[key] else marks[key]() for key in marks}
