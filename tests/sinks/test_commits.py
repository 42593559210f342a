"""A sink of messages: when they are acknowledged, and what a drain publishes."""

import asyncio

import pytest

import aiodata as ad
from tests.broker import Broker, Gate
from tests.kit import Broken, failing_at, nothing_left
from tests.sinks.folders import ELEMENTS, manifests, numbers_in, published, unfinished, until

NEVER = 3600


def events(broker):
    return ad.Dataset.from_source(broker).map(ELEMENTS["jsonl"])


async def test_an_acknowledged_source_needs_max_wait(tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match="needs max_wait"):
        await events(Broker([1])).write(ad.FileSink(tmp_path, "jsonl", rows_per_file=1))


async def test_messages_are_committed_once_published_and_a_drain_publishes(tmp_path):
    class Checking(Broker):
        async def commit(self, position):
            assert sum(len(open_lines(path)) for path in published(tmp_path)) >= position
            await super().commit(position)

    def open_lines(path):
        with open(path) as lines:
            return list(lines)

    broker = Checking(range(7), endless=True)
    sink = ad.FileSink(tmp_path, "jsonl", rows_per_file=3, max_wait=NEVER)
    async with nothing_left():
        stream = events(broker).open(state=sink.state())
        writing = asyncio.create_task(stream.write(sink))
        await until(lambda: broker.committed == 6 and unfinished(tmp_path))
        assert numbers_in(tmp_path) == list(range(6))
        stream.drain()
        assert numbers_in(await writing) == list(range(7))
    assert broker.committed == 7
    later = Checking(range(9))
    assert numbers_in(await events(later).write(sink)) == list(range(9)), "a drain is no finish"
    assert (later.opened_at, later.committed) == ([7], 9)


async def test_max_wait_publishes_during_a_silence_and_then_rests(tmp_path):
    broker = Broker(range(2), endless=True)
    stream = events(broker).open()
    writing = asyncio.create_task(stream.write(ad.FileSink(tmp_path, "jsonl", max_wait=0.01)))
    await until(lambda: broker.committed == 2)
    assert numbers_in(tmp_path) == [0, 1]
    before = manifests(tmp_path)
    stream.drain()
    await writing
    assert manifests(tmp_path) == before


async def test_dropped_messages_are_committed_and_not_read_again(tmp_path):
    def dataset(broker):
        return events(broker).filter(lambda row: row["n"] > 4)

    broker, sink = Broker(range(5), endless=True), ad.FileSink(tmp_path, "jsonl", max_wait=0.01)
    writing = asyncio.create_task(dataset(broker).write(sink))
    await until(lambda: broker.committed == 5)
    writing.cancel()
    await asyncio.wait([writing])
    later = Broker(range(6))
    assert numbers_in(await dataset(later).write(sink)) == [5]
    assert later.opened_at == [5]


async def test_a_failure_commits_nothing_of_the_open_file(tmp_path):
    broker = Broker(range(9))
    dataset = ad.Dataset.from_source(broker).map(failing_at(5)).map(ELEMENTS["jsonl"])
    with pytest.raises(Broken):
        await dataset.write(ad.FileSink(tmp_path, "jsonl", rows_per_file=3, max_wait=NEVER))
    assert (numbers_in(tmp_path), broker.committed) == ([0, 1, 2], 3)


async def test_a_bad_row_is_reported_while_the_source_is_silent(tmp_path):
    broker = Broker([b"no JSON"], endless=True)
    with pytest.raises(ad.InvalidArgumentError, match="element 0"):
        await events(broker).write(ad.FileSink(tmp_path, "jsonl", max_wait=NEVER))
    assert broker.commits == []


async def test_a_drain_that_times_out_publishes_what_had_arrived(tmp_path):
    def dataset(gate):
        return ad.Dataset.from_source(Broker(range(5))).map(gate).map(ELEMENTS["jsonl"])

    gate, sink = Gate(3), ad.FileSink(tmp_path, "jsonl", max_wait=NEVER)
    stream = dataset(gate).open()
    writing = asyncio.create_task(stream.write(sink))
    await until(lambda: unfinished(tmp_path) and len(gate.passed) == 3)
    stream.drain(timeout=0.01)
    assert numbers_in(await writing) == [0, 1, 2]
    assert numbers_in(await dataset(Gate()).write(sink)) == [0, 1, 2, 3, 4]


async def test_a_queue_is_written_and_goes_on_after_a_restart(tmp_path):
    sink = ad.FileSink(tmp_path, "jsonl", max_wait=0.01)
    for n in range(2):
        (queue := asyncio.Queue()).put_nowait({"n": n})
        stream = ad.Dataset.from_queue(queue).open(state=sink.state())
        writing = asyncio.create_task(stream.write(sink))
        await queue.join()
        assert numbers_in(tmp_path) == list(range(n + 1))
        stream.drain()
        await writing


async def test_a_finished_writer_refuses_to_leave_an_iterator_unread(tmp_path):
    sink = ad.FileSink(tmp_path, "jsonl")
    assert numbers_in(await ad.Dataset.from_iterable(iter([{"n": 1}])).write(sink)) == [1]
    with pytest.raises(ad.StateError, match="has finished"):
        await ad.Dataset.from_iterable(iter([{"n": 2}])).write(sink)


async def test_an_inbox_answers_once_published_and_a_later_one_goes_on(tmp_path):
    for n in range(2):
        inbox, sink = ad.Inbox(1), ad.FileSink(tmp_path, "jsonl", max_wait=0.01)
        writing = asyncio.create_task(ad.Dataset.from_source(inbox).write(sink))
        await inbox.submit({"n": n})
        assert numbers_in(tmp_path) == list(range(n + 1))
        inbox.close()
        await writing


@pytest.mark.parametrize(("max_wait", "error"), [(None, "needs max_wait"), (1, "has written")])
async def test_the_senders_of_an_inbox_hear_that_the_sink_was_refused(tmp_path, max_wait, error):
    await ad.Dataset.range(1).write(ad.FileSink(tmp_path, "jsonl", compression="gzip"))
    inbox, sink = ad.Inbox(1), ad.FileSink(tmp_path, "jsonl", max_wait=max_wait)
    with pytest.raises(ad.AiodataError, match=error):
        await ad.Dataset.from_source(inbox).write(sink)
    with pytest.raises(ad.AiodataError):
        await inbox.submit({"n": 8})


async def test_tfrecord_shards_acknowledge_only_once_they_are_whole(tmp_path):
    broker = Broker([b"a", b"b", "no bytes"])
    with pytest.raises(ad.InvalidArgumentError, match="element 2"):
        await ad.Dataset.from_source(broker).write_tfrecord(tmp_path / "a")
    assert (broker.committed, list(tmp_path.iterdir())) == (0, [])
    paths = await ad.Dataset.from_source(broker).take(2).write_tfrecord(tmp_path / "a")
    assert (broker.committed, list(ad.read_tfrecord(paths))) == (2, [b"a", b"b"])
