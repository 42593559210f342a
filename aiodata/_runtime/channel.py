"""The bounded buffer that stands wherever concurrency starts."""

import asyncio
import threading
from collections import deque
from contextlib import nullcontext
from typing import Self

from aiodata._calls.failures import Ending, ending_of
from aiodata._checks import AUTOTUNE
from aiodata._concurrency.signals import Signal
from aiodata._elements.size import items_nbytes
from aiodata._plan.chunk import Chunk, Chunks
from aiodata._runtime.context import Context, Input

_MOST_TUNED_CHUNKS = 64
_MOST_TUNED_BYTES = 64 << 20
_TUNED_DEMAND = 64


class Channel:
    """Chunks from one feeder to one reader, which may be on another thread.

    It holds `capacity` elements, within the stage's share of memory, and always admits one
    chunk when it is empty. With `AUTOTUNE` it holds two chunks, and twice as many whenever it
    has been full and then runs dry.
    """

    def __init__(self, ctx: Context, capacity: int, arrived: Signal | None = None) -> None:
        self._resources, self._meter = ctx.resources, ctx.meter
        self._resources.buffers.add(ctx.meter)
        self._tuned = capacity == AUTOTUNE
        self._capacity = 2 if self._tuned else capacity
        self._chunks: deque[tuple[Chunk, int]] = deque()
        self._held = 0
        self._last_bytes = 0
        self._was_full = False
        self._ending: Ending | None = None
        self._lock = threading.Lock()
        self._arrived = arrived or Signal()
        self._left = Signal()

    async def feed(self, chunks: Input | Chunks, gate: asyncio.Semaphore | None = None) -> None:
        """Fill the channel. Nothing is read before there is room for it."""
        try:
            while True:
                await self.until_room()
                if isinstance(chunks, Input):
                    chunks.want(_TUNED_DEMAND if self._tuned else self._capacity - self._held)
                async with gate or nullcontext():
                    self.put(await anext(chunks))
        except BaseException as error:
            self._ending = ending_of(error)
            self._arrived.notify()
        finally:
            await chunks.aclose()  # here, since a user's generator may have to close where it ran

    async def until_room(self) -> None:
        if not self.has_room():
            self._was_full = True
            await self._left.until(self.has_room)

    def ready(self) -> bool:
        """Whether `anext` would return, or raise, at once."""
        return bool(self._chunks) or self._ending is not None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if not self.ready():
            self._tune()
            await self._arrived.until(self.ready)
        with self._lock:
            if not self._chunks:
                assert self._ending is not None
                raise self._ending
            chunk, size = self._chunks.popleft()
            self._count(chunk, size, -1)
        self._left.notify()
        return chunk

    def put(self, chunk: Chunk) -> None:
        size = items_nbytes(chunk.items)
        self._last_bytes = size or self._last_bytes
        with self._lock:
            if self._chunks and not self._chunks[-1][0].places:
                self._chunks.pop()  # it only moved the position, and this one moves it further
            self._chunks.append((chunk, size))
            self._count(chunk, size, +1)
        self._arrived.notify()

    def _count(self, chunk: Chunk, size: int, sign: int) -> None:
        self._held += sign * (min(chunk.places, 1) if self._tuned else chunk.places)
        self._meter.in_flight += sign * chunk.size
        self._meter.buffered_bytes += sign * size

    def has_room(self) -> bool:
        return not self._held or (
            self._held < self._capacity
            and self._meter.buffered_bytes + self._last_bytes <= self._resources.memory_share()
        )

    def _tune(self) -> None:
        wider = 2 * self._capacity
        fits = wider <= _MOST_TUNED_CHUNKS and wider * self._last_bytes <= _MOST_TUNED_BYTES
        if self._tuned and self._was_full and fits:
            self._capacity = wider
        self._was_full = False

    async def aclose(self) -> None:
        """Drop what was never read."""
        with self._lock:
            while self._chunks:
                self._count(*self._chunks.pop(), -1)


def read_ahead(
    ctx: Context,
    chunks: Input | Chunks,
    capacity: int,
    arrived: Signal | None = None,
    gate: asyncio.Semaphore | None = None,
) -> Channel:
    """A channel that a task of the stage fills. It reads only while it holds the `gate`."""
    channel = ctx.own(Channel(ctx, capacity, arrived))
    ctx.spawn(channel.feed(chunks, gate))
    return channel
