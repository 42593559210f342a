"""`pack`: rows of one length, made of documents of any length."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Number
from operator import attrgetter
from typing import Any

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, State, constant
from aiodata._core.plan.node import INFINITE, UNKNOWN, Stage, frozen, is_live
from aiodata._core.plan.traits import SHARDABLE
from aiodata._core.resume.ledger import Entry, Hold, Ledger, entries
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import carrying, past_the_end
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._elements.documents import Document
from aiodata._elements.joined import Indices
from aiodata._operators.stages.batch import flusher
from aiodata._operators.stages.packed_rows import FinishedRows
from aiodata._operators.stages.unbatch import at_offset, between_elements
from aiodata.errors import InvalidArgumentError

_LONGEST_WAIT = 16  # of an open row, as a multiple of the usual wait
_RANK = attrgetter("room", "first")


@frozen
class Packing(Stage):
    """What both ways to pack share."""

    kind = "pack"
    traits = SHARDABLE._replace(joins=True, cuts=True, passes_barriers=True)

    length: int
    pad_value: Any
    drop_remainder: bool

    def __post_init__(self) -> None:
        check_integer("length", self.length, 1)
        self.refuse_awaited()
        given = self.pad_value
        values = given.values() if isinstance(given, Mapping) else [given]
        require(
            all(isinstance(value, Number | np.bool_) for value in values),
            f"pad_value must be a number, or a dict of numbers by key, not {given!r:.80}",
        )

    def cardinality(self) -> int:
        return INFINITE if self.input.cardinality() == INFINITE else UNKNOWN

    def keeps_rows_back(self, source: Input) -> bool:
        """Whether the input stopped for a drain, and a restore can fill the open rows instead."""
        return source.drained and not is_live([*self.walk(), *source.inner_nodes])


@frozen
class Pack(Packing):
    """Joins and cuts. Its state has the `input` before a document, and an `offset` in that."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.amend_traits(keeps_state=self.drop_remainder)

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, skip = (state["input"], state["offset"]) if state else (None, 0)
        source = ctx.open(self.input, position, rereads=True)
        finished = FinishedRows(ctx, self.length, self.pad_value, not self.drop_remainder)
        segments: list[Document] = []
        room, end = self.length, constant(source.start)
        passed: LazyState = constant(state)  # the state before the open row
        async for entry in ctx.own(entries(source, source.start)):
            skip, end = source.replay.to_skip(skip), entry.chunk.end
            barrier, first, places = entry.chunk.barrier, 0, entry.hollow()
            if entry.chunk.length > entry.chunk.size:
                skip = 0  # the open document has failed since
            if not skip and (
                joined := finished.join(segments, entry.chunk, source.replay.has_holes)
            ):
                counts, offsets = joined.places_after_rows()
                after_rows = partial(_after_rows, source.replay, places, counts, offsets)
                origins = finished.origins(segments, entry.chunk)
                for chunk in finished.cut(joined, origins, after_rows):
                    yield chunk
                first, skip = int(counts[-1]), int(offsets[-1])
                passed, segments, room = partial(after_rows, joined.row_count), [], self.length
            for index, element in enumerate(entry.chunk.items[first:], first):
                try:
                    document = Document.of(element, entry.chunk.origin(index))
                except InvalidArgumentError as error:
                    for chunk in finished.take():
                        yield chunk
                    yield ctx.fail(error, entry.number + index, passed)
                    continue
                if skip and skip >= document.size:
                    raise past_the_end(self)
                start, skip = skip, 0
                while document.size - start >= room:
                    segments.append(document.slice(start, start + room))
                    start += room
                    ended, offset = divmod(start, document.size)
                    passed = partial(at_offset, source.replay, places, index + ended, offset)
                    finished.add(segments, passed)
                    segments, room = [], self.length
                if start < document.size:
                    segments.append(document.slice(start, document.size))
                    room -= document.size - start
            for chunk in finished.take():
                yield chunk
            if segments and barrier and not self.drop_remainder:
                yield finished.alone(segments, partial(between_elements, end))
                segments, room = [], self.length
            if not segments:
                passed = partial(at_offset, source.replay, places, places.chunk.size, skip)
            elif barrier and barrier.saves:
                passed = partial(between_elements, carrying(end, [s.arrays for s in segments]))
            if not segments or barrier or entry.chunk.failure is not None:
                yield entry.chunk.moved_to(passed)
        if skip and not source.drained:
            raise past_the_end(self)
        if not segments or self.keeps_rows_back(source):
            return
        passed = partial(between_elements, end)
        if not self.drop_remainder:
            yield finished.alone(segments, flusher(ctx)(passed) if source.drained else passed)
        elif not source.drained:
            yield Chunk.at(passed)


def _after_rows(replay: Replay, entry: Entry, counts: Indices, offsets: Indices, k: int) -> State:
    return at_offset(replay, entry, int(counts[k - 1]), int(offsets[k - 1]))


@frozen
class PackWhole(Packing):
    """Places whole documents by best fit. Its state is a ledger's.

    The state need not say which row holds which document. Each went to the best of all rows, so
    it goes to the same one when a restore places it among only those that are still open.
    """

    num_bins: int
    truncate: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("num_bins", self.num_bins, 1)
        if self.drop_remainder:
            self.refuse_acknowledged(
                "with keep_whole, it closes its open rows at each checkpoint or rebalance, and "
                "drop_remainder would lose one of them each time: leave drop_remainder out"
            )

    def settings(self) -> dict[str, Any]:
        return {"keep_whole": True}

    async def run(self, ctx: Context, state: State) -> Chunks:
        source = ctx.open(self.input, Ledger.input_state(state), rereads=True)
        finished = FinishedRows(ctx, self.length, self.pad_value, may_pad=True)
        ledger = Ledger(source.replay, state)
        bins: list[_Bin] = []  # the fullest first, and of equally full ones the oldest

        def release(row: _Bin) -> LazyState:
            return partial(ledger.release(row.hold), len(row.numbers))

        async for entry in ctx.own(ledger.read(source)):
            for index, element in enumerate(entry.chunk.items):
                number, after = entry.number + index, entry.chunk.state_after(index + 1)
                try:
                    document = self._fitted(Document.of(element, entry.chunk.origin(index)))
                except InvalidArgumentError as error:
                    ledger.frontier = after
                    for chunk in finished.take():
                        yield chunk
                    yield ctx.fail(error, number, ledger.state())
                    continue
                if not document.size:
                    ledger.frontier = after
                    continue
                best = bisect.bisect_left(bins, (document.size, 0), key=_RANK)
                if fits := best < len(bins):
                    row = bins.pop(best)
                else:
                    numbers: list[int] = []
                    hold = ledger.hold(entry.state_after(index), numbers)
                    row = _Bin(self.length, number, number, hold, numbers, [])
                row.add(document, number, _LONGEST_WAIT * self.num_bins)
                ledger.frontier = after
                # The state after a row that this document pushes out must say that it was read.
                while not fits and (leaving := self._pop_leaving(bins, number)):
                    finished.add(leaving.documents, release(leaving))
                if row.room:
                    bisect.insort(bins, row, key=_RANK)
                else:
                    finished.add(row.documents, release(row))
            while bins and entry.chunk.barrier:
                finished.add(bins[0].documents, release(bins.pop(0)))
            for chunk in finished.take():
                yield chunk
            ledger.frontier = entry.chunk.end
            if not bins or entry.chunk.failure is not None:
                yield entry.chunk.moved_to(ledger.state())
        if not bins or self.keeps_rows_back(source):
            return
        flush = flusher(ctx) if source.drained else lambda after: after
        for row in bins:
            if not (self.drop_remainder and row is bins[-1]):
                yield finished.alone(row.documents, flush(release(row)))
            elif not source.drained:
                yield Chunk.at(release(row))

    def _fitted(self, document: Document) -> Document:
        if document.size > self.length and not self.truncate:
            raise InvalidArgumentError(
                f"a document of {document.size} does not fit a row of {self.length}: pass "
                "truncate=True, or filter long documents out"
            )
        return document.slice(0, self.length)

    def _pop_leaving(self, bins: list["_Bin"], number: int) -> "_Bin | None":
        """A row to close before document `number` opens a new one.

        A row that nothing fits would stay open for ever, and every restore would read all that
        came after it. So one that has waited unusually long leaves too.
        """
        for index, row in enumerate(bins):
            if number > row.deadline:
                return bins.pop(index)
        return bins.pop(0) if len(bins) == self.num_bins else None


@dataclass(slots=True)
class _Bin:
    """An open row. `numbers` are the places of its documents in the input."""

    room: int
    first: int  # the number of its first document
    deadline: int  # the number of the last document that it may wait for
    hold: Hold
    numbers: list[int]
    documents: list[Document]

    def add(self, document: Document, number: int, wait: int) -> None:
        self.documents.append(document)
        self.numbers.append(number)
        self.room -= document.size
        self.deadline += wait
