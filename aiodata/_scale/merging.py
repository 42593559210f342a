"""Making one stream of the workers' chunks as they arrive."""

from collections.abc import Callable

from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunks, LazyState, State, constant
from aiodata._core.resume.cursor import states
from aiodata._core.runtime.channel import Channel
from aiodata._scale.dealer import Dealer


async def as_ready(
    channels: list[Channel], workers: list[State], arrived: Signal, dealer: Dealer | None
) -> Chunks:
    """A chunk from each worker that has one."""
    going, reached = dict(enumerate(channels)), list(map(constant, workers))
    while going:
        await arrived.until(lambda: any(channel.ready() for channel in going.values()))
        for number, channel in list(going.items()):
            if not channel.ready():
                continue
            if (chunk := await anext(channel, None)) is None:
                del going[number]
                continue
            save = dealer.saver() if dealer else _without_turn
            yield chunk.restate(_after_one, save, tuple(reached), number)
            reached[number] = chunk.end
            if dealer:
                dealer.release(number, chunk.end())


def _without_turn(workers: list[State]) -> State:
    return {"workers": workers}


def _after_one(
    save: Callable[[list[State]], State],
    reached: tuple[LazyState, ...],
    number: int,
    state: State,
    _: int,
) -> State:
    workers = states(reached)
    workers[number] = state
    return save(workers)
