"""`map(setup=)`, and functions that load something once by themselves."""

import asyncio
import functools
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, Retry
from aiodata._core.processes.pool import POOL
from tests.broker import ignore
from tests.kit import Broken


def new_worker(index):
    return index, os.getpid(), os.urandom(8)


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("retry", [None, Retry(2)])
def test_setup_runs_once_in_each_worker_and_lasts_across_epochs(executor, retry):
    ds = Dataset.range(40).enumerate()
    ds = ds.map(lambda w, i, x: (w, i + x), 2, executor=executor, setup=new_worker, retry=retry)
    results = list(ds) + list(ds) + list(ds.repeat(2))
    assert [x for _, x in results] == list(range(0, 80, 2)) * 4
    workers = {worker for worker, _ in results}
    assert sorted(index for index, _, _ in workers) in ([0], [1], [0, 1])
    assert {pid == os.getpid() for _, pid, _ in workers} == {executor == "thread"}


def test_an_epoch_that_is_cut_short_keeps_its_workers():
    made = []
    ds = Dataset.counter().map(lambda _, x: threading.Event().wait(0.002), 2, setup=made.append)
    for _ in range(5):
        next(iter(ds))
    assert sorted(made) in ([0], [0, 1])


def test_each_epoch_sends_the_function_anew_and_a_dropped_dataset_frees_its_processes():
    factor = [1]
    ds = Dataset.range(3).map(lambda n, x: n + factor[0] * x, 1, executor="process", setup=int)
    assert list(ds) == [0, 1, 2]
    factor[0] = 2
    assert list(ds) == [0, 2, 4]
    idle = len(POOL._idle_since)
    del ds
    gc.collect()
    assert len(POOL._idle_since) > idle


@pytest.mark.parametrize("size", [3, 1 << 16])
def test_a_worker_may_fill_a_buffer_of_its_own(size):
    def fill(buffer, x):
        buffer[:] = x
        return buffer

    ds = Dataset.range(200).map(fill, 3, setup=lambda _: np.zeros(size), retry=Retry(2))
    assert [x[-1] for x in list(ds)] == list(range(200))


@pytest.mark.parametrize("width", [None, 3])
def test_tasks_share_one_result_which_an_async_setup_makes_on_each_loop(width):
    async def connect(index):
        return index, asyncio.get_running_loop(), object()

    async def call(session, x):
        assert session[:2] == (0, asyncio.get_running_loop())
        return session[2]

    ds = Dataset.range(5).map(call, width, setup=connect).repeat(2)
    assert [len(set(ds)), len({*ds, *ds})] == [1, 2]


async def test_openings_that_start_together_share_one_async_setup():
    async def connect(_):
        return await asyncio.sleep(0, object())

    async def call(session, _):
        return session

    inner = Dataset.range(3).map(call, 2, setup=connect)
    assert len(set(await Dataset.range(4).interleave(lambda _: inner, 4, 1, 4).to_list())) == 1


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_the_partitions_of_a_rank_share_its_workers(executor):
    ds = Dataset.range(40).map(lambda w, x: (w, x), 2, executor=executor, setup=new_worker)
    results = list(ds.data_parallel(1, 0, num_partitions=4))
    assert [x for _, x in results] == list(range(40))
    assert len({worker for worker, _ in results}) <= 2


def test_random_map_passes_the_result_first():
    ds = Dataset.range(3).random_map(lambda n, x, rng: n + x + rng.integers(1), setup=lambda _: 5)
    assert list(ds) == [5, 6, 7]


@pytest.mark.parametrize("options", [{}, {"retry": Retry(2)}, {"executor": "process"}])
def test_a_failing_setup_is_never_skipped(options):
    def broken(index):
        raise Broken(index)

    with pytest.raises(Broken):
        list(Dataset.range(3).map(max, setup=broken, on_error=ignore, **options).ignore_errors())
    with pytest.raises(RuntimeError, match="setup failed"):
        list(Dataset.range(3).map(max, setup=lambda _: next(iter(())), **options))


def test_a_worker_that_times_out_is_replaced():
    made, release = [], threading.Event()

    def call(_, x):
        return release.wait(30) if len(made) == 1 else release.set() or x

    ds = Dataset.range(2).map(call, setup=made.append, timeout=0.05, retry=Retry(99, backoff=0))
    assert list(ds) == [0, 1]
    assert len(made) > 1 and set(made) == {0}


def test_what_setup_cannot_serve_is_refused():
    async def connect(_):
        pass

    with pytest.raises(InvalidArgumentError, match="async setup"):
        Dataset.range(3).map(max, setup=connect)
    with pytest.raises(InvalidArgumentError, match="initializer"):
        Dataset.range(3).map(max, executor=ThreadPoolExecutor(), setup=int)
    with pytest.raises(InvalidArgumentError, match="async def"):
        list(Dataset.range(3).map(lambda _, x: connect(x), setup=int))


SCRIPT = """
import functools, aiodata
@functools.cache
def weight(n):
    return 2 if n == 0 else weight(n - 1)
print(list(aiodata.Dataset.range(3).map(lambda x: weight(2) * x, 1, executor="process")))
"""


def test_a_cached_loader_runs_in_processes():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "[0, 2, 4]\n"
    load = functools.lru_cache(1)(lambda: os.urandom(8))
    assert len(set(Dataset.range(9).map(lambda _: load(), 1, executor="process"))) == 1
