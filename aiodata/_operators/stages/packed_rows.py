"""The rows that `pack` has filled. Building many at once is several times as fast."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from aiodata._core.plan.chunk import Chunk, LazyState, Origin, Origins, Position, State, shifted
from aiodata._core.resume import ranks
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.documents import Document, Row, RowBuilder, are_alike
from aiodata._elements.joined import JoinedDocuments, UnwrittenRows
from aiodata.errors import InvalidArgumentError

_GROUP_TOKENS = 1 << 16  # larger arrays leave the CPU's cache, and cost page faults
_FEWEST_TO_JOIN = 16  # documents; fewer are cut more quickly one at a time


class FinishedRows:
    """Gathers the rows that one chunk of documents fills, each with the state after it."""

    def __init__(self, ctx: Context, length: int, pad_value: Any, may_pad: bool) -> None:
        self.is_traced = ctx.scope.source is not None
        # Taking a document out moves the rest of its row, of which a part may have been delivered.
        may_remove = self.is_traced and may_pad and not ctx.is_cut_downstream()
        self._excluded = ctx.scope.excluded if may_remove else None
        self._ctx, self._builder = ctx, RowBuilder(length, pad_value)
        self._length = length
        self._capacity = min(CHUNK_ELEMENTS, max(1, _GROUP_TOKENS // length))
        # `data_parallel` writes the rows of its partitions itself, as it weaves them.
        consumer = ctx.consumer and ctx.consumer.node
        self._is_woven = getattr(consumer, "kind", None) == ranks.KIND and ctx.scope.partitions > 1
        self._rows: list[Row] = []
        self._states: list[LazyState] = []

    def add(self, row: Row, after: LazyState) -> None:
        self._rows.append(self._without_excluded(row))
        self._states.append(after)

    def take(self) -> Iterator[Chunk]:
        rows, states, size = self._rows, self._states, self._capacity
        self._rows, self._states = [], []
        for start in range(0, len(rows), size):
            yield from self._chunks(rows[start : start + size], states[start : start + size])

    def join(self, begun: list[Document], chunk: Chunk, has_holes: bool) -> JoinedDocuments | None:
        """An open row's segments and the elements after them, if they can be cut all at once."""
        elements = chunk.items
        if len(elements) < max(_FEWEST_TO_JOIN, len(begun)):
            return None
        if (
            has_holes
            and self._excluded
            and any(map(self._excluded.covers, self.origins(begun, chunk)))
        ):
            return None
        joined = JoinedDocuments.of(begun, list(elements), self._length)
        if joined and joined.row_count:
            with suppress(InvalidArgumentError):  # one at a time finds the rows that fail
                self._builder.check_padding([joined.sample()])
                return joined
        return None

    def origins(self, begun: list[Document], chunk: Chunk) -> list[Origin]:
        return [*(s.origin for s in begun), *(chunk.origins or ())] if self.is_traced else []

    def cut(
        self, joined: JoinedDocuments, origins: list[Origin], position: Position
    ) -> Iterator[Chunk]:
        by_row: Origins = joined.by_row(origins) if origins else None
        rows = UnwrittenRows(joined, range(joined.row_count))
        size = CHUNK_ELEMENTS if self._is_woven else self._capacity
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            yield Chunk(
                some if self._is_woven else some.columns(),
                shifted(position, start),
                None,
                by_row and by_row[start : start + size],
            )

    def alone(self, row: Row, after: LazyState) -> Chunk:
        row = self._without_excluded(row)
        try:
            chunk = Chunk.at(after, self._builder.build([row]))
            return chunk.from_origin([s.origin for s in row]) if self.is_traced else chunk
        except InvalidArgumentError as error:
            return self._ctx.fail(error, self._ctx.meter.elements, after)

    def _chunks(self, rows: list[Row], states: list[LazyState]) -> Iterable[Chunk]:
        if are_alike(rows):
            with suppress(InvalidArgumentError):  # one at a time finds the rows that fail
                origins: Origins = (
                    [[s.origin for s in row] for row in rows] if self.is_traced else None
                )
                return [
                    Chunk(self._builder.build(rows), partial(_state_after, states), None, origins)
                ]
        return map(self.alone, rows, states)

    def _without_excluded(self, row: Row) -> Row:
        """A spared document leaves padding. A row with no other is dropped downstream."""
        if self._excluded is None:
            return row
        return [segment for segment in row if not self._excluded.covers(segment.origin)] or row


def _state_after(states: list[LazyState], k: int) -> State:
    return states[k - 1]()
