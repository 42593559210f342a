"""The side of a Kafka client that a run reads, on its event loop."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiodata.abc import Assigned, Page, Revoked, SourceContext, SourceSession
from aiodata.connectors.kafka._client import Client
from aiodata.connectors.kafka._errors import Outages
from aiodata.connectors.kafka._partitions import Assignment, Message, Partition, Position
from aiodata.connectors.kafka._settings import Settings
from aiodata.connectors.kafka._surveyor import Surveyor


class KafkaSession(SourceSession[Message]):
    buffered = True

    def __init__(self, settings: Settings, context: SourceContext) -> None:
        self._settings, self._assignment = settings, Assignment(context.checkpointed)
        self._told: list[Partition] = []  # in the last `Assigned`
        outages = Outages(settings.config.get("error_cb"))
        self._surveyor = Surveyor(settings, self._assignment, outages)
        client = Client(settings, self._assignment, outages, context)
        # Each makes its own connection, since that waits for an OAuth token.
        for serve in (client.serve, self._surveyor.serve):
            threading.Thread(target=serve, name="aiodata-kafka", daemon=True).start()

    async def read(self, most: int) -> Page[Message] | Assigned | Revoked:
        assignment = self._assignment
        while True:
            with assignment.changed:
                if assignment.revoked:
                    return Revoked([partition.name for partition in assignment.revoked.popleft()])
                if assignment.untold:
                    self._told, assignment.untold = assignment.untold, []
                    for partition in self._told:
                        partition.is_told = True
                    return Assigned([partition.name for partition in self._told])
                if assignment.fetched:
                    return assignment.take(most)
                if assignment.error is not None:
                    raise assignment.error
                partitions = assignment.partitions.values()
                if partitions and all(partition.has_stopped for partition in partitions):
                    raise StopAsyncIteration
            await assignment.until(
                lambda: (
                    assignment.fetched
                    or assignment.untold
                    or assignment.revoked
                    or assignment.error
                )
            )

    async def seek(self, positions: Mapping[str, Any]) -> None:
        for partition in self._told:
            if (stored := positions[partition.name]) is not None:
                partition.saved = Position.read(stored)
            partition.is_answered = True
        self._assignment.survey_wanted.set()

    def release(self, partitions: Sequence[str]) -> None:
        with self._assignment.changed:
            self._assignment.releases_due -= 1
            self._assignment.changed.notify_all()

    async def ack(self, tokens: list[int]) -> None:
        with self._assignment.changed:
            self._assignment.finish(tokens)
            if self._assignment.releases_due:
                self._assignment.changed.notify_all()

    async def confirm(self) -> None:
        assignment = self._assignment
        with assignment.changed:
            due, assignment.commit_wanted = assignment.uncommitted(), True
            assignment.changed.notify_all()
        await assignment.until(
            lambda: assignment.has_committed(due) or assignment.error or assignment.closed
        )
        if assignment.error is not None:
            raise assignment.error

    async def lag(self) -> dict[str, int] | None:
        return self._surveyor.lag()

    async def aclose(self) -> None:
        """If the broker does not answer, the threads are left to end by themselves."""
        assignment = self._assignment
        with assignment.changed:
            due, assignment.closing = assignment.uncommitted(), True
            assignment.changed.notify_all()
        assignment.survey_wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.revoke_timeout + 1):
                await assignment.until(lambda: assignment.closed)
        if not (assignment.checkpointed or assignment.has_committed(due)):
            failure = assignment.error or assignment.commit_error
            raise failure or TimeoutError("Kafka did not answer the last commit")
