"""The bounded buffer that stands wherever concurrency starts."""

import asyncio
import threading
from collections import deque
from contextlib import nullcontext
from typing import Self

from aiodata._checks import AUTOTUNE
from aiodata._core.calls.failures import Ending, ending_of
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, concatenated
from aiodata._core.plan.node import is_acknowledged
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._elements.size import items_nbytes

_MOST_TUNED_CHUNKS = 64
_MOST_TUNED_BYTES = 64 << 20
_TUNED_DEMAND = 64


class _Siblings:
    """The channels of one opening of a stage, which share its memory."""

    def __init__(self, ctx: Context) -> None:
        self.held_bytes = 0
        self.reserved_bytes = 0  # for the chunks that are being read
        self.on_offer: set[Channel] = set()  # polled channels that have a chunk
        self.waiting: dict[Channel, None] = {}  # for memory, with the longest wait first
        self._memory, self._meter = ctx.resources.memory, ctx.meter
        self._memory.join(ctx.meter)

    async def aclose(self) -> None:
        self._memory.leave(self._meter)


class Channel:
    """Chunks from one feeder to one reader, which may be on another thread.

    It holds `capacity` elements, within the stage's share of memory. It passes that share only
    when the reader could not go on otherwise. With `AUTOTUNE` it holds two chunks, and twice as
    many whenever it has been full and then runs dry, except after an acknowledged source.
    """

    def __init__(self, ctx: Context, capacity: int, arrived: Signal | None = None) -> None:
        self._ctx, self._memory, self._meter = ctx, ctx.resources.memory, ctx.meter
        self._siblings = ctx.shared(_Siblings)
        self._tuned = capacity == AUTOTUNE
        self._capacity = 2 if self._tuned else capacity
        self._grows = self._tuned and not is_acknowledged(ctx.node.walk())
        self._chunks: deque[tuple[Chunk, int]] = deque()
        self._held = 0
        self._last_bytes = 0
        self._reserved = 0
        self._was_full = False
        self._awaited = False  # the reader is waiting for this very channel
        self._polled = False  # the reader takes from whichever channel is ready
        self._ending: Ending | None = None
        self._lock = threading.Lock()
        self._arrived = arrived or Signal()
        self._room = Signal()

    async def feed(self, chunks: Input | Chunks, gate: asyncio.Semaphore | None = None) -> None:
        """Fill the channel. Nothing is read before there is room for it."""
        try:
            while True:
                await self.until_room()
                if isinstance(chunks, Input):
                    room = _TUNED_DEMAND if self._tuned else self._capacity - self._held
                    chunks.want(room, min(room, self._ctx.uptake()))
                self._reserve(self._next_bytes())
                async with gate or nullcontext():
                    self.put(await anext(chunks))
                self._reserve(0)
        except BaseException as error:
            self._reserve(0)
            self._ending = ending_of(error)
            self._arrived.notify()
        finally:
            await chunks.aclose()  # here, since a user's generator may have to close where it ran

    async def until_room(self) -> None:
        if not self.has_room():
            self._was_full = True
            await self._room.until(lambda: self._held < self._capacity)
            self._siblings.waiting[self] = None
            try:
                await self._room.until(self.has_room)
            finally:
                del self._siblings.waiting[self]

    def has_room(self) -> bool:
        if self._held >= self._capacity:
            return False
        siblings = self._siblings
        taken = siblings.held_bytes
        if not self._polled:  # or inputs that stay silent would keep the others from being read
            taken += siblings.reserved_bytes - self._reserved
        if not taken or taken + self._next_bytes() <= self._memory.share(self._meter):
            return True
        return not self._held and (self._awaited or (self._polled and not siblings.on_offer))

    def ready(self) -> bool:
        """Whether `anext` would return, or raise, at once."""
        if not self._polled:
            self._polled = True
            self._room.notify()
        return self._has_news()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if not self._has_news():
            self._tune()
            self._awaited = True
            self._room.notify()
            await self._arrived.until(self._has_news)
            self._awaited = False
        with self._lock:
            if not self._chunks:
                assert self._ending is not None
                raise self._ending
            chunk, size = self._chunks.popleft()
            self._count(chunk, size, -1)
        self._wake_siblings()
        self._room.notify()
        return chunk

    async def joined(self) -> Chunk:
        """`anext`, with the lists that wait behind it, as far as the reader will use them."""
        chunks = [await anext(self)]
        if self._chunks and _can_join(chunks[0]):
            wanted, room = self._ctx.uptake() - chunks[0].size, self._memory.chunk_bytes()
            with self._lock:
                while self._chunks:
                    chunk, size = self._chunks[0]
                    wanted, room = wanted - chunk.size, room - size
                    if wanted < 0 or room < 0 or not _can_join(chunk):
                        break
                    chunks.append(chunk)
                    self._count(*self._chunks.popleft(), -1)
            self._wake_siblings()
            self._room.notify()
        return concatenated(chunks)

    def put(self, chunk: Chunk) -> None:
        size = items_nbytes(chunk.items)
        if chunk.size:
            self._last_bytes = size or 1
        if size:
            self._memory.last_bytes[self._meter] = size
        with self._lock:
            if self._chunks and self._chunks[-1][0].only_moves:
                self._chunks.pop()
            self._chunks.append((chunk, size))
            self._count(chunk, size, +1)
        self._arrived.notify()

    def _has_news(self) -> bool:
        return bool(self._chunks) or self._ending is not None

    def _next_bytes(self) -> int:
        memory = self._memory
        return self._last_bytes or memory.last_bytes.get(self._meter, memory.assumed_bytes)

    def _reserve(self, size: int) -> None:
        self._siblings.reserved_bytes += size - self._reserved
        self._reserved = size
        if not size:
            self._wake_siblings()

    def _wake_siblings(self) -> None:
        if self._siblings.waiting:
            for channel in list(self._siblings.waiting):
                if channel.has_room():
                    channel._room.notify()

    def _count(self, chunk: Chunk, size: int, sign: int) -> None:
        self._held += sign * (min(chunk.places, 1) if self._tuned else chunk.places)
        self._meter.in_flight += sign * chunk.size
        self._meter.buffered_bytes += sign * size
        self._siblings.held_bytes += sign * size
        if self._polled and self._chunks:
            self._siblings.on_offer.add(self)
        else:
            self._siblings.on_offer.discard(self)

    def _tune(self) -> None:
        wider = 2 * self._capacity
        fits = wider <= _MOST_TUNED_CHUNKS and wider * self._last_bytes <= _MOST_TUNED_BYTES
        if self._grows and self._was_full and fits:
            self._capacity = wider
        self._was_full = False

    async def aclose(self) -> None:
        """Drop what was never read."""
        with self._lock:
            while self._chunks:
                self._count(*self._chunks.pop(), -1)


def _can_join(chunk: Chunk) -> bool:
    """Columns would have to be copied."""
    return chunk.size > 0 and type(chunk.items) is list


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
