import asyncio
import contextlib
import itertools
import random

import numpy as np
import pytest

from aiodata.errors import InvalidArgumentError, OutOfRangeError, QueueClosedError
from aiodata.queues import Coordinator, FIFOQueue, RandomShuffleQueue, StagingArea
from tests.virtual_clock import on_virtual_clock

both_queues = pytest.mark.parametrize(
    "make_queue", [FIFOQueue, lambda capacity: RandomShuffleQueue(capacity, 0)], ids=["fifo", "rnd"]
)


async def settle():
    """Let every task run until it waits."""
    for _ in range(20):
        await asyncio.sleep(0)


async def waiting(call):
    task = asyncio.create_task(call)
    await settle()
    assert not task.done()
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def rest(queue):
    queue.close()
    return [element async for element in queue]


class Source:
    """Yields its elements, then raises `error` if given. Its cleanup takes several awaits."""

    def __init__(self, elements, error=None):
        self.elements, self.error, self.closed = elements, error, False

    async def __aiter__(self):
        try:
            for element in self.elements:
                yield element
            if self.error:
                raise self.error
        finally:
            await settle()
            self.closed = True


@contextlib.asynccontextmanager
async def leaving_nothing():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() == before
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize(
    "build",
    [
        lambda: FIFOQueue(0),
        lambda: FIFOQueue(1.5),
        lambda: RandomShuffleQueue(4, 4),
        lambda: RandomShuffleQueue(4, -1),
        lambda: RandomShuffleQueue(4, 1, seed="x"),
        lambda: StagingArea(-1),
        lambda: StagingArea(memory_limit=-1),
    ],
)
def test_bad_limits_are_refused(build):
    with pytest.raises(InvalidArgumentError):
        build()


# Queues


async def test_a_full_queue_makes_enqueue_wait():
    queue = FIFOQueue(2)
    await queue.enqueue_many([None, 1])
    third = await waiting(queue.enqueue(2))
    assert queue.size() == 2
    assert await queue.dequeue() is None
    await third
    assert await rest(queue) == [1, 2]


async def test_batches_are_split_and_stacked():
    queue = FIFOQueue(8)
    await queue.enqueue_many({"x": np.eye(3, dtype=np.float32), "y": [b"a", b"b", b"c"]})
    batch = await queue.dequeue_many(2)
    np.testing.assert_array_equal(batch["x"], np.eye(3, dtype=np.float32)[:2], strict=True)
    assert batch["y"].tolist() == [b"a", b"b"]
    assert (await queue.dequeue())["y"] == b"c"


async def test_bad_batches_are_refused():
    queue = FIFOQueue(8)
    for call in (queue.enqueue_many(([1, 2], [3])), queue.dequeue_many(0), queue.dequeue_up_to(-1)):
        with pytest.raises(InvalidArgumentError):
            await call
    assert queue.size() == 0


@pytest.mark.parametrize("build", [lambda: FIFOQueue(3), lambda: RandomShuffleQueue(3, 2)])
async def test_a_batch_may_be_larger_than_the_capacity(build):
    queue = build()
    producer = await waiting(queue.enqueue_many(list(range(20))))
    batch = await queue.dequeue_many(10)
    await settle()
    assert (len(batch), queue.size()) == (10, 3)
    assert sorted([*batch, *await rest(queue)]) == list(range(20))
    await producer


@both_queues
async def test_a_closed_queue_keeps_a_short_batch_for_dequeue_up_to(make_queue):
    queue = make_queue(8)
    await queue.enqueue_many([0, 1, 2])
    many, up_to = await waiting(queue.dequeue_many(4)), await waiting(queue.dequeue_up_to(4))
    queue.close()
    with pytest.raises(OutOfRangeError, match="wanted 4, has 3"):
        await many
    assert sorted(await up_to) == [0, 1, 2]
    for call in (queue.dequeue(), queue.dequeue_up_to(4)):
        with pytest.raises(OutOfRangeError):
            await call


async def test_close_lets_pending_enqueues_finish():
    queue = FIFOQueue(1)
    pending = [await waiting(queue.enqueue_many([0, 1, 2])), await waiting(queue.enqueue(3))]
    queue.close()
    assert queue.is_closed()
    with pytest.raises(QueueClosedError):
        await queue.enqueue(4)
    assert queue.dequeue_nowait() == 0
    with pytest.raises(asyncio.QueueEmpty):
        queue.dequeue_nowait()
    assert (await queue.dequeue_many(3)).tolist() == [1, 2, 3]
    await asyncio.gather(*pending)


async def test_close_can_cancel_pending_enqueues():
    queue = FIFOQueue(1)
    pending = [await waiting(queue.enqueue_many([0, 1])), await waiting(queue.enqueue(2))]
    queue.close(cancel_pending_enqueues=True)
    assert await rest(queue) == [0]
    for task in pending:
        with pytest.raises(QueueClosedError):
            await task


async def test_the_end_comes_when_the_last_pending_enqueue_is_cancelled():
    queue = FIFOQueue(1)
    pending = await waiting(queue.enqueue_many([0, 1]))
    pending.cancel()
    assert await rest(queue) == [0]


async def test_nowait_calls_raise_instead_of_waiting():
    queue = FIFOQueue(1)
    with pytest.raises(asyncio.QueueEmpty):
        queue.dequeue_nowait()
    queue.enqueue_nowait("a")
    with pytest.raises(asyncio.QueueFull):
        queue.enqueue_nowait("b")
    queue.close()
    with pytest.raises(QueueClosedError):
        queue.enqueue_nowait("b")
    assert queue.dequeue_nowait() == "a"
    with pytest.raises(OutOfRangeError):
        queue.dequeue_nowait()


async def test_dequeues_are_served_in_order():
    queue = FIFOQueue(8)
    first, second = await waiting(queue.dequeue_many(3)), await waiting(queue.dequeue())
    await queue.enqueue_many([0, 1])
    with pytest.raises(asyncio.QueueEmpty):
        queue.dequeue_nowait()
    await queue.enqueue_many([2, 3, 4])
    assert await queue.dequeue() == 4
    assert ((await first).tolist(), await second) == ([0, 1, 2], 3)


async def test_enqueues_are_served_in_order():
    queue = FIFOQueue(1)
    pending = [await waiting(queue.enqueue_many([0, 1, 2])), await waiting(queue.enqueue(3))]
    assert queue.dequeue_nowait() == 0
    with pytest.raises(asyncio.QueueFull):
        queue.enqueue_nowait(4)
    assert await rest(queue) == [1, 2, 3]
    await asyncio.gather(*pending)


async def test_a_cancelled_dequeue_many_loses_nothing():
    queue = FIFOQueue(2)
    many = await waiting(queue.dequeue_many(5))
    await queue.enqueue_many([0, 1, 2, 3])
    behind = await waiting(queue.dequeue())
    await cancel(many)
    assert [await behind, *await rest(queue)] == [0, 1, 2, 3]


async def test_a_call_cancelled_just_after_its_wake_up_passes_its_turn_on():
    queue = FIFOQueue(1)
    first, second = await waiting(queue.dequeue()), await waiting(queue.dequeue())
    queue.enqueue_nowait("a")
    await cancel(first)
    assert await second == "a"

    queue.enqueue_nowait("b")
    first, second = await waiting(queue.enqueue("c")), await waiting(queue.enqueue("d"))
    queue.dequeue_nowait()
    await cancel(first)
    await second
    assert await rest(queue) == ["d"]


@both_queues
async def test_a_failed_collation_loses_nothing(make_queue):
    queue = make_queue(4)
    await queue.enqueue_many([[0], [1], [2, 2]])
    with pytest.raises(InvalidArgumentError, match="shapes"):
        await queue.dequeue_many(3)
    left = await rest(queue)
    assert (left if make_queue is FIFOQueue else sorted(left)) == [[0], [1], [2, 2]]


@pytest.mark.parametrize("build", [lambda: FIFOQueue(4), lambda: RandomShuffleQueue(4, 2)])
@on_virtual_clock
async def test_each_element_arrives_once_under_a_storm_of_timeouts(build):
    queue, rng, received = build(), random.Random(0), []

    async def produce(elements):
        for element in elements:
            await asyncio.sleep(rng.randint(0, 2))
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(rng.randint(0, 2)):
                        await queue.enqueue(element)
                    break

    async def consume():
        with contextlib.suppress(OutOfRangeError):
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(rng.randint(0, 2)):
                        received.extend(await queue.dequeue_up_to(rng.randint(1, 7)))
                await asyncio.sleep(rng.randint(0, 4))

    consumers = asyncio.gather(*(consume() for _ in range(3)))
    await asyncio.gather(*(produce(range(i, 1000, 4)) for i in range(4)))
    queue.close()
    await consumers
    assert sorted(received) == list(range(1000))


async def test_a_shuffle_queue_keeps_elements_back_until_it_is_closed():
    queue = RandomShuffleQueue(10, min_after_dequeue=3)
    await queue.enqueue_many(list(range(5)))
    batch = await queue.dequeue_many(2)
    with pytest.raises(asyncio.QueueEmpty):
        queue.dequeue_nowait()
    held = await waiting(queue.dequeue())
    assert sorted([*batch, *await rest(queue), await held]) == list(range(5))


async def test_a_seed_fixes_the_shuffle():
    async def order(seed):
        queue = RandomShuffleQueue(50, 10, seed)
        await queue.enqueue_many(list(range(50)))
        return await rest(queue)

    assert await order(0) == await order(np.int64(0)) != await order(1)
    assert await order(None) != await order(None)


# StagingArea


async def test_get_and_peek_wait_for_data():
    area = StagingArea()
    peek, get = await waiting(area.peek(1)), await waiting(area.get())
    await area.put("a")
    assert await get == "a"
    await area.put("b")
    await area.put("c")
    assert (await peek, area.size(), await area.get()) == ("c", 2, "b")


@pytest.mark.parametrize("limit", [{"capacity": 2}, {"memory_limit": 250}])
async def test_put_waits_at_a_limit_until_get_or_clear(limit):
    area, item = StagingArea(**limit), np.zeros(100, np.uint8)
    await area.put(item)
    await area.put(item)
    put = await waiting(area.put(item))
    await area.get()
    await put
    put = await waiting(area.put(item))
    area.clear()
    await put
    assert area.size() == 1


async def test_small_items_do_not_overtake_a_large_one():
    area = StagingArea(memory_limit=10)
    await area.put(bytes(5))
    puts = [await waiting(area.put(bytes(size))) for size in (10, 1)]
    assert [len(await area.get()) for _ in range(3)] == [5, 10, 1]
    await asyncio.gather(*puts)


async def test_calls_that_could_never_finish_are_errors():
    with pytest.raises(InvalidArgumentError, match=r"11 bytes.*limit of 10"):
        await StagingArea(memory_limit=10).put(bytes(11))
    with pytest.raises(InvalidArgumentError, match="capacity of 2"):
        await StagingArea(capacity=2).peek(2)


# Coordinator


async def test_the_end_of_the_input_ends_the_block_quietly():
    queue, seen = FIFOQueue(2), []
    sources = [Source(range(5)), Source(range(5, 6)), Source(range(6, 30))]
    async with leaving_nothing(), Coordinator() as coord:
        coord.feed(queue, *sources[:2])
        coord.feed(queue, sources[2])
        while not coord.should_stop():
            seen.append(await queue.dequeue())
    assert sorted(seen) == list(range(30))
    assert all(source.closed for source in sources)


async def test_queues_can_be_chained():
    rows, batches, out = FIFOQueue(2), FIFOQueue(2), FIFOQueue(2)

    async def batcher():
        while True:
            yield (await rows.dequeue_up_to(3)).tolist()

    async with leaving_nothing(), Coordinator() as coord:
        coord.feed(rows, Source(range(5)))
        coord.feed(batches, batcher())
        coord.feed(out, batches)
        assert [batch async for batch in out] == [[0, 1, 2], [3, 4]]


async def test_an_error_in_the_block_comes_out_as_itself():
    queues = [FIFOQueue(2), RandomShuffleQueue(4, 2)]
    sources = [Source(itertools.count()), Source(itertools.count())]
    async with leaving_nothing():
        with pytest.raises(KeyError, match="step 3"):
            async with Coordinator() as coord:
                for queue, source in zip(queues, sources, strict=True):
                    coord.feed(queue, source)
                for step in itertools.count():
                    await asyncio.gather(*(queue.dequeue() for queue in queues))
                    if step == 3:
                        raise KeyError("step 3")
    assert all(source.closed for source in sources)
    assert all(queue.is_closed() for queue in queues)


@pytest.mark.parametrize("waits_on_the_queue", [True, False])
async def test_a_producers_error_interrupts_the_block(waits_on_the_queue):
    queue, error, healthy = FIFOQueue(9), ValueError("bad"), Source(itertools.count())
    async with leaving_nothing():
        with pytest.raises(ValueError) as caught:
            async with Coordinator() as coord:
                coord.feed(queue, Source(range(3), error))
                coord.feed(FIFOQueue(1), healthy)
                await (queue.dequeue_up_to(9) if waits_on_the_queue else asyncio.Event().wait())
                pytest.fail("the block went on")
    assert caught.value is error and error.__context__ is None
    assert coord.should_stop() and healthy.closed


async def test_a_consumer_outside_the_block_gets_the_error_after_the_elements():
    queue, seen = FIFOQueue(9), []

    async def consume():
        async for element in queue:
            seen.append(element)

    consumer = await waiting(consume())
    with pytest.raises(ValueError, match="bad"):
        async with Coordinator() as coord:
            coord.feed(queue, Source(range(3), ValueError("bad")))
            await asyncio.Event().wait()
    with pytest.raises(ValueError, match="bad"):
        await consumer
    assert seen == [0, 1, 2]


@pytest.mark.parametrize(("block_error", "expected"), [(None, OSError), (KeyError, KeyError)])
async def test_an_error_in_cleanup_is_raised_unless_another_came_first(block_error, expected):
    async def source():
        try:
            while True:
                yield 0
        finally:
            raise OSError

    async with leaving_nothing():
        with pytest.raises(expected):
            async with Coordinator() as coord:
                coord.feed(queue := FIFOQueue(1), source())
                await queue.dequeue()
                if block_error:
                    raise block_error


async def test_a_cancellation_inside_a_dataset_is_not_an_end_of_input():
    with pytest.raises(RuntimeError, match="cancelled"):
        async with Coordinator() as coord:
            coord.feed(queue := FIFOQueue(1), Source([], asyncio.CancelledError()))
            await queue.dequeue()


async def test_request_stop_leaves_the_backlog_to_the_block():
    queue, late, source = FIFOQueue(3), FIFOQueue(3), Source(itertools.count())
    async with leaving_nothing(), Coordinator() as coord:
        coord.feed(queue, source)
        await settle()
        assert not coord.should_stop()
        coord.request_stop()
        coord.feed(late, Source(itertools.count()))
        assert coord.should_stop() and late.is_closed()
        assert [element async for element in queue] == [0, 1, 2]
    assert source.closed


async def test_closing_a_queue_ends_its_producers_quietly():
    queue, source = FIFOQueue(1), Source(itertools.count())
    async with leaving_nothing(), Coordinator() as coord:
        coord.feed(queue, source)
        await settle()
        assert await rest(queue) == [0, 1]
        assert not coord.should_stop()
    assert source.closed


async def test_a_block_that_ends_before_its_producers_start_closes_their_queue():
    async with leaving_nothing(), Coordinator() as coord:
        coord.feed(queue := FIFOQueue(1), Source(itertools.count()))
    assert queue.is_closed()


@pytest.mark.parametrize("block_seconds", [0.5, 9], ids=["in the exit", "in the block"])
@on_virtual_clock
async def test_a_timeout_passes_through_after_the_cleanup(block_seconds):
    cleaned = asyncio.Event()

    async def source():
        try:
            while True:
                yield 0
        finally:
            await asyncio.sleep(5)
            cleaned.set()

    async with leaving_nothing():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1), Coordinator() as coord:
                coord.feed(FIFOQueue(1), source())
                await asyncio.sleep(block_seconds)
    assert cleaned.is_set()


async def test_misuse_of_a_coordinator_is_reported():
    queue, coord = FIFOQueue(1), Coordinator()
    with pytest.raises(RuntimeError, match="inside"):
        coord.feed(queue, Source([]))
    async with coord:
        for args in [(queue,), (queue, [1, 2]), (asyncio.Queue(), Source([]))]:
            with pytest.raises(InvalidArgumentError):
                coord.feed(*args)
        queue.close()
        with pytest.raises(QueueClosedError):
            coord.feed(queue, Source([]))
    with pytest.raises(RuntimeError, match="only once"):
        await coord.__aenter__()
