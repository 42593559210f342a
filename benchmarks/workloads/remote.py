"""Many slow calls at once. Everyone uses the same aiohttp client, on uvloop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial

import aiohttp
import uvloop

from benchmarks import peers
from benchmarks.fixtures import server
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

CALLS = 256
JOB = Job(
    size=19_200,
    digest=lambda number: (1, number),
    checksum=lambda size: size * (size - 1) // 2,
)
PEERS = ["streamable", "aiostream", "SPDL"]

workload = Workload(
    "HTTP requests on loopback with 20 ms of latency, 256 at once, taken one by one. "
    "`aiodata AUTOTUNE` finds the number for itself, within the time measured.",
    [
        Target("aiodata", PEERS, at_least=1.1, probe="hand-written asyncio"),
        Target("aiodata AUTOTUNE", ["hand-written asyncio"], at_least=0.9),
    ],
    jobs=[JOB],
)


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def get(session: aiohttp.ClientSession, url: str, number: int) -> int:
    async with session.get(f"{url}/{number}") as response:
        return int(await response.read())


@asynccontextmanager
async def client() -> AsyncIterator[Callable[[int], Awaitable[int]]]:
    """Start the server, and give a function that fetches a number from it."""
    with server.running() as url:
        async with new_session() as session:
            yield partial(get, session, url)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, calls: int = CALLS):
    import aiodata as ad

    async with client() as fetch:
        trial.start()
        numbers = ad.Dataset.range(trial.size).map(fetch, num_parallel_calls=calls)
        await trial.aconsume(numbers)


@workload.contestant("aiodata AUTOTUNE", "aiodata")
async def aiodata_autotune(trial: Trial):
    import aiodata as ad

    await aiodata(trial, ad.AUTOTUNE)


@workload.contestant("streamable", "peer")
async def streamable(trial: Trial):
    from streamable import stream

    async with client() as fetch:
        trial.start()
        # In order, which is faster than `as_completed`.
        numbers = stream(range(trial.size)).map(fetch, concurrency=CALLS)
        await trial.aconsume(numbers)


@workload.contestant("aiostream", "peer", share=0.3)
async def aiostream(trial: Trial):
    from aiostream import stream

    async with client() as fetch:
        trial.start()
        # In order, which is no slower than `ordered=False`.
        numbers = stream.map(stream.iterate(range(trial.size)), fetch, task_limit=CALLS)
        async with numbers.stream() as streamer:
            await trial.aconsume(streamer)


@workload.contestant("SPDL", "peer", share=0.2)
def spdl(trial: Trial):
    from spdl.pipeline import PipelineBuilder

    # SPDL makes a loop of its own, and the session must be opened and closed on that loop.
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    session, left = cache(new_session), trial.size

    async def fetch(number: int) -> int:
        nonlocal left
        number = await get(session(), url, number)
        if not (left := left - 1):
            await session().close()
        return number

    with server.running() as url:
        trial.start()
        numbers = PipelineBuilder().add_source(range(trial.size)).pipe(fetch, concurrency=CALLS)
        trial.consume(peers.spdl_batches(numbers, threads=1))


@workload.contestant("hand-written asyncio", "reference")
async def hand_written(trial: Trial):
    """Workers that share an iterator: no task for each call, no queue and no order."""
    numbers = iter(range(trial.size))

    async def work(fetch):
        for number in numbers:
            trial.add(await fetch(number))

    async with client() as fetch:
        trial.start()
        await asyncio.gather(*(work(fetch) for _ in range(CALLS)))
