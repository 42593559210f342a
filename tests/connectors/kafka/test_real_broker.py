import asyncio
import itertools
import time
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from aiodata import DataLossError
from tests.broker import Gate, ignore
from tests.connectors.kafka.members import PROTOCOLS, Topic, running, until

pytestmark = pytest.mark.kafka


@pytest.fixture
def topic(kafka):
    return Topic(kafka, kafka.create_topic())


@pytest.fixture(params=PROTOCOLS)
def shared_topic(request, kafka):
    return Topic(kafka, kafka.create_topic(), **PROTOCOLS[request.param])


@asynccontextmanager
async def traffic(topic):
    """Send numbers for as long as the block lasts, and give the list of them."""
    producer, sent = Producer(topic.cluster.config(enable_idempotence=True)), []

    async def send():
        for number in itertools.count():
            producer.produce(topic.name, b"%d" % number, partition=number % 4)
            sent.append(number)
            await asyncio.sleep(0.002)

    sending = asyncio.create_task(send())
    try:
        yield sent
    finally:
        sending.cancel()
        await asyncio.to_thread(producer.flush)


async def test_a_graceful_join_and_leave_repeat_nothing(shared_topic):
    topic, read, stored = shared_topic, defaultdict(list), []

    def member(name):
        async def note(number):
            read[name].append(number)
            await asyncio.sleep(number % 3 / 200)
            return number

        # Only a revoke or a drain closes these batches.
        numbers = topic.numbers().map(note, 16, deterministic=False, key=lambda n: n % 4)
        wait = {"max_wait": 600} if name == "first" else {}
        return running(numbers.batch(10**6, collate=list, **wait), stored.extend)

    def reads_from(name, partitions):
        return len({number % 4 for number in read[name][-200:]}) == partitions

    async with member("first"):
        async with traffic(topic) as sent:
            await until(lambda: reads_from("first", 4))
            async with member("second"):
                await until(lambda: reads_from("second", 2))
                async with member("third"):
                    await until(lambda: read["third"])
            read["first"].clear()
            await until(lambda: reads_from("first", 4))
        await until(lambda: set(stored).union(*read.values()) >= set(sent[-4:]))
    assert sorted(stored) == sent
    assert all(earlier < later for earlier, later in zip(*by_partition(stored), strict=True))
    assert sum(topic.committed()) == len(sent)


def by_partition(numbers):
    """Each number but the last of its partition, and the one that follows it there."""
    parts = [[n for n in numbers if n % 4 == partition] for partition in range(4)]
    return [n for part in parts for n in part[:-1]], [n for part in parts for n in part[1:]]


async def test_a_store_may_stall_for_longer_than_the_poll_interval(shared_topic, caplog):
    topic, stored = shared_topic, []
    topic.send(range(20_000))
    session = {} if "group_protocol" in topic.settings else {"session_timeout_ms": 2000}

    async def store(batch):
        if not stored:
            await asyncio.sleep(4)
        stored.extend(batch)

    batches = topic.numbers(max_poll_interval_ms=2000, **session).batch(100, collate=list)
    await batches.take(200).for_each(store)
    assert sorted(stored) == list(range(20_000))
    assert topic.committed() == [5000] * 4
    assert "come again" not in caplog.text


async def test_after_the_revoke_timeout_the_next_owner_gets_the_stuck_message(shared_topic, caplog):
    topic, gate, second = shared_topic, Gate(4, 5, 6, 7), []
    topic.send(range(12))
    async with running(topic.numbers(revoke_timeout=0.5), gate, 8):
        await until(lambda: len(gate.passed) == 8)
        async with running(topic.numbers(), second.append):
            await until(lambda: len(second) == 4)
            moved = {number % 4 for number in second}
            await until(lambda: all(topic.committed()[number] == 3 for number in moved))
            gate.open()
            await until(lambda: topic.committed() == [3] * 4)
    assert sorted(second) == [n for n in range(4, 12) if n % 4 in moved]
    assert "revoked before all their messages were committed" in caplog.text


async def test_transactions_leave_gaps_that_are_committed(topic):
    producer = Producer(topic.cluster.config(transactional_id=topic.group))
    producer.init_transactions()
    for number, commits in enumerate([True, False, True, False]):
        producer.begin_transaction()
        producer.produce(topic.name, b"%d" % number, partition=0)
        producer.flush()
        producer.commit_transaction() if commits else producer.abort_transaction()
    seen = []
    async with running(topic.messages(), seen.append):
        await until(lambda: topic.committed()[0] == 8)
    assert [(message.offset, message.value) for message in seen] == [(0, b"0"), (4, b"2")]


async def test_a_compacted_topic_gives_the_last_values_and_tombstones(kafka):
    settings = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic, producer = Topic(kafka, kafka.create_topic(4, settings)), Producer(kafka.config())
    records = [(b"a", b"1"), (b"b", b"2"), (b"c", b"3"), (b"b", None), (b"c", b"4"), (b"d", b"5")]
    for number, (key, value) in enumerate(records):
        stamp = int(time.time() * 1000) - 1000 + 100 * number  # so that each rolls a segment
        producer.produce(topic.name, value, key, 0, timestamp=stamp)
        producer.flush()
    first_four = topic.messages(partitions=[0], group=False).take(4)
    await until(lambda: list(first_four)[-1].offset == 5)
    seen = [(m.offset, m.key, m.value) for m in await topic.messages().take(4).to_list()]
    assert seen == [(0, b"a", b"1"), (3, b"b", None), (4, b"c", b"4"), (5, b"d", b"5")]
    assert topic.committed()[0] == 6


@pytest.mark.parametrize("partitions", [None, [0]])
async def test_offsets_that_retention_removed_are_an_error(topic, partitions):
    topic.send(range(40))
    await topic.messages(partitions=[0]).take(2).for_each(ignore)
    admin = AdminClient(topic.cluster.config())
    [deletion] = admin.delete_records([TopicPartition(topic.name, 0, 6)]).values()
    deletion.result()
    with pytest.raises(DataLossError, match=r"partition 0 .*auto\.offset\.reset"):
        await topic.messages(partitions=partitions).for_each(ignore)
    assert topic.committed()[0] == 2
    chosen = topic.numbers(partitions=partitions, auto_offset_reset="earliest")
    assert await chosen.filter(lambda n: n % 4 == 0).take(1).to_list() == [24]


async def test_a_topic_that_does_not_exist_is_an_error(kafka):
    with pytest.raises(KafkaException, match=r"missing.*Unknown topic"):
        await Topic(kafka, "missing", group_protocol="consumer").messages().to_list()


async def test_a_commit_that_the_group_refuses_fails_the_run(topic):
    topic.send(range(4))
    owner = Consumer(topic.cluster.config(topic.group))
    owner.subscribe([topic.name])
    await until(lambda: owner.poll(0.05) or owner.assignment())
    with pytest.raises(KafkaException, match="UNKNOWN_MEMBER_ID"):
        await topic.messages(partitions=[0]).for_each(ignore)
    owner.close()


async def test_consumers_outlast_a_restart_of_the_broker(kafka):
    topics = [Topic(kafka, kafka.create_topic(), **settings) for settings in PROTOCOLS.values()]
    gates, streams = [Gate(50) for _ in topics], []

    async def consume(topic, gate):
        async with running(topic.numbers(reconnect_backoff_max_ms=500), gate, 4) as stream:
            streams.append(stream)
            await until(lambda: len(set(gate.passed)) == 200)
            await until(lambda: topic.committed() == [50] * 4)

    async with asyncio.TaskGroup() as group:
        for topic, gate in zip(topics, gates, strict=True):
            topic.send(range(100))
            group.create_task(consume(topic, gate))
        await until(lambda: all(len(gate.passed) == 99 for gate in gates))
        kafka.close()
        for gate in gates:
            gate.open()  # so there is something to commit during the outage
        try:
            await until(lambda: all(stream.stats().bottleneck == "commit" for stream in streams))
        finally:
            await asyncio.to_thread(kafka.start)
        for topic in topics:
            await asyncio.to_thread(topic.send, range(100, 200))
    assert all(set(gate.passed) == set(range(200)) for gate in gates)
