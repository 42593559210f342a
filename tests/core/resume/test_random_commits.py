"""Random pipelines, stopped at random: no commit passes unfinished work, and all is committed.

Every element is a list of parts, and a part is `(source, message, number)`. A part is finished
when the consumer or `on_error` has returned from it, or when a filter has dropped it.
"""

import asyncio
import random
from contextlib import suppress
from itertools import chain

import pytest

from aiodata import Dataset, MessageSource, Retry
from tests.broker import settle
from tests.kit import Broken, nothing_left
from tests.virtual_clock import on_virtual_clock


class World:
    """The sources of one pipeline, and what has become of their messages."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.finished = set()
        self.early_commits = []
        self.draining = False
        self.brokers = [
            self.random.choice([ByPrefix, ByMessage])(self, name)
            for name in range(self.random.choice([1, 1, 2, 3]))
        ]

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
        size, width, wait = pick([1, 2, 5]), pick([2, 4]), pick([0, 0.05, 0.5])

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
            lambda: ds.map(self.slow, width, deterministic=False, key=key),
            lambda: ds.map(
                self.unreliable,
                pick([None, width]),
                deterministic=pick([True, False]),
                retry=pick([None, Retry(2)]),
                timeout=pick([None, 0.5]),
                on_error=self.finish,
            ),
            lambda: batch(max_wait=wait),
            lambda: batch(max_wait=wait, key=key),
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
        pick = self.random.choice
        return stream.for_each(self.finish, pick([None, 3]), key=pick([None, key]))


def key(parts):
    return parts[0][1] % 3


class Checked:
    """Like a real broker, it serves again whatever was not acknowledged."""

    def __init__(self, world, name):
        sizes = world.random.choices([1, 2, 3], k=world.random.randint(0, 15))
        self.messages = [[(name, i, part) for part in range(size)] for i, size in enumerate(sizes)]
        self.world = world
        self.served = set()  # in this run, before any drain
        self.acked = set()

    async def serve(self, indices):
        for index in indices:
            await self.world.pause()
            if self.world.random.random() < 0.05:
                raise Broken
            if not self.world.draining:
                self.served.add(index)
            yield self.messages[index], index + 1
        await asyncio.Future()

    async def acknowledge(self, indices):
        unfinished = {part for i in indices for part in self.messages[i]} - self.world.finished
        if unfinished or not indices or self.acked & set(indices):
            self.world.early_commits.append((indices, self.acked, unfinished))
        await self.world.pause()
        self.acked.update(indices)

    def unacked(self):
        return [index for index in range(len(self.messages)) if index not in self.acked]


class ByPrefix(Checked):
    def read(self, position):
        return self.serve(range(position or len(self.acked), len(self.messages)))

    async def commit(self, position):
        await self.acknowledge(range(len(self.acked), position))


class ByMessage(Checked, MessageSource):
    def read(self, position):
        return self.serve([index for index in self.unacked() if index not in self.served])

    async def ack(self, tokens):
        await self.acknowledge([token - 1 for token in tokens])


async def drain_gently(world, stream, delay):
    def drain():
        world.draining = True
        stream.drain()

    asyncio.get_running_loop().call_later(delay, drain)
    await world.consume(stream)
    world.draining = False
    assert all(broker.served <= broker.acked for broker in world.brokers)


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
            broker.served.clear()
            world.finished -= {part for i in broker.unacked() for part in broker.messages[i]}

    stream = dataset.open()
    running = asyncio.create_task(world.consume(stream))
    await settle()
    unacked = [broker.unacked() for broker in world.brokers]
    stream.drain()
    await running
    assert not world.early_commits, dataset
    assert not any(unacked), dataset
