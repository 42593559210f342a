"""What one run has taken from a Redis group, and has not acknowledged."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from aiodata.abc import Assigned, Page, SourceSession
from aiodata.connectors.redis._group import Group, Message, text

log = logging.getLogger("aiodata")
Pages = AsyncGenerator[list[Message], None]


class RedisSession(SourceSession[Message]):
    """In a checkpoint, its position lists the entries that are stored but not yet acknowledged."""

    def __init__(
        self,
        group: Group,
        pages: Callable[["RedisSession"], Pages],
        claim_idle: float | None,
        checkpointed: bool,
    ) -> None:
        self.count = 0  # of the messages delivered
        self.unacked: dict[str, int] = {}  # the number of each, by its id
        self._group, self._open_pages, self._checkpointed = group, pages, checkpointed
        self._partition = f"redis/{group.path}/{text(group.consumer)}"
        self._pages: Pages | None = None
        self._fetched: deque[Message] = deque()
        self._is_assigned = False
        self._acked = asyncio.Event()
        self._renewing = asyncio.create_task(self._keep_claims(claim_idle))

    async def read(self, most: int) -> Page[Message] | Assigned:
        if not self._is_assigned:
            self._is_assigned = True
            return Assigned([self._partition])
        while not self._fetched:
            pages, self._pages = self._pages or self._open_pages(self), None
            self._fetched += await anext(pages)
            self._pages = pages  # but after an error, a retry starts with the pending entries
            _raise_if_cancelled()
        messages = [self._fetched.popleft() for _ in range(min(most, len(self._fetched)))]
        ids, first = [message.id for message in messages], self.count
        tokens = list(zip(ids, range(first, first + len(ids)), strict=True))
        self.unacked.update(tokens)
        self.count += len(ids)
        position = partial(self._unacked_before, first) if self._checkpointed else None
        return Page(messages, tokens, self._partition, position)

    async def seek(self, positions: Mapping[str, Any]) -> None:
        await self._group.ack(positions[self._partition] or ())

    async def ack(self, tokens: list[tuple[str, int]]) -> None:
        """A group that was made anew may have given the same id again, under another number."""
        ids = [id for id, number in tokens if self.unacked.get(id) == number]
        await self._group.ack(ids)
        for id in ids:
            self.unacked.pop(id, None)
        self._acked.set()

    async def lag(self) -> int | None:
        return await self._group.lag()

    async def aclose(self) -> None:
        self._renewing.cancel()
        await asyncio.wait([self._renewing])
        if self._pages is not None:
            await self._pages.aclose()

    async def settle(self, seconds: float) -> bool:
        """Whether all that was delivered is acknowledged within that time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.unacked:
                    self._acked.clear()
                    await self._acked.wait()
        return not self.unacked

    def _unacked_before(self, first: int, k: int) -> list[str]:
        return [id for id, number in self.unacked.items() if number < first + k]

    async def _keep_claims(self, claim_idle: float | None) -> None:
        """Keep other consumers from taking over what is still being worked on."""
        while claim_idle is not None:
            _raise_if_cancelled()
            await asyncio.sleep(claim_idle / 4)
            try:
                await self._group.renew([*self.unacked, *(m.id for m in self._fetched)])
            except self._group.errors.RedisError as error:
                log.warning("could not renew the claims on Redis entries: %r", error)


def _raise_if_cancelled() -> None:
    """redis-py sends through `wait_for`, which on Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
