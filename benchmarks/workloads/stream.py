"""The plainest async pipeline, consumed one element at a time."""

from collections.abc import AsyncIterable, AsyncIterator

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

# The odd numbers up to `size` are left, and their sum is the square of their count.
JOB = Job(size=1_000_000, step=2, digest=lambda tally: tally, checksum=lambda n: (n // 2) ** 2)

workload = Workload(
    "An async generator of numbers, a sync `map` and a `filter` that keeps half, read with a plain "
    "`async for`. The rate counts the generator's elements.",
    [Target("aiodata", ["aiostream"], at_least=1)],
    jobs=[JOB],
)


async def numbers(count: int) -> AsyncIterator[int]:
    for number in range(count):
        yield number


def increment(number: int) -> int:
    return number + 1


def is_odd(number: int) -> bool:
    return number % 2 == 1


async def add_up(trial: Trial, kept: AsyncIterable[int]):
    count = total = 0
    async for number in kept:
        count, total = count + 2, total + number
    trial.add((count, total))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    source = ad.Dataset.from_generator(lambda: numbers(trial.size))
    await add_up(trial, source.map(increment).filter(is_odd))


@workload.contestant("aiostream", "peer")
async def aiostream(trial: Trial):
    from aiostream import pipe, stream

    trial.start()
    kept = stream.iterate(numbers(trial.size)) | pipe.map(increment) | pipe.filter(is_odd)
    async with kept.stream() as opened:
        await add_up(trial, opened)


@workload.contestant("streamable", "peer")
async def streamable(trial: Trial):
    from streamable import stream

    trial.start()
    await add_up(trial, stream(numbers(trial.size)).map(increment).filter(is_odd))


@workload.contestant("async generators", "reference")
async def generators(trial: Trial):
    trial.start()
    mapped = (increment(number) async for number in numbers(trial.size))
    await add_up(trial, (number async for number in mapped if is_odd(number)))
