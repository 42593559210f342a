"""The same programs under `anyio.run`, on asyncio, uvloop and trio."""

import asyncio
import contextvars
import functools
import threading
from contextlib import aclosing

import anyio
import anyio.lowlevel
import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from tests.kit import Broken

BACKENDS = {
    "asyncio": {"backend": "asyncio"},
    "uvloop": {"backend": "asyncio", "backend_options": {"use_uvloop": True}},
    "trio": {"backend": "trio"},
}


@pytest.fixture(params=BACKENDS)
def run(request):
    """Runs an async function, and checks that it leaves no thread behind."""
    before = set(threading.enumerate())
    yield functools.partial(anyio.run, **BACKENDS[request.param])
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


async def echo(x):
    await anyio.lowlevel.checkpoint()
    assert threading.current_thread() is threading.main_thread()
    return x


class Source:
    """Gives `size` elements inside a task group, and then waits for ever."""

    def __init__(self, size):
        self.size, self.committed, self.closed = size, None, False

    async def read(self, position):
        try:
            async with anyio.create_task_group():
                for x in range(position or 0, self.size):
                    try:
                        yield await echo(x), x + 1
                    except GeneratorExit:
                        return
                await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                self.closed = await echo(True)

    async def commit(self, position):
        self.committed = await echo(position)


async def count_to_six():
    for x in range(6):
        yield await echo(x)


async def pass_on(elements):
    async for x in elements:
        yield await echo(x)


async def recover(x, error):
    await echo(x)


SIX = Dataset.range(6)
PIPELINES = {
    "map": SIX.map(echo),
    "parallel": SIX.map(echo, 3).prefetch(),
    "lambda": SIX.map(lambda x: echo(x), 3),
    "threads": SIX.map(int, 2).prefetch(on="thread").map(echo),
    "retry": SIX.map(echo, 2, retry=ad.Retry(2), timeout=60).map(lambda x: echo(x), timeout=60),
    "on_error": Dataset.range(7).map(lambda x: x + 0 // (6 - x), on_error=recover),
    "filter": SIX.filter(lambda x: echo(True)).take_while(lambda x: echo(True)),
    "scan": SIX.scan(0, lambda n, x: echo((n + 1, n))),
    "parallel scan": SIX.scan(0, lambda n, x: echo((n, x)), key=echo, num_parallel_calls=2),
    "windows": SIX.reduce_by_window(
        0, lambda n, x: echo(n + x), window=ad.Tumbling(2), time=int, key=echo, on_late=echo
    ).map(lambda window: window.value),
    "interleave": SIX.interleave(lambda x: echo(Dataset.from_tensors(x).map(echo)), 2, 1, 2),
    "generator": Dataset.from_generator(count_to_six),
    "source": Dataset.from_source(Source(9)).take(6),
    "transform": Dataset.from_generator(count_to_six).transform(pass_on).transform(pass_on),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_async_functions_run_on_the_callers_loop(run, name):
    async def main():
        return [x async for x in PIPELINES[name]]

    assert run(main) == list(range(6))


def test_the_methods_that_run_to_the_end(run, tmp_path):
    async def main():
        ds, seen = SIX.map(echo), []

        async def note(x):
            seen.append(await echo(x))

        assert await ds.to_list() == list(range(6))
        assert await ds.reduce(0, lambda total, x: echo(total + x)) == 15
        assert await ds.skip(5).get_single_element() == 5
        assert (await ds.infer_spec()).shape == ()
        await ds.for_each(note)
        await ds.for_each(note, 3)
        assert sorted(seen) == sorted(2 * list(range(6)))
        paths = await ds.map(bytes).write_tfrecord(tmp_path / "a")
        assert await ad.read_tfrecord(paths).map(len).to_list() == list(range(6))

    run(main)


def test_parallel_calls_overlap_and_see_context_variables(run):
    variable = contextvars.ContextVar("variable")

    async def main():
        everyone = anyio.Event()

        async def meet(x):
            await (echo(everyone.set()) if x == 3 else everyone.wait())
            return variable.get()

        variable.set("set")
        return await Dataset.range(4).map(meet, 4).to_list()

    assert run(main) == ["set"] * 4


def test_a_timeout_cancels_the_call_and_an_error_arrives_as_itself(run):
    async def fail(x):
        raise await echo(Broken())

    async def main():
        with pytest.raises(TimeoutError, match="timeout="):
            await SIX.map(anyio.sleep, 2, timeout=0.01).to_list()
        for ds in (SIX.map(fail), SIX.map(fail, 2).transform(pass_on)):
            with pytest.raises(Broken):
                await ds.to_list()

    run(main)


def test_fresh_arrays_are_not_copied_on_the_way(run):
    made = []

    async def make(x):
        made.append(id(array := np.full(3, await echo(x))))
        return array

    async def generate():
        for x in range(6):
            yield await make(x)

    for ds in (SIX.map(make), SIX.map(make, 3), Dataset.from_generator(generate)):
        made.clear()
        arrays = run(ds.to_list)
        assert [array[0] for array in arrays] == list(range(6))
        assert set(map(id, arrays)) == set(made)


def test_a_cancelled_wait_loses_nothing(run):
    async def main():
        permits, got = anyio.Semaphore(0), []

        async def when_permitted(x):
            await permits.acquire()
            return x

        async with Dataset.range(20).map(when_permitted).open() as stream:
            for count in range(1, 21):
                with anyio.move_on_after(0.001):
                    got.append(await anext(stream))
                permits.release()
                while len(got) < count:
                    with anyio.move_on_after(0.0002):
                        got.append(await anext(stream))
        return got

    assert run(main) == list(range(20))


@pytest.mark.parametrize("consume", ["pull", "for_each", "write"])
def test_cancelling_the_consumer_cancels_the_calls_and_closes_the_source(run, consume, tmp_path):
    source, running = Source(2), set()

    async def main():
        async def hang(x):
            running.add(x)
            try:
                if len(running) == 2:
                    scope.cancel()
                await anyio.sleep_forever()
            finally:
                running.remove(x)

        ds = Dataset.from_source(source)
        with anyio.CancelScope() as scope:
            if consume == "for_each":
                await ds.for_each(hang, 2)
            elif consume == "write":
                await ds.map(hang, 2).write_tfrecord(tmp_path / "a")
            else:
                await ds.map(hang, 2).to_list()
        assert scope.cancelled_caught and source.closed and not running

    run(main)
    assert not source.committed and not list(tmp_path.iterdir())


def test_a_source_is_committed_up_to_what_was_finished(run):
    async def main():
        async with Dataset.from_source(source := Source(9)).prefetch(4).open() as stream:
            assert [await anext(stream) for _ in range(3)] == [0, 1, 2]
        assert (source.committed, source.closed) == (2, True)

        async with Dataset.from_source(source := Source(9)).open(auto_commit=False) as stream:
            await anext(stream)
            await stream.commit(stream.state())
            assert source.committed == 1
            await anext(stream)
        await stream.commit(stream.state())
        assert source.committed == 2

    run(main)


def test_a_drain_delivers_an_element_that_was_yielded_as_it_began(run):
    async def main():
        async def generate():
            yield 0
            stream.drain()
            yield 1
            await anyio.sleep_forever()

        async with Dataset.from_iterable(generate()).batch(5).open() as stream:
            return [batch.tolist() async for batch in stream]

    assert run(main) == [[0, 1]]


@pytest.mark.parametrize("end", ["close", "drain"])
def test_a_transform_that_waits_for_its_input_can_be_stopped(run, end):
    source = Source(1)

    async def generate():
        async with aclosing(source.read(None)) as pairs:
            async for x, _ in pairs:
                yield x

    async def main():
        async with Dataset.from_generator(generate).transform(pass_on).open() as stream:
            assert await anext(stream) == 0
            with anyio.move_on_after(0.01):
                await anext(stream)
            if end == "drain":
                stream.drain()
                assert [x async for x in stream] == []
        assert source.closed

    run(main)


def test_a_drain_that_times_out_cancels_for_each(run):
    async def main():
        async def hang(_):
            stream.drain(0)
            await anyio.sleep_forever()

        await (stream := Dataset.from_source(Source(1)).open()).for_each(hang)
        return stream.drain_timed_out

    assert run(main)


@pytest.mark.parametrize("end", ["close", "drain"])
def test_a_memory_stream_is_read_whole(run, end):
    async def main():
        send, receive = anyio.create_memory_object_stream(2)

        async def produce():
            for x in range(50):
                await send.send(x)
            send.close() if end == "close" else stream.drain()

        with send, receive:
            stream = Dataset.from_queue(receive).open()
            async with anyio.create_task_group() as group, stream:
                group.start_soon(produce)
                got = [x async for x in stream]
        return got

    assert run(main) == list(range(50))


def test_a_stream_left_open_closes_with_the_loop(run):
    async def pull():
        return await anext(stream)

    stream = Dataset.from_source(source := Source(9)).open()
    assert run(pull) == 0
    assert source.closed
    with pytest.raises(ad.AiodataError, match="shut down"):
        run(pull)


def test_tasks_that_share_an_acknowledged_stream_are_refused(run):
    async def main():
        async def pull_too():
            with pytest.raises(ad.InvalidArgumentError, match="share a stream"):
                await anext(stream)

        async with Dataset.from_source(Source(9)).open() as stream:
            await anext(stream)
            async with anyio.create_task_group() as group:
                group.start_soon(pull_too)
            with pytest.raises(ad.InvalidArgumentError, match="async for"):
                list(stream)

    run(main)


def test_sync_iteration_keeps_async_functions_on_its_own_loop(run):
    async def main():
        inner = Dataset.range(2).map(lambda _: anyio.sleep(0))
        assert list(inner) == [None, None]
        return await SIX.map(lambda _: len(list(inner)), 2).to_list()

    assert run(main) == [2] * 6


def test_what_needs_asyncio_says_so_on_trio():
    async def main():
        with pytest.raises(ad.AiodataError, match="on trio"):
            await ad.queues.FIFOQueue(1).dequeue()
        with pytest.raises(ad.AiodataError, match="on trio"):
            await ad.queues.Coordinator().__aenter__()
        with pytest.raises(ad.InvalidArgumentError, match="on trio"):
            await Dataset.from_queue(asyncio.Queue()).to_list()
        with pytest.raises(RuntimeError, match="on trio"):
            await SIX.map(lambda _: asyncio.sleep(1)).to_list()

    anyio.run(main, backend="trio")
