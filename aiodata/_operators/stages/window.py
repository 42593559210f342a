"""`window`: runs of elements that may overlap."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from aiodata._checks import check_integer
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origin, State, constant
from aiodata._core.plan.node import Stage, frozen
from aiodata._core.plan.traits import (
    REPEATABLE,
)
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import carrying
from aiodata._core.runtime.context import Context


@frozen
class Windows(Stage):
    """Its state has the `input` before the next window, or as far before it as `skip` says."""

    kind = "window"
    traits = REPEATABLE._replace(joins=True, passes_barriers=True, keeps_state=True)

    size: int
    shift: int
    stride: int
    drop_remainder: bool
    wrap: Callable[[list[Any]], Any]

    def __post_init__(self) -> None:
        for name in ("size", "shift", "stride"):
            check_integer(name, getattr(self, name), 1)
        self.refuse_awaited()

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, skip = (state["input"], state["skip"]) if state else (None, 0)
        source = ctx.open(self.input, position, rereads=True)
        passed = constant(source.start)
        held: deque[tuple[Any, LazyState, Origin | None]] = deque()
        overlaps = saved = False

        def reached() -> LazyState:
            return partial(_save, source.replay, passed, skip, held[-1][1] if overlaps else None)

        def next_window() -> Chunk:
            nonlocal passed, skip, overlaps
            rows, _, origins = zip(*islice(held, 0, None, self.stride), strict=True)
            count = min(self.shift, len(held))
            for _ in range(count):
                passed = held.popleft()[1]
            skip, overlaps = self.shift - count, bool(held)
            window = Chunk.at(reached(), [self.wrap(list(rows))])
            return window if None in origins else window.from_origin(list(origins))

        end = passed
        async for chunk in source:
            end = chunk.end
            for count, element in enumerate(chunk.items, 1):
                if skip:
                    passed, skip = chunk.state_after(count), skip - 1
                    continue
                held.append((element, chunk.state_after(count), chunk.origin(count - 1)))
                if len(held) == self.span:
                    yield next_window()
            saved = bool(chunk.barrier and chunk.barrier.saves)
            if not held:
                passed = chunk.end
            elif saved:
                passed, overlaps = carrying(chunk.end, [row[0] for row in held]), False
            yield chunk.moved_to(reached())
        if source.drained and (source.replay.repeatable or self.drop_remainder or saved):
            return
        while held and not self.drop_remainder:
            yield next_window()
        passed, overlaps = end, False
        yield Chunk.at(reached())

    def cardinality(self) -> int:
        spare = self.span - 1 if self.drop_remainder else 0
        return self.cardinality_through(lambda count: len(range(0, count - spare, self.shift)))


def _save(replay: Replay, passed: LazyState, skip: int, overlap_end: LazyState | None) -> State:
    if overlap_end is None:
        return {"input": passed(), "skip": skip}
    return replay.exact_if_repeatable(
        {"input": replay.again(passed(), overlap_end()), "skip": skip}
    )
