"""Kills, full disks, rivals and damage. Nothing that was published is lost or repeated."""

import asyncio
import errno
import itertools
import json
import os
import random
import resource
import shutil
import stat
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata._io.store import Disk
from tests.kit import Broken, failing_at, nothing_left
from tests.sinks.folders import (
    ELEMENTS,
    held_at,
    manifests,
    numbers_in,
    published,
    rows,
    unfinished,
    until,
    write,
)


def shuffled(format="jsonl"):
    """With no seed, so that a restart must also find the one that was drawn."""
    return ad.Dataset.range(7).shuffle(4).map(ELEMENTS[format])


def failing(*bad):
    return ad.Dataset.range(7).map(failing_at(*bad)).map(ELEMENTS["jsonl"])


@pytest.fixture
def interrupted(tmp_path):
    """A folder with the rows 0 to 3, of the 7 of `failing()`."""
    with pytest.raises(Broken):
        write(failing(5), tmp_path, rows_per_file=2)
    assert (numbers_in(tmp_path), unfinished(tmp_path)) == ([0, 1, 2, 3], [])
    return tmp_path


def intercept(patch, before):
    """Call `before(name, *arguments)` ahead of each system call that publishing is made of."""
    for name in ("fsync", "rename", "link", "remove"):

        def call(*arguments, name=name, real=getattr(os, name)):  # noqa: B008
            before(name, *arguments)
            return real(*arguments)

        patch.setattr(os, name, call)


def killed_at_each_step(dataset, folder, copies, format):
    """Copies of the folder as a kill would leave it, before each step of one `write`."""
    made = []

    def copy(*_):
        made.append(shutil.copytree(folder, copies / str(len(made))))

    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, copy)
        write(dataset, folder, format, rows_per_file=3)
    return made


@pytest.mark.parametrize("format", ["parquet", pytest.param("jsonl", marks=pytest.mark.slow)])
def test_a_kill_at_every_step_and_again_while_recovering(tmp_path, format):
    def check(folder, restart):
        seen = {path: Path(path).read_bytes() for path in published(folder)}
        if format == "parquet" and seen:
            assert pq.read_table(folder)["n"].to_pylist() == numbers_in(folder, format)
        result = restart()
        assert sorted(numbers_in(folder, format)) == list(range(7))
        assert {path: Path(path).read_bytes() for path in seen} == seen, "a file was taken back"
        assert unfinished(folder) == []
        return result

    copies = killed_at_each_step(shuffled(format), tmp_path / "out", tmp_path / "once", format)
    assert len(copies) > 20
    for copy in copies:
        twice = tmp_path / f"twice {copy.name}"
        again = check(copy, lambda: killed_at_each_step(shuffled(format), copy, twice, format))  # noqa: B023
        for folder in again[:2] if format == "jsonl" else ():
            check(folder, lambda: write(shuffled(), folder, rows_per_file=3))  # noqa: B023


def test_an_error_at_every_step(tmp_path):
    for step in itertools.count():
        calls, folder = itertools.count(), tmp_path / str(step)

        def fail(*_, step=step, calls=calls):
            if next(calls) == step:
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch:
            intercept(patch, fail)
            try:
                write(rows(4), folder, rows_per_file=3)
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
                assert str(folder) in error.__notes__[0]
        assert numbers_in(write(rows(4), folder, rows_per_file=3)) == [0, 1, 2, 3]
        assert unfinished(folder) == []
    assert step == next(calls), "an error was hidden"


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_a_disk_that_fills_up_within_a_file(tmp_path, format):
    def element(n):
        data = random.Random(n).randbytes(1 << 16 if n > 3 else 1)
        return {"x": data} if format == "parquet" else data

    dataset, limits = ad.Dataset.range(6).map(element), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            write(dataset, tmp_path, format, rows_per_file=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (len(published(tmp_path)), unfinished(tmp_path)) == (2, [])
    paths = write(dataset, tmp_path, format, rows_per_file=2)
    assert list(getattr(ad, f"read_{format}")(paths)) == list(dataset)


def test_each_step_is_synced_before_the_next(tmp_path, monkeypatch):
    steps = []

    def record(name, argument, *_):
        if name == "fsync":
            name = "sync folder" if stat.S_ISDIR(os.fstat(argument).st_mode) else "sync file"
        steps.append(name)

    intercept(monkeypatch, record)
    write(rows(1), tmp_path)
    assert steps[-8:] == [
        *("sync file", "sync folder"),
        *("sync file", "link", "remove", "sync folder"),
        *("rename", "sync folder"),
    ]


def test_a_file_costs_the_same_however_many_there_are(tmp_path, monkeypatch):
    calls = Counter()
    for name in ("walk", "names", "read", "exists"):

        def counted(*arguments, name=name, real=getattr(Disk, name)):  # noqa: B008
            calls[name] += 1
            return real(*arguments)

        monkeypatch.setattr(Disk, name, counted)
    write(rows(60), tmp_path, rows_per_file=1)
    write(rows(60), tmp_path, rows_per_file=1)
    assert calls["walk"] + calls["names"] + calls["read"] < 20 and calls["exists"] < 90
    sizes = [path.stat().st_size for path in manifests(tmp_path)[1:]]
    assert max(sizes) < sizes[0] + 10


KILLED = """
import asyncio, itertools, os, signal, sys
import aiodata as ad

def row(n):
    return {"n": n}

for step in map(int, sys.stdin):
    if not os.fork():
        calls, fsync = itertools.count(), os.fsync
        os.fsync = lambda fd: fsync(fd) if next(calls) != step else signal.raise_signal(9)
        dataset = ad.Dataset.range(200).shuffle(50).map(row, 2, deterministic=False)
        asyncio.run(dataset.write(ad.FileSink(sys.argv[1], "jsonl", rows_per_file=3)))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.slow
def test_sigkill_at_every_step(tmp_path):
    steps = [*range(16), *range(15, -1, -1), -1]
    command = [sys.executable, "-c", KILLED, tmp_path]
    done = subprocess.run(command, input="\n".join(map(str, steps)), capture_output=True, text=True)
    assert done.stdout.split() == ["-9"] * 32 + ["0"], done.stderr
    assert (sorted(numbers_in(tmp_path)), unfinished(tmp_path)) == (list(range(200)), [])


def test_a_finished_writer_reads_nothing(tmp_path):
    paths = write(failing(), tmp_path, rows_per_file=7)
    before, sink = manifests(tmp_path), ad.FileSink(tmp_path, "jsonl")
    assert write(failing(), tmp_path) == paths
    with pytest.raises(ad.StateError, match="other functions"):
        write(failing(0), tmp_path)
    with pytest.raises(ad.StateError, match="another pipeline"):
        write(rows(8), tmp_path)
    assert asyncio.run(failing(0).open(allow=["functions"]).write(sink)) == paths
    assert manifests(tmp_path) == before


def test_limits_may_change_at_a_restart(interrupted):
    assert numbers_in(write(failing(), interrupted, bytes_per_file=1)) == list(range(7))


def test_published_files_may_be_removed(interrupted):
    for path in published(interrupted):
        os.remove(path)
    write(failing(), interrupted)
    assert numbers_in(interrupted) == [4, 5, 6]


def test_another_pipeline_or_format_is_refused(interrupted):
    with pytest.raises(ad.StateError, match="another pipeline"):
        write(rows(8), interrupted)
    with pytest.raises(ad.StateError, match=r"has written \.jsonl files"):
        write(failing(), interrupted, compression="gzip")
    assert numbers_in(write(failing(), interrupted)) == list(range(7))


async def test_a_stream_must_start_where_the_files_end(interrupted):
    sink = ad.FileSink(interrupted, "jsonl")
    ahead = failing().open(state=sink.state())
    await anext(ahead)
    for stream in (failing().open(state=ahead.state()), ahead):
        with pytest.raises(ad.StateError, match=r"where they end|has not begun"):
            await stream.write(sink)
    await failing().open(state=sink.state()).write(sink)
    assert numbers_in(interrupted) == list(range(7))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:50],
        lambda data: b"[]",
        lambda data: bytes(len(data)),
        lambda data: data.replace(b'"files": 2', b'"files": 1'),
    ],
)
def test_a_damaged_manifest_is_refused_with_advice_that_works(interrupted, damage):
    last = manifests(interrupted)[-1]
    last.write_bytes(damage(last.read_bytes()))
    with pytest.raises(ad.DataLossError, match=r"manifest is damaged.*remove it") as raised:
        write(failing(), interrupted)
    os.remove(raised.value.path)
    with pytest.raises(ad.DataLossError, match=r"no manifest .* remove it") as raised:
        write(failing(), interrupted)
    assert numbers_in(interrupted) == [0, 1, 2, 3]
    os.remove(raised.value.path)
    assert numbers_in(write(failing(), interrupted)) == list(range(7))


def test_files_that_have_lost_all_manifests_are_not_written_again(interrupted):
    shutil.rmtree(interrupted / "_aiodata")
    os.remove(published(interrupted)[0])
    with pytest.raises(ad.DataLossError, match="no manifest"):
        write(failing(), interrupted)
    assert numbers_in(interrupted) == [2, 3]


def test_a_newer_manifest_is_not_called_damaged(interrupted):
    manifests(interrupted)[-1].write_text(json.dumps({"format": 3}))
    with pytest.raises(ad.StateError, match="newer than this release"):
        write(failing(), interrupted)


async def test_a_run_that_is_refused_leaves_the_live_one_alone(tmp_path):
    released, sink = asyncio.Event(), ad.FileSink(tmp_path, "jsonl", rows_per_file=2)
    first = asyncio.create_task(held_at(5, released).write(sink))
    await until(lambda: len(published(tmp_path)) == 2 and unfinished(tmp_path))
    with pytest.raises(ad.StateError, match="another pipeline"):
        await rows(3).write(sink)
    others = await rows(3).write(ad.FileSink(tmp_path, "jsonl", writer=1))
    released.set()
    assert (numbers_in(await first), numbers_in(others)) == (list(range(7)), [0, 1, 2])


def test_a_disk_with_no_hard_links_is_locked_instead(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    assert numbers_in(write(rows(3), tmp_path, rows_per_file=2)) == [0, 1, 2]
    store = ad.abc.Store.at(tmp_path)
    assert [store.create("a", data, "a.tmp") for data in (b"1", b"2")] == [True, False]


@pytest.mark.parametrize("scheme", ["", "memory://"])
async def test_the_newer_of_two_runs_wins(tmp_path, scheme):
    folder, released = f"{scheme}{tmp_path}", asyncio.Event()
    sink = ad.FileSink(folder, "jsonl", rows_per_file=2)
    first = asyncio.create_task(held_at(3, released).write(sink))
    async with ad.Dataset.follow_files(folder).open() as paths:
        await anext(paths)
    paths = await held_at(None, released).write(sink)
    released.set()
    with pytest.raises(ad.FencedError, match="in use"):
        await first
    assert numbers_in(paths) == numbers_in(folder) == list(range(7))


def test_a_store_with_no_conditional_write_is_refused(tmp_path, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    pipe_file = MemoryFileSystem.pipe_file
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda *args, mode: pipe_file(*args))
    with pytest.raises(ad.InvalidArgumentError, match="only if it is absent"):
        write(rows(3), f"memory://{tmp_path}")
    monkeypatch.delattr(MemoryFileSystem, "pipe_file")
    with pytest.raises(ad.InvalidArgumentError, match="only if it is absent"):
        write(rows(3), f"memory://{tmp_path}")


def test_a_manifest_whose_answer_was_lost_counts(tmp_path, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    def sent_twice(*args, real=MemoryFileSystem.pipe_file, **options):
        real(*args, **options)
        real(*args, **options)

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", sent_twice)
    assert numbers_in(write(rows(3), f"memory://{tmp_path}", rows_per_file=2)) == [0, 1, 2]


async def test_a_cancel_discards_the_open_file_and_frees_the_name(tmp_path):
    sink = ad.FileSink(tmp_path, "parquet", rows_per_file=3)
    async with nothing_left():
        writing = asyncio.create_task(held_at(5, asyncio.Event()).write(sink))
        await until(lambda: published(tmp_path) and unfinished(tmp_path))
        writing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await writing
    assert (numbers_in(tmp_path, "parquet"), unfinished(tmp_path)) == ([0, 1, 2], [])
    assert numbers_in(await held_at(None, None).write(sink), "parquet") == list(range(7))
