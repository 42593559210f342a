import asyncio
import signal

import pytest

from aiodata import Dataset, InvalidArgumentError, Retry
from aiodata.queues import FIFOQueue
from tests.broker import Broker, Gate, ignore, now, settle
from tests.kit import Broken, nothing_left
from tests.virtual_clock import on_virtual_clock

WIDTHS = [None, 4]


async def drained(dataset, handle, width=None, timeout=None):
    """Run until nothing moves, then drain. Returns the stream and how long the drain took."""
    async with nothing_left():
        stream = dataset.open()
        running = asyncio.create_task(stream.for_each(handle, width))
        await settle()
        began = now()
        stream.drain(timeout)
        await running
    return stream, now() - began


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    "options", [{}, {"max_wait": 1e6}, {"max_wait": 1e6, "key": bool}], ids=str
)
@on_virtual_clock
async def test_a_drain_cancels_the_poll_and_commits_the_partial_batch(options, width):
    broker, gate = Broker([1, 2, 3], endless=True), Gate()
    batches = Dataset.from_source(broker).batch(100, collate=list, **options)
    stream, seconds = await drained(batches, gate, width, timeout=5)
    assert (gate.passed, broker.committed, broker.poll_cancelled) == ([[1, 2, 3]], 3, True)
    assert (seconds, stream.drain_timed_out) == (0, False)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("stuck_in", ["map", "for_each"])
@on_virtual_clock
async def test_what_misses_the_deadline_stays_uncommitted(stuck_in, width):
    broker = Broker(range(5), endless=True)
    dataset, handle = Dataset.from_source(broker), Gate(2)
    if stuck_in == "map":
        dataset, handle = dataset.map(handle, 4, deterministic=False), Gate()
    stream, seconds = await drained(dataset, handle, width, timeout=5)
    assert (broker.committed, seconds, stream.drain_timed_out) == (2, 5, True)


@on_virtual_clock
async def test_a_commit_that_hangs_does_not_outlast_the_deadline_for_long():
    class Hanging(Broker):
        async def commit(self, position):
            await asyncio.Future()

    dataset = Dataset.from_source(Hanging(range(3), endless=True))
    stream, seconds = await drained(dataset, ignore, timeout=5)
    assert stream.drain_timed_out
    assert 5 <= seconds <= 15


@on_virtual_clock
async def test_the_earlier_of_two_deadlines_holds():
    stream = Dataset.from_source(Broker([0])).open()
    running = asyncio.create_task(stream.for_each(Gate(0)))
    await asyncio.sleep(1)
    for timeout in (60, 2, 30):
        stream.drain(timeout)
    await running
    assert now() == 3


@on_virtual_clock
async def test_drop_remainder_leaves_the_partial_batch_uncommitted():
    broker, gate = Broker(range(5), endless=True), Gate()
    await drained(Dataset.from_source(broker).batch(3, drop_remainder=True, collate=list), gate)
    assert (gate.passed, broker.committed) == ([[0, 1, 2]], 3)


@on_virtual_clock
async def test_a_drain_cuts_the_backoff_of_a_source_short():
    class Down(Broker):
        async def before(self, index):
            raise Broken

    broker = Down([0])
    retry = Retry(9, backoff=1e6, max_backoff=1e6)
    _, seconds = await drained(Dataset.from_source(broker, retry=retry), ignore)
    assert (seconds, broker.opened_at) == (0, [None])


@on_virtual_clock
async def test_concatenate_does_not_move_on_after_a_drain():
    gate = Gate()
    await drained(
        Dataset.from_source(Broker([7], endless=True)).concatenate(Dataset.range(3)), gate
    )
    assert gate.passed == [7]


async def test_a_drain_lets_the_rest_of_a_message_through():
    broker = Broker([4, 4])
    async with Dataset.from_source(broker).flat_map(Dataset.range).open() as stream:
        assert await anext(stream) == 0
        stream.drain()
        assert [x async for x in stream] == [1, 2, 3]
    assert broker.committed == 1


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_a_drain_stops_every_source_of_a_merge(width):
    first, second = Broker([1, 2], endless=True), Broker([3], endless=True)
    queue, gate = FIFOQueue(4), Gate()
    await queue.enqueue_many([4, 5])
    merged = Dataset.merge(*map(Dataset.from_source, (first, second)), Dataset.from_queue(queue))
    await drained(merged.batch(100, collate=list), gate, width)
    assert [sorted(batch) for batch in gate.passed] == [[1, 2, 3, 4, 5]]
    assert (first.committed, second.committed) == (2, 1)


async def test_a_drain_before_the_start_reads_nothing():
    broker = Broker(range(3))
    stream = Dataset.from_source(broker).open()
    stream.drain(60)
    assert ([x async for x in stream], broker.served, stream.drain_timed_out) == ([], 0, False)


@on_virtual_clock
async def test_a_drain_after_the_end_changes_nothing():
    stream = Dataset.from_source(Broker(range(3))).open()
    await stream.for_each(ignore)
    stream.drain(0)
    await settle()
    assert not stream.drain_timed_out


@pytest.mark.parametrize("caller", ["signal handler", "thread"])
async def test_a_drain_can_be_called_from_outside_the_loop(caller):
    broker = Broker(range(3), endless=True)
    stream = Dataset.from_source(broker).batch(100).open()
    running = asyncio.create_task(stream.for_each(ignore))
    await broker.polling.wait()
    if caller == "thread":
        await asyncio.to_thread(stream.drain, 60)
    else:
        previous = signal.signal(signal.SIGUSR1, lambda *_: stream.drain(60))
        signal.raise_signal(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, previous)
    await running
    assert broker.committed == 3


@pytest.mark.parametrize("timeout", [-1, "5", float("nan")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(InvalidArgumentError):
        Dataset.range(3).open().drain(timeout)
