"""Making one stream of the workers' chunks: in turn, or as they arrive."""

from collections.abc import Callable
from functools import partial

from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Position, State, constant
from aiodata._core.resume.cursor import Cursors, states
from aiodata._core.runtime.channel import Channel
from aiodata._core.runtime.context import Context
from aiodata._scale.dealer import Dealer


async def in_turn(ctx: Context, channels: list[Channel], workers: list[State], turn: int) -> Chunks:
    """An element from each worker that has more. A failed element uses up its turn."""
    cursors = Cursors.of(channels, workers)
    going = list(range(len(channels)))
    while going:
        order = sorted(going, key=lambda number: number < turn)
        cursor = cursors[order[0]]
        if cursor.available:
            choices = _choices(order, [cursors[number].available for number in order])
            woven, turn = cursors.weave(choices), choices[-1] + 1
            yield Chunk(woven.items, partial(_after_turns, woven.position, choices))
        elif cursor.left:
            failure, turn = cursor.take(1).failure, order[0] + 1
            yield Chunk.at(_state(cursors, turn), failure=failure)
        elif await cursor.refill():
            if not cursor.left:
                yield Chunk.at(_state(cursors, turn))
        elif ctx.replay.drained:
            return
        else:
            going.remove(order[0])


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


def _choices(order: list[int], available: list[int]) -> list[int]:
    """All the turns that come before one whose element has not arrived."""
    rounds = min(available)
    return order * rounds + order[: available.index(rounds)]


def _state(cursors: Cursors, turn: int) -> LazyState:
    workers = cursors.state()
    return lambda: {"workers": list(workers().values()), "turn": turn}


def _after_turns(woven: Position, choices: list[int], k: int) -> State:
    return {"workers": list(woven(k).values()), "turn": choices[k - 1] + 1}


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
