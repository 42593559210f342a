import asyncio
import gc
import signal
import subprocess
import sys
import textwrap
import threading
import weakref
from contextlib import aclosing

import anyio
import numpy as np
import pytest

from aiodata import AUTOTUNE, AiodataError, Dataset, InvalidArgumentError
from aiodata._core.plan.chunk import Chunk, constant
from aiodata._core.runtime.outlet import Outlet
from tests.kit import Broken, failing_at, nothing_left, read
from tests.virtual_clock import on_virtual_clock


class Source:
    """Gives `size` elements, and then waits for ever."""

    def __init__(self, size):
        self.size, self.read, self.closed = size, 0, False

    async def __call__(self):
        try:
            while self.read < self.size:
                self.read += 1
                yield self.read - 1
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            self.closed = True


def busy(source):
    ds = Dataset.from_generator(source).map(lambda x: asyncio.sleep(0, x), 4).map(int, 2)
    return ds.interleave(lambda x: [x], 2, 1, 2).batch(1, max_wait=1).prefetch(4)


@pytest.mark.parametrize("size", [3, 10**9], ids=["buffers empty", "buffers full"])
@pytest.mark.parametrize("leave", ["break", "raise", "cancel", "anyio"])
async def test_leaving_early_closes_everything(leave, size):
    source, arrived = Source(size), asyncio.Event()

    async def consume():
        with anyio.CancelScope() as scope:
            async with busy(source).open() as stream:
                async for _ in stream:
                    arrived.set()
                    if leave == "break":
                        break
                    if leave == "raise":
                        raise Broken
                    if leave == "anyio":
                        scope.cancel()

    async with nothing_left():
        task = asyncio.create_task(consume())
        await arrived.wait()
        if leave == "cancel":
            task.cancel()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        assert source.closed
    assert isinstance(
        outcome, {"raise": Broken, "cancel": asyncio.CancelledError}.get(leave, type(None))
    )


async def test_a_generator_closes_in_the_task_where_it_ran():
    async def generate():
        with anyio.CancelScope():
            while True:
                yield 0

    source = Dataset.from_generator(generate)
    for ds in (
        source,
        source.prefetch(1),
        source.map(int, 2),
        source.batch(1, max_wait=1),
        source.take(3).prefetch(1),
        source.flat_map(lambda x: [x]).prefetch(1),
    ):
        async with ds.open() as stream:
            assert await anext(stream) == 0


async def test_closing_does_not_cancel_a_cleanup_that_is_under_way():
    begun, cleaned = asyncio.Event(), []

    async def generate():
        try:
            while True:
                yield 0
        finally:
            begun.set()
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async with Dataset.from_generator(generate).take(1).prefetch().open() as stream:
        await anext(stream)
        await begun.wait()
    assert cleaned


async def test_a_timeout_around_every_pull_loses_nothing():
    async def slow(x):
        await asyncio.sleep(0.003 if x % 50 == 0 else 0)
        return x

    got, timeouts = [], 0
    async with Dataset.range(1000).map(slow).open() as stream:
        while len(got) < 1000:
            try:
                got.append(await asyncio.wait_for(anext(stream), 0.001))
            except TimeoutError:
                timeouts += 1
    assert got == list(range(1000))
    assert timeouts


async def test_an_error_arrives_as_itself_in_its_place_with_a_note():
    def parse(x):
        return int("x") if x == 5 else x

    line = sys._getframe().f_lineno + 1
    ds = Dataset.range(9).map(parse, 2, name="parse").prefetch().map(int, 3).prefetch(on="thread")
    got = []
    with pytest.raises(ValueError, match="invalid literal") as caught:
        async for x in ds:
            got.append(x)
    assert got == [0, 1, 2, 3, 4]
    assert caught.value.__notes__ == [
        f"raised in aiodata stage 'parse' (built at {__file__}:{line}), at element 5"
    ]
    assert caught.traceback[-1].name == "parse"


async def test_an_error_flushes_no_partial_batch_and_no_shuffle_buffer():
    for ds in (
        Dataset.range(9).map(failing_at(3)).batch(5),
        Dataset.range(9).map(failing_at(3)).shuffle(5),
    ):
        with pytest.raises(Broken):
            await anext(ds.open())


async def test_an_error_while_closing_is_raised():
    async def generate():
        try:
            yield 0
        finally:
            raise Broken

    with pytest.raises(Broken):
        async with Dataset.from_generator(generate).open() as stream:
            await anext(stream)


async def test_a_function_that_awaits_something_cancelled_has_failed():
    async def doomed(_):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    for calls in (None, 2):
        with pytest.raises(RuntimeError, match="cancelled"):
            await Dataset.range(2).map(doomed, calls).to_list()


@pytest.mark.parametrize(
    ("build", "bound"),
    [
        (lambda d: d, 1),
        (lambda d: d.prefetch(5), 1 + 5),
        (lambda d: d.map(asyncio.sleep, 3, buffer_size=7), 1 + 7),
        (lambda d: d.map(asyncio.sleep, 3), 1 + 4 * 3),
        (lambda d: d.batch(10, max_wait=1), 2 * 10),
        (lambda d: Dataset.merge(d), 2),
    ],
)
@on_virtual_clock
async def test_a_stalled_consumer_stops_the_source(build, bound):
    source = Source(10**9)
    async with build(Dataset.from_generator(source)).open() as stream:
        await anext(stream)
        await asyncio.sleep(3600)
        assert source.read == bound


async def test_a_quick_function_with_large_results_runs_only_a_little_ahead():
    megabyte, lanes = np.zeros(1 << 20, np.uint8), 2
    async with Dataset.range(2000).map(lambda _: megabyte, lanes).open() as stream:
        most = max([stream.stats().stages[-1].in_flight async for _ in stream])
    assert most <= lanes * 4 * 16


async def test_an_element_larger_than_the_memory_limit_passes_alone():
    ds = Dataset.range(5).map(lambda _: np.zeros(1 << 20, np.uint8), 4).prefetch(9)
    async with ds.open(memory_limit=100) as stream:
        assert len([x async for x in stream]) == 5


@on_virtual_clock
async def test_a_stuck_element_does_not_idle_the_other_lanes():
    released, finished = asyncio.Event(), []

    async def work(x):
        await (released.wait() if x == 0 else asyncio.sleep(1))
        finished.append(x)
        return x

    async with Dataset.range(100).map(work, 4).open() as stream:
        first = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(3600)
        assert finished == list(range(1, 16))
        released.set()
        assert [await first, *[x async for x in stream]] == list(range(100))


async def test_delivered_elements_are_not_kept_alive():
    ds = (
        Dataset.range(50).map(lambda _: np.ones(1 << 18), 2).interleave(lambda x: [x], 2).shuffle(3)
    )
    async with ds.batch(1, collate=list).unbatch().prefetch(1).open() as stream:
        references = [weakref.ref(await anext(stream)) for _ in range(40)]
        for _ in range(3):  # with no GIL, each frees one level of what other threads made
            gc.collect()
        assert not any(reference() is not None for reference in references[:30])


async def test_sync_iteration_works_under_a_running_loop():
    async with nothing_left():
        ds = Dataset.range(10).map(lambda x: asyncio.sleep(0, x), AUTOTUNE).batch(4)
        assert [batch.tolist() for batch in ds.as_numpy_iterator()] == await read(ds)
        with pytest.raises(Broken), ds.unbatch().map(failing_at(2)).open() as stream:
            list(stream)


def test_threads_share_a_sync_stream():
    got = []
    with Dataset.range(5000).map(int).open() as stream:
        threads = [threading.Thread(target=lambda: got.extend(list(stream))) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(got) == list(range(5000))


async def test_a_stream_on_the_loop_refuses_sync_pulls():
    async with Dataset.range(9).open() as stream:
        await anext(stream)
        with pytest.raises(InvalidArgumentError, match="async for"):
            list(stream)


def test_a_stream_that_outlives_its_loop_does_not_seem_to_end():
    async def pull():
        return await anext(stream)

    stream = Dataset.range(9).open()
    assert asyncio.run(pull()) == 0
    with pytest.raises(AiodataError, match="shut down"):
        asyncio.run(pull())


STAGES = {
    "inline": "D.counter().filter(lambda x: x == 0)",
    "generator": "D.from_generator(lambda: (stall(x) for x in range(9)))",
    "tasks": "D.counter().map(lambda x: asyncio.sleep(x and 600), 2)",
    "threads": "D.counter().map(stall, 2).prefetch()",
    "processes": "D.counter().map(stall, 2, executor='process')",
    "loop thread": "D.counter().map(stall).prefetch(on='thread')",
}
LOOPS = {
    "sync": "for _ in ds: print(flush=True)",
    "async": "async def main():\n    async for _ in ds: print(flush=True)\nasyncio.run(main())",
}


def start(stage, loop):
    head = """
        import asyncio, signal, time, warnings
        from aiodata import Dataset as D
        signal.signal(signal.SIGINT, signal.default_int_handler)
        warnings.filterwarnings("ignore", ".*blocked the event loop")
        def stall(x): time.sleep(x and 600)
    """
    script = f"{textwrap.dedent(head)}ds = {STAGES[stage]}\n{loop}"
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-Werror", "-c", script], stdout=pipe, stderr=pipe, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("stage", STAGES)
def test_ctrl_c_ends_the_program_with_one_traceback(stage, loop):
    with start(stage, LOOPS[loop]) as program:
        program.stdout.readline()
        program.send_signal(signal.SIGINT)
        _, errors = program.communicate(timeout=30)
    assert errors.endswith("KeyboardInterrupt\n")
    assert errors.count("KeyboardInterrupt\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["tasks", "threads", "processes", "loop thread"])
@pytest.mark.parametrize(
    "pull", ["next(stream)", "async def main(): await anext(stream)\nasyncio.run(main())"]
)
def test_exiting_with_a_stream_open_is_quiet(stage, pull):
    with start(stage, f"stream = ds.open()\n{pull}") as program:
        assert program.communicate(timeout=30) == ("", "")
    assert program.returncode == 0


@pytest.mark.parametrize(
    "stage",
    [
        lambda d: d.prefetch(),
        lambda d: d.prefetch(on="thread"),
        lambda d: d.map(np.sum, 2),
        lambda d: d.interleave(lambda x: [x], 2, 1, 2),
        lambda d: d.batch(2, max_wait=60),
        lambda d: Dataset.merge(d),
    ],
)
async def test_a_finished_stage_frees_its_elements_without_the_collector(stage):
    made = []

    def generate():
        for _ in range(3):
            made.append(weakref.ref(element := np.ones(3)))
            yield element

    gc.disable()
    try:
        ds = Dataset.range(20).flat_map(lambda _: stage(Dataset.from_generator(generate)))
        await ds.map(np.sum).to_list()
        assert [element() is None for element in made[:-6]] == [True] * 54
    finally:
        gc.enable()


class Asked:
    """Chunks that can be told what is wanted, as an open stage can."""

    def __init__(self, chunks):
        self.chunks = chunks

    def want(self, count, likely):
        pass

    def __anext__(self):
        return anext(self.chunks)


async def test_a_late_request_from_another_thread_does_not_finish_the_element_in_hand():
    async def chunks():
        for count in (1, 2):
            yield Chunk.at(constant(count), [count])

    outlet = Outlet(0)
    used_up = outlet.current
    async with aclosing(chunks()) as source:
        pumping = asyncio.create_task(outlet.pump(Asked(source), lambda: 1))
        await outlet.filled.until(outlet.ready)
        # The consumer looked at the old chunk just before its thread was switched out.
        fetched, outlet.current = outlet.current, used_up
        assert not outlet.ready()
        outlet.current = fetched
        assert outlet.take() == 1
        await asyncio.sleep(0)
        assert outlet.finished()() == 0
        pumping.cancel()
