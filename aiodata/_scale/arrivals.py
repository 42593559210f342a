"""In the parent: turning a worker's parcels back into chunks with positions."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, starmap

from aiodata._core.plan.chunk import Chunk, Position, State, constant
from aiodata._core.resume.state import Inexact, Stretch, Tally, reread_as_json, unmarked
from aiodata._core.resume.trail import Remote
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_BYTES
from aiodata._elements.columns import Columns, concatenate
from aiodata._scale.messages import Bookmark, Packet, Parcel, decode_result


class Arrival(Chunk):
    """A chunk of one of a worker's partitions. Its failure is `ENDED` if there are no more."""

    __slots__ = ("partition",)

    def __init__(self, partition: int, chunk: Chunk) -> None:
        super().__init__(chunk.items, chunk.position, chunk.failure, chunk.origins)
        self.partition = partition


ENDED = EOFError("the partition has ended")


class Arrivals:
    """A partition's state is that of its plan, and how many elements to `skip` from there.

    Positions are lazy and cannot cross, so the plan's state is known only between parcels. Where
    a stage downstream may read the workers' output again, the state also has a `tally`.
    """

    def __init__(self, ctx: Context, bookmarks: list[Bookmark], name: str) -> None:
        self._ctx, trail = ctx, ctx.replay.trail
        self._remote = Remote(trail, name) if trail and ctx.node.traits.repeatable else None
        self.states: list[State] = [{"input": b.position, "skip": b.skip} for b in bookmarks]
        self._places = [bookmark.places for bookmark in bookmarks]

    def bookmarks(self) -> list[Bookmark]:
        """Where a worker starts, to go on after all that has arrived."""
        pairs = zip(self.states, self._places, strict=True)
        expected = self._remote.expected if self._remote else None
        return [Bookmark(unmarked(part["input"]), part["skip"], n, expected) for part, n in pairs]

    def chunks(self, packets: list[Packet]) -> Iterator[Arrival]:
        """Small parcels are joined, so that the stages downstream pay for one chunk."""
        small: dict[int, list[Chunk]] = {}
        nbytes = 0
        while packets:
            nbytes += packets[0].nbytes
            parcel = Parcel(*decode_result(packets.pop(0)))
            chunk = self._chunk(parcel)
            plain = chunk.failure is None and not isinstance(chunk.items, Columns)
            if plain and nbytes < CHUNK_BYTES:
                small.setdefault(parcel.partition, []).append(chunk)
                continue
            yield from starmap(_joined, small.items())
            yield Arrival(parcel.partition, chunk)
            small, nbytes = {}, 0
        yield from starmap(_joined, small.items())

    def _chunk(self, parcel: Parcel) -> Chunk:
        if parcel.ended:
            return Chunk.at(constant(None), failure=ENDED)
        if not parcel.repeatable:
            self._ctx.mark_unrepeatable()
        if parcel.diverged or (parcel.stretch and parcel.stretch["holes"] and not self._remote):
            self._ctx.mark_diverged()
        number = parcel.partition
        before = self.states[number]
        after = {"input": parcel.after if parcel.exact else Inexact(parcel.after), "skip": 0}
        size, first = len(parcel.items), self._places[number]
        position = partial(_within, before, after, size, parcel.repeatable, parcel.stretch)
        chunk = Chunk(parcel.items, position, parcel.failure, parcel.origins)
        if self._remote and parcel.stretch:
            tally = self._remote.arrived(parcel.stretch, size)
            chunk = chunk.restate(_with_tally, tally, first + chunk.places - size)
        self.states[number] = after
        self._places[number] += chunk.places
        return chunk


def _with_tally(tally: Callable[[int], Tally], first: int, state: State, k: int) -> State:
    return {**state, "tally": tally(first + k)}


def _within(
    before: State, after: State, size: int, repeatable: bool, stretch: Stretch | None, k: int
) -> State:
    if k == size:
        return after
    if repeatable:
        base = reread_as_json(unmarked(before["input"]), stretch)
        base = Inexact(base) if isinstance(before["input"], Inexact) else base
        return {"input": base, "skip": before["skip"] + k}
    return {"input": Inexact(unmarked(before["input"])), "skip": 0}


def _joined(partition: int, chunks: list[Chunk]) -> Arrival:
    starts = list(accumulate((chunk.size for chunk in chunks), initial=0))
    position = partial(_among, [chunk.position for chunk in chunks], starts)
    items = concatenate([chunk.items for chunk in chunks])
    origins = [origin for chunk in chunks for origin in chunk.origins or ()]
    return Arrival(partition, Chunk(items, position, None, origins or None))


def _among(positions: list[Position], starts: list[int], k: int) -> State:
    index = len(positions) - 1 if k == starts[-1] else bisect_left(starts, k) - 1
    return positions[index](k - starts[index])
