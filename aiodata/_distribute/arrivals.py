"""In the parent: turning a worker's parcels back into chunks with positions."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from aiodata._distribute.messages import Packet, Parcel, decode_result
from aiodata._elements.columns import Columns, concatenate
from aiodata._plan.chunk import Chunk, Position, State
from aiodata._resume.state import Inexact, unmarked
from aiodata._runtime.context import Context
from aiodata._runtime.pace import CHUNK_BYTES


class Arrivals:
    """A worker's `state` is that of its plan, and how many elements to `skip` from there.

    Positions are lazy and cannot cross, so the plan's state is known only between parcels.
    """

    def __init__(self, ctx: Context, state: State) -> None:
        self._ctx = ctx
        self.state: State = state or {"input": None, "skip": 0}

    def chunks(self, packets: list[Packet]) -> Iterator[Chunk]:
        """Small parcels are joined, so that the stages downstream pay for one chunk."""
        small: list[Chunk] = []
        nbytes = 0
        while packets:
            nbytes += packets[0].nbytes
            chunk = self._chunk(Parcel(*decode_result(packets.pop(0))))
            plain = chunk.failure is None and not isinstance(chunk.items, Columns)
            if plain and nbytes < CHUNK_BYTES:
                small.append(chunk)
                continue
            if small:
                yield _joined(small)
            yield chunk
            small, nbytes = [], 0
        if small:
            yield _joined(small)

    def _chunk(self, parcel: Parcel) -> Chunk:
        if not parcel.repeatable:
            self._ctx.mark_unrepeatable()
        if parcel.diverged:
            self._ctx.mark_diverged()
        after = parcel.after if parcel.exact else Inexact(parcel.after)
        before, self.state = self.state, {"input": after, "skip": 0}
        position = partial(_within, before, self.state, len(parcel.items), parcel.repeatable)
        return Chunk(parcel.items, position, parcel.failure)


def _within(before: State, after: State, size: int, repeatable: bool, k: int) -> State:
    if k == size:
        return after
    if repeatable:
        return {"input": before["input"], "skip": before["skip"] + k}
    return {"input": Inexact(unmarked(before["input"])), "skip": 0}


def _joined(chunks: list[Chunk]) -> Chunk:
    starts = list(accumulate((chunk.size for chunk in chunks), initial=0))
    position = partial(_among, [chunk.position for chunk in chunks], starts)
    return Chunk(concatenate([chunk.items for chunk in chunks]), position)


def _among(positions: list[Position], starts: list[int], k: int) -> State:
    index = len(positions) - 1 if k == starts[-1] else bisect_left(starts, k) - 1
    return positions[index](k - starts[index])
