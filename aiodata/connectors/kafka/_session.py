"""The side of a Kafka client that a run reads, on its event loop."""

import asyncio
from contextlib import suppress

from aiodata._core.monitor.meter import Meter
from aiodata._operators.sources.session import Page, Session
from aiodata.connectors.kafka._client import Client
from aiodata.connectors.kafka._partitions import Assignment, Key, Message, Token
from aiodata.connectors.kafka._settings import Settings
from aiodata.errors import StateError

_FLUSH_SECONDS = 0.05  # between the empty pages of a revoke


class KafkaSession(Session[Message]):
    prefetches = True

    def __init__(self, settings: Settings, saved: dict[Key, int], commits: Meter) -> None:
        self.exact = settings.fixed is not None
        self._settings, self._assignment = settings, Assignment(saved)
        Client(settings, self._assignment, commits).start()

    async def next_page(self, most: int) -> Page[Message]:
        assignment = self._assignment
        if self.flushing and assignment.revoking:
            await asyncio.sleep(_FLUSH_SECONDS)
        while True:
            with assignment.changed:
                if self.flushing or assignment.revoking or assignment.fetched:
                    self.flushing = assignment.revoking
                    return assignment.take(0 if self.flushing else most)
                if assignment.skip_gaps():
                    return assignment.take(0)
                if assignment.error is not None:
                    raise assignment.error
                polls = assignment.polls
            await assignment.news.until(
                lambda: assignment.polls > polls or assignment.revoking or assignment.error  # noqa: B023
            )

    async def ack(self, tokens: list[Token]) -> None:
        if self._assignment.closing:
            raise StateError("the stream has left Kafka: commit inside `async with`")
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
