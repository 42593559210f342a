"""Random pipelines, stopped at random: no commit passes unfinished work, and all is committed.

Every element is a list of parts, and a part is `(source, message, number)`. A part is finished
when the consumer or `on_error` has returned from it, or when a filter has dropped it.
"""

import asyncio
import random
from contextlib import suppress
from itertools import chain

import pytest

from aiodata import Dataset, Retry
from tests.broker import Broker, settle
from tests.kit import Broken, nothing_left
from tests.virtual_clock import on_virtual_clock


class World:
    """The sources of one pipeline, and what has become of their messages."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.finished = set()
        self.early_commits = []
        self.brokers = [Checked(self, name) for name in range(self.random.choice([1, 1, 2, 3]))]

    async def pause(self):
        if self.random.random() < 0.6:
            await asyncio.sleep(self.random.choice([0, 0.01, 0.1, 1]))

    async def finish(self, parts, error=None):
        await self.pause()
        self.finished.update(parts)

    async def keep(self, parts):
        if self.random.random() < 0.3:
            await self.finish(parts)
            return False
        return True

    async def slow(self, parts):
        await self.pause()
        return parts

    async def unreliable(self, parts):
        if self.random.random() < 0.3:
            raise Broken
        return await self.slow(parts)

    def stage(self, ds):
        pick = self.random.choice
        size, width, wait = pick([1, 2, 5]), pick([2, 4]), pick([0.05, 0.5])

        def batch(**options):
            return ds.batch(size, collate=list, **options).map(lambda rows: list(chain(*rows)))

        def singly(parts):
            return [[part] for part in parts]

        async def trickle(parts):
            for part in parts:
                yield await self.slow([part])

        def inner(parts):
            return Dataset.from_generator(lambda: trickle(parts))

        stages = [
            lambda: ds.filter(self.keep),
            lambda: ds.flat_map(inner),
            lambda: ds.interleave(inner, 1, num_parallel_calls=pick([None, 1])),
            lambda: ds.map(singly).unbatch(),
            lambda: ds.map(self.slow, width),
            lambda: ds.map(self.slow, width, deterministic=False),
            lambda: ds.map(
                self.unreliable,
                pick([None, width]),
                deterministic=pick([True, False]),
                retry=pick([None, Retry(2)]),
                timeout=pick([None, 0.5]),
                on_error=self.finish,
            ),
            lambda: batch(max_wait=wait),
            lambda: batch(max_wait=wait, key=lambda parts: parts[0][1] % 3),
            lambda: batch(max_wait=wait, weight=len, max_weight=4),
            lambda: ds.prefetch(size),
            lambda: ds.throttle(20, burst=size),
        ]
        return pick(stages)()

    def stages(self, ds, most):
        for _ in range(self.random.randint(0, most)):
            ds = self.stage(ds)
        return ds

    def pipeline(self):
        retry = Retry(100)
        branches = [self.stages(Dataset.from_source(b, retry=retry), 2) for b in self.brokers]
        return self.stages(Dataset.merge(*branches) if branches[1:] else branches[0], 3)

    def consume(self, stream):
        return stream.for_each(self.finish, self.random.choice([None, 3]))


class Checked(Broker):
    """Like a real broker, it serves again whatever was not committed."""

    def __init__(self, world, name):
        sizes = world.random.choices([1, 2, 3], k=world.random.randint(0, 15))
        messages = [[(name, i, part) for part in range(size)] for i, size in enumerate(sizes)]
        super().__init__(messages, endless=True)
        self.world = world
        self.furthest = 0

    def read(self, position):
        return super().read(position or self.committed)

    async def before(self, index):
        await self.world.pause()
        if self.world.random.random() < 0.05:
            raise Broken
        self.furthest = index + 1

    async def commit(self, position):
        unfinished = set(chain(*self.messages[:position])) - self.world.finished
        if unfinished or position <= self.committed:
            self.world.early_commits.append((position, self.committed, unfinished))
        await self.world.pause()
        self.commits.append(position)


async def drain_gently(world, stream, delay):
    asyncio.get_running_loop().call_later(delay, stream.drain)
    await world.consume(stream)
    assert [b.committed for b in world.brokers] == [b.furthest for b in world.brokers]


async def drain_in_a_hurry(world, stream, delay):
    asyncio.get_running_loop().call_later(delay, stream.drain, world.random.choice([0, 0.1]))
    await world.consume(stream)


async def cancel(world, stream, delay):
    with suppress(TimeoutError):
        await asyncio.wait_for(world.consume(stream), delay + 0.001)


async def break_out(world, stream, delay):
    asyncio.get_running_loop().call_later(100, stream.drain)
    async with stream:
        async for parts in stream:
            if world.random.random() < 0.2:
                break
            await world.finish(parts)


async def fail(world, stream, delay):
    async def handle(parts):
        await world.finish(await world.unreliable(parts))

    asyncio.get_running_loop().call_later(100, stream.drain)
    with suppress(Broken):
        await stream.for_each(handle, world.random.choice([None, 3]))


@pytest.mark.parametrize("seed", range(200))
@on_virtual_clock
async def test_commits_follow_finished_work(seed):
    world = World(seed)
    dataset = world.pipeline()
    for stop in world.random.sample([drain_gently, drain_in_a_hurry, cancel, break_out, fail], 3):
        async with nothing_left():
            await stop(
                world, dataset.open(), world.random.choice([0, 0.1, 1, world.random.random() * 5])
            )
        assert not world.early_commits, f"{stop.__name__} on {dataset}"
        for broker in world.brokers:
            broker.furthest = broker.committed
            world.finished -= set(chain(*broker.messages[broker.committed :]))

    stream = dataset.open()
    running = asyncio.create_task(world.consume(stream))
    await settle()
    committed = [broker.committed for broker in world.brokers]
    stream.drain()
    await running
    assert not world.early_commits, dataset
    assert committed == [len(broker.messages) for broker in world.brokers], dataset
