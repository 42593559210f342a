"""The statistics and the log name what hangs or fails, and say nothing of what is only idle."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import pytest

import aiodata as ad
from aiodata import Dataset
from tests.virtual_clock import on_virtual_stopwatch


class Messages(ad.MessageSource):
    def __init__(self, count):
        self.count = count

    async def read(self, _):
        for number in range(self.count):
            yield number, number
        await asyncio.Future()

    async def ack(self, tokens):
        pass


class HungCommits(Messages):
    async def ack(self, tokens):
        await hang_here()


async def hang_here():
    await asyncio.sleep(1000)


async def hang_on_three(number, *_):
    if number == 3:
        await hang_here()
    return [number]


async def hanging_transform(numbers):
    async for number in numbers:
        yield await hang_on_three(number)


async def nothing(_):
    pass


@asynccontextmanager
async def consuming(stream, consume=lambda stream: stream.for_each(nothing)):
    task = asyncio.create_task(consume(stream))
    try:
        yield stream
    finally:
        stream.drain(timeout=0)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        await stream.aclose()


async def loop_body(stream):
    async for number in stream:
        await hang_on_three(number)


def numbers():
    return Dataset.from_source(Messages(9))


HANGS = {
    "map": lambda: (numbers().map(hang_on_three, name="it"), "it"),
    "parallel map": lambda: (numbers().map(hang_on_three, 4, name="it").prefetch(), "it"),
    "retried map": lambda: (numbers().map(hang_on_three, 2, retry=ad.Retry(2), name="it"), "it"),
    "filter": lambda: (numbers().filter(hang_on_three).batch(9, max_wait=1), "filter"),
    "flat_map": lambda: (numbers().flat_map(hang_on_three), "flat_map"),
    "interleave": lambda: (Dataset.range(9).interleave(hang_on_three, 2, 1, 2), "interleave"),
    "transform": lambda: (Dataset.range(9).transform(hanging_transform), "transform"),
    "on_error": lambda: (numbers().map(lambda n: 1 / (n - 3), on_error=hang_on_three), "map"),
    "commit": lambda: (Dataset.from_source(HungCommits(9)), "commit"),
    "loop body": lambda: (numbers(), "consumer", loop_body),
    "store": lambda: (numbers(), "consumer", lambda stream: stream.for_each(hang_on_three)),
    "stores": lambda: (numbers(), "consumer", lambda stream: stream.for_each(hang_on_three, 4)),
}


def look(stream):
    """What the watchdog's thread does now and then, on the real clock."""
    stream._run._watchdog.look(1000 + asyncio.get_running_loop().time())


@pytest.mark.parametrize("case", HANGS)
@on_virtual_stopwatch
async def test_what_hangs_is_named_and_logged_once_with_its_stack(case, caplog):
    ds, culprit, *consume = HANGS[case]()
    async with consuming(ds.open(stall_warning=500), *consume) as stream:
        for _ in range(3):
            await asyncio.sleep(200)
            assert caplog.messages == []
            look(stream)
        look(stream)
        stats = stream.stats()
    assert stats.bottleneck == culprit
    assert "has been running for 600.0 s" in stats.advice
    ages = {s.name: s.oldest_seconds for s in (*stats.stages, stats.consumer) if s.oldest_seconds}
    assert ages == ({} if culprit == "commit" else {culprit: pytest.approx(600)})
    commits = [source.commit_seconds for source in stats.sources if source.commit_seconds]
    assert commits == ([pytest.approx(600)] if culprit == "commit" else [])
    [message] = caplog.messages
    assert message.startswith(f"the stream is stuck in {culprit}: ")
    assert "in hang_here" in message


@pytest.mark.parametrize(
    "make",
    [
        lambda: numbers().map(nothing, 2).batch(100, max_wait=10_000, collate=list),
        lambda: Dataset.from_queue(asyncio.Queue()).map(nothing),
        lambda: Dataset.range(9).throttle(0.001),
    ],
)
@on_virtual_stopwatch
async def test_waiting_for_input_or_a_timer_is_no_stall(make, caplog):
    async with consuming(make().open(stall_warning=500)) as stream:
        await asyncio.sleep(600)
        look(stream)
        assert "stuck" not in stream.stats().advice
    assert caplog.messages == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: Dataset.from_source(Messages(0), name="it"),
        lambda: Dataset.from_source(Messages(9), name="it").map(lambda n: asyncio.sleep(1), 2),
        lambda: Dataset.from_source(ad.Inbox(1), name="it").map(nothing, 2).batch(9, max_wait=0),
        lambda: Dataset.from_queue(asyncio.Queue(), name="it").prefetch(),
    ],
)
@on_virtual_stopwatch
async def test_an_idle_service_is_said_to_wait_for_input(make):
    async with consuming(make().open()) as stream:
        await asyncio.sleep(600)
        stats = stream.stats()
    assert stats.bottleneck == "it"
    assert stats.advice.startswith("it is waiting for input")


@on_virtual_stopwatch
async def test_a_stall_between_attempts_shows_that_it_is_a_retry(caplog):
    ds = numbers().map(lambda n: 1 / 0, retry=ad.Retry(2, backoff=1000, max_backoff=1000))
    async with consuming(ds.open(stall_warning=500)) as stream:
        await asyncio.sleep(600)
        look(stream)
    assert "retry" in caplog.messages[-1].partition("is stuck in map")[2]


@on_virtual_stopwatch
async def test_a_long_call_is_no_stall_while_others_overtake_it(caplog):
    ds = Dataset.counter().throttle(0.1).map(hang_on_three, 2, deterministic=False)
    async with consuming(ds.open(stall_warning=100)) as stream:
        for _ in range(10):
            await asyncio.sleep(50)
            look(stream)
        assert stream.stats().stages[-1].oldest_seconds == pytest.approx(470)
    assert caplog.messages == []


def look_in_ten_minutes(stream):
    with ThreadPoolExecutor(1) as watchdog:
        watchdog.submit(stream._run._watchdog.look, time.perf_counter() + 600).result()


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"num_parallel_calls": 2}, {"num_parallel_calls": 2, "retry": ad.Retry(2)}],
    ids=["on the loop", "on threads", "retried"],
)
async def test_a_blocking_function_is_logged_with_its_stack(options, caplog):
    def block_here(_):
        look_in_ten_minutes(stream)

    async with Dataset.range(1).map(block_here, name="it", **options).open() as stream:
        await anext(stream)
    [message] = caplog.messages
    assert message.startswith("the stream is stuck in it: ")
    assert "in block_here" in message


def test_the_watchdog_logs_a_step_that_blocks(caplog):
    with Dataset.range(1).open(stall_warning=0.05) as stream:
        for _ in stream:
            wait_until(lambda: "stuck in consumer" in caplog.text)
    assert "in test_the_watchdog_logs_a_step_that_blocks" in caplog.text


async def test_a_sink_that_hangs_is_named(tmp_path, caplog):
    class Row(dict):
        def items(self):
            if threading.current_thread().name == "aiodata-worker":
                look_in_ten_minutes(stream)
            return super().items()

    stream = Dataset.from_iterable([Row(a=1)]).open()
    await stream.write(ad.FileSink(tmp_path, "jsonl"))
    assert "stuck in consumer: a write" in caplog.text


def test_a_function_that_hangs_in_a_worker_is_named_with_its_stack():
    def sleep_here(number):
        time.sleep(100)

    def stacks():
        return {
            c.name: c.activity.stack() for c in stream._run.monitor.running(time.perf_counter())
        }

    ds = Dataset.range(1).map(sleep_here, 2, name="it").distribute(1)
    with ThreadPoolExecutor(1) as pool, ds.open() as stream:
        pool.submit(list, stream)
        wait_until(lambda: "in sleep_here" in stacks().get("it", ""))
        wait_until(lambda: "stuck" in stream.stats().advice)
        assert stream.stats().bottleneck == "it"


@pytest.mark.parametrize("calls", [None, 2])
@on_virtual_stopwatch
async def test_a_stage_that_begins_to_fail_on_everything_is_named(calls):
    async def parse(number):
        if number >= 100:
            raise KeyError("user_id")

    ds = Dataset.from_source(Messages(120)).map(parse, calls, on_error=lambda *_: None, name="it")
    async with consuming(ds.open()) as stream:
        await asyncio.sleep(1)
        stats = stream.stats()
    assert stats.bottleneck == "it"
    assert stats.advice == "it skipped 20 elements in a row, the last for KeyError: 'user_id'"


def test_a_few_failures_are_not_the_bottleneck():
    stream = Dataset.range(100).map(lambda n: 1 / (n % 10 - 9)).ignore_errors().open()
    assert len(list(stream)) == 90
    assert "skipped" not in stream.stats().advice


@on_virtual_stopwatch
async def test_a_source_shows_what_is_read_finished_and_waiting(caplog):
    class Lagging(Messages):
        waiting = 7

        async def lag(self):
            return 7 // self.waiting * 7

    ds = Dataset.from_source(source := Lagging(9), name="jobs")
    async with consuming(ds.open(), lambda stream: stream.for_each(hang_on_three, 4)) as stream:
        await asyncio.sleep(10)
        assert stream.stats().sources == (ad.SourceStats("jobs", read=9, finished=8, lag=7),)
        source.waiting = 0
        await asyncio.sleep(10)
        assert stream.stats().sources[0].lag is None
    assert ["lag() failed" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("seconds", [0, -1, "60"])
def test_a_stall_warning_is_a_positive_number(seconds):
    with pytest.raises(ad.InvalidArgumentError, match="stall_warning"):
        Dataset.range(1).open(stall_warning=seconds)
