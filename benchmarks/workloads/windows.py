"""Counts by user and minute of event time, from a real broker, with state that is on disk."""

import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path

from benchmarks.fixtures.shards import DATA
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload
from benchmarks.workloads.kafka import PREFETCH, USERS, config

with suppress(ImportError):  # free-threaded Python has none, and needs only this workload's text
    import orjson

ADDRESS = DATA / "windows-broker.txt"  # tells the contestants of the broker and the topic
START = 1_700_000_040  # a whole minute
PER_MINUTE = 20  # events of each user
JOB = Job(
    size=400_000,
    step=USERS * PER_MINUTE,
    digest=lambda count: (count, count == PER_MINUTE),
    checksum=lambda size: size // PER_MINUTE,  # each window came once, and whole
)


@contextmanager
def broker(scale: float) -> Iterator[None]:
    """One more event of each user, at the start of the next minute, closes the last windows."""
    from confluent_kafka import Producer

    from benchmarks.fixtures.kafka import KafkaBroker

    with tempfile.TemporaryDirectory() as folder, closing(KafkaBroker(Path(folder))) as kafka:
        topic = kafka.create_topic()
        producer = Producer(kafka.config(queue_buffering_max_messages=0))
        for n in range(Trial(JOB, scale).size + USERS):
            user, at = f"user-{n % USERS}", START + n // USERS * 60 // PER_MINUTE
            event = {"id": n, "user": user, "at": at, "page": f"/items/{n}"}
            producer.produce(topic, orjson.dumps(event), user)
        producer.flush()
        DATA.mkdir(exist_ok=True)
        ADDRESS.write_text(f"{kafka.address} {topic}")
        by_hand(Trial(JOB, scale))  # or the first contestant would share its CPUs with Java's JIT
        yield


workload = Workload(
    "A new group reads JSON events from 4 partitions of a real, warmed broker, and counts those "
    "of each of 1,000 users in each minute. Each library saves its state on disk every second: "
    "aiodata and Bytewax in SQLite, and Quix in RocksDB, with no changelog topic. The time runs "
    "from the first message to the last window. The hand-written loop saves nothing.",
    [Target("aiodata", ["Bytewax", "Quix Streams"], at_least=2)],
    jobs=[JOB],
    service=broker,
)


def parser(trial: Trial):
    """It starts the clock again at the first message."""
    is_first = True

    def parse(value: bytes) -> dict:
        nonlocal is_first
        if is_first:
            trial.started, is_first = time.perf_counter(), False
        return orjson.loads(value)

    trial.start()
    return parse


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad
    from aiodata.connectors.kafka import TopicSource

    address, topic = ADDRESS.read_text().split()
    parse, source = parser(trial), TopicSource(config(address, uuid.uuid4().hex), topic)
    events = ad.Dataset.from_source(source).map(lambda message: parse(message.value))
    counts = events.reduce_by_window(
        0,
        lambda count, event: count + 1,
        window=ad.Tumbling(60),
        key=itemgetter("user"),
        time=itemgetter("at"),
        on_late=print,
    )
    with tempfile.TemporaryDirectory() as folder:
        async with counts.open(store=Path(folder, "state.db")) as stream:
            async for window in stream:
                trial.add(window.value)
                if trial.count >= trial.size:
                    stream.drain()


@workload.contestant("Bytewax", "peer")
def bytewax(trial: Trial):
    import bytewax.operators as op
    from bytewax.connectors.kafka import KafkaSource
    from bytewax.dataflow import Dataflow
    from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
    from bytewax.recovery import RecoveryConfig, init_db_dir
    from bytewax.testing import run_main

    def add(_, keyed):
        _, (window, count) = keyed
        if window < trial.size // JOB.step:
            trial.add(count)

    address, topic = ADDRESS.read_text().split()
    parse, flow = parser(trial), Dataflow("counts")
    source = KafkaSource([address], [topic], tail=False, add_config=PREFETCH, batch_size=1000)
    events = op.flat_map_batch(
        "parse",
        op.input("read", flow, source),
        lambda messages: [(event["user"], event) for event in (parse(m.value) for m in messages)],
    )
    start = datetime.fromtimestamp(START, UTC)
    # With a clock that stands still, no window closes early. Unordered, it sorts nothing.
    clock = EventClock(lambda e: datetime.fromtimestamp(e["at"], UTC), timedelta(0), lambda: start)
    minutes = TumblingWindower(timedelta(minutes=1), start)
    counts = fold_window(
        "count", events, clock, minutes, int, lambda n, _: n + 1, int.__add__, ordered=False
    )
    op.inspect("add", counts.down, add)
    with tempfile.TemporaryDirectory() as folder:
        init_db_dir(Path(folder), 1)
        recovery = RecoveryConfig(Path(folder))
        run_main(flow, epoch_interval=timedelta(seconds=1), recovery_config=recovery)


@workload.contestant("Quix Streams", "peer")
def quix(trial: Trial):
    from quixstreams import Application

    def add(window):
        if window["start"] < 1000 * (START + 60 * trial.size // JOB.step):
            trial.add(window["value"])
        if trial.count >= trial.size:
            app.stop()

    address, name = ADDRESS.read_text().split()
    parse = parser(trial)
    with tempfile.TemporaryDirectory() as folder:
        app = Application(
            address,
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            commit_interval=1,
            consumer_extra_config=PREFETCH,
            state_dir=folder,
            use_changelog_topics=False,
            loglevel="ERROR",
        )
        events = app.dataframe(app.topic(name, value_deserializer="bytes")).apply(parse)
        timed = events.set_timestamp(lambda event, *_: 1000 * event["at"])
        timed.tumbling_window(timedelta(minutes=1)).count().final().update(add)
        app.run()


@workload.contestant("hand-written, saving nothing", "reference")
def by_hand(trial: Trial):
    from confluent_kafka import Consumer

    address, topic = ADDRESS.read_text().split()
    parse, windows = parser(trial), {}
    with closing(Consumer(config(address, uuid.uuid4().hex))) as consumer:
        consumer.subscribe([topic])
        while trial.count < trial.size:
            for message in consumer.consume(500, 0.01):
                event = parse(message.value())
                minute = event["at"] // 60
                window = windows.setdefault(event["user"], [minute, 0])
                if window[0] < minute:
                    trial.add(window[1])
                    window[:] = minute, 0
                window[1] += 1
