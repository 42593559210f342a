"""How a source cuts what it has into chunks."""

from collections.abc import Callable, Iterator
from time import perf_counter

from aiodata._core.concurrency.host import TURN
from aiodata._core.runtime.context import Context

CHUNK_ELEMENTS = 4096
CHUNK_BYTES = 1 << 20
# How far a stage reads ahead in acknowledged messages, since a drain or a rebalance waits for them.
MESSAGES_AHEAD = 128
QUICK_MESSAGES_AHEAD = 512  # for a source whose messages have long been taken quickly
_ROUND_SECONDS = 0.01
_QUICK_SECONDS = 250e-6  # for each element
_SHORTEST_STREAK, _MOST_AHEAD = 16, 256  # elements


class Streak:
    """How far to read ahead of a taker: a quarter of the elements since it was last slow.

    A pause shorter than a turn of the loop is not slow yet, since uvloop's clock counts whole
    milliseconds. Such pauses add up.
    """

    def __init__(self, most: int = _MOST_AHEAD, quick: float = _QUICK_SECONDS) -> None:
        self.ahead, self._most, self._quick = 1, most, quick
        self._count, self._lag = 0, 0.0

    def note(self, count: int, seconds: float) -> None:
        """It took so long over so many elements."""
        self._count += count
        self._lag = max(0, self._lag + seconds - count * self._quick)
        if self._lag > TURN:
            self._count, self._lag = 0, 0.0
        self.ahead = min(self._count // 4, self._most) if self._count >= _SHORTEST_STREAK else 1


def chunk_capacity(element_bytes: int, chunk_bytes: int = CHUNK_BYTES) -> int:
    """How many elements of this size a chunk may have."""
    return max(1, min(CHUNK_ELEMENTS, chunk_bytes // max(1, element_bytes)))


def spans(
    ctx: Context,
    start: int,
    stop: int | None,
    element_bytes: int = 1,
    drains: bool = True,
    wanted: Callable[[], int] = lambda: 1,
) -> Iterator[tuple[int, int]]:
    """Cut the indices from `start` to `stop`, or without end, into the spans of chunks.

    A span starts at one element and doubles while the stages downstream handle it quickly, so
    little is read ahead of a slow consumer. It has at least `wanted()`. A drain ends the spans.
    """
    meter, most = ctx.meter, chunk_capacity(element_bytes)
    while (stop is None or start < stop) and not (drains and ctx.must_stop()):
        size = min(max(meter.chunk_size, ctx.wanted, wanted()), most)
        end = start + size if stop is None else min(start + size, stop)
        yielded = perf_counter()
        yield start, end
        meter.chunk_size, start = next_size(ctx, size, yielded), end


def next_size(ctx: Context, size: int, yielded: float) -> int:
    """Twice `size` if downstream has been quick with the chunk given at that time, or else half."""
    quick = perf_counter() - yielded < _ROUND_SECONDS * ctx.scope.turns
    return 2 * size if quick else max(1, size // 2)
