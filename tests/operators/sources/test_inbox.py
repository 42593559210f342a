import asyncio

import anyio
import pytest

from aiodata import Dataset, Inbox, InvalidArgumentError, QueueClosedError
from tests.broker import Gate, ignore, settle
from tests.kit import Broken, failing_at, nothing_left
from tests.operators.sources.test_messages import Jobs
from tests.virtual_clock import on_virtual_clock


def submit_all(inbox, elements):
    return [asyncio.create_task(inbox.submit(element)) for element in elements]


def outcomes(tasks):
    """For each submission: "waiting", `None`, or the class of its error."""
    return [(t.exception() and type(t.exception())) if t.done() else "waiting" for t in tasks]


@on_virtual_clock
async def test_submit_returns_once_its_own_element_is_finished_or_filtered_out():
    inbox, gate = Inbox(10), Gate(1)
    async with nothing_left():
        kept = Dataset.from_source(inbox).filter(lambda x: x != 2)
        running = asyncio.create_task(kept.for_each(gate, 4))
        submissions = submit_all(inbox, range(4))
        await settle()
        assert outcomes(submissions) == [None, "waiting", None, None]
        gate.open()
        inbox.close()
        await asyncio.gather(running, *submissions)
    assert gate.passed == [0, 3, 1]


SKIPPING = {
    "on_error": lambda ds, fn: ds.map(fn, on_error=ignore),
    "parallel": lambda ds, fn: ds.map(Gate(), 2).map(as_async(fn), 4, on_error=ignore),
    "ignore_errors": lambda ds, fn: ds.filter(lambda x: fn(x) >= 0).ignore_errors(),
    "inner": lambda ds, fn: ds.flat_map(lambda x: Dataset.range(x, x + 1).map(fn, on_error=ignore)),
    "key": lambda ds, fn: ds.batch(9, max_wait=1, key=fn).ignore_errors(),
}


def as_async(fn):
    async def call(x):
        return fn(x)

    return call


@pytest.mark.parametrize("build", SKIPPING.values(), ids=SKIPPING)
@on_virtual_clock
async def test_submit_raises_the_error_of_its_own_element(build):
    inbox = Inbox(10)
    submissions = submit_all(inbox, range(4))
    running = asyncio.create_task(build(Dataset.from_source(inbox), failing_at(2)).for_each(ignore))
    await settle()
    assert outcomes(submissions) == [None, None, Broken, None]
    running.cancel()


@on_virtual_clock
async def test_a_run_that_fails_fails_every_unfinished_submission():
    inbox = Inbox(2)
    submissions = submit_all(inbox, range(6))
    with pytest.raises(Broken):
        await Dataset.from_source(inbox).for_each(failing_at(1))
    await settle()
    assert outcomes(submissions) == [None, *[QueueClosedError] * 5]


@on_virtual_clock
async def test_a_run_that_ends_without_reading_leaves_nobody_waiting():
    inbox = Inbox(2)
    submissions = submit_all(inbox, range(3))
    await settle()
    async with Dataset.range(1).concatenate(Dataset.from_source(inbox)).open() as stream:
        await anext(stream)
    await settle()
    assert outcomes(submissions) == [QueueClosedError] * 3


@on_virtual_clock
async def test_a_full_inbox_waits_or_refuses_and_a_cancelled_submission_stays_in():
    inbox = Inbox(2)
    submissions = submit_all(inbox, range(4))
    await settle()
    with pytest.raises(asyncio.QueueFull):
        await inbox.submit(9, wait=False)
    assert inbox.size() == 2
    submissions[0].cancel()
    submissions[2].cancel()  # which was not in yet
    assert await Dataset.from_source(inbox).take(3).to_list() == [0, 1, 3]


@on_virtual_clock
async def test_a_drain_finishes_what_was_accepted_and_refuses_the_rest():
    inbox, gate = Inbox(3), Gate(0)
    stream = Dataset.from_source(inbox).open()
    running = asyncio.create_task(stream.for_each(gate))
    submissions = submit_all(inbox, range(6))
    await settle()
    stream.drain()
    gate.open()
    await running
    await settle()
    assert [x for x, outcome in enumerate(outcomes(submissions)) if outcome is None] == gate.passed
    assert gate.passed[:4] == [0, 1, 2, 3]
    with pytest.raises(QueueClosedError):
        await inbox.submit(9)


@on_virtual_clock
async def test_one_stream_fans_out_to_two_stores():
    jobs, inboxes, stores = Jobs(range(6)), [Inbox(4), Inbox(4)], [Gate(), Gate(2)]

    async def to_both(x):
        await asyncio.gather(*(inbox.submit(x) for inbox in inboxes))

    async with asyncio.TaskGroup() as group:
        for inbox, store in zip(inboxes, stores, strict=True):
            group.create_task(Dataset.from_source(inbox).for_each(store, 2))
        stream = Dataset.from_source(jobs).open()
        reading = group.create_task(stream.for_each(to_both, 4))
        await settle()
        assert (len(stores[0].passed), sorted(jobs.acked)) == (6, [0, 1, 3, 4, 5])
        stores[1].open()
        stream.drain()
        await reading
        for inbox in inboxes:
            inbox.close()
    assert sorted(jobs.acked) == sorted(stores[1].passed) == list(range(6))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_senders_may_be_on_another_loop_than_the_run(backend):
    inbox, stored = Inbox(2), []

    def store():
        for batch in Dataset.from_source(inbox).batch(5, max_wait=0, collate=list):
            stored.extend(batch)

    async def send():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.to_thread.run_sync, store)
            for x in range(20):
                await inbox.submit(x)
                assert stored[-1] == x
            inbox.close()

    anyio.run(send, backend=backend)


WAITING = {
    "batch": lambda ds: ds.batch(2),
    "collate": lambda ds: ds.map(abs).batch(2, collate=list),
    "weight": lambda ds: ds.batch(2, weight=abs, max_weight=5),
    "padded_batch": lambda ds: ds.padded_batch(2),
    "window": lambda ds: ds.window(2),
}


@pytest.mark.parametrize("build", WAITING.values(), ids=WAITING)
def test_stages_that_would_wait_for_more_senders_are_refused(build):
    with pytest.raises(InvalidArgumentError, match="max_wait"):
        build(Dataset.from_source(Inbox(1)))


async def test_an_inbox_serves_one_run():
    inbox = Inbox(1)
    inbox.close()
    assert await Dataset.from_source(inbox).to_list() == []
    with pytest.raises(InvalidArgumentError, match="one run"):
        await Dataset.from_source(inbox).to_list()


def in_batches(ds):
    return ds.batch(8, max_wait=0.05, collate=list)


@pytest.mark.parametrize(
    ("between", "is_known"),
    [
        (lambda ds: in_batches(ds).prefetch(1).unbatch(), True),
        (lambda ds: Dataset.zip(ds, Dataset.counter()).map(lambda pair: pair[0]), True),
        (lambda ds: Dataset.sample_from_datasets([ds, Dataset.range(7, 9)]), True),
        (lambda ds: in_batches(ds).map(lambda rows: rows[::-1]).unbatch(), False),
        (lambda ds: in_batches(ds).flat_map(reversed), False),
    ],
)
@on_virtual_clock
async def test_no_sender_gets_the_error_of_another(between, is_known):
    inbox = Inbox(10)
    rows = between(Dataset.from_source(inbox)).map(failing_at(1), on_error=lambda *_: None)
    senders = asyncio.gather(*map(inbox.submit, range(3)), return_exceptions=True)
    service = asyncio.create_task(rows.for_each(ignore))
    answers = await senders
    inbox.close()
    await service
    if is_known:
        assert [type(answer) for answer in answers] == [type(None), Broken, type(None)]
    else:
        assert all("may have come from this one" in str(answer) for answer in answers)
        assert [answer.__cause__ or answer.__context__ for answer in answers] == [None] * 3


def test_pack_would_keep_its_senders_waiting():
    with pytest.raises(InvalidArgumentError, match="senders wait"):
        Dataset.from_source(Inbox(1)).pack(8)
