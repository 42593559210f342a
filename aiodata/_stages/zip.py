"""`zip`: one element from each input."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from aiodata._elements.columns import Columns, Items
from aiodata._elements.nest import map_leaves
from aiodata._plan.chunk import Chunk, Chunks, Position, State
from aiodata._plan.node import INFINITE, UNKNOWN, Junction, Node, frozen, is_live
from aiodata._resume.checkpoint import is_exact
from aiodata._resume.cursor import Cursor, states
from aiodata._runtime.context import Context, Input


@frozen
class Zip(Junction):
    kind = "zip"

    structure: Any  # a nest of the branches' numbers

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions = state if isinstance(state, list) else [None] * len(self.branches)
        save: Callable[[list[State]], State]
        save = _save if sum(b.cardinality() != INFINITE for b in self.branches) > 1 else list
        cursors = [
            Cursor(self._open(ctx, branch, position), position)
            for branch, position in zip(self.branches, positions, strict=True)
        ]

        def moved(failure: Exception | None = None) -> Chunk:
            marks = [cursor.mark for cursor in cursors]
            return Chunk.at(lambda: save(states(marks)), failure=failure)

        while True:
            for cursor in cursors:
                while not cursor.left:
                    if not await cursor.refill():
                        return
                    if not cursor.left:
                        yield moved()
            count = min(cursor.available for cursor in cursors)
            pieces = [cursor.take(count or 1) for cursor in cursors]
            if count:
                items = self._join([piece.items for piece in pieces], count)
                yield Chunk(items, partial(_each, save, [piece.position for piece in pieces]))
            else:
                yield moved(next(piece.failure for piece in pieces if piece.failure is not None))

    def _open(self, ctx: Context, branch: Node, position: State) -> Input:
        # In a drain, the messages that a live input has accepted still need their partners.
        finishes = ctx.scope.finishes or (is_live(self) and not is_live(branch))
        return ctx.open(branch, position, ctx.exact_limit, finishes=finishes)

    def _join(self, runs: Sequence[Items], count: int) -> Items:
        arrays = [run.arrays for run in runs if isinstance(run, Columns)]
        if len(arrays) == len(runs):
            return Columns(map_leaves(arrays.__getitem__, self.structure), count)
        return list(Columns(map_leaves(lambda number: list(runs[number]), self.structure), count))

    def cardinality(self) -> int:
        sizes = {branch.cardinality() for branch in self.branches}
        if 0 in sizes:
            return 0
        return UNKNOWN if UNKNOWN in sizes else min(sizes - {INFINITE}, default=INFINITE)

    def spec(self) -> Any:
        specs = [branch.spec() for branch in self.branches]
        return None if None in specs else map_leaves(specs.__getitem__, self.structure)


def _each(save: Callable[[list[State]], State], positions: list[Position], k: int) -> State:
    return save([position(k) for position in positions])


def _save(parts: list[State]) -> State:
    """What one input repeats would use up another, so then they all start again."""
    return parts if is_exact(parts) else {"exact": False}
