"""Checkpoints for `for_each` and `async for`: the consumer stands in for the rows of a sink."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from aiodata._checks import require
from aiodata._core.concurrency.signals import Signal
from aiodata._core.monitor.meter import Meter
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk
from aiodata._core.protocols.sink import Changes, Part, Sink, SinkContext, SinkSession
from aiodata._core.resume.state import Inexact
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import NOT_NOW
from aiodata._core.runtime.pace import MESSAGES_AHEAD
from aiodata._core.runtime.run import Run
from aiodata._operators.writing import Destination, write_until_done


def use_store(run: Run, store: Sink[Any, Any]) -> None:
    """Have a run that has not begun keep its checkpoint in this sink, which gets no rows."""
    require(store.max_wait is not None, "a sink that serves as a store needs max_wait")
    if node := run.one_pass_source():
        require(False, f"{node.label()} cannot be read again, so no store could resume it")

    async def consume(root: Context) -> None:
        handover: Any = _Handover()
        root.spawn(run.outlet.pump(handover, lambda: run.demand))
        destination = Destination(_ToConsumer(store, handover), Meter("store"), MESSAGES_AHEAD)
        await write_until_done(run, root, destination, [])

    run.consume, run.has_store = consume, True
    run.auto_commit = run.resources.commits.binding = True  # by which barriers are finished


class _Handover:
    """The outlet's input. Its chunks have no positions, since only the writer commits."""

    def __init__(self) -> None:
        self.wanted = 1
        self._chunk: Chunk | None = None
        self._is_asked = False
        self._changed = Signal()

    async def until_asked(self) -> None:
        await self._changed.until(lambda: self._is_asked)

    async def give(self, rows: Sequence[Any], barrier: Barrier | None = None) -> None:
        """Returns when the consumer has taken them all."""
        await self.until_asked()
        self._is_asked = False
        self._chunk = Chunk(rows, lambda _: Inexact(None), barrier=barrier)
        self._changed.notify()
        await self.until_asked()

    def want(self, count: int, likely: int = 0) -> None:
        self.wanted = max(count, likely, 1)

    def read_now(self) -> Any:
        return NOT_NOW

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk | None:
        self._is_asked = True
        self._changed.notify()
        await self._changed.until(lambda: self._chunk)
        chunk, self._chunk = self._chunk, None
        return chunk


class _ToConsumer(Sink[Any, None]):
    def __init__(self, store: Sink[Any, Any], handover: _Handover) -> None:
        self._store, self._handover, self.max_wait = store, handover, store.max_wait

    def open(self, context: SinkContext) -> SinkSession[Any, None]:
        assert self.max_wait is not None
        return _Session(self._store.open(context), self._handover, self.max_wait)


class _Session(SinkSession[Any, None]):
    def __init__(self, store: SinkSession[Any, Any], handover: _Handover, max_wait: float) -> None:
        self._store, self._handover, self._max_wait = store, handover, max_wait
        self._has_rows = False

    async def load(self, part: str) -> Part:
        return await self._store.load(part)

    async def claim(self, parts: Sequence[str]) -> None:
        await self._store.claim(parts)

    async def write(self, rows: Sequence[Any]) -> int | None:
        """A slow consumer gets a few at a time, so that a checkpoint need not wait for them all."""
        clock, handover, given = asyncio.get_running_loop().time, self._handover, 0
        await handover.until_asked()
        deadline, self._has_rows = clock() + self._max_wait, True
        while given < len(rows) and (not given or clock() < deadline):
            some = rows[given : given + handover.wanted]
            given += len(some)
            await handover.give(some)
        return given if given < len(rows) else None

    async def commit(self, changes: Changes, finished: bool) -> None:
        if self._has_rows:
            await self._handover.give((), barrier := Barrier(False))
            await barrier.wait()  # until the calls that run in parallel have returned too
        self._has_rows = False
        await self._store.commit(changes, finished)

    async def aclose(self) -> None:
        await self._store.aclose()
