"""A consumer on a real broker, which counts each user's events in their order."""

import asyncio
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path

from benchmarks.fixtures.shards import DATA
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

with suppress(ImportError):  # free-threaded Python has none, and needs only this workload's text
    import orjson

BATCH, MAX_WAIT = 500, 0.2
USERS, CALLS = 1000, 64
WARM_UPS = 2
PREFETCH = {"fetch.queue.backoff.ms": 10}  # or librdkafka rests for a second when it is ahead
ADDRESS = DATA / "kafka-broker.txt"  # tells the contestants of the broker and the topic
JOB = Job(
    size=400_000,
    step=USERS,
    digest=lambda batch: (len(batch), sum(e["seen"] == e["visit"] for e in batch)),
    checksum=lambda size: size,  # each came once, and in its user's order
    from_first=True,
)


@contextmanager
def broker(scale: float) -> Iterator[None]:
    """Start a broker, fill a topic, and warm the broker up."""
    from benchmarks.fixtures.kafka import KafkaBroker

    events = (
        {"id": n, "user": f"user-{n % USERS}", "visit": n // USERS + 1, "page": f"/items/{n}"}
        for n in range(Trial(JOB, scale).size)
    )
    with tempfile.TemporaryDirectory() as folder, closing(KafkaBroker(Path(folder))) as kafka:
        topic = kafka.create_topic()
        kafka.send(topic, map(orjson.dumps, events))  # which keeps a user in one partition
        DATA.mkdir(exist_ok=True)
        ADDRESS.write_text(f"{kafka.address} {topic}")
        for _ in range(WARM_UPS):  # or the first contestant would share its CPUs with Java's JIT
            asyncio.run(hand_written(Trial(JOB, scale)))
        visits.clear()
        yield


workload = Workload(
    "A new group reads JSON events from 4 partitions of a real, warmed broker, makes a call for "
    "each, stores batches of up to 500, and commits. The call only yields to the loop, so this "
    "measures overhead. All keep each user's calls in order, which is checked. `aiodata` does so "
    "in a keyed map, which goes on across batches with 64 calls at once. FastStream, the "
    "hand-written loop and `aiodata, by batch` start a task for each user of a batch, and the next "
    "batch waits for the slowest. Quix has no async calls, so it and `aiodata, sync` make them one "
    "at a time, with no yield. The clock runs from the first batch to the last.",
    [
        Target("aiodata", ["FastStream", "Quix Streams"], at_least=1),
        Target("aiodata", ["hand-written asyncio"], at_least=0.5),
        Target("aiodata, by batch", ["FastStream"], at_least=1.2),
        Target("aiodata, sync", ["Quix Streams"], at_least=1.2),
    ],
    jobs=[JOB],
    service=broker,
)

visits = Counter()


def count(event: dict) -> dict:
    visits[event["user"]] = event["seen"] = visits[event["user"]] + 1
    return event


async def call(event: dict) -> dict:
    await asyncio.sleep(0)
    return count(event)


async def call_by_user(events: list[dict]) -> list[dict]:
    """Keyed calls, as they are written by hand: one task for each user of a batch."""
    by_user = defaultdict(list)
    for event in events:
        by_user[event["user"]].append(event)

    async def in_order(events: list[dict]) -> None:
        for event in events:
            await call(event)

    await asyncio.gather(*map(in_order, by_user.values()))
    return events


def connection() -> tuple[str, str, str]:
    """The broker's address, the topic and a new group."""
    return *ADDRESS.read_text().split(), uuid.uuid4().hex


def config(address: str, group: str) -> dict:
    earliest = {"auto.offset.reset": "earliest", "enable.auto.commit": False}
    return {"bootstrap.servers": address, "group.id": group, **earliest, **PREFETCH}


def parse(message) -> dict:
    return orjson.loads(message.value)


def batched(dataset):
    return dataset.batch(BATCH, max_wait=MAX_WAIT, collate=list)


async def run_aiodata(trial: Trial, build: Callable):
    import aiodata as ad
    from aiodata.connectors.kafka import TopicSource

    address, topic, group = connection()
    source = TopicSource(config(address, group), topic)
    trial.start()
    async with build(ad.Dataset.from_source(source)).open() as stream:
        async for batch in stream:
            trial.add(batch)
            if trial.count >= trial.size:
                stream.drain()


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    def build(messages):
        return batched(messages.map(parse).map(call, CALLS, key=itemgetter("user")))

    await run_aiodata(trial, build)


@workload.contestant("aiodata, by batch", "aiodata")
async def aiodata_by_batch(trial: Trial):
    def handle(messages):
        return call_by_user(list(map(parse, messages)))

    await run_aiodata(trial, lambda messages: batched(messages).map(handle))


@workload.contestant("aiodata, sync", "aiodata")
async def aiodata_sync(trial: Trial):
    await run_aiodata(trial, lambda messages: batched(messages.map(parse).map(count)))


@workload.contestant("Quix Streams", "peer", share=0.5)
def quix(trial: Trial):
    from quixstreams import Application
    from quixstreams.sinks import BatchingSink

    class Store(BatchingSink):
        def write(self, batch):
            trial.add([item.value for item in batch])

    address, topic, group = connection()
    trial.start()
    # Its batches close at each commit, and have no other bound.
    app = Application(
        address,
        consumer_group=group,
        auto_offset_reset="earliest",
        commit_interval=MAX_WAIT,
        consumer_extra_config=PREFETCH,
        loglevel="ERROR",
    )
    app.dataframe(app.topic(topic, value_deserializer="json")).apply(count).sink(Store())
    app.run(count=trial.size, collect=False)


@workload.contestant("FastStream", "peer")
async def faststream(trial: Trial):
    from faststream import AckPolicy
    from faststream.confluent import KafkaBroker

    async def decode(message):
        return list(map(orjson.loads, message.body))

    address, topic, group = connection()
    done = asyncio.Event()
    trial.start()
    # With batches, its own decoder and validation off, it is at its fastest.
    client = KafkaBroker(address, logger=None, apply_types=False, config=PREFETCH)

    @client.subscriber(
        topic,
        group_id=group,
        auto_offset_reset="earliest",
        batch=True,
        max_records=BATCH,
        polling_interval=MAX_WAIT,
        ack_policy=AckPolicy.ACK,
        decoder=decode,
        no_reply=True,
    )
    async def handle(events):
        trial.add(await call_by_user(events))
        if trial.count == trial.size:
            done.set()

    async with client:
        await client.start()
        await done.wait()


@workload.contestant("hand-written asyncio", "reference")
async def hand_written(trial: Trial):
    """It blocks the loop to poll, and a slow call holds up its whole batch."""
    from confluent_kafka import Consumer

    address, topic, group = connection()
    trial.start()
    with closing(Consumer(config(address, group))) as consumer:
        consumer.subscribe([topic])
        while trial.count < trial.size:
            if events := [orjson.loads(m.value()) for m in consumer.consume(BATCH, MAX_WAIT)]:
                trial.add(await call_by_user(events))
                consumer.commit()
