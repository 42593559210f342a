"""Telling sources which of their messages are finished.

A source numbers its messages. In a state, those below its `SourcePosition.count` are finished,
except the ones that a `Deferred` says some stage still holds.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any

from aiodata._checks import require
from aiodata._core.concurrency.interrupt import complete
from aiodata._core.monitor.monitor import SourceMeter
from aiodata._core.plan.chunk import Origin, State
from aiodata._core.plan.node import Node, is_live
from aiodata._core.resume.state import SourcePosition, messages_in, sources_in
from aiodata.errors import AiodataError

Held = dict[int, str]  # a source's unfinished messages by number, each with its partition


class Account:
    """One source's dealings with a run, all on the loop where the source reads."""

    def __init__(self, meter: SourceMeter) -> None:
        self.loop = asyncio.get_running_loop()
        self.meter = meter
        self._lock = asyncio.Lock()

    async def settle(self, reached: SourcePosition, held: Held) -> None:
        async with self._lock:
            with self.meter.at_work() as commit:
                await self._acknowledge(reached, held)
            self.meter.time(perf_counter() - commit.since, 1)

    async def _acknowledge(self, reached: SourcePosition, held: Held) -> None:
        raise NotImplementedError

    async def confirm(self) -> None:
        """Wait until the broker has heard of all that is settled."""

    def blame(self, numbers: Iterable[int] | None, error: Exception) -> None:
        """Hear that an element of these messages was skipped. `None` may be any unfinished one."""

    async def aclose(self) -> None:
        """Called after the last commit."""

    async def on_its_loop(self, work: Callable[[], Any]) -> Any:
        if self.loop is asyncio.get_running_loop() or self.loop.is_closed():
            return await work()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), self.loop))


class PrefixAccount(Account):
    """Awaits `commit(None, how many messages are new)`, up to the first unfinished message."""

    def __init__(self, meter: SourceMeter, commit: Callable[[Any, int], Awaitable[object]]) -> None:
        super().__init__(meter)
        self._commit = commit

    async def _acknowledge(self, reached: SourcePosition, held: Held) -> None:
        count = min([reached.count, *held])
        if count > self.meter.finished:
            await self._commit(None, count - self.meter.finished)
            self.meter.finished = count


class Commits:
    """The accounts of a run's sources."""

    def __init__(self, plan: Node) -> None:
        self._nodes = acknowledged = [node for node in plan.walk() if node.traits.acknowledged]
        require(
            len(set(acknowledged)) == len(acknowledged),
            "an acknowledged source cannot be read twice in one pipeline",
        )
        self.expected = is_live(plan.walk())
        self.binding = bool(acknowledged)  # a commit that comes too early could lose a message
        self.closing = False  # the run has begun to close
        self.restarts = 0
        self._accounts: dict[object, tuple[Node, Account]] = {}

    def register(self, node: Node, account: Account) -> int:
        """Return the number that the source must put in its state."""
        # A saved state must find an acknowledged source again. A queue is in no saved state.
        number = self._nodes.index(node) if node.traits.acknowledged else -1 - len(self._accounts)
        self._accounts[number] = node, account
        return number

    def accounts(self) -> list[tuple[Node, Account]]:
        """The sources that have begun to read."""
        return list(self._accounts.values())

    async def commit(self, state: State) -> None:
        origins: list[Origin] = []
        positions = list(sources_in(state, origins))
        held = _by_source(origins)
        for part in positions:
            if part.source in self._accounts:
                _, account = self._accounts[part.source]
                await account.on_its_loop(partial(account.settle, part, held[part.source]))

    async def confirm(self) -> None:
        for _, account in self.accounts():
            await account.on_its_loop(account.confirm)

    def blame(self, error: Exception, origin: Origin | None, stage: Node) -> None:
        """Tell the sources that `stage` has skipped an element."""
        origins = [] if origin is None else [origin]
        suspects = _by_source(origins)
        is_one = sum(map(len, suspects.values())) == 1
        guilty = suspects if is_one else _by_source(origins, certain=True)
        # The error itself may hold the data of another sender.
        doubt = AiodataError(f"{stage.label()} skipped an element that may have come from this one")
        for number, (node, account) in list(self._accounts.items()):
            if origin is None and node in stage.walk():
                account.blame(None, doubt)
            elif number in suspects:
                account.blame(guilty[number], error)
                account.blame(suspects[number].keys() - guilty[number], doubt)

    async def aclose(self, report: Callable[[BaseException], None]) -> None:
        """Close the sources, after the last commit."""
        for number, node in enumerate(self._nodes):
            if number not in self._accounts:
                node.abandon()
        await self._close_accounts(report)

    async def restart(self, report: Callable[[BaseException], None]) -> None:
        """Close the sources, whose stages are about to be opened again."""
        await self._close_accounts(report)
        self._accounts.clear()
        self.restarts += 1

    async def _close_accounts(self, report: Callable[[BaseException], None]) -> None:
        for _, account in self.accounts():
            try:
                await complete(partial(account.on_its_loop, account.aclose))
            except Exception as error:
                report(error)


def _by_source(origins: list[Origin], certain: bool = False) -> dict[object, Held]:
    held: dict[object, Held] = defaultdict(dict)
    for source, number, partition, *_ in messages_in(origins, certain):
        held[source][number] = partition
    return held
