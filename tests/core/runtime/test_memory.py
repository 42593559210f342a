"""`memory_limit`, judged by the elements that are alive."""

import asyncio
import tracemalloc
import weakref

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata._core.runtime.memory import MemoryBudget
from aiodata._elements.size import nbytes
from tests.virtual_clock import on_virtual_clock, on_virtual_stopwatch

MB = 1 << 20


class Census:
    """Makes arrays of 1 MiB, and notes the most that were alive at once."""

    def __init__(self):
        self.alive, self.peak, self.made = weakref.WeakValueDictionary(), 0, 0

    def make(self, _=None):
        array = np.empty(MB, np.uint8)
        self.made += 1
        self.alive[id(array)] = array
        self.peak = max(self.peak, len(self.alive))
        return array

    async def fetch(self, _):
        await asyncio.sleep(0.1)
        return self.make()


async def consume(ds, fast, slow, pause=0.002, limit=8 * MB):
    async with ds.open(memory_limit=limit) as stream:
        for count in range(fast + slow):
            await anext(stream)
            if count >= fast:
                await asyncio.sleep(pause)


@on_virtual_clock
async def test_the_limit_holds_from_the_first_element():
    census = Census()
    await consume(Dataset.range(200).map(census.fetch, 64), 0, 20, pause=1)
    assert census.peak <= 8


@on_virtual_clock
async def test_first_calls_that_wait_for_each_other_still_start():
    barrier = asyncio.Barrier(16)

    async def meet(_):
        return await barrier.wait()

    async with Dataset.range(16).map(meet, 16).open(memory_limit=MB) as stream:
        assert sorted([turn async for turn in stream]) == list(range(16))


@pytest.mark.parametrize(
    "build",
    [
        lambda load: Dataset.range(6000).map(load).prefetch(1000),
        lambda load: Dataset.range(6000).map(load, 2),
        lambda load: Dataset.range(6000).map(load, 2, deterministic=False),
        lambda load: Dataset.from_generator(lambda: map(load, range(6000))).prefetch(1000),
    ],
    ids=["inline", "threads", "unordered", "generator"],
)
async def test_the_limit_holds_when_the_size_jumps(build):
    census = Census()
    await consume(build(lambda i: census.make() if i >= 5000 else np.empty(8)), 5000, 30)
    assert census.peak <= 40  # calls are weighed in groups of up to 8


@pytest.mark.parametrize("deterministic", [True, False])
async def test_nothing_is_lost_while_sizes_jump_and_calls_fail(deterministic):
    def load(i):
        if i == 2900:
            raise ad.OutOfRangeError
        return i, np.empty(MB if i // 100 % 7 == 6 else 1 // (i % 97), np.uint8)

    ds = Dataset.range(3000).map(load, 3, deterministic=deterministic).ignore_errors()
    async with ds.open(memory_limit=4 * MB) as stream:
        got = [i async for i, _ in stream if i < 2900]
    expected = [i for i in range(2900) if i % 97 or i // 100 % 7 == 6]
    assert (got if deterministic else sorted(got)) == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda inner: Dataset.range(64).interleave(lambda _: inner, 64, num_parallel_calls=64),
        lambda inner: Dataset.range(64).interleave(
            lambda _: inner, 64, num_parallel_calls=64, deterministic=False
        ),
        lambda inner: Dataset.merge(*[inner] * 64),
    ],
    ids=["interleave", "unordered", "merge"],
)
@on_virtual_stopwatch
async def test_the_limit_holds_across_many_channels(build):
    census = Census()
    async with build(Dataset.range(5).map(census.make)).open(memory_limit=8 * MB) as stream:
        for taken in range(320):
            await anext(stream)
            await asyncio.sleep(1)
            assert census.made - taken <= 12
    assert census.peak <= 12


async def three(make):
    for _ in range(3):
        yield make()


@pytest.mark.parametrize(
    "inner",
    [
        lambda census: Dataset.range(3).map(census.make).map(np.asarray).filter(len),
        lambda census: Dataset.range(3).map(census.fetch).prefetch(0),
        lambda census: Dataset.from_generator(lambda: three(census.make)),
    ],
    ids=["map and filter", "async map", "generator"],
)
@pytest.mark.parametrize("calls", [None, ad.AUTOTUNE])
@on_virtual_stopwatch
async def test_an_open_dataset_keeps_nothing_that_it_has_given(inner, calls):
    census = Census()
    dataset = Dataset.range(32).interleave(lambda _: inner(census), 32, 1, calls)
    await consume(dataset, 0, 96, pause=1, limit=MB)
    assert census.peak <= 5


@on_virtual_clock
async def test_the_openings_of_a_stage_divide_its_share():
    census = Census()
    inner = Dataset.range(40).map(census.fetch, 32)
    await consume(Dataset.range(8).interleave(lambda _: inner, 8), 0, 320, pause=1, limit=32 * MB)
    assert census.peak <= 48


@on_virtual_clock
async def test_under_a_tight_limit_merge_serves_every_input_that_is_not_silent():
    async def silent():
        yield await asyncio.Event().wait()

    busy = [Dataset.counter().map(lambda _, i=i: (i, bytes(MB))) for i in range(8)]
    ds = Dataset.merge(*[Dataset.from_generator(silent)] * 8, *busy).take(40)
    async with ds.open(memory_limit=MB) as stream:
        assert {i async for i, _ in stream} == set(range(8))


async def test_the_limit_holds_for_the_blocks_of_many_files(tmp_path):
    (tmp_path / "a").write_bytes(bytes(4 * MB))
    ds = ad.read_fixed_length_records([tmp_path / "a"] * 32, 4096, num_parallel_reads=32)
    tracemalloc.start()
    try:
        await consume(ds, 200, 20, limit=16 * MB)
        assert tracemalloc.get_traced_memory()[1] <= 16 * MB
    finally:
        tracemalloc.stop()


class Wrapper:
    def __init__(self, data):
        self.data, self.owner = data, self


class Slotted:
    __slots__ = ("__data", "unset")

    def __init__(self, data):
        self.__data = data


@pytest.mark.parametrize("wrap", [Slotted, lambda x: {"a": [Slotted(Slotted(x))]}, Wrapper])
def test_objects_count_by_their_data(wrap):
    assert MB <= nbytes(wrap(bytes(MB))) < 1.01 * MB


def test_a_dataset_that_an_element_refers_to_does_not_count():
    dataset = Slotted(np.empty(64 * MB, np.uint8))
    assert nbytes(Wrapper(dataset)) < MB < nbytes(dataset)


def test_images_and_tensors_count_by_their_data():
    assert nbytes(pytest.importorskip("PIL.Image").new("RGB", (512, 512))) == MB
    assert nbytes(pytest.importorskip("torch").zeros(512, 512)) == MB


@pytest.mark.parametrize(("usable", "limit"), [(400 * MB, 100 * MB), (1 << 40, 2 << 30)])
def test_the_default_follows_the_memory_of_the_process(monkeypatch, usable, limit):
    monkeypatch.setattr("aiodata._core.runtime.memory.usable_memory", lambda: usable)
    assert MemoryBudget(None).limit == limit
