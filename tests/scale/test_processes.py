"""`distribute` on its default workers, which are processes."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata._core.processes.pool import POOL
from tests.kit import nothing_left, read, through_json


@pytest.fixture(scope="module", autouse=True)
def leave_no_processes():
    yield
    POOL.retire_idle()


@pytest.fixture
def files(tmp_path):
    for file in range(6):
        (tmp_path / f"{file}.txt").write_text("".join(f"{50 * file + n}\n" for n in range(50)))
    return str(tmp_path / "*.txt")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_the_same_processes_serve_each_epoch_also_after_an_early_close():
    pids = Dataset.counter().map(lambda _: os.getpid()).distribute(2).take(10)
    async with nothing_left():
        first, second = set(await pids.to_list()), set(await pids.to_list())
    assert first == second and len(first) == 2 and os.getpid() not in first


async def test_large_batches_arrive_whole_and_writable():
    images = Dataset.range(16).map(lambda x: np.full((256, 256), x, np.float32)).batch(4)
    batches = await images.distribute(2).to_list()
    assert [batch.mean(axis=(1, 2)).tolist() for batch in batches[:2]] == [
        [0, 2, 4, 6],
        [1, 3, 5, 7],
    ]
    assert len(batches) == 4 and all(batch.flags.writeable for batch in batches)


@pytest.mark.parametrize("sharding", ["static", "dynamic"])
async def test_a_killed_worker_and_a_restore_lose_and_repeat_nothing(files, tmp_path, sharding):
    def die_once(line):
        if line == "170" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return int(line)

    dataset = ad.read_text_lines(files).shuffle(20).map(die_once).distribute(2, sharding=sharding)
    async with nothing_left(), dataset.open() as stream:
        elements = [await anext(stream) for _ in range(111)]
        state = through_json(stream.state())
        assert sorted(elements + [element async for element in stream]) == list(range(300))
    assert stream.stats().stages[-1].retries == 1
    assert sorted(elements + await read(dataset, state)) == list(range(300))


async def test_a_worker_that_keeps_dying_is_an_error_with_the_stage_and_the_signal():
    dying = Dataset.range(1).map(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(ad.WorkerError, match=r"stage 'distribute'.*SIGKILL"):
        await dying.distribute(1, max_restarts=1).to_list()


async def test_closing_runs_the_cleanup_of_the_source(tmp_path):
    async def generate():
        try:
            yield 0
            await asyncio.Event().wait()
        finally:
            (tmp_path / "closed").touch()

    async with nothing_left(), Dataset.from_generator(generate).distribute(1).open() as stream:
        await anext(stream)
    assert (tmp_path / "closed").exists()


async def test_closing_kills_a_worker_that_is_stuck(tmp_path):
    os.mkfifo(tmp_path / "pid")

    def stick(_):
        (tmp_path / "pid").write_text(str(os.getpid()))
        threading.Event().wait()

    async with Dataset.range(1).map(stick).distribute(1).open() as stream:
        waiting = asyncio.ensure_future(anext(stream, None))
        pid = int(await asyncio.to_thread((tmp_path / "pid").read_text))
    assert await waiting is None and not is_running(pid)


async def test_a_cache_in_files_serves_later_epochs(tmp_path):
    def load(x):
        with open(tmp_path / "calls", "a") as log:
            log.write(f"{x}\n")
        return x

    dataset = Dataset.range(6).map(load).cache(tmp_path / "cache").distribute(2)
    assert await dataset.to_list() == await dataset.to_list() == list(range(6))
    assert set(Counter((tmp_path / "calls").read_text().split()).values()) == {1}


def test_a_script_needs_no_guard_and_may_exit_with_a_stream_open(tmp_path):
    script = """
        import dataclasses, os
        import aiodata as ad

        @dataclasses.dataclass
        class Row:
            pid: int

        stream = iter(ad.Dataset.counter().map(lambda _: Row(os.getpid())).distribute(2))
        rows = [next(stream), next(stream)]
        assert all(type(row) is Row for row in rows)
        print(*(row.pid for row in rows))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    environment = {**os.environ, "PYTHONPATH": str(Path(ad.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-W", "error", tmp_path / "script.py"],
        env=environment,
        capture_output=True,  # which also waits for the workers, since they hold the pipes
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert len(set(done.stdout.split())) == 2
