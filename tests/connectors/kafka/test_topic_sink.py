import asyncio
import json
import threading
from contextlib import aclosing, closing
from unittest.mock import Mock

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

import aiodata as ad
from aiodata.abc import SinkContext
from aiodata.connectors.kafka import Message, Record, TopicSink, _transactions
from aiodata.connectors.kafka._checkpoints import CheckpointTopic
from aiodata.connectors.kafka._records import encoded
from aiodata.testing import check_sink
from tests.connectors.kafka.members import Topic, until

real = pytest.mark.kafka
PART_OF_T_0 = 4  # the partition of a checkpoint that has the part kafka/t/0


@pytest.fixture
def out(kafka):
    return Topic(kafka, kafka.create_topic())


def sink_of(topic, *, settings=None, **options):
    return TopicSink(topic.cluster.config(topic.group, **settings or {}), topic.name, **options)


def whole(topic):
    return topic.messages(partitions="all", stop="end", group=False)


async def numbers_in(topic):
    return sorted(await whole(topic).map(lambda message: int(message.value)).to_list())


def copies(kafka, count):
    source = Topic(kafka, kafka.create_topic())
    source.send(range(count))
    return whole(source).map(lambda message: message.value)


def session_of(sink):
    return aclosing(sink.open(Mock(SinkContext, on_thread=asyncio.to_thread)))


@real
async def test_it_keeps_the_promises_of_a_sink(out):
    await check_sink(sink_of(out), lambda: numbers_in(out), lambda n: b"%d" % n)


@real
async def test_values_pairs_and_records_arrive_and_a_finished_sink_gets_no_more(kafka, out):
    other = Topic(kafka, kafka.create_topic(1))
    rows = [
        b"a",
        "é",
        (b"k", None),
        Record(b"v", "k", other.name, {"h": "1", "n": None}, 1_700_000_000_000),
    ]
    dataset = ad.Dataset.range(4).map(rows.__getitem__)
    assert [await dataset.write(sink_of(out)) for _ in range(2)] == [4, 0]
    found = {(message.key, message.value) for message in await whole(out).to_list()}
    assert found == {(None, b"a"), (None, "é".encode()), (b"k", None)}
    assert await whole(other).to_list() == [
        Message(other.name, 0, 0, b"k", b"v", (("h", b"1"), ("n", None)), 1_700_000_000_000)
    ]


@real
async def test_keyed_state_goes_on_from_the_checkpoint(kafka, out):
    source = Topic(kafka, kafka.create_topic())
    counts = whole(source).scan(0, lambda n, _: (n + 1, b"%d" % n), key=lambda m: m.value)
    for _ in range(3):
        source.send([7, 8])
        assert await counts.write(sink_of(out)) == 2
    assert await numbers_in(out) == [0, 0, 1, 1, 2, 2]


@real
async def test_dead_letters_are_in_the_transaction_of_the_rows(kafka, out, monkeypatch):
    dead = Topic(kafka, kafka.create_topic())
    rows = copies(kafka, 10).map(lambda value: int(value) if value == b"3" else value)
    sink = sink_of(out, on_error=lambda row, error: Record(str(row), topic=dead.name))
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointTopic, "check", lambda self, parts, spans: parts and 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await rows.write(sink)
    assert (await numbers_in(out), await numbers_in(dead)) == ([], [])
    await rows.write(sink)
    assert (await numbers_in(out), await numbers_in(dead)) == ([0, 1, 2, *range(4, 10)], [3])


@real
async def test_a_record_that_is_reported_with_no_offset_is_sent_again(kafka, out, monkeypatch):
    losses = [b"7"]

    class Losing(Producer):
        """As librdkafka does when a partition refuses its first batch and takes its second."""

        def produce(self, topic, value, key, partition, report, *others):
            if value in losses:
                losses.clear()
                report(None, Mock(offset=lambda: None))
            else:
                super().produce(topic, value, key, partition, report, *others)

    monkeypatch.setattr(_transactions, "Producer", Losing)
    await copies(kafka, 100).write(sink_of(out))
    assert not losses
    assert await numbers_in(out) == list(range(100))


@real
async def test_a_transaction_that_times_out_loses_nothing(kafka, out, monkeypatch, caplog):
    stalls = [True]

    class Stalling(Producer):
        def commit_transaction(self, timeout):
            if stalls and not is_settled():
                stalls.clear()
                while not is_settled():
                    self.poll(0.1)
            super().commit_transaction(timeout)

    def is_settled():
        """Whether readers of either kind see the same ends, so that no transaction is open."""
        places = [TopicPartition(out.name, number) for number in range(4)]
        first, second = ([r.get_watermark_offsets(p, 10) for p in places] for r in readers)
        return first == second

    levels = "read_committed", "read_uncommitted"
    readers = [Consumer(kafka.config("g", isolation_level=level)) for level in levels]
    monkeypatch.setattr(_transactions, "Producer", Stalling)
    with closing(readers[0]), closing(readers[1]):
        await copies(kafka, 100).write(sink_of(out, settings={"transaction_timeout_ms": 2000}))
    assert "a transaction of Kafka is lost" in caplog.text
    assert await numbers_in(out) == list(range(100))


@real
async def test_a_claim_waits_for_an_owner_that_is_paused_after_its_check(out, monkeypatch):
    checked, may_commit, check = threading.Event(), threading.Event(), CheckpointTopic.check

    def pause(self, parts, spans):
        check(self, parts, spans)
        if parts:
            checked.set()
            may_commit.wait(60)

    def is_claimed_twice():
        config = out.cluster.config("g", isolation_level="read_uncommitted")
        with closing(Consumer(config)) as reader:
            places = [TopicPartition(f"{out.name}.checkpoint", number) for number in range(8)]
            return sum(reader.get_watermark_offsets(place, 10)[1] for place in places) == 5

    monkeypatch.setattr(CheckpointTopic, "check", pause)
    async with session_of(sink_of(out)) as old, session_of(sink_of(out)) as new:
        await old.claim(["p"])
        await old.write([b"1"])
        committing = asyncio.create_task(old.commit({"p": {"position": "1"}}, False))
        await until(checked.is_set)
        claiming = asyncio.create_task(new.claim(["p"]))
        await until(is_claimed_twice)  # two claims with their markers, and the position
        may_commit.set()
        await asyncio.gather(committing, claiming)
        assert (await new.load("p"), await numbers_in(out)) == ({"position": "1"}, [1])
        with pytest.raises(ad.FencedError):
            await old.commit({"p": {"position": "2"}}, False)


@real
async def test_a_checkpoint_of_format_1_opens_and_a_newer_one_is_refused(kafka, out):
    name = kafka.create_topic(8, {"cleanup.policy": "compact"})
    producer, sink = Producer(kafka.config()), sink_of(out, checkpoint=name)
    for key, value in [(["a"], "x"), (["b"], "y"), (["a"], None), ([], "me"), ([None], "")]:
        producer.produce(name, value, json.dumps([1, "kafka/t/0", *key]), PART_OF_T_0)
    producer.flush()
    async with session_of(sink) as session:
        assert await session.load("kafka/t/0") == {"b": "y"}
        producer.produce(name, "z", '[2,"kafka/t/0","b"]', PART_OF_T_0)
        producer.flush()
        with pytest.raises(ad.StateError, match="newer"):
            await session.load("kafka/t/0")


@real
async def test_a_checkpoint_that_retention_would_delete_is_refused(kafka, out):
    with pytest.raises(ad.StateError, match=r"cleanup\.policy=compact"):
        await copies(kafka, 1).write(sink_of(out, checkpoint=kafka.create_topic(8)))


@real
async def test_a_missing_topic_fails_the_run_and_makes_no_dead_letter(kafka, out):
    dead, rows = [], copies(kafka, 4).map(lambda value: Record(value, topic="missing"))
    with pytest.raises(KafkaException, match=r"missing.*Unknown topic"):
        await rows.write(sink_of(out, on_error=lambda row, error: dead.append(row)))
    assert dead == []


@real
async def test_a_row_over_the_limit_of_its_topic_fails_the_run_with_a_remedy(kafka):
    small, dead = Topic(kafka, kafka.create_topic(1, {"max.message.bytes": "2000"})), []
    rows = copies(kafka, 4).map(lambda value: value * 3000 if value == b"2" else value)
    with pytest.raises(KafkaException, match=r"message\.max\.bytes"):
        await rows.write(sink_of(small))
    limit = {"message_max_bytes": 2000}
    await rows.write(sink_of(small, settings=limit, on_error=lambda row, _: dead.append(len(row))))
    assert (await numbers_in(small), dead) == ([0, 1, 3], [3000])


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"n": 1}, "takes bytes"),
        (None, "takes bytes"),
        (Message("t", 0, 0, None, b"", (), None), "takes bytes"),
        ((1, b""), "the key"),
        (Record(b"", topic="../t"), "a topic"),
        (Record(b"", headers={"h": 1}), "header h"),
        (Record(b"", headers={1: b""}), "names of headers"),
        (Record(b"", timestamp=1.5), "timestamp"),
        (b"x" * 1000, "message.max.bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_row_that_does_not_fit_says_why(row, complaint):
    with pytest.raises(ad.InvalidArgumentError, match=complaint):
        encoded(row, "t", 1000)


@pytest.mark.parametrize(
    "change",
    [{"config": ""}, {"topic": "a b"}, {"checkpoint": "t"}, {"max_wait": 0}, {"on_error": 1}],
    ids=str,
)
def test_bad_arguments_are_refused(change):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(change))):
        TopicSink(**{"config": {}, "topic": "t"} | change)
