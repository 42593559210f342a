"""Running a rank's partitions, in this process or on workers. Both ways have the same states."""

from collections import deque
from typing import Literal

from aiodata._checks import AUTOTUNE
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.node import Node
from aiodata._core.resume.skipping import skipping
from aiodata._core.resume.state import (
    Inexact,
    from_json,
    past_the_end,
    read_before_excluding,
    to_json,
    unmarked,
)
from aiodata._core.runtime.channel import Channel, read_ahead
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.resources import Scope
from aiodata._scale.arrivals import ENDED, Arrival
from aiodata._scale.link import Link, placed
from aiodata._scale.messages import Bookmark
from aiodata._scale.workers import Workers

_MAX_RESTARTS = 3  # of each worker in a pass


def run_here(ctx: Context, plans: list[Node], states: list[State]) -> list[Chunks]:
    scope = _scope(ctx, len(plans))._asdict()

    async def run(plan: Node, state: State) -> Chunks:
        source, count = ctx.open(plan, state["input"], rereads=True, **scope), state["count"]
        source.want(max(1, ctx.demand() // len(plans)))
        async for chunk in ctx.own(skipping(source, source.replay, state["skip"], plan)):
            yield chunk.restate(_save, count + chunk.places - chunk.size)
            count += chunk.places

    return [ctx.own(run(*pair)) for pair in zip(plans, states, strict=True)]


async def caught_up(ctx: Context, plan: Node, state: State, partitions: int) -> State:
    """A state with nothing to skip, for a partition whose plan has changed. `None` in a drain.

    A worker's state counts the elements since the end of a parcel, and that count holds only for
    the `plan` and the excluded records as they were.
    """
    scope, count = _scope(ctx, partitions), state["was"].get("excluded")
    if scope.excluded and count is not None:
        scope = scope._replace(excluded=scope.excluded.first(count))
    source = ctx.open(plan, state["input"], rereads=True, **scope._asdict())
    skip, after = state["skip"], None
    async for chunk in source:
        if source.replay.diverged:  # so nothing can be skipped
            after = constant(source.start)
        elif after is None and skip <= chunk.length:
            after = chunk.state_after(min(skip, chunk.size))
        skip -= chunk.length
        if after and not source.replay.is_catching_up:
            break
    await source.aclose()
    if source.drained:
        return None
    if after is None:
        raise past_the_end(plan)
    stored, _ = to_json(after())
    position = from_json(stored if count is None else read_before_excluding(stored, count))
    return {"input": position, "skip": 0, "count": state["count"]}


def on_workers(
    ctx: Context,
    plans: list[Node],
    states: list[State],
    on: Literal["process"] | Workers,
    num_workers: int,
) -> list[Chunks]:
    """Worker number i runs the partitions i, i + num_workers and so on."""
    count = ctx.meter.parallelism = min(num_workers, len(plans))
    sorters = []
    for index in range(count):
        own = plans[index::count]
        workers, assignment = placed(ctx, on, own, _scope(ctx, len(own)))
        bookmarks = [
            Bookmark(to_json(state["input"])[0], state["skip"], state["count"])
            for state in states[index::count]
        ]
        chunks = Link(ctx, workers, index, bookmarks, None).chunks(assignment, _MAX_RESTARTS)
        sorters.append(_Sorter(read_ahead(ctx, chunks, AUTOTUNE), len(own)))
    return [
        ctx.own(sorters[number % count].chunks(number // count, state["count"]))
        for number, state in enumerate(states)
    ]


class _Sorter:
    """Sorts one worker's chunks by partition. They come about as they are needed, so few wait."""

    def __init__(self, arrivals: Channel, partitions: int) -> None:
        self._arrivals = arrivals
        self._waiting: list[deque[Chunk]] = [deque() for _ in range(partitions)]

    async def chunks(self, partition: int, count: int) -> Chunks:
        waiting = self._waiting[partition]
        while True:
            while not waiting:
                if (arrival := await anext(self._arrivals, None)) is None:
                    return
                assert isinstance(arrival, Arrival)
                self._waiting[arrival.partition].append(arrival)
            if (chunk := waiting.popleft()).failure is ENDED:
                return
            yield chunk.restate(_save_arrived, count + chunk.places - chunk.size)
            count += chunk.places


def _scope(ctx: Context, partitions: int) -> Scope:
    # As in a `zip`, a batch that a drain cut short would change what goes together in a round.
    turns = ctx.scope.turns * partitions
    return ctx.scope._replace(paired=True, turns=turns, partitions=partitions)


def _save(count: int, state: State, k: int) -> State:
    return {"input": state, "skip": 0, "count": count + k}


def _save_arrived(count: int, state: State, k: int) -> State:
    position = from_json(unmarked(state["input"]))
    position = Inexact(position) if isinstance(state["input"], Inexact) else position
    return {"input": position, "skip": state["skip"], "count": count + k}
