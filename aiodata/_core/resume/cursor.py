"""Reading several inputs at their own pace, and weaving their elements into chunks."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Self

from aiodata._core.plan.chunk import Chunk, LazyState, Position, State, constant
from aiodata._elements.columns import Items
from aiodata._elements.weave import woven

_Moves = list[tuple[int, LazyState | None]]


class Cursor:
    """An input that is taken from in any amounts. `state` is that after what was taken."""

    def __init__(
        self,
        chunks: AsyncIterator[Chunk],
        state: State,
        moved: Callable[[LazyState], object] = lambda _: None,
    ) -> None:
        self._chunks, self._moved = chunks, moved
        self._move(constant(state))
        self.chunk = Chunk.at(self.state)
        self.left = 0  # the places of `chunk` that were not taken

    async def refill(self) -> bool:
        """Read the next chunk, which may be empty. False at the end of the input."""
        try:
            self.chunk = await anext(self._chunks)
        except StopAsyncIteration:
            return False
        self.left = self.chunk.places
        if not self.left:
            self._move(self.chunk.end)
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
        self._move(piece.end)
        if piece.size and not self.left:  # which frees the elements
            self.chunk = self.chunk.replace(range(self.chunk.size))
        return piece

    def _move(self, state: LazyState) -> None:
        self.state = state
        self._moved(state)


class Cursors:
    """Cursors by number. Their joint state is a dict by number, in ascending order.

    No step takes longer when there are more of them.
    """

    def __init__(self) -> None:
        self._cursors: dict[int, Cursor] = {}
        self._log = _Log()

    @classmethod
    def of(cls, inputs: Iterable[AsyncIterator[Chunk]], states: Iterable[State]) -> Self:
        cursors = cls()
        for number, (chunks, state) in enumerate(zip(inputs, states, strict=True)):
            cursors.add(number, chunks, state)
        return cursors

    def __getitem__(self, number: int) -> Cursor:
        return self._cursors[number]

    def add(self, number: int, chunks: AsyncIterator[Chunk], state: State) -> Cursor:
        cursor = self._cursors[number] = Cursor(chunks, state, partial(self._log.note, number))
        return cursor

    def remove(self, number: int) -> None:
        del self._cursors[number]
        self._log.note(number, None)

    def state(self) -> LazyState:
        return partial(_woven, self._log.moves, len(self._log.moves), {}, [], 0)

    def weave(self, choices: list[int]) -> Chunk:
        """Take an element from each chosen cursor in turn."""
        before = self._log.moves, len(self._log.moves)
        if choices and choices.count(choices[0]) == len(choices):
            pieces = {choices[0]: self._cursors[choices[0]].take(len(choices))}
        else:
            pieces = {
                n: self._cursors[n].take(size) for n, size in sorted(Counter(choices).items())
            }
        positions = {number: piece.position for number, piece in pieces.items()}
        items = woven({number: piece.items for number, piece in pieces.items()}, choices)
        known = {number: piece.origins for number, piece in pieces.items() if piece.origins}
        origins = woven(known, choices) if len(known) == len(pieces) else None
        return Chunk(items, partial(_woven, *before, positions, choices), None, origins)


class _Log:
    """`moves` is only appended to, so a position can share it and remember its length."""

    def __init__(self) -> None:
        self.moves: _Moves = []
        self._longest = 16

    def note(self, number: int, state: LazyState | None) -> None:
        self.moves.append((number, state))
        if len(self.moves) > self._longest:
            self.moves = [(number, state) for number, state in dict(self.moves).items() if state]
            self._longest = 2 * len(self.moves) + 16


def states(lazy: Sequence[LazyState]) -> list[State]:
    return [state() for state in lazy]


def _woven(
    moves: _Moves, length: int, positions: dict[int, Position], choices: list[int], k: int
) -> dict[int, State]:
    latest = dict(moves[:length])
    latest |= {n: partial(positions[n], count) for n, count in Counter(choices[:k]).items()}
    return {number: state() for number in sorted(latest) if (state := latest[number])}
