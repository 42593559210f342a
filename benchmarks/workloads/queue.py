"""Elements that pass one at a time from a producer task to a consumer."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

CAPACITY = 1_000
JOB = Job(
    size=200_000,
    digest=lambda tally: tally,
    checksum=lambda size: size * (size - 1) // 2,
)

workload = Workload(
    "One task puts numbers in a queue of 1,000, and another takes them with `async for`. "
    "`aiodata` is `from_queue` over a `FIFOQueue`, alone or with one operator after it.",
    [
        Target(name, ["anyio memory stream"], at_least=1.4)
        for name in ("aiodata", "aiodata, take", "aiodata, map")
    ],
    jobs=[JOB],
)


async def relay(
    trial: Trial, put: Callable[[int], Awaitable], close: Callable, numbers: AsyncIterable[int]
):
    async def produce():
        for number in range(trial.size):
            await put(number)
        close()

    producer, count, total = asyncio.create_task(produce()), 0, 0
    async for number in numbers:
        count, total = count + 1, total + number
    await producer
    trial.add((count, total))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, then: Callable = lambda numbers: numbers):
    import aiodata as ad

    trial.start()
    queue = ad.queues.FIFOQueue(CAPACITY)
    await relay(trial, queue.enqueue, queue.close, then(ad.Dataset.from_queue(queue)))


@workload.contestant("aiodata, take", "aiodata")
async def aiodata_take(trial: Trial):
    await aiodata(trial, lambda numbers: numbers.take(trial.size))


@workload.contestant("aiodata, map", "aiodata")
async def aiodata_map(trial: Trial):
    await aiodata(trial, lambda numbers: numbers.map(lambda number: number + 0))


@workload.contestant("FIFOQueue", "aiodata")
async def fifo_queue(trial: Trial):
    import aiodata as ad

    trial.start()
    queue = ad.queues.FIFOQueue(CAPACITY)
    await relay(trial, queue.enqueue, queue.close, queue)


@workload.contestant("anyio memory stream", "peer")
async def memory_stream(trial: Trial):
    import anyio

    await anyio.sleep(0)  # which imports its backend
    trial.start()
    send, receive = anyio.create_memory_object_stream[int](CAPACITY)
    with receive:
        await relay(trial, send.send, send.close, receive)


@workload.contestant("asyncio.Queue", "reference")
async def asyncio_queue(trial: Trial):
    async def numbers():
        for _ in range(trial.size):
            yield await queue.get()

    trial.start()
    queue = asyncio.Queue(CAPACITY)
    await relay(trial, queue.put, lambda: None, numbers())
