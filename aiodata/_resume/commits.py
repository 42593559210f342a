"""Acknowledging sources, each with its own part of a state."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aiodata._checks import require
from aiodata._plan.chunk import State
from aiodata._plan.node import Node, is_live
from aiodata._resume.state import SourcePosition, sources_in

Acknowledge = Callable[[Any, int], Awaitable[object]]  # the position, and how many elements are new


@dataclass
class _Account:
    acknowledge: Acknowledge
    loop: asyncio.AbstractEventLoop
    count: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def settle(self, part: SourcePosition) -> None:
        async with self.lock:
            if part.count > self.count:
                await self.acknowledge(part.value, part.count - self.count)
                self.count = part.count


class Commits:
    """Tells each source how far a state has got. Its own state is a `SourcePosition`."""

    def __init__(self, plan: Node) -> None:
        self._nodes = acknowledged = [node for node in plan.walk() if node.traits.acknowledged]
        require(
            len(set(acknowledged)) == len(acknowledged),
            "an acknowledged source cannot be read twice in one pipeline",
        )
        self.expected = is_live(plan.walk())
        self.binding = bool(acknowledged)  # a commit that comes too early could lose a message
        self._accounts: dict[object, _Account] = {}

    def register(self, node: Node, acknowledge: Acknowledge) -> int:
        """Return the number that the source must put in its state."""
        # A saved state must find an acknowledged source again. A queue is in no saved state.
        number = self._nodes.index(node) if node.traits.acknowledged else -1 - len(self._accounts)
        self._accounts[number] = _Account(acknowledge, asyncio.get_running_loop())
        return number

    async def commit(self, state: State) -> None:
        for part in sources_in(state):
            if account := self._accounts.get(part.source):
                if account.loop is asyncio.get_running_loop() or account.loop.is_closed():
                    await account.settle(part)
                else:  # the source's clients belong to the loop where it reads
                    settling = asyncio.run_coroutine_threadsafe(account.settle(part), account.loop)
                    await asyncio.wrap_future(settling)
