"""Sources that can make any of their elements, by index."""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import add
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import INFINITE, Node, Places, frozen
from aiodata._core.plan.records import Shelf
from aiodata._core.plan.traits import REREADABLE
from aiodata._core.resume.state import past_the_end
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import spans
from aiodata._elements.columns import Items


@frozen
class Indexed(Node):
    """Its position is an index."""

    traits = REREADABLE._replace(has_records=True)
    items_are_places: ClassVar[bool] = False

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        raise NotImplementedError

    def record_places(self, indices: Sequence[int], items: Items) -> Iterable[int]:
        """The places that the elements at these indices have as records, in every epoch."""
        return items if self.items_are_places else indices

    def element_bytes(self) -> int:
        return 8

    def fewest_at_once(self) -> int:
        """How many elements to make in one call, where a call costs far more. It needs a length."""
        return 1

    async def run(self, ctx: Context, state: State) -> Chunks:
        size, first = self.cardinality(), 0 if state is None else state
        end = None if size == INFINITE else size
        if type(first) is not int or (end is not None and first > end):
            raise past_the_end(self)
        made: Items = ()
        # Inputs that are read in turn, as partitions are, share the memory for it.
        fewest, made_from = self.fewest_at_once() // min(ctx.scope.turns, 64), first
        shelf = None if ctx.scope.source is None else Shelf(ctx.scope.source)
        for start, stop in spans(ctx, first, end, self.element_bytes()):
            if fewest <= 1:
                items = self.items(ctx, start, stop)
            else:
                if stop > made_from + len(made):
                    made_from = start
                    made = self.items(ctx, start, max(stop, min(start + fewest, size)))
                items = made[start - made_from : stop - made_from]
            origins = shelf and shelf.origins(self.record_places(range(start, stop), items))
            yield Chunk(items, partial(add, start), None, origins)
            del items


@frozen
class RandomAccess(Indexed):
    """An indexed source whose elements cost no more when they are far apart."""

    def items_at(self, ctx: Context, indices: NDArray[np.int64]) -> Items:
        raise NotImplementedError

    def picked(self, places: Places, count: int) -> Node | None:
        return _Picked(self, places, count, name=self.name or self.kind, built_at=self.built_at)

    def one_record(self, shelf: Shelf, place: int) -> Node | None:
        is_there = shelf.file is None and not 0 <= self.cardinality() <= place
        return self.picked(partial(add, place), 1) if is_there else None


@frozen
class _Picked(Indexed):
    """The elements of a source that `skip` and `shard` have left."""

    kind = "picked"

    source: RandomAccess
    places: Places
    count: int

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        indices = self.places(np.arange(start, stop))
        if (np.diff(indices) == 1).all():  # then rows of arrays stay views
            return self.source.items(ctx, int(indices[0]), int(indices[-1]) + 1)
        return self.source.items_at(ctx, indices)

    def record_places(self, indices: Sequence[int], items: Items) -> Iterable[int]:
        if self.source.items_are_places:
            return items
        return self.places(np.array(indices, np.int64)).tolist()  # type: ignore[no-any-return]

    def element_bytes(self) -> int:
        return self.source.element_bytes()

    def fewest_at_once(self) -> int:
        return self.source.fewest_at_once()

    def cardinality(self) -> int:
        return self.count

    def spec(self) -> Any:
        return self.source.spec()
