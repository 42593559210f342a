"""In a worker: the two ends of its plan, and the mailbox where they meet the parent's requests."""

import heapq
from collections import deque
from dataclasses import field
from typing import Any

from aiodata._core.calls.failures import unless_cancelled
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.node import Node, Shards, frozen
from aiodata._core.plan.traits import (
    REREADABLE,
)
from aiodata._core.processes import describe, encode_reply, portable
from aiodata._core.resume.skipping import skipping
from aiodata._core.resume.state import Reread, SourcePosition, from_json, to_json
from aiodata._core.resume.trail import Expected, Trail
from aiodata._core.runtime.context import Context
from aiodata._scale.messages import Bookmark, Packet, Parcel
from aiodata.errors import WorkerError

_MOST_PARCELS = 64
_MOST_ELEMENTS = 4096
_MOST_BYTES = 16 << 20


class Mailbox:
    """The worker's loop writes to it, and the thread that answers the parent reads from it."""

    def __init__(self) -> None:
        self.wanted: int | None = None
        self.ended = False
        self.error: BaseException | None = None
        self.changed = Signal()
        self._parcels: deque[Packet] = deque()
        self._elements = self._bytes = 0  # posted since it was last empty
        self._claim: list[Any] = []

    async def post(self, packet: Packet, size: int, most_bytes: int) -> None:
        """Add a parcel of `size` elements. If that fills the mailbox, wait until it is emptied."""
        if not self._parcels:
            self._elements = self._bytes = 0
        self._elements, self._bytes = self._elements + size, self._bytes + packet.nbytes
        self._parcels.append(packet)
        self.changed.notify()
        crowded = len(self._parcels) >= _MOST_PARCELS or self._elements >= _MOST_ELEMENTS
        if crowded or self._bytes >= most_bytes:
            await self.changed.until(lambda: not self._parcels)

    async def claim(self, number: int) -> list[Any]:
        self.wanted = number
        self.changed.notify()
        await self.changed.until(lambda: self.wanted is None)
        return self._claim

    def end(self, error: BaseException | None) -> None:
        self.error, self.ended = self.error or error, True
        self.changed.notify()

    def has_news(self) -> bool:
        return bool(self._parcels) or self.wanted is not None or self.ended

    def collect(self) -> list[Packet]:
        packets = [self._parcels.popleft() for _ in range(len(self._parcels))]
        self.changed.notify()
        return packets

    def grant(self, claim: list[Any]) -> None:
        self._claim, self.wanted = claim, None
        self.changed.notify()


@frozen
class Claims(Node):
    """The files that the parent deals to this worker. Its state is the number of the next."""

    kind = "claims"
    traits = REREADABLE

    num_workers: int
    index: int
    mailbox: Mailbox = field(default_factory=Mailbox)

    async def run(self, ctx: Context, state: State) -> Chunks:
        ctx.concurrent = True  # waiting for the parent is no work of its own
        number = state.count if state else 0
        while claim := await self.mailbox.claim(number):
            number += 1
            yield Chunk.at(constant(SourcePosition("claims", number)), claim)

    @property
    def own_shards(self) -> Shards:
        return frozenset([(self.num_workers, self.index)])


@frozen
class Export(Node):
    """Posts the chunks of a worker's partitions. Its own output is empty."""

    kind = "export"
    traits = REREADABLE._replace(ends_partition=True)

    plans: list[Node]
    bookmarks: list[Bookmark]
    mailbox: Mailbox

    async def run(self, ctx: Context, state: State) -> Chunks:
        try:
            await self._post_all(ctx)
            self.mailbox.end(None)
        except BaseException as error:
            self.mailbox.end(unless_cancelled(error))
        yield Chunk.at(constant(None))

    async def _post_all(self, ctx: Context) -> None:
        """The partition that is furthest behind goes next, since the parent needs it first."""
        opened, reached = [], []
        if (expected := self.bookmarks[0].expected) is not None:
            trail = ctx.replay.trail = Trail(None, "")
            path, holds = f"{trail.path}/0", lambda: not ctx.replay.diverged
            trail.expected = tuple(Expected(path, stretch, holds) for stretch in expected)
        for plan, bookmark in zip(self.plans, self.bookmarks, strict=True):
            source = ctx.open(plan, from_json(bookmark.position), rereads=True)
            reached.append(source.start)
            source.want(max(1, _MOST_PARCELS // len(self.plans)))
            opened.append(
                (source.replay, ctx.own(skipping(source, source.replay, bookmark.skip, plan)))
            )
        turns = sorted((bookmark.places, n) for n, bookmark in enumerate(self.bookmarks))
        while turns:
            places, number = heapq.heappop(turns)
            replay, chunks = opened[number]
            if (chunk := await anext(chunks, None)) is not None:
                heapq.heappush(turns, (places + chunk.places, number))
                failure = None if chunk.failure is None else portable(chunk.failure)
                base, reached[number] = reached[number], chunk.end()
                after, exact = to_json(reached[number])
                again = replay.again(base, reached[number])
                is_needed = chunk.size > 1 or expected is not None or replay.has_holes
                stretch = again.stretch() if is_needed and type(again) is Reread else None
                flags = exact, replay.repeatable, replay.diverged
                rest = failure, stretch, chunk.origins
                await self._post(ctx, Parcel(number, chunk.items, after, *flags, *rest))
            elif turns:
                await self._post(ctx, Parcel(number, (), None, True, True, False, ended=True))

    async def _post(self, ctx: Context, parcel: Parcel) -> None:
        try:
            packet = Packet.of(encode_reply(tuple(parcel)))  # which is quicker to pickle
        except Exception as error:
            message = f"an element cannot be pickled in a worker ({describe(error)})"
            raise WorkerError(message) from error
        most_bytes = min(_MOST_BYTES, ctx.resources.memory.share() // 2)
        await self.mailbox.post(packet, len(parcel.items), most_bytes)
