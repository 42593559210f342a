"""Batches of a fixed number of consecutive elements."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import Any, ClassVar

from aiodata._checks import check_integer, require
from aiodata._core.plan.chunk import (
    Chunk,
    Chunks,
    LazyState,
    Origin,
    Position,
    State,
    constant,
)
from aiodata._core.plan.node import Stage, frozen, is_live
from aiodata._core.plan.traits import (
    SHARDABLE,
)
from aiodata._core.resume.state import Inexact, carrying
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.collate import as_columns, collate
from aiodata._elements.columns import Items, concatenate, is_new
from aiodata._elements.nest import zip_leaves
from aiodata._elements.padding import pad, padded_shape, to_sparse
from aiodata._elements.size import items_nbytes, row_nbytes
from aiodata._elements.spec import SparseTensorSpec, TensorSpec, reshaped
from aiodata._operators.sources.parsing import batches_for_parser

_LARGE = 4 << 20  # bytes that take about a millisecond to copy


@frozen
class Batch(Stage):
    kind = "batch"
    traits = SHARDABLE._replace(stateless=True, passes_barriers=True, stacks=True, joins=True)
    copies: ClassVar[bool] = True

    batch_size: int
    drop_remainder: bool

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size, 1)
        self.refuse_awaited()
        self.amend_traits(keeps_state=self.drop_remainder)
        self.spec()

    def one(self, pieces: list[Items]) -> Any:
        return collate(concatenate(pieces))

    def several(self, pieces: list[Items], count: int) -> Items | None:
        """`count` whole batches at once, or `None` if each must be made by itself."""
        if sum(map(items_nbytes, pieces)) > _LARGE:
            return None
        if (columns := as_columns(concatenate(pieces))) is None:
            return None
        return columns.map(lambda a: a.reshape(count, self.batch_size, *a.shape[1:]), count)

    def _apart(self, pieces: list[Items], count: int) -> Items | None:
        """`several`, for a part of a large chunk: a batch that is kept holds no other in memory."""
        *carried, rows = pieces
        cuts = range(len(rows) - (count - 1) * self.batch_size, len(rows) + 1, self.batch_size)
        if sum(map(items_nbytes, pieces)) <= _LARGE:
            with suppress(Exception):  # one at a time finds the batch that fails
                first = self.one([*carried, rows[: cuts[0]]])
                return [first, *(self.one([rows[start:stop]]) for start, stop in pairwise(cuts))]
        return None

    def _bulk_for(self, rows: Items) -> tuple[Callable[[list[Items], int], Items | None], int]:
        """How to make several batches of a chunk at once, and how many at most."""
        if type(self) is not Batch or (size := items_nbytes(rows)) <= _LARGE:
            return self.several, CHUNK_ELEMENTS
        return self._apart, _LARGE // 2 * len(rows) // size // self.batch_size

    def origin_of(self, rows: Sequence[Origin]) -> Origin:
        return rows

    def keeps_remainder(self, drained: bool) -> bool:
        return not self.drop_remainder

    async def run(self, ctx: Context, state: State) -> Chunks:
        size = self.batch_size
        source = ctx.open(self.input, state, ctx.exact_limit and ctx.exact_limit * size)
        pieces: list[Items] = []
        origins: list[Sequence[Origin]] = []  # of the pieces
        missing, passed, end = size, constant(state), constant(state)
        is_traced = ctx.scope.source is not None
        source.want(size)
        async for chunk in source:
            end = chunk.end
            if pieces and chunk.barrier and not self.drop_remainder:
                yield await self._finish(ctx, pieces, origins, end)
                pieces, origins, missing = [], [], size
            elif pieces and chunk.barrier and chunk.barrier.saves:
                passed = carrying(end, list(chain.from_iterable(pieces)))
            if not chunk.size and not (pieces and chunk.only_moves):
                passed = passed if pieces else end
                yield chunk.moved_to(passed)
            start, in_bulk = 0, is_traced or not (chunk.origins or origins)
            in_bulk = in_bulk and chunk.size > size
            several, most = self._bulk_for(chunk.items) if in_bulk else (self.several, 1)
            while start < chunk.size:
                count = min(1 + (chunk.size - start - missing) // size, most)
                if count > 1 and in_bulk and not (pieces and is_new(chunk.items)):
                    first, stop = start + missing, start + missing + (count - 1) * size
                    whole = [*pieces, chunk.items[start:stop]]
                    batches = batches_for_parser(ctx, whole, size) or several(whole, count)
                    del whole
                    if in_bulk := batches is not None:
                        rows = concatenate([*origins, chunk.origins_of(start, stop) or ()])
                        starts = range(0, len(rows), size)
                        each = [self.origin_of(rows[n : n + size]) for n in starts] or None
                        pieces, origins, missing = [], [], size
                        start, passed = stop, chunk.state_after(stop)
                        position = partial(_every, chunk.position, first, size)
                        yield Chunk(batches or (), position, None, each)
                    continue
                pieces.append(chunk.items[start : start + missing])
                if chunk.origins:
                    origins.append(chunk.origins[start : start + missing])
                start, missing = start + len(pieces[-1]), missing - len(pieces[-1])
                if not missing:
                    whole, pieces, missing, passed = pieces, [], size, chunk.state_after(start)
                    yield await self._finish(ctx, whole, origins, passed)
                    origins = []
                    del whole
            source.want(missing)
        if not pieces or (source.drained and not may_flush(ctx, source)):
            return
        if self.keeps_remainder(source.drained):
            after = flusher(ctx)(end) if source.drained else end
            yield await self._finish(ctx, pieces, origins, after)
        elif not source.drained:
            yield Chunk.at(end)

    async def _finish(
        self, ctx: Context, pieces: list[Items], origins: list[Sequence[Origin]], after: LazyState
    ) -> Chunk:
        count = sum(map(len, pieces))
        origin = self.origin_of(concatenate(origins)) if len(origins) == len(pieces) else None
        if batches := batches_for_parser(ctx, pieces, count):
            return Chunk.at(after, batches).from_origin(origin)
        size = row_nbytes(pieces[0]) * count if self.copies else 0
        return await assemble(ctx, partial(self.one, pieces), size, after, origin)

    def cardinality(self) -> int:
        spare = 0 if self.drop_remainder else self.batch_size - 1
        return self.cardinality_through(lambda count: (count + spare) // self.batch_size)

    @property
    def leading_size(self) -> int | None:
        return self.batch_size if self.drop_remainder else None

    def spec(self) -> Any:
        return reshaped(self.input.spec(), lambda shape: (self.leading_size, *shape))


@frozen
class ListBatch(Batch):
    copies = False

    def one(self, pieces: list[Items]) -> Any:
        return list(chain.from_iterable(pieces))

    def several(self, pieces: list[Items], count: int) -> Items:
        rows, size = self.one(pieces), self.batch_size
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def spec(self) -> Any:
        return None

    def settings(self) -> dict[str, Any]:
        return {"as_list": True}


@frozen
class PaddedBatch(Batch):
    kind = "padded_batch"

    padded_shapes: Any
    padding_values: Any

    def one(self, pieces: list[Items]) -> Any:
        return pad(list(chain.from_iterable(pieces)), self.padded_shapes, self.padding_values)

    def several(self, pieces: list[Items], count: int) -> None:
        return None

    def spec(self) -> Any:
        def padded(specs: Sequence[TensorSpec], path: Any) -> TensorSpec:
            [spec] = specs
            if spec.dtype == object:  # which may be a list, of any rank
                return TensorSpec((self.leading_size,), object)
            wanted = padded_shape(self.padded_shapes, path, len(spec.shape))
            sizes = [
                own if size is None else size for size, own in zip(wanted, spec.shape, strict=True)
            ]
            return TensorSpec((self.leading_size, *sizes), spec.dtype)

        spec = self.input.spec()
        return None if spec is None else zip_leaves(padded, [spec])


@frozen
class SparseBatch(Batch):
    kind = "sparse_batch"

    row_shape: Any

    def one(self, pieces: list[Items]) -> Any:
        return to_sparse(list(chain.from_iterable(pieces)), self.row_shape)

    def several(self, pieces: list[Items], count: int) -> None:
        return None

    def spec(self) -> Any:
        spec = self.input.spec()
        if spec is None:
            return None
        require(isinstance(spec, TensorSpec), "sparse_batch needs arrays, not nests of them")
        if spec.dtype == object:
            return None
        return SparseTensorSpec(
            (None, *padded_shape(self.row_shape, (), len(spec.shape))), spec.dtype
        )


async def assemble(
    ctx: Context,
    build: Callable[[], Any],
    nbytes: int,
    after: LazyState,
    origin: Origin | None = None,
) -> Chunk:
    """The chunk of one batch, or of its failure. A large batch is built off the loop."""
    try:
        threads = ctx.resources.threads
        batch = await threads.run(build, role="batch") if nbytes > _LARGE else build()
    except Exception as error:
        return ctx.fail(error, ctx.meter.elements, after, origin)
    return Chunk.at(after, [batch]).from_origin(origin)


def may_flush(ctx: Context, source: Input) -> bool:
    """Whether a drain may deliver a short batch. In a `zip`, its partner may have another size."""
    return not ctx.scope.paired or is_live([*ctx.node.walk(), *source.inner_nodes])


def flusher(ctx: Context) -> Callable[[LazyState], LazyState]:
    """Marks the states after batches that a drain cut short, since later ones are cut elsewhere."""
    was_repeatable = ctx.replay.repeatable
    ctx.mark_unrepeatable()
    return lambda after: (lambda: Inexact(after())) if was_repeatable else after


def _every(position: Position, first: int, size: int, k: int) -> State:
    return position(first + (k - 1) * size)
