"""A timed batch under full load, where each batch fills long before its time is up."""

from collections.abc import AsyncIterator
from datetime import timedelta
from operator import itemgetter

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

BATCH = 500
MAX_WAIT = 0.2
JOB = Job(
    size=120_000,
    digest=lambda batch: (len(batch), sum(map(itemgetter("id"), batch))),
    checksum=lambda size: size * (size - 1) // 2,
)

workload = Workload(
    "Events from an async generator, in lists that close at 500 events or after 200 ms.",
    [Target("aiodata", ["streamable"], at_least=2)],
    jobs=[JOB],
)


async def events(count: int) -> AsyncIterator[dict]:
    for number in range(count):
        yield {"id": number, "kind": "click"}


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    source = ad.Dataset.from_generator(lambda: events(trial.size))
    await trial.aconsume(source.batch(BATCH, max_wait=MAX_WAIT, collate=list))


@workload.contestant("streamable", "peer")
async def streamable(trial: Trial):
    from streamable import stream

    trial.start()
    source = stream(events(trial.size))
    await trial.aconsume(source.group(BATCH, within=timedelta(seconds=MAX_WAIT)))
