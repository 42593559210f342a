"""Chunks, which stages exchange, and the lazy positions that they carry.

A position is evaluated long after it was made, or never. So it is a `partial` over values that
do not change, and it holds no element.
"""

from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any

from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.holes import Placeholder
from aiodata._elements.columns import Items, concatenate, take

State = Any  # from which a stage goes on; `None` is its start. See `_core/resume/state.py`.
LazyState = Callable[[], State]
Position = Callable[[int], State]  # the state after a chunk's first k elements

# The acknowledged messages that an element came from: `(source, number, partition)` for one,
# or a list of origins. It lets a commit pass the other messages while this element is held.
# A message from a page with `keys` has its key as a fourth part.
# In a traced run they are source records, and a list of them may be `Columns`: see `records.py`.
Origin = tuple[Any, ...] | Sequence["Origin"]
Origins = Sequence[Origin] | None  # one for each element; `None` if not known, or not needed


class SomeOf(list[Origin]):
    """The origin of a part of an element, which may have come from any of that one's messages."""


def origin_of_part(whole: Origin | None) -> Origin | None:
    return whole if whole is None or isinstance(whole, tuple) else SomeOf(whole)


class Chunk:
    """A run of elements. `position(k)` holds for k from 1, and for 0 if the chunk is empty.

    An empty chunk moves the position over dropped elements. One with a `failure` stands in the
    place of an element that failed, on its way to `ignore_errors`. An empty chunk may also carry a
    `barrier`, and must then be passed on.
    """

    __slots__ = ("barrier", "failure", "items", "origins", "position", "size")

    def __init__(
        self,
        items: Items,
        position: Position,
        failure: Exception | None = None,
        origins: Origins = None,
        barrier: Barrier | None = None,
    ) -> None:
        self.items = items
        self.size = len(items)
        self.position = position
        self.failure = failure
        self.origins = origins
        self.barrier = barrier

    @staticmethod
    def at(mark: LazyState, items: Items = (), failure: Exception | None = None) -> "Chunk":
        """A chunk of one element or none, with `mark` as the state after it."""
        return Chunk(items, partial(_ignore_count, mark), failure)

    def moved_to(self, mark: LazyState) -> "Chunk":
        """An empty chunk with this one's failure or barrier, and `mark` as its state."""
        return Chunk((), partial(_ignore_count, mark), self.failure, None, self.barrier)

    @property
    def only_moves(self) -> bool:
        """Whether it has nothing but a position, so that a later chunk may replace it."""
        return not self.size and self.failure is None and self.barrier is None

    @property
    def places(self) -> int:
        """The size for a stage that counts places, where a failed element keeps its own."""
        return self.size if self.failure is None else 1

    @property
    def length(self) -> int:
        """The size for a stage that counts elements, where a `Placeholder` stands for one."""
        return self.size or int(isinstance(self.failure, Placeholder))

    @property
    def end(self) -> LazyState:
        return partial(self.position, self.size)

    def state_after(self, count: int) -> LazyState:
        return partial(self.position, count)

    def origin(self, index: int) -> Origin | None:
        if self.origins is not None and type(self.origins) is not list:
            self.origins = list(self.origins)  # lazy ones are slow to index
        return self.origins[index] if self.origins else None

    def origins_of(self, start: int, stop: int) -> Origins:
        return self.origins and self.origins[start:stop]

    def from_origin(self, origin: Origin | None) -> "Chunk":
        """This chunk, with one origin for all of its elements."""
        origins = None if origin is None else [origin] * self.size
        return Chunk(self.items, self.position, self.failure, origins, self.barrier)

    def replace(self, items: Items) -> "Chunk":
        """As many other elements, in the same places."""
        return Chunk(items, self.position, self.failure, self.origins, self.barrier)

    def slice(self, start: int, stop: int) -> "Chunk":
        if start == 0 and stop >= self.size:
            return self
        origins = self.origins and self.origins[start:stop]
        return Chunk(self.items[start:stop], shifted(self.position, start), None, origins)

    def select(self, indices: Sequence[int]) -> "Chunk":
        """The elements at ascending `indices`. The position moves over the rest."""
        if len(indices) == self.size:
            return self
        return Selected(self, indices)

    def restate(self, save: Callable[..., State], *arguments: Any) -> "Chunk":
        """This chunk with `save(*arguments, input_state, k)` as its state after k elements."""
        position = partial(_restated, self.position, save, arguments)
        return Chunk(self.items, position, self.failure, self.origins, self.barrier)

    def counted(self, start: int) -> "Chunk":
        """This chunk with the state `{"input": ..., "count": start + k}`."""
        return self.restate(_count, start)


class Selected(Chunk):
    """Some elements of a chunk. It knows which, so that a restore can check a filter."""

    __slots__ = ("_indices", "_offered", "_whole")

    def __init__(self, whole: Chunk, indices: Sequence[int]) -> None:
        position = partial(_selected, whole.position, indices, whole.size)
        origins = whole.origins and take(whole.origins, indices)
        super().__init__(take(whole.items, indices), position, None, origins)
        self._whole, self._indices, self._offered = whole.position, indices, whole.size

    @property
    def exact_position(self) -> Position:
        """One that stops at the last element, and so does not depend on where chunks are cut."""
        stop = self._indices[-1] + 1 if self.size else self._offered
        return partial(_selected, self._whole, self._indices, stop)

    def verdicts(self) -> bytes:
        """A byte for each element that was offered, which is 1 if it was kept."""
        verdicts = bytearray(self._offered)
        for index in self._indices:
            verdicts[index] = 1
        return bytes(verdicts)


class _JoinedOrigins(Sequence[Origin]):
    """Those of several chunks, which stay lazy until one is looked at. A sink seldom does that."""

    def __init__(self, pieces: list[Sequence[Origin]], count: int) -> None:
        self._pieces, self._count = pieces, count

    @cached_property
    def _all(self) -> list[Origin]:
        return list(self)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._pieces[0][0] if index == 0 else self._all[index]  # the first is a sample

    def __iter__(self) -> Iterator[Origin]:
        return chain.from_iterable(self._pieces)


Chunks = AsyncGenerator[Chunk, None]


def constant(state: State) -> LazyState:
    return lambda: state


def shifted(position: Position, start: int) -> Position:
    """The position of a chunk's elements from `start` on."""
    return partial(_shifted, position, start) if start else position


def concatenated(chunks: list[Chunk]) -> Chunk:
    """One chunk of the elements of consecutive ones, none of which is empty."""
    if len(chunks) == 1:
        return chunks[0]
    items = concatenate([chunk.items for chunk in chunks])
    pieces = [chunk.origins for chunk in chunks if chunk.origins]
    origins = _JoinedOrigins(pieces, len(items)) if len(pieces) == len(chunks) else None
    starts = list(accumulate([chunk.size for chunk in chunks], initial=0))
    position = partial(_within, [chunk.position for chunk in chunks], starts)
    return Chunk(items, position, None, origins)


def joined(origins: list[Origin], count: int) -> list[Origin] | None:
    """The origins gathered for `count` elements, unless some of them had none."""
    return origins if len(origins) == count else None


def resume_count(state: State) -> tuple[State, int]:
    """The two parts of a state that `Chunk.counted` made."""
    return (None, 0) if state is None else (state["input"], state["count"])


def _ignore_count(mark: LazyState, _: int) -> State:
    return mark()


def _shifted(position: Position, start: int, k: int) -> State:
    return position(start + k)


def _within(positions: list[Position], starts: list[int], k: int) -> State:
    index = bisect_left(starts, k) - 1
    return positions[index](k - starts[index])


def _selected(position: Position, indices: Sequence[int], size: int, k: int) -> State:
    return position(size if k == len(indices) else indices[k - 1] + 1)


def _restated(position: Position, save: Callable[..., State], arguments: Any, k: int) -> State:
    return save(*arguments, position(k), k)


def _count(start: int, state: State, k: int) -> State:
    return {"input": state, "count": start + k}
