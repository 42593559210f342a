import asyncio
import math
from collections import namedtuple

import anyio
import pytest

from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.queues import FIFOQueue, RandomShuffleQueue
from tests.broker import Broker, Gate, ignore, settle
from tests.virtual_clock import on_virtual_clock, on_virtual_stopwatch

Ends = namedtuple("Ends", "queue put size")


@pytest.fixture(params=["aiodata", "asyncio", "anyio"])
def ends(request):
    send, receive = anyio.create_memory_object_stream(100)
    fifo, plain = FIFOQueue(100), asyncio.Queue(100)
    with send, receive:
        yield {
            "aiodata": Ends(fifo, fifo.enqueue_nowait, fifo.size),
            "asyncio": Ends(plain, plain.put_nowait, plain.qsize),
            "anyio": Ends(receive, send.send_nowait, lambda: send.statistics().current_buffer_used),
        }[request.param]


async def test_a_drain_delivers_the_backlog_and_no_more(ends):
    for x in range(10):
        ends.put(x)
    async with Dataset.from_queue(ends.queue).batch(4, collate=list).open() as stream:
        assert await anext(stream) == [0, 1, 2, 3]
        stream.drain()
        assert await anext(stream) == [4, 5, 6, 7]
        ends.put("late")
        assert [batch async for batch in stream] == [[8, 9]]
    assert ends.size() == 1


@pytest.mark.parametrize("turns", range(6))
async def test_an_element_put_just_before_a_drain_is_delivered(ends, turns):
    gate, stream = Gate(), Dataset.from_queue(ends.queue).open()
    running = asyncio.create_task(stream.for_each(gate))
    for _ in range(2 * turns):
        await asyncio.sleep(0)
    ends.put(1)
    ends.put(2)
    stream.drain()
    await running
    assert gate.passed == [1, 2]


@pytest.fixture
def endless_turn(monkeypatch):
    """The consumer never has to give the loop a turn, however slow the machine is."""
    monkeypatch.setattr("aiodata._core.runtime.consumer.TURN", math.inf)


async def test_a_backlog_is_taken_with_no_turn_of_the_loop(ends, endless_turn):
    for x in range(10):
        ends.put(x)
    async with Dataset.from_queue(ends.queue).open() as stream:
        taken, turned = [await anext(stream)], asyncio.Event()
        asyncio.get_running_loop().call_soon(turned.set)
        taken += [await anext(stream) for _ in range(5)]
        assert (turned.is_set(), ends.size(), stream.stats().stages[0].elements) == (False, 4, 6)
        stream.drain()
        taken.append(await anext(stream))
        ends.put("late")
        assert taken + [x async for x in stream] == list(range(10))
    assert await anext(stream, None) is None
    assert ends.size() == 1


async def test_of_a_backlog_only_what_is_finished_is_done(endless_turn):
    queue, done = asyncio.Queue(), []
    queue.task_done = lambda: done.append(1)
    for x in range(10):
        queue.put_nowait(x)
    async with Dataset.from_queue(queue).open() as stream:
        assert [await anext(stream) for _ in range(6)] == list(range(6))
    assert await anext(stream, None) is None
    assert (len(done), queue.qsize()) == (5, 4)


@on_virtual_clock
async def test_the_queue_is_not_read_ahead(ends):
    for x in range(10):
        ends.put(x)
    async with Dataset.from_queue(ends.queue).open() as stream:
        assert await anext(stream) == 0
        await settle()
    assert ends.size() == 9


@on_virtual_clock
async def test_a_wait_that_timed_out_loses_nothing(ends):
    async with Dataset.from_queue(ends.queue).open() as stream:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 1)
        ends.put(None)
        assert await anext(stream) is None


async def test_a_drain_flushes_a_shuffle_after_a_queue(ends):
    for x in range(10):
        ends.put(x)
    async with Dataset.from_queue(ends.queue).shuffle(4).open() as stream:
        first = await anext(stream)
        stream.drain()
        assert sorted([first] + [x async for x in stream]) == list(range(10))


async def test_a_closed_aiodata_queue_ends_the_dataset():
    queue = FIFOQueue(4)
    reading = asyncio.create_task(Dataset.from_queue(queue).to_list())
    await queue.enqueue_many(list(range(20)))
    queue.close()
    assert await reading == list(range(20))


async def test_a_closed_anyio_stream_ends_the_dataset():
    send, receive = anyio.create_memory_object_stream()
    with receive:
        reading = asyncio.create_task(Dataset.from_queue(receive).to_list())
        with send:
            for x in range(20):
                await send.send(x)
        assert await reading == list(range(20))


async def test_a_drain_delivers_all_of_a_closed_shuffle_queue():
    queue = RandomShuffleQueue(10, min_after_dequeue=5)
    await queue.enqueue_many(list(range(8)))
    stream = Dataset.from_queue(queue).open()
    queue.close()
    stream.drain()
    assert sorted([x async for x in stream]) == list(range(8))


@pytest.mark.parametrize("width", [None, 4])
@on_virtual_clock
async def test_join_returns_when_every_element_is_finished_or_dropped(width):
    queue, gate = asyncio.Queue(), Gate([3, 5])
    for x in range(7):
        queue.put_nowait(x)
    odd = Dataset.from_queue(queue).filter(lambda x: x % 2 and x > 1)
    running = asyncio.create_task(odd.batch(9, max_wait=1, collate=list).for_each(gate, width))
    joining = asyncio.create_task(queue.join())
    await settle()
    assert not joining.done()
    gate.open()
    await settle()
    assert joining.done()
    running.cancel()


async def test_the_element_in_hand_at_a_break_gets_no_task_done():
    queue = asyncio.Queue()
    for x in range(3):
        queue.put_nowait(x)
    async with Dataset.from_queue(queue).open() as stream:
        assert [await anext(stream) for _ in range(3)] == [0, 1, 2]
    queue.task_done()
    with pytest.raises(ValueError, match="too many"):
        queue.task_done()


async def test_a_pipeline_from_a_queue_has_no_state():
    with pytest.raises(StateError, match="from_queue"):
        Dataset.from_queue(FIFOQueue(1)).open().state()


async def test_merge_takes_turns_between_busy_inputs():
    queue = FIFOQueue(100)
    await queue.enqueue_many(["queue"] * 100)
    merged = Dataset.merge(Dataset.from_queue(queue), Dataset.from_source(Broker(["log"] * 100)))
    assert 15 <= (await merged.take(40).to_list()).count("queue") <= 25


async def test_a_silent_input_does_not_hold_up_a_merge():
    broker = Broker(range(5))
    merged = Dataset.merge(Dataset.from_queue(FIFOQueue(1)), Dataset.from_source(broker))
    await merged.take(5).for_each(ignore)
    assert broker.committed == 5


def test_anything_else_is_refused():
    with pytest.raises(InvalidArgumentError, match="from_queue needs"):
        Dataset.from_queue([1, 2])


AFTER = {
    "take": lambda ds: ds.take(90),
    "map": lambda ds: ds.map(abs),
    "both": lambda ds: ds.map(abs).take(90).map(abs),
}


@pytest.mark.parametrize("after", AFTER)
@on_virtual_stopwatch
async def test_a_quick_consumer_leaves_the_rest_in_the_queue(ends, after):
    for x in range(100):
        ends.put(x)
    async with AFTER[after](Dataset.from_queue(ends.queue)).open() as stream:
        taken, turned = [await anext(stream)], asyncio.Event()
        asyncio.get_running_loop().call_soon(turned.set)
        taken += [await anext(stream) for _ in range(59)]
        assert taken == list(range(60)) and not turned.is_set()
        assert {stage.elements for stage in stream.stats().stages} == {60}
    assert ends.size() == 40


@on_virtual_stopwatch
async def test_failures_and_awaitables_in_a_backlog_keep_their_places():
    queue, done, failed = asyncio.Queue(), [], []
    queue.task_done = lambda: done.append(1)
    for x in range(100):
        queue.put_nowait(x)

    def handle(x):
        return asyncio.sleep(1, x) if x % 10 == 7 else x + 0 // (x % 10 - 3)

    handled = Dataset.from_queue(queue).map(abs).map(handle, on_error=lambda x, _: failed.append(x))
    assert [x async for x in handled.take(45)] == [x for x in range(50) if x % 10 != 3]
    assert (failed, len(done), queue.qsize()) == ([3, 13, 23, 33, 43], 50, 50)


@on_virtual_stopwatch
async def test_an_error_in_a_backlog_names_its_element(ends):
    for x in range(100):
        ends.put(x)
    with pytest.raises(ZeroDivisionError) as raised:
        await Dataset.from_queue(ends.queue).map(lambda x: 1 / (x - 50)).for_each(ignore)
    assert "at element 50" in raised.value.__notes__[0] and ends.size() == 49


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda ds: ds.batch(10), 90),
        (lambda ds: ds.prefetch(), 97),
        (lambda ds: ds.map(asyncio.sleep, 2, buffer_size=5), 94),
    ],
)
@on_virtual_stopwatch
async def test_a_stage_takes_no_more_than_it_holds(ends, build, left):
    for x in range(100):
        ends.put(x)
    async with build(Dataset.from_queue(ends.queue)).open() as stream:
        await anext(stream)
        await settle()
    assert ends.size() == left
