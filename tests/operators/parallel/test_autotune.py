"""The tuner's policy on a clock of the test's own."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aiodata import AUTOTUNE, Dataset
from aiodata._operators.parallel.tuner import MOST_TASKS, MOST_THREADS, Tuner
from tests.virtual_clock import on_virtual_clock


def simulate(latency, cpu_seconds, cpus=4, loop_share=0):
    """The tuner, and the width that it spends most of the second half of a run at."""
    tuner, now, widths = Tuner(cpus, MOST_THREADS, cpus, lambda: loop_share * now), 0.0, Counter()
    for job in range(40_000):
        seconds = latency(tuner.width)
        now += seconds / tuner.width
        widths[tuner.width] += job >= 20_000
        tuner.record(now, 1, seconds, cpu_seconds)
    return tuner, widths.most_common(1)[0][0]


def test_a_decoder_stays_at_the_core_count():
    assert simulate(lambda width: 0.01 * max(1, width / 4), 0.01)[1] == 4


def test_a_function_that_holds_the_gil_gets_one_thread():
    tuner, width = simulate(lambda width: 0.01 * width, 0.01)
    assert (width, tuner.holds_gil) == (1, True)


@pytest.mark.parametrize("first, second", [(1, 1), (1.5, 1.1), (1.3, 1.3)])
def test_a_decoder_that_gets_few_cores_at_first_keeps_its_threads(first, second):
    tuner, now = Tuner(2, MOST_THREADS, 2, lambda: 0), 0.0
    for job in range(120):
        seconds = 0.01 * tuner.width / (first if job < 10 else second if job < 20 else 2)
        now += seconds / tuner.width
        tuner.record(now, 1, seconds, 0.01)
        assert (tuner.width, tuner.holds_gil) == (2, False)


@pytest.mark.parametrize("holds_gil", [True, False])
async def test_the_advice_names_the_gil_only_while_the_tuner_blames_it(monkeypatch, holds_gil):
    def record(tuner, *_):
        tuner.holds_gil = next(verdicts, holds_gil)

    verdicts = iter([True])
    monkeypatch.setattr(Tuner, "record", record)
    async with Dataset.range(20).map(lambda _: time.sleep(0.01), AUTOTUNE).open() as stream:
        async for _ in stream:
            pass
    assert ("holds the GIL" in stream.stats().advice) == holds_gil


@pytest.mark.parametrize("executor", ["thread", "pool", "process"])
async def test_only_a_map_on_threads_is_told_to_use_processes(monkeypatch, executor):
    monkeypatch.setattr(Tuner, "record", lambda tuner, *_: setattr(tuner, "holds_gil", True))
    with ThreadPoolExecutor(2) as pool:
        chosen = pool if executor == "pool" else executor
        ds = Dataset.from_iterable([0.01] * 20).map(time.sleep, AUTOTUNE, executor=chosen)
        async with ds.open() as stream:
            async for _ in stream:
                pass
    assert ("holds the GIL" in stream.stats().advice) == (executor != "process")


def test_the_gil_is_blamed_only_while_the_calls_compute():
    tuner, now = Tuner(2, MOST_THREADS, 2, lambda: 0), 0.0
    for cpu_seconds, holds_gil in [(0.01, True), (0.0001, False), (0.01, True)]:
        for _ in range(500):  # one call at a time gets on, whether it computes or waits
            now += 0.01
            tuner.record(now, 1, 0.01 * tuner.width, cpu_seconds)
        assert tuner.holds_gil == holds_gil


def test_the_time_between_laps_is_not_measured():
    tuner, now = Tuner(2, MOST_THREADS, 2, lambda: 0), 0.0
    for _ in range(10):
        now += 60
        tuner.restart_round()
        for _ in range(12):
            now += 0.01
            tuner.record(now, 1, 0.01 * tuner.width, 0.01)
    assert (tuner.width, tuner.holds_gil) == (1, True)


@pytest.mark.parametrize(
    "laps", [lambda ds: ds.repeat(40), lambda ds: Dataset.range(40).flat_map(lambda _: ds)]
)
@on_virtual_clock
async def test_tuning_goes_on_across_short_laps(laps):
    server = asyncio.Semaphore(8)

    async def fetch(x):
        async with server:
            await asyncio.sleep(0.05)
        return x

    widths = Counter()
    async with laps(Dataset.range(100).map(fetch, AUTOTUNE, name="fetch")).open() as stream:
        async for x in stream:
            if x == 50:
                widths.update(s.parallelism for s in stream.stats().stages if s.name == "fetch")
    assert widths.most_common(1)[0][0] == 8


def test_a_slow_network_climbs_to_the_ceiling():
    assert simulate(lambda _: 0.05, 0.00001)[1] == MOST_THREADS


def test_it_backs_off_where_more_calls_only_add_latency():
    assert simulate(lambda width: 0.05 * max(1, width / 32), 0.00001)[1] == 32


def test_lanes_that_start_slowly_are_kept():
    before = cold = 0

    def latency(width):
        nonlocal before, cold
        before, cold = width, 2 * width if width > before else cold - 1
        return 0.5 if cold > 0 else 0.05

    assert simulate(latency, 0.00001)[1] == MOST_THREADS


def test_it_stops_climbing_once_the_loop_is_full():
    assert simulate(lambda _: 0.05, 0.00001, loop_share=1)[1] == 64
    assert simulate(lambda _: 0.05, 0.00001, loop_share=0.92)[1] == MOST_THREADS


@pytest.mark.parametrize("cpus", [2, 4, 16])
@pytest.mark.parametrize("calls_per_core", [2, 4, 8, 16])
def test_calls_that_partly_wait_fill_the_cores(cpus, calls_per_core):
    best = cpus * calls_per_core
    _, width = simulate(lambda width: 0.05 * max(1, width / best), 0.05 / calls_per_core, cpus)
    assert width == best


@on_virtual_clock
async def test_tasks_climb_to_hundreds_and_keep_the_order():
    running = peak = 0

    async def fetch(x):
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        await asyncio.sleep(0.05)
        running -= 1
        return x

    assert await Dataset.range(15_000).map(fetch, AUTOTUNE).to_list() == list(range(15_000))
    assert 256 <= peak <= MOST_TASKS


@on_virtual_clock
async def test_calls_that_all_fail_get_no_more_lanes():
    async def refused(_):
        await asyncio.sleep(0.05)
        raise ConnectionError

    async with (
        Dataset.range(2000).map(refused, AUTOTUNE, on_error=lambda *_: None).open() as stream
    ):
        assert await anext(stream, None) is None
    assert stream.stats().stages[-1].parallelism == 8


async def test_cpu_limit_bounds_a_busy_function():
    def spin(_):
        end = time.thread_time() + 0.002
        while time.thread_time() < end:
            pass

    async with Dataset.range(20).map(spin, AUTOTUNE).open(cpu_limit=1) as stream:
        await anext(stream)
        assert stream.stats().stages[-1].parallelism == 1


@pytest.mark.parametrize(
    "tail", [lambda d: d, lambda d: d.prefetch(), lambda d: d.prefetch(500).batch(2).prefetch()]
)
@on_virtual_clock
async def test_a_slow_consumer_stays_within_the_memory_limit(tail):
    made = taken = 0

    async def fetch(_):
        nonlocal made
        made += 1
        await asyncio.sleep(0.1)
        return np.zeros(1 << 20, np.uint8)

    async with tail(Dataset.range(400).map(fetch, AUTOTUNE)).open(memory_limit=32 << 20) as stream:
        async for element in stream:
            taken += element.size >> 20
            await asyncio.sleep(1 if taken % 50 == 0 else 0)
            assert made - taken <= 32
            assert sum(stage.buffered_bytes for stage in stream.stats().stages) <= 32 << 20
