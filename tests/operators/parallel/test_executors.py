"""`map` on processes and on a user's executor."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, Retry, WorkerError
from aiodata._core.processes.pool import ProcessPool
from tests.kit import Broken, failing_at, read

SCRIPT = """
import aiodata
class Scale:
    factor = 3
def scale(x):
    return x * Scale.factor
print(list(aiodata.Dataset.range(4).map(scale, 2, executor="process")))
"""


def test_a_script_needs_no_main_guard_and_a_notebook_no_file(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    for arguments in ([tmp_path / "script.py"], ["-c", SCRIPT]):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("[0, 3, 6, 9]\n", "")


def test_a_worker_imports_the_public_names_only_when_they_are_used():
    script = """
import sys, aiodata
def use(_):
    before = "aiodata.dataset" in sys.modules
    import aiodata as ad
    exec("from aiodata import *", names := {})
    same = names["Dataset"] is ad.Dataset is ad.dataset.Dataset
    return before, same, hasattr(ad, "absent"), ad.__name__, list(ad.Dataset.range(2))
print(*aiodata.Dataset.range(1).map(use, executor="process"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(False, True, False, 'aiodata', [0, 1])\n", "")


async def test_workers_last_across_epochs():
    ds = Dataset.range(20).map(lambda _: os.getpid(), 1, executor="process")
    first, second = set(await ds.to_list()), set(await ds.to_list())
    assert first == second != {os.getpid()}


async def test_large_arrays_come_back_and_batch():
    ds = Dataset.range(9).map_and_batch(lambda x: np.full((300, 300), x), 4, executor="process")
    batches = await ds.to_list()
    assert np.concatenate(batches)[:, -1, -1].tolist() == list(range(9))
    assert all(batch.flags.writeable for batch in batches)


async def test_an_error_comes_back_as_itself():
    ds = Dataset.range(6).map(failing_at(3), 2, executor="process")
    with pytest.raises(Broken, match="3"):
        await ds.to_list()
    assert await read(ds.ignore_errors()) == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("skips", [False, True])
async def test_a_killed_worker_is_an_error_that_nothing_skips(skips):
    def die(x):
        return os.kill(os.getpid(), signal.SIGKILL) if x == 3 else x

    ds = Dataset.range(9).map(die, 2, executor="process", name="decode")
    with pytest.raises(WorkerError, match=r"(?s)SIGKILL.*stage 'decode'"):
        await (ds.ignore_errors() if skips else ds).to_list()


async def test_what_cannot_be_pickled_is_named():
    def raise_lock(_):
        raise ValueError(threading.Lock())

    for fn in (lambda _: threading.Lock(), raise_lock):
        with pytest.raises(WorkerError, match="lock"):
            await Dataset.range(2).map(fn, executor="process").to_list()


async def test_a_timeout_ends_the_process_and_a_retry_gets_a_new_one(tmp_path):
    def stuck_once(x):
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            time.sleep(600)
        return x

    ds = Dataset.range(3).map(
        stuck_once, 1, executor="process", timeout=1, retry=Retry(5, backoff=0)
    )
    assert await ds.to_list() == [0, 1, 2]


@pytest.mark.parametrize("kind", ["threads", "processes"])
async def test_a_users_executor_stays_open(kind):
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(1, spawn) as pool:
        assert await Dataset.range(-50, 0).map(abs, executor=pool).to_list() == [*range(50, 0, -1)]
        assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize("options", [{}, {"timeout": 60}])
def test_a_pool_that_cannot_start_its_thread_is_an_error_that_nothing_skips(monkeypatch, options):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "aiodata-pool":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr("aiodata._core.processes.worker.POOL", pool := ProcessPool())
    with pytest.raises(WorkerError, match="can't start new thread"):
        list(Dataset.range(3).map(abs, 1, executor="process", **options).ignore_errors())
    assert not any(child.is_alive() for child in pool._children)


def test_a_function_that_cannot_be_pickled_is_not_skipped_under_a_policy():
    lock = threading.Lock()
    ds = Dataset.range(3).map(lambda _: lock.locked(), executor="process", retry=Retry(2))
    with pytest.raises(InvalidArgumentError, match="setup="):
        list(ds.ignore_errors())


async def test_an_awaitable_that_comes_after_its_timeout_is_closed():
    timed_out, made = threading.Event(), []

    def late(_):
        timed_out.wait()
        made.append(asyncio.sleep(0))
        return made[0]

    ds = Dataset.range(1).map(late, timeout=0.001, on_error=lambda *_: timed_out.set())
    assert await ds.to_list() == []
    assert inspect.getcoroutinestate(made[0]) == inspect.CORO_CLOSED


def test_large_batches_are_built_on_threads_that_make_no_calls():
    callers, builders = set(), set()

    class Pixels:
        nbytes = 3 << 20

        def __array__(self, dtype=None, copy=None):
            builders.add(threading.current_thread())
            return np.zeros(1)

    def decode(_):
        callers.add(threading.current_thread())
        return Pixels()

    assert len(list(Dataset.range(40).map(decode, 1, buffer_size=1).batch(2))) == 20
    assert builders and not builders & callers


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("first_large", [2000, 2500, 3000])
async def test_jobs_that_wait_for_memory_survive_a_function_that_turns_async(
    first_large, deterministic
):
    def load(x):
        result = x, bytes(20_000 if x >= first_large else 1)
        return result if x < 3000 else asyncio.sleep(0, result)

    loaded = Dataset.range(6000).map(load, 4, deterministic)
    async with loaded.open(memory_limit=16 << 20) as stream:
        assert sorted([x async for x, _ in stream]) == list(range(6000))
