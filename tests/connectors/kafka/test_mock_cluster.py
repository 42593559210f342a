import asyncio
import json
import random
import threading
import uuid
from datetime import datetime
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka import Message as Record
from confluent_kafka.admin import AdminClient

from aiodata import DataLossError, Dataset, InvalidArgumentError, StateError
from aiodata.connectors.kafka import Message, TopicSource, _client, _surveyor
from aiodata.connectors.kafka._partitions import Assignment, Messages, Position
from aiodata.testing import MemorySink
from benchmarks.fixtures.kafka import Cluster
from tests.broker import Gate, ignore
from tests.connectors.kafka.members import Topic, running, until
from tests.kit import Broken, failing_at, through_json

ALL = [0, 1, 2, 3]


def mock_cluster():
    cluster = Cluster("")
    cluster.owner = Producer({"test.mock.num.brokers": 1, "log_level": 2})  # it ends with this
    [broker] = cluster.owner.list_topics().brokers.values()
    cluster.address = f"{broker.host}:{broker.port}"
    return cluster


@pytest.fixture(scope="module")
def cluster():
    return mock_cluster()


@pytest.fixture
def topic(cluster):
    return Topic(cluster, uuid.uuid4().hex, group_protocol="consumer")


def lag_of(stream):
    """As of now, where `stats()` would be up to a second behind."""
    [(_, account)] = stream._run.resources.commits.accounts()
    lags = asyncio.run(account.session.lag())
    return None if lags is None else sum(lags.values())


async def test_a_message_has_all_that_was_sent(topic):
    producer = Producer(topic.cluster.config())
    producer.produce(topic.name, b"v", b"k", 2, timestamp=1234, headers=[("a", b"1"), ("a", None)])
    producer.produce(topic.name, None, b"k", 2, timestamp=1235)
    producer.flush()
    assert await topic.messages().take(2).to_list() == [
        Message(topic.name, 2, 0, b"k", b"v", (("a", b"1"), ("a", None)), 1234),
        Message(topic.name, 2, 1, b"k", None, (), 1235),
    ]
    assert topic.committed() == [0, 0, 2, 0]
    await until(lambda: not any("kafka" in thread.name for thread in threading.enumerate()))


async def test_a_stuck_message_holds_back_only_its_partition(topic):
    topic.send(range(400))
    gate = Gate(9)
    numbers = topic.numbers().filter(lambda n: n % 5).map(gate, 8, deterministic=False)
    async with running(numbers.batch(7, max_wait=0.01), ignore):
        await until(lambda: topic.committed() == [100, 2, 100, 100])
        gate.open()
    assert topic.committed() == [100] * 4


async def test_a_partition_that_is_paused_at_its_end_skips_nothing(topic):
    topic.send(range(4))
    async with topic.numbers(partitions=ALL).open() as stream:
        taken = [await anext(stream) for _ in range(4)]
        [(_, account)] = stream._run.resources.commits.accounts()
        partitions = account.session._assignment.partitions.values()
        topic.cluster.send(topic.name, [b"-1"] * 7000, partitions=1)
        await until(lambda: not any(partition.is_fetching for partition in partitions))
        topic.send(range(4, 12))
        while taken[-1] != 11:
            taken.append(await anext(stream))
    assert [number for number in taken if number % 4 == 3 and number > 0] == [3, 7, 11]


async def test_few_messages_are_read_ahead_of_a_slow_consumer(topic):
    topic.send(range(400))
    async with topic.messages(partitions=ALL).open() as stream:
        for _ in range(10):
            await anext(stream)
            await asyncio.sleep(0.02)
        assert stream.stats().stages[0].elements == 10


async def test_an_event_before_a_failure_is_not_a_message(topic, monkeypatch):
    try:
        Record(topic=topic.name)
    except TypeError:
        pytest.skip("this confluent-kafka lets no test make a message")

    class FailingAtTheEnd(Consumer):
        def consume(self, count, timeout):
            records = super().consume(count, timeout)
            denied = KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED)
            at_end = any(record.error() for record in records)
            return records + [Record(topic=topic.name, partition=0, error=denied)] * at_end

    monkeypatch.setattr(_client, "Consumer", FailingAtTheEnd)
    topic.send(range(12))
    values = []
    with pytest.raises(KafkaException):
        await topic.messages(partitions=[0]).for_each(lambda message: values.append(message.value))
    assert values == [b"0", b"4", b"8"]
    assert topic.committed() == [3, 0, 0, 0]


async def test_a_failed_message_comes_again(topic):
    topic.send(range(40))
    with pytest.raises(Broken):
        await topic.numbers(partitions=[1]).for_each(failing_at(13))
    assert topic.committed() == [0, 3, 0, 0]
    assert await topic.numbers(partitions=[1]).take(2).to_list() == [13, 17]


async def test_a_commit_by_hand_has_reached_the_broker_when_it_returns(topic):
    topic.send(range(40))
    numbers = topic.numbers(partitions=[0], auto_commit_interval_ms=600_000)
    async with numbers.open(auto_commit=False) as stream:
        states = [stream.state() for _ in range(5) if await anext(stream) >= 0]
        await stream.commit(states[2])
        assert topic.committed() == [3, 0, 0, 0]
    with pytest.raises(StateError, match="async with"):
        await stream.commit(states[4])
    assert topic.committed() == [3, 0, 0, 0]


@pytest.mark.parametrize("group", [False, True])
async def test_fixed_partitions_seek_to_the_state(topic, group):
    topic.send(range(40))
    batches = topic.numbers(partitions=ALL, group=group).batch(5, collate=list)
    async with batches.open() as stream:
        taken = [(await anext(stream), through_json(stream.state())) for _ in range(8)]
    before, state = [n for batch, _ in taken[:3] for n in batch], taken[2][1]
    async with batches.open(state=state) as stream:
        after = [n for _ in range(5) for n in await anext(stream)]
    assert state["exact"]
    assert sorted(before + after) == list(range(40))


async def test_a_group_goes_on_from_the_later_of_the_state_and_the_commits(topic):
    topic.send(range(40))
    async with topic.messages(partitions=ALL, group=False).open() as stream:
        taken = [await anext(stream) for _ in range(15)]
        state = through_json(stream.state())
    saved = [sum(message.partition == number for message in taken) for number in ALL]
    for number in ALL:
        await topic.messages(partitions=[number]).take(7).for_each(ignore)
    expected = {(p, offset) for p in ALL for offset in range(max(7, saved[p]), 10)}
    async with topic.messages().open(state=state) as stream:
        assert {(await anext(stream))[1:3] for _ in expected} == expected
        assert not stream.state()["exact"]


async def test_latest_starts_after_what_is_there(topic):
    topic.send(range(8))
    seen = []
    async with running(topic.numbers(auto_offset_reset="latest"), seen.append):
        await until(lambda: topic.committed() == [2] * 4)
        topic.send([8])
        await until(lambda: seen)
    assert seen == [8]


async def test_lag_counts_what_the_pipeline_has_not_read(topic):
    topic.send(range(40))
    async with topic.messages(partitions=ALL).open() as stream:
        await anext(stream)
        await until(lambda: lag_of(stream) == 39)


def test_a_sync_loop_reads_and_commits(topic):
    topic.send(range(8))
    with topic.numbers().take(8).open() as stream:
        assert sorted(stream) == list(range(8))
    assert topic.committed() == [2] * 4


async def test_a_drain_ends_a_consumer_that_has_no_messages(topic):
    topic.send([0])
    stream = topic.messages(partitions=[3]).open()
    waiting = asyncio.ensure_future(anext(stream, None))
    await until(lambda: stream.stats().sources)
    stream.drain()
    assert await waiting is None


async def test_a_partition_that_does_not_exist_is_an_error(topic):
    topic.send([0])
    with pytest.raises(InvalidArgumentError, match=r"no partitions \[4\]"):
        await topic.messages(partitions=[3, 4]).to_list()


async def test_messages_that_a_revoke_drops_do_not_pass_for_a_gap():
    assignment = Assignment(False)
    assignment.add([("t", 0)])
    [partition] = assignment.partitions.values()
    with assignment.changed:
        assignment.begin(partition, Position(5))
        assignment.receive(partition, Messages(partition.key, [5], [None], [b""], [()], [None]), 0)
        assignment.skip_to(partition, 7)
        assignment.revoke([partition.key])
    assert (list(assignment.fetched), assignment.uncommitted()) == ([], {partition: 5})


async def test_the_plain_offsets_of_format_2_go_on(cluster):
    pinned = json.loads((Path(__file__).parents[2] / "fixtures/format_2/kafka.json").read_text())
    topic = Topic(cluster, "pinned")
    topic.send(range(40))
    messages = topic.messages(partitions=[0, 1], group=False, stop="end")
    async with messages.open(state=pinned["state"]) as stream:
        rest = [int(message.value) async for message in stream]
    assert sorted(pinned["taken"] + rest) == [n for n in range(40) if n % 4 < 2]


async def test_with_no_topic_ids_a_topic_that_was_made_anew_shows_in_its_messages(cluster):
    old, new = (Topic(c, "anew") for c in (cluster, mock_cluster()))
    old.send(range(40))
    async with old.numbers(partitions=[0], group=False).open() as stream:
        await anext(stream)
        state = through_json(stream.state())
    new.send(range(100, 140))
    with pytest.raises(DataLossError, match="made anew"):
        async with new.numbers(partitions=[0]).open(state=state) as stream:
            await anext(stream)
    chosen = new.numbers(partitions=[0], auto_offset_reset="earliest")
    async with chosen.open(state=state) as stream:
        assert await anext(stream) == 100


async def test_a_retriable_answer_is_waited_out(topic, monkeypatch):
    codes = [KafkaError.OFFSET_NOT_AVAILABLE, KafkaError.UNKNOWN_TOPIC_OR_PART]

    class AfterAnElection(AdminClient):
        def list_offsets(self, *arguments, **options):
            if codes:
                raise KafkaException(KafkaError(codes.pop()))
            return super().list_offsets(*arguments, **options)

    monkeypatch.setattr(_surveyor, "AdminClient", AfterAnElection)
    monkeypatch.setattr(_surveyor, "RETRY_SECONDS", 0)
    topic.send([0])
    assert (await topic.numbers(partitions="all", stop="end").to_list(), codes) == ([0], [])


async def test_a_refused_login_is_an_error(topic, monkeypatch):
    monkeypatch.setattr(_surveyor, "REQUEST_SECONDS", 0.2)
    login = {"sasl_mechanism": "PLAIN", "sasl_username": "ada", "sasl_password": "wrong"}
    messages = topic.messages(partitions="all", security_protocol="SASL_PLAINTEXT", **login)
    with pytest.raises(KafkaException, match="_AUTHENTICATION"):  # the mock has no SASL
        await messages.to_list()


async def test_an_oauth_token_is_not_fetched_on_the_loop(topic):
    threads = []

    def token(_):
        threads.append(threading.current_thread())
        return "token", 4e9

    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}
    config = topic.cluster.config(**login) | {"oauth_cb": token}
    stream = Dataset.from_source(TopicSource(config, topic.name, partitions="all")).open()
    reading = asyncio.create_task(stream.for_each(ignore))
    await until(lambda: threads or reading.done())
    stream.drain()
    await reading
    assert threading.current_thread() not in threads


async def test_a_dead_broker_does_not_look_idle(monkeypatch):
    monkeypatch.setattr(_surveyor, "_STALE_SECONDS", 0.2)
    topic = Topic(mock_cluster(), "events")
    topic.send([0])
    async with running(topic.messages(partitions="all", group=False), ignore) as stream:
        await until(lambda: stream.stats().sources)
        await until(lambda: lag_of(stream) == 0)
        del topic.cluster.owner
        await until(lambda: lag_of(stream) is None)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"config": {}}, "group.id"),
        ({"config": "127.0.0.1"}, "dict"),
        ({"config": {"group.id": "g", "enable.auto.commit": "true"}}, "before they are finished"),
        ({"config": {"group.id": "g", "auto.commit.interval.ms": 0}}, "above zero"),
        ({"topics": []}, "topics"),
        ({"topics": b"t"}, "topics"),
        ({"partitions": 3}, "list"),
        ({"partitions": [-1]}, "partitions"),
        ({"partitions": {"other": [0]}}, "one entry for each"),
        ({"partitions": "every"}, '"all"'),
        ({"partitions": "all", "topics": "^t"}, "pattern"),
        ({"stop": "end"}, "needs partitions"),
        ({"start": datetime(2020, 1, 1)}, "time zone"),
        ({"start": 1_700_000_000_000}, "past time"),
        ({"partitions": "all", "start": 2, "stop": 1}, "before start"),
        ({"revoke_timeout": float("inf")}, "finite"),
    ],
    ids=str,
)
def test_bad_arguments_are_refused(change, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        TopicSource(**{"config": {"group.id": "g"}, "topics": "t", **change})


async def test_state_by_key_needs_kafka_keys_only_in_a_group(topic):
    def totals(**options):
        return topic.numbers(**options).take(8).scan(0, lambda s, n: (s + n, s + n), key=int)

    topic.send(range(8))
    with pytest.raises(InvalidArgumentError, match="a message with no key"):
        await totals().write(MemorySink())
    assert sorted(await totals(partitions=ALL).write(MemorySink())) == list(range(8))


@pytest.mark.parametrize("seed", range(20))
async def test_a_partition_is_finished_up_to_its_first_unfinished_message(seed):
    rng, assignment, unfinished = random.Random(seed), Assignment(False), {}
    assignment.add([("t", 0), ("t", 1)])
    partitions = list(assignment.partitions.values())
    with assignment.changed:
        for partition in partitions:
            assignment.begin(partition, Position(0))
            assignment.take(1)
        for _ in range(60):
            partition = rng.choice(partitions)
            offsets = range(partition.fetched, partition.fetched + 2 * rng.randint(1, 5), 2)
            blanks = [[None] * len(offsets)] * 4
            assignment.receive(partition, Messages(partition.key, offsets, *blanks), 0)
            tokens = assignment.take(len(offsets)).tokens
            unfinished |= {t: (partition, at) for t, at in zip(tokens, offsets, strict=True)}
            count = rng.randint(0, len(unfinished))
            done = rng.choice([list(unfinished)[:count], rng.sample(list(unfinished), count)])
            assignment.finish(done)
            unfinished = {token: at for token, at in unfinished.items() if token not in done}
            for each in partitions:
                waiting = [at for owner, at in unfinished.values() if owner is each]
                assert assignment.finished(each) == min(waiting, default=each.delivered)
