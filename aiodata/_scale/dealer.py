"""In the parent: the shared queue of files for dynamic sharding, and who has claimed which."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from aiodata._core.plan.chunk import LazyState, State
from aiodata._core.plan.node import Node
from aiodata._core.resume.cursor import Cursor
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import Inexact, from_json, sources_in, unmarked
from aiodata._core.runtime.context import Context


class _Claim(NamedTuple):
    number: int  # among all files
    before: LazyState


@dataclass
class _Hand:
    """The claims of one worker that it may need again. It knows the oldest as number `first`."""

    first: int = 0
    claims: list[_Claim] = field(default_factory=list)  # only appended to: positions share it
    files: list[Any] = field(default_factory=list)


class Dealer:
    """Its state has the `input` before file number `first`, the oldest that a worker needs.

    Of the files from there up to number `read`, each worker gets its `claims` again, and a restore
    drops the rest. After an input that is not repeatable, all are dealt anew, and it is not exact.
    """

    def __init__(self, ctx: Context, files: Node, count: int) -> None:
        self._ctx, self._files, self._count = ctx, files, count
        self._turn = asyncio.Lock()
        self._error: Exception | None = None

    async def restore(self, state: State) -> list[State]:
        """Open the files, and return the states that the workers go on from."""
        saved = state["files"] if state else {"input": None, "first": 0, "read": 0, "claims": []}
        workers: list[State] = state["workers"] if state else [None] * self._count
        owners = {number: i for i, numbers in enumerate(saved["claims"]) for number in numbers}
        self._open(saved, workers)
        while self._read < saved["read"]:
            owner = self._hands[owners[self._read]] if self._read in owners else _Hand()
            if await self._deal(owner) is not True or self._source.replay.diverged:
                await self._source.aclose()
                workers = [None] * self._count
                self._open(saved, workers)
                break
        return workers

    async def claim(self, worker: int, number: int) -> list[Any] | Exception:
        """A worker's file by its own count, in a list that is empty at the end, or a failure."""
        hand = self._hands[worker]
        if number == hand.first + len(hand.files):
            async with self._turn:
                outcome = await self._deal(hand)
            if outcome is not True:
                return [] if outcome is False else outcome
        return [hand.files[number - hand.first]]

    def release(self, worker: int, state: State) -> None:
        """Forget the claims that a worker has finished, now that `state` was passed on."""
        hand = self._hands[worker]
        if done := _oldest_claim(state) - hand.first:
            hand.first += done
            hand.claims, hand.files = hand.claims[done:], hand.files[done:]

    def saver(self) -> Callable[[list[State]], State]:
        """A function from the workers' states to the stage's, given the claims up to now."""
        hands = [(hand.first, hand.claims, len(hand.claims)) for hand in self._hands]
        frontier = _Claim(self._read, self._cursor.state)
        return partial(_save, hands, frontier, self._source.replay)

    def _open(self, saved: State, workers: list[State]) -> None:
        self._source = self._ctx.open(self._files, saved["input"], rereads=True, source=None)
        self._cursor = Cursor(self._source, self._source.start)
        self._read: int = saved["first"]
        self._hands = [_Hand(_oldest_claim(state)) for state in workers]

    async def _deal(self, hand: _Hand) -> bool | Exception:
        """False at the end. No worker may take an error or a drain for that, or it would flush."""
        cursor = self._cursor
        while not cursor.left:
            if self._error is not None:
                raise self._error
            try:
                if not await cursor.refill():
                    if self._source.drained:
                        raise StopAsyncIteration
                    return False
            except Exception as error:
                self._error = error
                raise
        before, chunk = cursor.state, cursor.take(1)
        if chunk.failure is not None:
            return chunk.failure
        hand.claims.append(_Claim(self._read, before))
        hand.files.extend(chunk.items)
        self._read += 1
        return True


def _save(
    hands: list[tuple[int, list[_Claim], int]],
    frontier: _Claim,
    replay: Replay,
    workers: list[State],
) -> State:
    needed = [
        claims[_oldest_claim(state) - first : size]
        for (first, claims, size), state in zip(hands, workers, strict=True)
    ]
    oldest = min((claims[0] for claims in needed if claims), default=frontier)
    files = {"input": oldest.before(), "first": oldest.number}
    if replay.repeatable or oldest is frontier:
        files["input"] = replay.again(files["input"], frontier.before())
        numbers = [[claim.number for claim in claims] for claims in needed]
        return {"workers": workers, "files": {**files, "read": frontier.number, "claims": numbers}}
    files |= {"read": oldest.number, "claims": []}
    return Inexact({"workers": [None] * len(workers), "files": files})


def _oldest_claim(state: State) -> int:
    """The claim that a worker starts from, which is the state of its source."""
    sources = sources_in(from_json(unmarked(state["input"]))) if state else ()
    return min((source.count for source in sources if source.source == "claims"), default=0)
