"""Many opens, breaks and cancellations at random moments. `STRESS_ROUNDS` makes it longer."""

import asyncio
import gc
import os
import random
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import aiodata as ad
from aiodata._core.processes.pool import POOL
from tests.kit import Broken, failing_at

ROUNDS = int(os.environ.get("STRESS_ROUNDS", 150))


def pipelines(folder):
    def generate():
        yield from range(10**6)

    records = ad.read_tfrecord(str(folder / "records@3"), num_parallel_reads=2).repeat()
    numbers = ad.Dataset.counter()
    return [
        records.shuffle(20).map(len, 2).batch(4).prefetch(),
        records.map_and_batch(lambda _: np.ones(5000), 3).prefetch(on="thread"),
        ad.Dataset.from_generator(generate).batch(5, max_wait=0.001, key=lambda x: x % 2),
        ad.Dataset.merge(numbers.map(lambda x: asyncio.sleep(0, x), 9, False), records),
        numbers.parallel_interleave(lambda _: generate(), 3, sloppy=True).cache(folder / "cache"),
        numbers.map(failing_at(5), ad.AUTOTUNE).prefetch(),
        numbers.map(lambda x: np.full(1 << 16, x), 2, executor="process", buffer_size=4),
    ]


async def use(ds, rng):
    """Take a few elements, and leave in one of four ways."""
    count, way = rng.randrange(9), rng.randrange(4)
    with suppress(Broken, TimeoutError):
        if way == 0:
            async for _ in ds:
                if (count := count - 1) < 0:
                    break
        elif way == 1:
            with ds.open() as stream:
                for _ in range(count):
                    next(stream)
        else:
            async with asyncio.timeout(rng.random() * 0.004), ds.open() as stream:
                async for _ in stream:
                    if way == 2 and (count := count - 1) < 0:
                        stream.drain(0.001)


async def footprint():
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        gc.collect()
        await asyncio.wait(tasks, timeout=0.1)
    gc.collect()
    POOL.retire_idle()
    descriptors = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return {
        "threads": sum(thread.name != "aiodata-pool" for thread in threading.enumerate()),
        "descriptors": len(descriptors),
        "shared memory": sum("memfd:aiodata" in target for target in descriptors),
        "objects": len(gc.get_objects()),
        "resident": int(Path("/proc/self/statm").read_text().split()[1])
        * os.sysconf("SC_PAGESIZE"),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.slow
@pytest.mark.timeout(120 + ROUNDS)
async def test_nothing_grows(tmp_path):
    await ad.Dataset.range(60).map(bytes).write_tfrecord(tmp_path / "records", num_shards=3)
    datasets, rng = pipelines(tmp_path), random.Random(0)
    for ds in datasets * 10:
        await use(ds, rng)
    before = await footprint()
    for _ in range(ROUNDS):
        await use(rng.choice(datasets), rng)
    after = await footprint()
    allowed = {"objects": 500, "resident": 40 << 20}
    for name in before:
        assert after[name] <= before[name] + allowed.get(name, 0), (before, after)
    assert len(list(tmp_path.iterdir())) == 3
