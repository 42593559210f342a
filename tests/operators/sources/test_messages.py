import asyncio

import pytest

from aiodata import Dataset, InvalidArgumentError, MessageSource, Retry, StateError
from tests.broker import Broker, Gate, ignore, now, settle
from tests.kit import Broken, failing_at, nothing_left, through_json
from tests.virtual_clock import on_virtual_clock


class Jobs(MessageSource):
    """Serves what is not acknowledged, then waits. A message is its own token."""

    def __init__(self, messages):
        self.messages, self.acked, self.events = list(messages), [], []

    async def read(self, position):
        assert position is None
        try:
            for message in [m for m in self.messages if m not in self.acked]:
                yield message, message
            await asyncio.Future()
        finally:
            self.events.append("read closed")

    async def ack(self, tokens):
        self.acked += tokens
        self.events.append("ack")

    async def aclose(self):
        self.events.append("aclose")


def unordered(ds, fn):
    return ds.map(fn, 4, deterministic=False)


def twice(x):
    return Dataset.from_iterable([x, x])


def singly(ds):
    return ds.batch(100, max_wait=1, key=abs, collate=list).map(min)


BEFORE = {
    "nothing": lambda ds: ds,
    "filter": lambda ds: ds.filter(lambda x: x % 3),
    "map": lambda ds: ds.map(abs),
    "ordered map": lambda ds: ds.map(Gate(), 3),
    "unordered map": lambda ds: unordered(ds, Gate()),
    "flat_map": lambda ds: ds.flat_map(twice),
    "unbatch": lambda ds: ds.map(lambda x: [x, x]).unbatch(),
    "timed batch": singly,
    "prefetch": lambda ds: ds.prefetch(3).throttle(10),
    "merge": lambda ds: Dataset.merge(ds, Dataset.range(1, 3)),
}


@pytest.mark.parametrize("stuck_in", ["for_each", "map"])
@pytest.mark.parametrize("before", BEFORE.values(), ids=BEFORE)
@on_virtual_clock
async def test_a_stuck_message_holds_back_only_itself(before, stuck_in):
    jobs, gate = Jobs(range(50)), Gate(1)
    dataset = before(Dataset.from_source(jobs))
    stream = (dataset if stuck_in == "for_each" else singly(unordered(dataset, gate))).open()
    running = asyncio.create_task(stream.for_each(gate, 4))
    await settle()
    assert sorted(jobs.acked) == [0, *range(2, 50)]
    gate.open()
    stream.drain()
    await running
    assert sorted(jobs.acked) == list(range(50))


@on_virtual_clock
async def test_a_stuck_batch_holds_back_only_its_own_messages():
    jobs = Jobs(range(9))
    batches = Dataset.from_source(jobs).batch(3, collate=tuple)
    running = asyncio.create_task(batches.for_each(Gate((3, 4, 5)), 2))
    await settle()
    assert sorted(jobs.acked) == [0, 1, 2, 6, 7, 8]
    running.cancel()


@on_virtual_clock
async def test_a_stuck_message_of_a_prefix_source_holds_back_only_that_source():
    first, second = Broker(range(10), endless=True), Broker(range(10, 40), endless=True)
    merged = Dataset.merge(Dataset.from_source(first), Dataset.from_source(second))
    running = asyncio.create_task(unordered(merged, Gate(2)).for_each(ignore))
    await settle()
    assert (first.committed, second.committed) == (2, 30)
    running.cancel()


@pytest.mark.parametrize("ending", ["drain", "error", "cancel"])
@on_virtual_clock
async def test_the_source_is_closed_after_its_last_ack(ending):
    jobs = Jobs(range(5))
    async with nothing_left():
        stream = Dataset.from_source(jobs).batch(3, max_wait=1e6, collate=tuple).open()
        running = asyncio.create_task(stream.for_each(failing_at(ending == "error" and (3, 4))))
        await settle()
        running.cancel() if ending == "cancel" else stream.drain()
        await asyncio.gather(running, return_exceptions=True)
    assert jobs.acked == list(range(5 if ending == "drain" else 3))
    assert jobs.events[-3:] == ["ack", "read closed", "aclose"]


@on_virtual_clock
async def test_a_drain_commits_on_the_connection_that_read_holds():
    class Connected(Broker):
        async def commit(self, position):
            assert not self.poll_cancelled
            self.commits.append(position)

    broker = Connected(range(5), endless=True)
    stream = Dataset.from_source(broker).batch(100, max_wait=60).open()
    asyncio.get_running_loop().call_later(1, stream.drain)
    await stream.for_each(ignore)
    assert (broker.committed, broker.poll_cancelled) == (5, True)


@pytest.mark.parametrize("retry", [None, Retry(3)])
@pytest.mark.parametrize(("kind", "method"), [(Jobs, "ack"), (Broker, "commit")])
@on_virtual_clock
async def test_a_failed_acknowledgement_is_retried_or_fails_the_run(kind, method, retry):
    source, calls = kind([7]), []

    async def unreliable(argument):
        calls.append(argument)
        if len(calls) < 3:
            raise Broken

    setattr(source, method, unreliable)
    running = Dataset.from_source(source, retry=retry).take(1).for_each(ignore)
    [error] = await asyncio.gather(running, return_exceptions=True)
    assert isinstance(error, Broken) == (retry is None)
    assert calls == [[7] if kind is Jobs else 1] * (3 if retry else 1)


@on_virtual_clock
async def test_a_state_holds_no_token_and_acknowledges_only_in_its_own_run():
    jobs = Jobs([object() for _ in range(4)])
    dataset = Dataset.from_source(jobs)
    async with dataset.open(auto_commit=False) as stream:
        states = [through_json(stream.state()) for _ in range(3) if await anext(stream)]
        await stream.commit(states[0])
    assert (jobs.acked, states[2]["exact"]) == (jobs.messages[:1], False)
    with pytest.raises(StateError, match="async with"):
        await stream.commit(states[1])
    async with dataset.open(state=states[2], auto_commit=False) as stream:
        assert await anext(stream) is jobs.messages[1]
        await stream.commit(states[2])
    assert jobs.acked == jobs.messages[:1]


def test_a_source_without_ack_is_refused():
    class Unfinished(MessageSource):
        read = Jobs.read

    with pytest.raises(InvalidArgumentError, match="needs a method ack"):
        Dataset.from_source(Unfinished())


@on_virtual_clock
async def test_for_each_keeps_the_order_of_a_key_through_retries():
    jobs, tried, stored = Jobs(range(12)), set(), []

    async def store(x):
        if x in (0, 4) and x not in tried:
            tried.add(x)
            raise Broken
        stored.append(x)

    await Dataset.from_source(jobs).take(12).for_each(store, 4, key=lambda x: x % 2, retry=Retry(2))
    assert [x for x in stored if x % 2 == 0] == [0, 2, 4, 6, 8, 10]
    assert stored[0] == 1
    assert sorted(jobs.acked) == list(range(12))


@on_virtual_clock
async def test_for_each_alone_retries_and_then_fails_uncommitted():
    jobs, calls = Jobs(range(5)), []

    async def store(x):
        calls.append(x)
        failing_at(2)(x)

    with pytest.raises(Broken):
        await Dataset.from_source(jobs).for_each(store, retry=Retry(3))
    assert (calls, jobs.acked) == ([0, 1, 2, 2, 2], [0, 1])


@on_virtual_clock
async def test_a_batch_with_no_wait_takes_what_is_ready():
    class Paced(Broker):
        async def before(self, index):
            await asyncio.sleep([1, 2, 3, 4, 30][index] - now())

    seen = []

    async def store(batch):
        seen.append((now(), batch))
        await asyncio.sleep(10)

    await Dataset.from_source(Paced(range(5))).batch(9, max_wait=0, collate=list).for_each(store)
    assert seen == [(1, [0]), (11, [1, 2, 3]), (30, [4])]
