"""What one run has taken from a Redis group, and has not acknowledged."""

import asyncio
import logging
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiodata._core.concurrency.signals import Signal
from aiodata.connectors.redis._group import Group, Message

log = logging.getLogger("aiodata")


class Deliveries:
    """Claimed entries arrive out of id order, so a position is a count of messages and not an id.

    It also has this run's name, so that a position from another run acknowledges nothing.
    """

    def __init__(self, group: Group) -> None:
        self.run = uuid.uuid4().hex
        self.count = 0
        self.unacked: dict[int, str] = {}  # the ids, by their counts
        self.fetched: list[Message] = []  # the rest of the current page, with the next one last
        self._group = group
        self._acked = Signal()

    def position(self) -> list[Any]:
        return [self.run, self.count]

    def deliver(self) -> tuple[Message, list[Any]]:
        message, self.count = self.fetched.pop(), self.count + 1
        self.unacked[self.count] = message.id
        return message, self.position()

    async def ack(self, counts: Iterable[int]) -> None:
        ids = {count: self.unacked[count] for count in counts if count in self.unacked}
        await self._group.ack(list(ids.values()))
        for count in ids:
            self.unacked.pop(count, None)
        self._acked.notify()

    async def settle(self, seconds: float) -> bool:
        """Whether all that was delivered is acknowledged within that time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._acked.until(lambda: not self.unacked)
        return not self.unacked

    async def keep_claims(self, claim_idle: float | None) -> None:
        """Keep other consumers from taking over what is still being worked on."""
        while claim_idle is not None:
            raise_if_cancelled()
            await asyncio.sleep(claim_idle / 4)
            try:
                await self._group.renew([*self.unacked.values(), *(m.id for m in self.fetched)])
            except self._group.errors.RedisError as error:
                log.warning("could not renew the claims on Redis entries: %r", error)


def raise_if_cancelled() -> None:
    """redis-py sends through `wait_for`, which on Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
