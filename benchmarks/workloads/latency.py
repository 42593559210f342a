"""A timed batch when all is quiet: each event is sent only once the one before it is out."""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta

import numpy as np

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload
from benchmarks.workloads import ingest

MAX_WAIT = 0.01  # short, to fit in enough events for a 99th percentile

workload = Workload(
    "How long after `max_wait` (10 ms) a lone event comes out, at the 99th percentile of 200.",
    [Target("aiodata", at_most=5)],
    jobs=[Job(size=200, digest=ingest.JOB.digest, checksum=ingest.JOB.checksum)],
    unit="ms",
)


async def measure(trial: Trial, timed_batches: Callable) -> None:
    turn = asyncio.Semaphore(0)
    waits = []

    async def lone_events():
        for number in range(trial.size):
            yield {"id": number, "sent": time.perf_counter()}
            await turn.acquire()

    async for batch in timed_batches(lone_events):
        waits.append(time.perf_counter() - batch[0]["sent"])
        trial.add(batch)
        turn.release()
    trial.figure = 1e3 * (np.percentile(waits, 99) - MAX_WAIT)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    def timed_batches(events):
        source = ad.Dataset.from_generator(events)
        return source.batch(ingest.BATCH, max_wait=MAX_WAIT, collate=list)

    await measure(trial, timed_batches)


@workload.contestant("streamable", "peer")
async def streamable(trial: Trial):
    from streamable import stream

    within = timedelta(seconds=MAX_WAIT)
    await measure(trial, lambda events: stream(events()).group(ingest.BATCH, within=within))
