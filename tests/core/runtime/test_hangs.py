"""What could keep a program from ending: stuck functions, forks, and threads that cannot start."""

import asyncio
import itertools
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

import aiodata as ad
from aiodata import Dataset

STUCK = """
import signal, time, aiodata as ad
signal.signal(signal.SIGINT, signal.default_int_handler)
stream = ad.Dataset.range(3).map(lambda x: (print(flush=True), time.sleep(600))).open()
"""
WAYS_OUT = [
    "with stream: next(stream)",
    "try: next(stream)\nfinally: stream.close()",
    "import trio\nasync def main():\n    async with stream: await anext(stream)\ntrio.run(main)",
]


@pytest.mark.slow
def test_ctrl_c_ends_a_program_whose_function_is_stuck():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    programs = [subprocess.Popen([sys.executable, "-c", STUCK + way], **pipes) for way in WAYS_OUT]
    try:
        for program in programs:
            program.stdout.readline()
            program.send_signal(signal.SIGINT)
        for program in programs:
            assert program.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    finally:
        for program in programs:
            program.kill()
            program.communicate()


def test_ctrl_c_still_waits_for_a_slow_cleanup(monkeypatch):
    monkeypatch.setattr("aiodata._core.runtime.consumer.CLOSE_TIMEOUT", 0.4)
    cleaned = []

    async def generate():
        try:
            yield 0
        finally:
            await asyncio.sleep(1)
            cleaned.append(True)

    with pytest.raises(KeyboardInterrupt), Dataset.from_generator(generate).open() as stream:
        next(stream)
        raise KeyboardInterrupt
    assert cleaned


def test_a_forked_child_cannot_read_the_parents_stream_but_can_end(tmp_path):
    code = """
        import asyncio, os, signal, sys, aiodata as ad

        def refuses(action):
            try:
                action()
            except ad.AiodataError as error:
                return "forked" in str(error)

        async def pull():
            await anext(stream)

        def drop():
            global stream
            del stream
            return True

        ds = ad.Dataset.range(100).map(int, 2).prefetch(on="thread").cache(sys.argv[1])
        stream, unstarted = ds.open(), ad.Dataset.range(3).open()
        next(stream)
        for check in (
            lambda: refuses(lambda: next(stream)) and refuses(lambda: list(stream)),
            lambda: refuses(lambda: asyncio.run(pull())),
            lambda: refuses(lambda: asyncio.run(stream.commit(stream.state()))),
            lambda: not (stream.drain(1) or stream.close() or asyncio.run(stream.aclose())),
            lambda: list(unstarted) == [0, 1, 2],
            drop,
        ):
            if not (child := os.fork()):
                signal.alarm(30)
                sys.exit(not check())
            print(os.waitpid(child, 0)[1], end=" ")
        print(list(stream) == list(range(1, 100)), list(ds) == list(range(100)))
    """
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", textwrap.dedent(code)]
    done = subprocess.run([*command, tmp_path / "cache"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0 0 0 0 0 0 True True\n", "")


def lines(folder):
    (folder / "a.txt").write_text("1\n" * 20)
    return ad.read_text_lines(folder / "a.txt")


NEED_THREADS = {
    "reader and map": lambda folder: lines(folder).map(int, 2).prefetch(),
    "generator": lambda _: Dataset.from_generator(lambda: range(20)).ignore_errors(),
    "skipped errors": lambda _: Dataset.range(20).map(int, 2, timeout=60).ignore_errors(),
    "loop thread": lambda _: Dataset.range(20).map(int, 2).prefetch(on="thread"),
    "interleave": lambda folder: Dataset.from_iterable([lines(folder)] * 2).interleave(
        lambda ds: ds, 2, 1, 2
    ),
}
CONSUMERS = {
    "sync": lambda ds, _: len(list(ds)),
    "async": lambda ds, _: len(asyncio.run(ds.to_list())),
    "write": lambda ds, path: (
        asyncio.run(ds.map(lambda _: b"").write_tfrecord(path))
        and len(list(ad.read_tfrecord(path)))
    ),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("pipeline", NEED_THREADS)
def test_a_thread_that_cannot_start_is_an_error(pipeline, consumer, tmp_path, monkeypatch):
    ds, real_start = NEED_THREADS[pipeline](tmp_path), threading.Thread.start
    expected = len(list(ds))

    def start(thread):
        if next(started) >= allowed:
            raise RuntimeError("can't start new thread")
        real_start(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    for allowed in itertools.count():
        started = itertools.count()
        try:
            assert CONSUMERS[consumer](ds, tmp_path / f"{allowed}.tfrecord") == expected
            break
        except RuntimeError as error:
            assert "can't start new thread" in str(error)
    assert allowed
