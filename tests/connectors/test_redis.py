import asyncio
from contextlib import aclosing

import pytest
import redis
import redis.asyncio

from aiodata import DataLossError, Dataset, InvalidArgumentError, Retry
from aiodata.connectors.redis import Message, StreamSource
from tests.broker import Gate, ignore
from tests.kit import Broken, nothing_left, through_json

DIALECTS = [
    {"decode_responses": decode, **protocol}
    for decode in (False, True)
    for protocol in ({}, {"protocol": 2}, {"protocol": 3})
]
if redis.VERSION >= (8,):
    DIALECTS.append({"legacy_responses": False})


class Client(redis.asyncio.Redis):
    """Passes each reply through the next of `hooks[command]`, if there is one."""

    def __init__(self, **options):
        super().__init__(**options)
        self.hooks = {}
        self.polling = asyncio.Event()

    async def execute_command(self, command, *arguments, **options):
        if command == "XREADGROUP":
            self.polling.set()
        reply = await super().execute_command(command, *arguments, **options)
        if self.hooks.get(command):
            return await self.hooks[command].pop(0)(reply)
        return reply

    async def send(self, *numbers):
        async with self.pipeline() as sending:
            for number in numbers:
                sending.xadd("s", {"n": number}, id=f"1-{number}")
            await sending.execute()

    async def abandon(self, consumer, *numbers, idle=0):
        """Send messages, and leave them pending for `consumer` since `idle` seconds."""
        await self.send(*numbers)
        if not await self.xinfo_groups("s"):
            await self.xgroup_create("s", "g", id="0")
        await self.xreadgroup("g", consumer, {"s": ">"})
        ids = [f"1-{number}" for number in numbers]
        await self.xclaim("s", "g", consumer, 0, ids, idle=idle * 1000)

    async def pending(self):
        entries = await self.xpending_range("s", "g", "-", "+", 10_000)
        return [int(entry["message_id"][2:]) for entry in entries]


@pytest.fixture
async def client(redis_server, request):
    options = getattr(request, "param", {})
    pool = redis.asyncio.ConnectionPool.from_url(redis_server.url, **options)
    async with aclosing(pool), aclosing(Client(connection_pool=pool)) as client:
        yield client


def source_of(client, **options):
    return StreamSource(client, "s", "g", "me", **options)


def numbers(source, retry=None):
    return Dataset.from_source(source, retry=retry).map(lambda message: int(message.id[2:]))


async def pull(stream, count):
    return [await anext(stream) for _ in range(count)]


async def disconnected(reply):
    raise redis.ConnectionError("the reply was lost")


@pytest.mark.parametrize("client", DIALECTS, indirect=True, ids=str)
async def test_own_then_abandoned_then_new_entries_arrive_and_are_acknowledged(client):
    await client.abandon("dead", 1, 2, idle=3600)
    await client.abandon("alive", 3)
    await client.abandon("me", 4, 5)
    await client.send(6, 7)
    await client.xdel("s", "1-1", "1-4")
    source = source_of(client, claim_idle=600, skip_lost=True)
    messages = await Dataset.from_source(source).take(4).to_list()
    text = str if client.get_encoder().decode_responses else str.encode
    assert messages == [Message(f"1-{n}", {text("n"): text(str(n))}) for n in (5, 2, 6, 7)]
    assert (await client.pending(), source.deleted) == ([3], 2)


async def test_a_new_group_starts_with_what_the_stream_already_holds(client):
    await client.send(1, 2)
    assert await numbers(source_of(client)).take(2).to_list() == [1, 2]


async def test_a_missing_stream_is_created_and_waited_on(client):
    reading = asyncio.create_task(numbers(source_of(client)).take(1).to_list())
    await client.polling.wait()
    await client.send(1)
    assert await reading == [1]


async def test_a_key_of_another_type_is_an_error(client):
    await client.set("s", "text")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        await numbers(source_of(client)).take(1).to_list()


async def test_nothing_is_claimed_without_claim_idle(client):
    await client.abandon("dead", 1, idle=3600)
    await client.send(2)
    assert await numbers(source_of(client)).take(1).to_list() == [2]
    assert await client.pending() == [1]


async def test_backlogs_of_many_pages_arrive_once_each(client):
    await client.abandon("me", *range(600))
    await client.abandon("dead", *range(600, 1200), idle=3600)
    await client.send(*range(1200, 1800))
    assert await numbers(source_of(client, claim_idle=600)).take(1800).to_list() == [*range(1800)]
    assert await client.pending() == []


async def test_a_page_of_deleted_entries_does_not_hide_the_next(client):
    await client.abandon("me", *range(600))
    await client.xtrim("s", maxlen=1, approximate=False)
    source = source_of(client, skip_lost=True)
    assert await numbers(source).take(1).to_list() == [599]
    assert (await client.pending(), source.deleted) == ([], 599)


async def apply_remedy(client, error):
    await client.execute_command(*str(error.value).split("or run ")[1].split())


@pytest.mark.parametrize("client", DIALECTS, indirect=True, ids=str)
async def test_entries_trimmed_before_their_delivery_are_an_error_until_the_remedy(client):
    await client.send(1, 2)
    await numbers(source_of(client)).take(2).to_list()
    await client.send(*range(3, 10))
    await client.xtrim("s", maxlen=2, approximate=False)
    for retry in (None, Retry(10**6, backoff=0)):
        with pytest.raises(DataLossError, match="5 entries were trimmed") as error:
            await numbers(source_of(client), retry).to_list()
    await apply_remedy(client, error)
    assert await numbers(source_of(client)).take(2).to_list() == [8, 9]


async def test_a_trim_of_what_is_finished_and_a_deletion_by_id_lose_nothing(client):
    for first in (0, 10, 20):
        await client.send(first + 1, first + 2, first + 3)
        if first == 10:
            await client.xdel("s", "1-11")
        expected = [n for n in range(first + 1, first + 4) if n != 11]
        assert await numbers(source_of(client)).take(len(expected)).to_list() == expected
        await client.xtrim("s", maxlen=0, approximate=False)


async def test_a_pending_entry_that_was_trimmed_is_an_error_until_the_remedy(client):
    await client.abandon("me", 1, 2, 3)
    await client.xtrim("s", maxlen=1, approximate=False)
    for _ in range(2):
        with pytest.raises(DataLossError, match="2 pending entries") as error:
            await numbers(source_of(client)).to_list()
    await apply_remedy(client, error)
    assert await numbers(source_of(client)).take(1).to_list() == [3]


async def test_a_stream_that_is_deleted_under_its_reader_is_an_error(client):
    await client.send(1)
    with pytest.raises(DataLossError, match="group has gone"):
        await numbers(source_of(client)).for_each(lambda _: client.delete("s"))


@pytest.mark.parametrize("client", DIALECTS[3:6], indirect=True, ids=str)
async def test_a_field_that_cannot_be_decoded_stays_bytes(client):
    await client.xadd("s", {"bad": b"\xff", "good": "é"}, id="1-1")
    for _ in ("new", "pending"):
        async with Dataset.from_source(source_of(client)).open() as stream:
            assert await anext(stream) == Message("1-1", {"bad": b"\xff", "good": "é"})


async def test_a_stalled_consumer_takes_one_page_and_commits_free_its_ids(client):
    await client.send(*range(2000))
    async with numbers(source_of(client)).open() as stream:
        await pull(stream, 1000)
    assert await client.pending() == list(range(999, 1024))
    [(_, account)] = stream._run.resources.commits.accounts()
    assert list(account.session.unacked) == [f"1-{n}" for n in range(999, account.meter.read)]


async def test_entries_that_go_idle_later_are_claimed_but_its_own_are_not_repeated(client):
    await client.send(1)
    async with numbers(source_of(client, claim_idle=0.02)).open(auto_commit=False) as stream:
        assert await anext(stream) == 1
        await client.abandon("dead", 2)
        assert await anext(stream) == 2
        await client.abandon("dead", 3)
        assert await anext(stream) == 3


async def test_an_entry_that_another_consumer_claims_first_is_left_to_it(client):
    async def rival_claims(reply):
        await client.xclaim("s", "g", "rival", 0, ["1-1"])
        return reply

    await client.abandon("dead", 1, 2, idle=3600)
    client.hooks["XPENDING"] = [Gate(), rival_claims]
    source = source_of(client, claim_idle=600)
    assert await numbers(source).take(1).to_list() == [2]
    assert (await client.pending(), source.deleted) == ([1], 0)


async def test_a_commit_acknowledges_in_order_of_delivery_not_of_id(client):
    await client.abandon("dead", 1, idle=3600)
    await client.abandon("me", 2)
    async with numbers(source_of(client, claim_idle=600)).open() as stream:
        assert await pull(stream, 2) == [2, 1]
    assert await client.pending() == [1]


async def test_a_retry_recovers_a_lost_reply_and_repeats_nothing_in_flight(client):
    await client.send(1, 2)
    dataset = numbers(source_of(client), Retry(2, backoff=0))
    async with dataset.open(auto_commit=False) as stream:
        assert await anext(stream) == 1
        before = stream.state()
        assert await anext(stream) == 2
        await client.send(3, 4)
        client.hooks["XREADGROUP"] = [disconnected]
        assert await pull(stream, 2) == [3, 4]
        assert stream.stats().stages[0].retries == 1
        await stream.commit(before)
        assert await client.pending() == [2, 3, 4]
        await stream.commit(stream.state())
    assert await client.pending() == []


async def test_a_reply_that_the_client_lost_silently_is_recovered(client):
    async def resent(reply):
        return []

    await client.send(1)
    client.hooks["XREADGROUP"] = [resent]
    assert await numbers(source_of(client, claim_idle=0.02)).take(1).to_list() == [1]


async def test_a_retry_outlasts_a_restart_of_the_server(client, redis_server):
    await client.send(1)
    dataset = numbers(source_of(client), Retry(3, backoff=0))
    async with dataset.open(auto_commit=False) as stream:
        assert await anext(stream) == 1
        redis_server.close()
        redis_server.start()
        with redis.from_url(redis_server.url) as producer:
            producer.xadd("s", {"n": 2}, id="1-2")
        assert await anext(stream) == 2
        await stream.commit(stream.state())
    assert await client.pending() == []


@pytest.mark.parametrize("polling", [False, True])
async def test_a_group_that_goes_missing_is_created_again(client, polling):
    await client.send(1)
    async with numbers(source_of(client, skip_lost=True)).open(auto_commit=False) as stream:
        assert await anext(stream) == 1
        before, second = stream.state(), asyncio.ensure_future(anext(stream))
        while polling and not (await client.info("clients"))["blocked_clients"]:
            pass
        await client.delete("s")
        await client.send(1)
        assert await second == 1
        await stream.commit(before)
    assert await client.pending() == [1]


async def test_a_consumer_starts_on_a_server_that_is_out_of_memory(client):
    await client.abandon("me", 1)
    await client.send(2)
    await client.config_set("maxmemory", 1)
    try:
        assert await numbers(source_of(client)).take(2).to_list() == [1, 2]
    finally:
        await client.config_set("maxmemory", 0)
    assert await client.pending() == []


async def test_a_slow_message_is_repeated_by_no_other_consumer_and_holds_back_none(client):
    await client.send(*range(300))
    gate, streams, renewals = Gate(0), [], asyncio.Semaphore(0)

    async def note_renewal(reply):
        renewals.release()
        return reply

    client.hooks["XCLAIM"] = [note_renewal] * 100
    async with asyncio.TaskGroup() as group:
        for name in ("me", "rival"):
            streams.append(numbers(StreamSource(client, "s", "g", name, claim_idle=1)).open())
            group.create_task(streams[-1].for_each(gate, 4))
        while len(gate.passed) < 299 or await client.pending() != [0]:
            await asyncio.sleep(0.01)
        for _ in range(9):  # which take over twice `claim_idle`
            await renewals.acquire()
        [entry] = await client.xpending_range("s", "g", "-", "+", 10)
        gate.open()
        for stream in streams:
            stream.drain()
    assert (sorted(gate.passed), entry["times_delivered"]) == (list(range(300)), 1)


@pytest.mark.parametrize("calls", [None, 8])
async def test_only_the_message_that_keeps_failing_goes_to_on_dead(client, calls):
    await client.send(*range(10))
    dead, stored = Gate(), set()
    source = source_of(client, max_deliveries=3, on_dead=dead)

    async def store(number):
        if number == 0:
            raise Broken
        await asyncio.sleep(0.01)  # so the failure cuts it short
        stored.add(number)

    for _ in range(3):
        with pytest.raises(Broken):
            await numbers(source).for_each(store, calls)
    await numbers(source).take(9 - len(stored)).for_each(store, calls)
    assert (dead.passed, stored) == ([Message("1-0", {b"n": b"0"})], set(range(1, 10)))
    assert await client.pending() == []


async def test_a_message_stays_pending_if_on_dead_fails(client):
    await client.abandon("me", 1)
    source = source_of(client, max_deliveries=1, on_dead=lambda message: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await numbers(source).to_list()
    assert await client.pending() == [1]


@pytest.mark.parametrize("client", DIALECTS, indirect=True, ids=str)
async def test_lag_counts_what_the_group_has_not_been_given(client):
    source = source_of(client)
    assert await source.lag() is None
    await client.abandon("other", 1)
    await client.send(2, 3)
    assert await source.lag() == 2


async def test_a_failed_acknowledgement_can_be_made_again(client):
    await client.send(1, 2, 3)
    async with numbers(source_of(client)).open(auto_commit=False) as stream:
        await pull(stream, 2)
        client.hooks["XACK"] = [disconnected]
        with pytest.raises(redis.ConnectionError):
            await stream.commit(stream.state())
        await stream.commit(stream.state())
    assert await client.pending() == [3]


async def test_a_state_from_another_process_acknowledges_nothing(client):
    await client.send(1, 2, 3)
    async with numbers(source_of(client)).open(auto_commit=False) as stream:
        await pull(stream, 2)
    saved = through_json(stream.state())
    async with numbers(source_of(client)).open(state=saved, auto_commit=False) as stream:
        assert await pull(stream, 3) == [1, 2, 3]
        await stream.commit(saved)
    assert await client.pending() == [1, 2, 3]
    async with numbers(source_of(client)).open(state=saved) as stream:
        assert await pull(stream, 2) == [1, 2]
    assert await client.pending() == [2, 3]


async def test_a_second_run_starts_with_what_the_first_left_unfinished(client):
    await client.send(1, 2, 3)
    dataset = numbers(source_of(client))
    with pytest.raises(Broken):
        async with dataset.open() as stream:
            await pull(stream, 2)
            raise Broken
    assert await dataset.take(2).to_list() == [2, 3]
    assert await client.pending() == []


async def test_two_runs_at_once_are_an_error(client):
    await client.send(1)
    dataset = numbers(source_of(client, claim_idle=0.02))
    async with dataset.open() as first, dataset.open() as second:
        assert await anext(first) == 1
        with pytest.raises(InvalidArgumentError, match="another run"):
            await anext(second)
    assert await client.pending() == [1]


async def test_a_drain_cancels_the_poll_and_acknowledges_the_partial_batch(client):
    await client.abandon("me", 1, 2, 3)
    client.polling.clear()
    gate = Gate()
    async with nothing_left():
        stream = numbers(source_of(client)).batch(100, collate=list).open()
        running = asyncio.create_task(stream.for_each(gate))
        await client.polling.wait()
        stream.drain()
        await running
    assert (gate.passed, await client.pending()) == ([[1, 2, 3]], [])
    await client.send(4)
    assert await numbers(source_of(client)).take(1).to_list() == [4]


async def test_a_drain_at_any_moment_ends_the_run_and_loses_nothing(client):
    gate = Gate()
    for turns in range(60):
        await client.send(turns)
        stream = numbers(source_of(client)).open()
        running = asyncio.create_task(stream.for_each(gate))
        for _ in range(turns):
            await asyncio.sleep(0)
        stream.drain()
        await running
    await client.send(60)
    await numbers(source_of(client)).take(61 - len(gate.passed)).for_each(gate)
    assert (sorted(gate.passed), await client.pending()) == (list(range(61)), [])


async def test_a_drain_ends_the_run_even_if_the_client_swallows_the_cancellation(client):
    async def swallow(reply):
        stream.drain()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Future()
        return reply

    client.hooks["XPENDING"] = [swallow]
    stream = numbers(source_of(client)).open()
    await stream.for_each(ignore)
    assert not client.hooks["XPENDING"]


@pytest.mark.parametrize(
    "change",
    [
        {"client": None},
        {"client": redis.Redis()},
        {"stream": ""},
        {"group": None},
        {"consumer": 1},
        {"claim_idle": 0},
        {"claim_idle": "60"},
        {"claim_idle": float("inf")},
        {"max_deliveries": 3},
        {"max_deliveries": 0, "on_dead": print},
        {"on_dead": print},
    ],
    ids=lambda change: next(iter(change)),
)
def test_bad_arguments_are_refused(change):
    good = {"client": redis.asyncio.Redis(), "stream": "s", "group": "g", "consumer": "me"}
    with pytest.raises(InvalidArgumentError, match=next(iter(change))):
        StreamSource(**good | change)
