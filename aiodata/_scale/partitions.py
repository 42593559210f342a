"""Running a rank's partitions, in this process or on workers. Both ways have the same states."""

from collections import deque
from typing import Literal

from aiodata._checks import AUTOTUNE
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import Node
from aiodata._core.resume.skipping import skipping
from aiodata._core.resume.state import Inexact, from_json, to_json, unmarked
from aiodata._core.runtime.channel import Channel, read_ahead
from aiodata._core.runtime.context import Context, Scope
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
