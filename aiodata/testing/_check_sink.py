"""The check of a sink."""

import asyncio
import inspect
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any

import aiodata as ad
from aiodata.abc import Changes, Part, Sink, SinkContext, SinkSession
from aiodata.testing._sink import MemorySink
from aiodata.testing._topic import MemoryTopic

_FIRST, _LAST = 100, 180  # of the messages; the numbers below are for the checks of one session
_PARTITIONS = 3
_PATIENCE = 60
_AWKWARD = "a '\"/../ é" + "".join(map(str, range(2000)))
_LONG = _AWKWARD * 20  # over the 64 KiB at which some databases cut text


async def check_sink(
    sink: Sink[Any, Any],
    read: Callable[[], Iterable[int] | Awaitable[Iterable[int]]],
    row: Callable[[int], Any] | None = None,
) -> None:
    """Check that a sink keeps the promises on which exactly once rests.

    Rows and changes must appear together at a commit, and not before. What is not committed must
    be discarded, a deleted key must go, and a claim must fence the earlier owner. Two consumers of
    a `MemoryTopic` then write through kills, rebalances and lost replies, of which they warn.
    It cannot make the destination itself fail in the middle of a commit, so test that yourself.

    Args:
        sink: One whose destination is empty. It is opened many times, and twice at once.
        read: A function, sync or async, that gives the number of each row that readers can see.
        row: Makes the row for a number. By default that is `{"n": number}`.

    Raises:
        AssertionError: It names the promise that was broken.

    Examples:
        >>> import asyncio
        >>> sink = MemorySink()
        >>> asyncio.run(check_sink(sink, lambda: [row["n"] for row in sink.rows]))
    """
    row = row or (lambda n: {"n": n})

    async def expect(numbers: Iterable[int], promise: str) -> None:
        found = read()
        seen, wanted = (
            Counter(await found if inspect.isawaitable(found) else found),
            Counter(numbers),
        )
        extra, missing = (sorted(rows.elements())[:9] for rows in (seen - wanted, wanted - seen))
        _check(seen == wanted, f"{promise}: extra rows {extra}, missing rows {missing}")

    kept = await _check_sessions(sink, expect, row)
    await _write_through_faults(sink, row)
    await expect([*kept, *range(_FIRST, _LAST)], "each row must be there once after faults")


def _check(condition: bool, promise: str) -> None:
    if not condition:
        raise AssertionError(promise)


async def _check_sessions(
    sink: Sink[Any, Any], expect: Callable[..., Awaitable[None]], row: Callable[[int], Any]
) -> list[int]:
    """Returns the numbers that it has committed."""

    async def write(session: SinkSession[Any, Any], *numbers: int) -> None:
        rows = list(map(row, numbers))
        while rows:
            rows = rows[await session.write(rows) or len(rows) :]

    async def expect_part(part: str, wanted: Part, promise: str) -> None:
        async with _opened(sink) as reader:
            _check(dict(await reader.load(part)) == wanted, promise)

    a, b, shared = "check/a", "check/b '\"/..", "check/shared"
    async with _opened(sink) as first, _opened(sink) as second:
        await expect_part(a, {}, "a part must be empty at first")
        await first.claim([a, b])
        await write(first, 0, 1)
        await expect([], "no row may be seen before its commit")
        await first.commit({a: {"x": "1", "y": "", _AWKWARD: _LONG}, b: {"x": "2"}}, False)
        await expect([0, 1], "a commit must store its rows")
        await expect_part(a, {"x": "1", "y": "", _AWKWARD: _LONG}, "a commit must store long text")
        await first.commit({a: {"x": "3"}}, False)
        await expect_part(a, {"x": "3", "y": "", _AWKWARD: _LONG}, "a commit may have no rows")
        await first.commit({a: {_AWKWARD: None, "never there": None}}, False)
        await expect_part(a, {"x": "3", "y": ""}, "None must delete a key, and other keys stay")
        await expect_part(b, {"x": "2"}, "a part that a commit does not name must stay")

        await second.claim([a])
        await expect_part(a, {"x": "3", "y": ""}, "a claim must keep what the part holds")
        for number, (session, part) in enumerate([(first, b), (second, a)], 2):
            await write(session, number)
            try:
                await session.commit({part: {"x": "4"}, shared: {str(number): ""}}, False)
            except ad.FencedError:
                _check(False, "only a part that is named, and that it claimed, may fence a session")
        await expect_part(shared, {"2": "", "3": ""}, "sessions must share an unclaimed part")

        await write(first, 4)
        try:
            await first.commit({b: {"x": "5"}, a: {}}, False)
        except ad.FencedError:
            await expect(range(4), "a commit that is fenced must store no row")
            await expect_part(b, {"x": "4"}, "a commit that is fenced must store no change")
        else:
            _check(False, "a commit that names a part which another has claimed must be fenced")
        await write(second, 5)
    async with _opened(sink) as third:
        await third.claim([a])
        await write(third, 6)
        await third.commit({a: {"x": "6"}}, False)
    await expect([0, 1, 2, 3, 6], "what a closed session had not committed must be discarded")
    return [0, 1, 2, 3, 6]


@asynccontextmanager
async def _opened(sink: Sink[Any, Any]) -> AsyncIterator[SinkSession[Any, Any]]:
    """A session to drive by hand, with the context of a real run."""
    lender = _Lender()
    async with AsyncExitStack() as stack:
        run = asyncio.create_task(ad.Dataset.from_source(MemoryTopic[int]().source()).write(lender))
        stack.push_async_callback(_stop, run)
        yield await stack.enter_async_context(aclosing(sink.open(await lender.context)))


class _Lender(MemorySink[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.context: asyncio.Future[SinkContext] = asyncio.get_running_loop().create_future()

    def open(self, context: SinkContext) -> SinkSession[Any, Any]:
        self.context.set_result(context)
        return super().open(context)


async def _stop(*runs: asyncio.Task[Any]) -> None:
    for run in runs:
        run.cancel()
    for outcome in await asyncio.gather(*runs, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome


async def _write_through_faults(sink: Sink[Any, Any], row: Callable[[int], Any]) -> None:
    topic, faulty, draw = MemoryTopic[int](_PARTITIONS), _Faulty(sink), random.Random(0)

    def start() -> asyncio.Task[Any]:
        return asyncio.create_task(ad.Dataset.from_source(topic.source()).map(row).write(faulty))

    async def until_acknowledged(count: int) -> None:
        deadline = asyncio.get_running_loop().time() + _PATIENCE
        while sum(topic.committed) < count:
            ended, _ = await asyncio.wait(runs, timeout=0.005)
            await _stop(*ended)
            _check(asyncio.get_running_loop().time() < deadline, "the sink has stopped committing")

    runs = [start(), start()]
    try:
        for step, first in enumerate(range(_FIRST, _LAST, 10)):
            for number in range(first, first + 10):
                topic.send([number], number % _PARTITIONS)
            await asyncio.sleep(draw.random() * 2 * faulty.max_wait)
            match step % 4:
                case 0:
                    await _stop(runs.pop(0))
                    runs.append(start())
                case 1:
                    topic.rebalance()
                case 2:
                    topic.expel()
                case 3:
                    faulty.loses_reply = True
            await until_acknowledged(first - _FIRST + 1)
        await until_acknowledged(_LAST - _FIRST)
    finally:
        await _stop(*runs)


class _Faulty(Sink[Any, None]):
    """The sink with quick commits, one of whose replies can be lost."""

    max_wait: float = 0.01

    def __init__(self, sink: Sink[Any, Any]) -> None:
        self.sink, self.loses_reply = sink, False

    def open(self, context: SinkContext) -> SinkSession[Any, None]:
        return _FaultySession(self, self.sink.open(context))


class _FaultySession(SinkSession[Any, None]):
    def __init__(self, faulty: _Faulty, session: SinkSession[Any, Any]) -> None:
        self._faulty, self._session = faulty, session

    async def load(self, part: str) -> Part:
        return await self._session.load(part)

    async def claim(self, parts: Sequence[str]) -> None:
        await self._session.claim(parts)

    async def write(self, rows: Sequence[Any]) -> int | None:
        return await self._session.write(rows)

    async def commit(self, changes: Changes, finished: bool) -> None:
        await self._session.commit(changes, finished)
        if self._faulty.loses_reply:
            self._faulty.loses_reply = False
            raise ad.AbortedError("check_sink has dropped the reply to a commit")

    async def aclose(self) -> None:
        await self._session.aclose()
