"""The side of a Kafka client that a run reads, on its event loop."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiodata.abc import Assigned, Page, Revoked, SourceContext, SourceSession
from aiodata.connectors.kafka._client import Client
from aiodata.connectors.kafka._partitions import Assignment, Message, Token
from aiodata.connectors.kafka._settings import Settings


class KafkaSession(SourceSession[Message]):
    buffered = True

    def __init__(self, settings: Settings, context: SourceContext) -> None:
        self._settings, self._assignment = settings, Assignment(context.checkpointed)
        Client(settings, self._assignment, context).start()

    async def read(self, most: int) -> Page[Message] | Assigned | Revoked:
        assignment = self._assignment
        while True:
            with assignment.changed:
                if not assignment.fetched:
                    assignment.skip_gaps()
                if assignment.events:
                    return assignment.events.popleft()
                if assignment.fetched:
                    return assignment.take(most)
                if assignment.error is not None:
                    raise assignment.error
                polls = assignment.polls
            await assignment.news.until(
                lambda: assignment.polls > polls or assignment.events or assignment.error  # noqa: B023
            )

    async def seek(self, positions: Mapping[str, Any]) -> None:
        with self._assignment.changed:
            self._assignment.saved = positions
            self._assignment.changed.notify_all()

    def release(self, partitions: Sequence[str]) -> None:
        with self._assignment.changed:
            self._assignment.revoking = False
            self._assignment.changed.notify_all()

    async def ack(self, tokens: list[Token]) -> None:
        with self._assignment.changed:
            for partition, offset in tokens:
                partition.unfinished.pop(offset, None)
            if self._assignment.revoking:
                self._assignment.changed.notify_all()

    async def confirm(self) -> None:
        assignment = self._assignment
        with assignment.changed:
            due, assignment.commit_wanted = assignment.uncommitted(), True
            assignment.changed.notify_all()
        await assignment.news.until(
            lambda: assignment.has_committed(due) or assignment.error or assignment.closed
        )
        if assignment.error is not None:
            raise assignment.error

    async def lag(self) -> int | None:
        return self._assignment.lag()

    async def aclose(self) -> None:
        """If the broker does not answer, the client's thread is left to end by itself."""
        assignment = self._assignment
        with assignment.changed:
            due, assignment.closing = assignment.uncommitted(), True
            assignment.changed.notify_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.revoke_timeout + 1):
                await assignment.news.until(lambda: assignment.closed)
        if not assignment.has_committed(due):
            failure = assignment.error or assignment.commit_error
            raise failure or TimeoutError("Kafka did not answer the last commit")
