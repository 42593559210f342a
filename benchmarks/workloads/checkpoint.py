"""Whether a checkpoint costs more with more state. Writing all of that would make it 100x."""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

CHANGED, ROUNDS = 1000, 30


def keys(count: int) -> Job:
    return Job(size=count, step=CHANGED, digest=lambda size: (size, 0), checksum=lambda _: 0)


workload = Workload(
    "A keyed `scan` has 10,000 or 1,000,000 keys, with its checkpoint in SQLite. This is the "
    "median time from sending messages of 1,000 random keys to their acknowledgement, which comes "
    "after their checkpoint.",
    [Target("1,000,000 keys", ["10,000 keys"], at_most=2)],
    unit="ms",
    once=True,
)


@workload.contestant("1,000,000 keys", "aiodata", job=keys(1_000_000))
@workload.contestant("10,000 keys", "aiodata", job=keys(10_000))
async def checkpoints(trial: Trial):
    import aiodata as ad
    from aiodata.connectors.sqlite import TableSink
    from aiodata.testing import MemoryTopic

    async def commit(users) -> float:
        total, started = topic.committed[0] + len(users), time.perf_counter()
        topic.send(f"user-{user}" for user in users)
        while topic.committed[0] < total and not writing.done():
            await asyncio.sleep(0.001)
        return time.perf_counter() - started

    topic, draw = MemoryTopic(), random.Random(0)
    counts = ad.Dataset.from_source(topic.source()).scan(0, lambda n, _: (n + 1, None), key=str)
    trial.start()
    with tempfile.TemporaryDirectory() as folder:
        sink, stream = TableSink(Path(folder, "state.db"), "none"), counts.filter(bool).open()
        writing = asyncio.create_task(stream.write(sink))
        await commit(range(trial.size))
        sink.max_wait = 0.001
        times = [await commit(draw.sample(range(trial.size), CHANGED)) for _ in range(ROUNDS)]
        trial.add(stream.stats().states[0].keys)
        stream.drain()
        await writing
    trial.figure = 1e3 * statistics.median(times)
