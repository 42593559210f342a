import asyncio
import itertools
import time
import uuid
from collections import defaultdict
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from aiodata import DataLossError
from aiodata.testing import MemorySink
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
    misplaced = []

    def check(error, message):
        if error or message.offset() != int(message.value()) // 4:
            misplaced.append((message.value(), message.offset(), error))

    async def send():
        for number in itertools.count():
            producer.produce(topic.name, b"%d" % number, partition=number % 4, on_delivery=check)
            sent.append(number)
            await asyncio.sleep(0.002)

    sending = asyncio.create_task(send())
    try:
        yield sent
    finally:
        sending.cancel()
        await asyncio.to_thread(producer.flush)
    assert not misplaced[:12], "the broker did not store the numbers as they were sent"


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


async def test_a_partition_that_moves_with_a_backlog_skips_none_of_it(shared_topic):
    topic, stored, delay = shared_topic, [], 0.01
    topic.send(range(4000))

    async def store(number):
        stored.append(number)
        await asyncio.sleep(delay)

    async with running(topic.numbers(), store):
        await until(lambda: stored)
        for _ in range(3):
            async with running(topic.numbers(), store) as visitor:
                await until(lambda: any(source.read for source in visitor.stats().sources))
        delay = 0
        await until(lambda: topic.committed() == [1000] * 4)
    assert sorted(stored) == list(range(4000))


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


@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize(("first", "last"), [(None, "end"), (None, 4), (2, 4), (3, "end")])
async def test_an_open_transaction_moves_no_end_of_a_backfill(topic, first, last, commits):
    """A committed one looks the same until its markers arrive, after the producer has returned."""
    plain, slow = (
        Producer(topic.cluster.config(transactional_id=id)) for id in (None, topic.group)
    )
    slow.init_transactions()
    slow.begin_transaction()
    began = int(time.time()) - 60
    for number, producer in enumerate([plain, slow, plain, slow, plain]):
        producer.produce(topic.name, b"%d" % number, partition=0, timestamp=(began + number) * 1000)
        producer.flush()
    start, stop = (began + n if isinstance(n, int) else n for n in (first, last))
    backfill = topic.numbers(partitions=[0], group=False, start=start, stop=stop)
    seen = []
    async with backfill.open() as stream:
        reading = asyncio.create_task(stream.for_each(seen.append))
        await until(lambda: reading.done() or any(s.lag for s in stream.stats().sources))
        slow.commit_transaction() if commits else slow.abort_transaction()
        await reading
    assert seen == [
        n for n in range(first or 0, 5 if last == "end" else last) if commits or n % 2 == 0
    ]


async def test_messages_behind_an_open_transaction_are_lag(topic):
    """With no lag the partition would count as idle, and its windows would close without them."""
    producer = Producer(topic.cluster.config(transactional_id=topic.group))
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic.name, b"0", partition=0)
    producer.flush()
    topic.cluster.send(topic.name, [b"1", b"2"], partitions=1)
    seen = []
    async with running(topic.numbers(), seen.append) as stream:
        await until(lambda: [source.lag for source in stream.stats().sources] == [3])
        producer.abort_transaction()
        await until(lambda: seen and stream.stats().sources[0].lag == 0)
    assert seen == [1, 2]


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


async def test_a_topic_that_was_made_anew_is_an_error(topic):
    admin, sink = AdminClient(topic.cluster.config()), MemorySink()

    def write(**settings):
        return topic.numbers(partitions="all", stop="end", **settings).write(sink)

    topic.send(range(8))
    await write()
    async with topic.messages(partitions="all", group=False).open() as stream:
        await anext(stream)
        admin.delete_topics([topic.name])[topic.name].result()
        await until(lambda: topic.name not in admin.list_topics().topics)
        admin.create_topics([NewTopic(topic.name, 4)])[topic.name].result()
        topic.send(range(100, 120))
        with pytest.raises(DataLossError):
            await stream.for_each(ignore)
    with pytest.raises(DataLossError, match="made anew"):
        await write()
    assert sorted(await write(auto_offset_reset="earliest")) == [*range(8), *range(100, 120)]


async def test_a_commit_has_the_epoch_of_the_leader(topic):
    topic.send([0])
    await topic.messages(partitions=[0]).take(1).to_list()
    with closing(Consumer(topic.cluster.config(topic.group))) as consumer:
        [found] = consumer.committed([TopicPartition(topic.name, 0)], 10)
    assert (found.offset, found.leader_epoch) == (1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"partitions": "all"},
        PROTOCOLS["KIP-848"],
        {**PROTOCOLS["eager"], "topic_metadata_refresh_interval_ms": 500},
    ],
    ids=["all", "KIP-848", "eager"],
)
async def test_new_partitions_are_read_from_their_start(topic, options):
    admin, seen = AdminClient(topic.cluster.config()), []
    topic.send(range(4))
    async with running(topic.numbers(auto_offset_reset="latest", **options), seen.append):
        await until(lambda: topic.committed() == [1] * 4)
        admin.create_partitions([NewPartitions(topic.name, 6)])[topic.name].result()
        await until(lambda: len(admin.list_topics(topic.name).topics[topic.name].partitions) == 6)
        topic.cluster.send(topic.name, [b"%d" % n for n in range(10, 16)], partitions=6)
        await until(lambda: len(seen) == 6)
    assert sorted(seen) == list(range(10, 16))


async def test_a_pattern_matches_the_start_of_a_name_and_may_match_none_at_first(shared_topic):
    topic, admin, seen = shared_topic, AdminClient(shared_topic.cluster.config()), []
    prefix = uuid.uuid4().hex
    numbers = topic.numbers(topics=f"^{prefix}", topic_metadata_refresh_interval_ms=500)
    async with running(numbers, seen.append) as stream:
        await until(lambda: [source.lag for source in stream.stats().sources] == [0])
        for created in admin.create_topics([NewTopic(f"{prefix}-eu", 1)]).values():
            created.result()
        topic.cluster.send(f"{prefix}-eu", [b"7"], partitions=1)
        await until(lambda: seen == [7])


async def test_backfills_that_meet_give_each_message_once(topic):
    producer, began = Producer(topic.cluster.config()), int(time.time()) - 100
    for number, second in enumerate([0, 1, 2, 3, 5, 4, 12, 6, 7, 11, 13, 14]):
        stamp = (began + second) * 1000
        producer.produce(topic.name, b"%d" % number, partition=number % 2, timestamp=stamp)
    producer.flush()
    bounds = [None, began + 2, datetime.fromtimestamp(began + 10, UTC), began + 50, "end"]
    found = [
        sorted(await topic.numbers(partitions="all", group=False, start=a, stop=b).to_list())
        for a, b in itertools.pairwise(bounds)
    ]
    assert found == [[0, 1], [2, 3, 4, 5, 7], [6, 8, 9, 10, 11], []]


async def test_a_member_that_is_assigned_partitions_behind_a_stalled_stage_stays(topic, caplog):
    quick = {"max_poll_interval_ms": 2000, "session_timeout_ms": 2000, **PROTOCOLS["eager"]}
    numbers, stored = topic.numbers(revoke_timeout=0.5, **quick), []
    topic.send(range(400))

    async def store(number):
        if not stored:
            async with running(topic.numbers(**quick), ignore) as visitor:
                await until(lambda: any(source.read for source in visitor.stats().sources))
            await asyncio.sleep(4)
        stored.append(number)

    async with running(numbers, store):
        await until(lambda: topic.committed() == [100] * 4)
    assert "poll interval" not in caplog.text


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
