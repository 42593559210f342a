"""Consumers to test with, on a mock cluster or a real one."""

import asyncio
import uuid
from contextlib import asynccontextmanager

from aiodata import Dataset
from aiodata.connectors.kafka import TopicSource

OPTIONS = "partitions", "start", "stop", "revoke_timeout"
PROTOCOLS = {
    "eager": {"heartbeat_interval_ms": 100},
    "cooperative": {
        "heartbeat_interval_ms": 100,
        "partition_assignment_strategy": "cooperative-sticky",
    },
    "KIP-848": {"group_protocol": "consumer"},
}


async def until(condition):
    """For what only the broker knows. The condition may block."""
    async with asyncio.timeout(60):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.02)


class Topic:
    """A topic of four partitions, and a new group. Message n is in partition n % 4."""

    def __init__(self, cluster, name, **settings):
        self.cluster, self.name, self.group = cluster, name, uuid.uuid4().hex
        self.settings = {"fetch_wait_max_ms": 20, **settings}

    def send(self, numbers):
        self.cluster.send(self.name, [b"%d" % number for number in numbers])

    def committed(self):
        return self.cluster.committed(self.group, self.name)

    def messages(self, *, group=True, topics=None, **settings):
        options = {name: settings.pop(name) for name in OPTIONS if name in settings}
        config = self.cluster.config(group and self.group, **{**self.settings, **settings})
        return Dataset.from_source(TopicSource(config, topics or self.name, **options))

    def numbers(self, **options):
        return self.messages(**options).map(lambda message: int(message.value))


@asynccontextmanager
async def running(dataset, fn, calls=None):
    """Run a consumer in the background, and drain it on the way out."""
    stream = dataset.open()
    async with asyncio.TaskGroup() as group:
        group.create_task(stream.for_each(fn, calls))
        yield stream
        stream.drain()
