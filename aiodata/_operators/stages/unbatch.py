"""`unbatch`: the rows of each element."""

from functools import partial
from typing import Any

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origins, State, origin_of_part
from aiodata._core.plan.node import UNKNOWN, Stage, frozen
from aiodata._core.plan.traits import (
    SHARDABLE,
)
from aiodata._core.resume.ledger import Entry, entries
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import past_the_end
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_BYTES, chunk_capacity
from aiodata._elements.collate import split
from aiodata._elements.columns import Columns, Items
from aiodata._elements.nest import Path, leaves, name_component, zip_leaves
from aiodata._elements.size import row_nbytes
from aiodata._elements.spec import reshaped
from aiodata.errors import InvalidArgumentError

_JOINED_BYTES = 4 << 20  # of a chunk for `batch` or `pack`, which cut their own output to size


@frozen
class Unbatch(Stage):
    """Its state has the `input` before the open element, and the `offset` of a row in it."""

    kind = "unbatch"
    traits = SHARDABLE._replace(cuts=True, passes_barriers=True)

    def __post_init__(self) -> None:
        sizes = self._leading_sizes()
        found = " and ".join(f"{name_component(path)} has {n}" for n, path in sizes.items())
        require(len(sizes) < 2, f"first dimensions must agree, but {found}")

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, skip = (state["input"], state["offset"]) if state else (None, 0)
        source = ctx.open(self.input, position, rereads=True)
        is_joined = ctx.consumer is not None and ctx.consumer.node.traits.joins
        chunk_bytes = _JOINED_BYTES if is_joined else CHUNK_BYTES
        async for entry in ctx.own(entries(source, source.start)):
            skip = source.replay.to_skip(skip)
            if not entry.chunk.size:
                skip = 0 if entry.chunk.length else skip  # the open element has failed since
                if not skip or not entry.chunk.only_moves:
                    yield entry.chunk.moved_to(partial(at_offset, source.replay, entry, 0, skip))
            flat = _flatten(entry.chunk.items)
            parts = [entry] if flat else (entry.slice(i, i + 1) for i in range(entry.chunk.size))
            for part in parts:
                after = partial(between_elements, part.chunk.end)
                try:
                    rows = flat or split(part.chunk.items[0])
                except InvalidArgumentError as error:
                    yield ctx.fail(error, part.number, after, part.chunk.origin(0))
                    continue
                if skip and skip >= len(rows) // part.chunk.size:
                    raise past_the_end(self)
                if not rows:
                    yield Chunk.at(after)
                within = partial(_within, source.replay, part.hollow(), len(rows))
                most = chunk_capacity(row_nbytes(rows), chunk_bytes) if len(rows) > 64 else 64
                origins = self._origins(part.chunk.origins, len(rows) // part.chunk.size)
                for start in range(skip, len(rows), most):
                    some = slice(start, start + most)
                    yield Chunk(rows[some], partial(within, start), None, origins and origins[some])
                skip = 0
        if skip and not source.drained:
            raise past_the_end(self)

    def _origins(self, batches: Origins, rows: int) -> Origins:
        """Unless a function has had the batch, each row came from the element in its place."""
        maker = self.input
        while isinstance(maker, Stage) and maker.traits.keeps_elements:
            maker = maker.input
        origins: list[Any] = []
        for whole in batches or ():
            in_place = maker.traits.stacks and type(whole) in (list, Columns) and len(whole) == rows
            origins += whole if in_place else [origin_of_part(whole)] * rows
        return origins or None

    def _leading_sizes(self) -> dict[int, Path]:
        """The first dimensions that the spec shows, each with a component that has it."""
        sizes: dict[int, Path] = {}

        def note(specs: Any, path: Path) -> None:
            [spec] = specs
            may_be_list = spec.dtype == object
            require(spec.shape or may_be_list, f"{name_component(path)} is a scalar, with no rows")
            if spec.shape and spec.shape[0] is not None:
                sizes.setdefault(spec.shape[0], path)

        if (spec := self.input.spec()) is not None:
            zip_leaves(note, [spec])
        return sizes

    def cardinality(self) -> int:
        size = next(iter(self._leading_sizes()), None)
        return UNKNOWN if size is None else self.cardinality_through(lambda count: count * size)

    def spec(self) -> Any:
        spec = self.input.spec()
        if spec is None or not all(leaf.shape for leaf in leaves(spec)):
            return None
        return reshaped(spec, lambda shape: shape[1:])


def _flatten(batches: Items) -> Columns | None:
    """The rows of all these batches at once, if they are columns with rows of one length."""
    if not isinstance(batches, Columns):
        return None
    arrays = leaves(batches.arrays)
    widths = {array.shape[1:2] for array in arrays}
    has_text = any(getattr(array.dtype, "kind", None) in ("S", "U") for array in arrays)
    if len(widths) != 1 or widths == {()} or has_text:
        return None
    count = len(batches) * widths.pop()[0]
    return batches.map(lambda array: array.reshape(count, *array.shape[2:]), count)


def _within(replay: Replay, entry: Entry, rows: int, start: int, k: int) -> State:
    whole, offset = divmod(start + k, rows // entry.chunk.size)
    return at_offset(replay, entry, whole, offset)


def between_elements(after: LazyState) -> State:
    return {"input": after(), "offset": 0}


def at_offset(replay: Replay, entry: Entry, whole: int, offset: int) -> State:
    """The state after `whole` elements of an entry, and `offset` parts of the next."""
    size = entry.chunk.size
    state = between_elements(entry.state_after(whole) if size else entry.chunk.end)
    if not offset:
        return state
    base = replay.again(state["input"], entry.chunk.position(min(whole + 1, size)))
    return replay.choose({"input": base, "offset": offset}, state)
