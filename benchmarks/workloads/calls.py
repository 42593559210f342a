"""What a parallel async map costs, where its calls cost nothing."""

import asyncio
from collections.abc import AsyncIterable

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

CALLS = 64
JOB = Job(size=400_000, digest=lambda tally: tally, checksum=lambda size: size)  # each in its place

workload = Workload(
    "An ordered map over a range with 64 calls at once, read with a plain `async for`. The call "
    "only yields to the loop.",
    [Target("aiodata", ["streamable"], at_least=1.5)],
    jobs=[JOB],
)


async def call(number: int) -> int:
    await asyncio.sleep(0)
    return number


async def check(trial: Trial, results: AsyncIterable[int]):
    count = in_place = 0
    async for number in results:
        count, in_place = count + 1, in_place + (number == count)
    trial.add((count, in_place))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    await check(trial, ad.Dataset.range(trial.size).map(call, CALLS))


@workload.contestant("streamable", "peer")
async def streamable(trial: Trial):
    from streamable import stream

    trial.start()
    await check(trial, stream(range(trial.size)).map(call, concurrency=CALLS))


@workload.contestant("aiostream", "peer", share=0.05)
async def aiostream(trial: Trial):
    from aiostream import pipe, stream

    trial.start()
    results = stream.iterate(range(trial.size)) | pipe.map(call, task_limit=CALLS)
    async with results.stream() as opened:
        await check(trial, opened)
