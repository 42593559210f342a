"""`reduce_by_window`: kinds of time, watermarks, idle partitions and bad input."""

import asyncio
import gc
import math
import operator
import time
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset, InvalidArgumentError
from aiodata._core.plan.barrier import Barrier
from aiodata.testing import MemorySink, MemoryTopic
from tests.operators.stages.stateful.events import WINDOWS, model, random_events
from tests.sinks.test_checkpoints import all_of, sent, stop
from tests.virtual_clock import on_virtual_clock

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


def counted(dataset, **options):
    defaults = {"window": ad.Tumbling(60), "time": lambda at: at, "on_late": lambda _: 1 / 0}
    return dataset.reduce_by_window(0, lambda n, _: n + 1, **defaults | options)


@pytest.mark.parametrize(
    ("at", "start"),
    [
        (61, 60),
        (-1, -60),
        (np.int32(61), 60),
        (61.5, 60.0),
        (NOON.astimezone(timezone(timedelta(hours=5.5))) + timedelta(seconds=1), NOON),
        (np.datetime64("2024-05-01T12:00:59.999999999"), NOON),
    ],
)
def test_the_bounds_have_the_type_of_the_times(at, start):
    [window] = counted(Dataset.from_iterable([at]))
    assert (window.start, type(window.start), type(window.end)) == (start, *[type(start)] * 2)


@pytest.mark.parametrize("window", WINDOWS, ids=repr)
async def test_the_functions_may_be_async(window):
    async def add(times, event):
        await asyncio.sleep(0)
        return sorted([*times, event[1]])

    async def join(earlier, later):
        return earlier + later

    async def user(event):
        return event[0]

    async def keep(event):
        late.append(event)

    events, late = random_events(0, 60, 1, True), []
    windows = Dataset.from_iterable(events).reduce_by_window(
        [], add, window=window, merge=join, key=user, time=lambda e: e[1], on_late=keep, max_delay=2
    )
    assert (sorted(await windows.to_list()), late) == model(events, window)


def test_an_event_between_two_sessions_joins_them():
    sessions = counted(
        Dataset.from_iterable([0, 8, 4, 13]), window=ad.Sessions(5), merge=int.__add__, max_delay=9
    )
    assert list(sessions) == [(None, 0, 13, 3), (None, 13, 18, 1)]


@pytest.mark.parametrize(
    ("bad", "remedy"),
    [
        (None, "filter such elements out"),
        (math.nan, "filter such elements out"),
        (math.inf, "filter such elements out"),
        (True, "filter such elements out"),
        (np.datetime64("NaT"), "filter such elements out"),
        ("2024-05-01", "fromisoformat"),
        (NOON.replace(tzinfo=None), "tzinfo=datetime.UTC"),
    ],
)
async def test_a_bad_time_is_refused_and_nothing_is_lost(bad, remedy):
    topic, sink = sent([1, 2, bad, 3]), MemorySink()
    with pytest.raises(InvalidArgumentError, match=remedy):
        await counted(all_of(topic)).write(sink)
    mended = all_of(topic).filter(lambda at: at is not bad)
    assert await counted(mended).write(sink) == [(None, 0, 60, 3)]


def test_milliseconds_taken_for_seconds_move_no_watermark():
    late, now = [], int(time.time()) // 60 * 60
    with counted(Dataset.from_iterable([now, 1000 * now, now]), on_late=late.append).open() as run:
        assert list(run) == [(None, now, now + 60, 2)]
    assert (late, run.stats().states[0].late) == ([1000 * now], 1)


async def test_a_window_that_the_end_closed_is_not_given_again_if_the_data_goes_on():
    topic, sink, late = sent([1]), MemorySink(), []
    await counted(all_of(topic), on_late=late.append).write(sink)
    topic.send([2, 60])
    await counted(all_of(topic), on_late=late.append).write(sink)
    assert (sink.rows, late) == ([(None, 0, 60, 1), (None, 60, 120, 1)], [2])


@on_virtual_clock
async def test_stats_name_the_partition_that_holds_windows_open():
    topic, sink = MemoryTopic(2), MemorySink(max_wait=1)
    running = asyncio.create_task((stream := counted(all_of(topic)).open()).write(sink))
    topic.send([1, 61])
    await asyncio.sleep(100)
    [state] = stream.stats().states
    assert (sink.rows, state.held_by, state.delays["memory/1"]) == ([], "memory/1", math.inf)
    assert state.keys == 1 < state.bytes
    assert "memory/1" in str(stream.stats())
    assert stream.stats().checkpoint_seconds is not None
    topic.send([60], 1)
    await asyncio.sleep(2)
    await stop(running)
    assert sink.rows == [(None, 0, 60, 1)]


@on_virtual_clock
async def test_a_source_that_connects_late_holds_windows_open():
    async def after_a_while(at):
        await asyncio.sleep(5)
        return at

    class Slow:
        async def read(self, position):
            yield await after_a_while(2), 1

        async def commit(self, position): ...

    both = Dataset.merge(all_of(sent([1, 100])), Dataset.from_source(Slow()))
    assert await counted(both).write(MemorySink()) == [(None, 0, 60, 2), (None, 60, 120, 1)]


@pytest.mark.parametrize("lag", [0, 1, None])
@on_virtual_clock
async def test_an_idle_partition_moves_on_unless_it_may_have_lag(lag):
    async def lags():
        return None if lag is None else {"memory/0": 7, "memory/1": lag}

    def open_session(context):
        session = opened(context)
        session.__class__ = type("Lagging", (type(session),), {"lag": staticmethod(lags)})
        return session

    topic, sink = MemoryTopic(2), MemorySink(max_wait=1)
    source = topic.source(group=False)
    opened, source.open = source.open, open_session
    running = asyncio.create_task(counted(Dataset.from_source(source), idle=10).write(sink))
    topic.send([1, 61])
    await asyncio.sleep(9)
    assert sink.rows == []
    await asyncio.sleep(5)
    await stop(running)
    assert sink.rows == [(None, 0, 60, 1)] * (lag == 0)


@on_virtual_clock
async def test_an_element_in_a_slow_stage_is_not_taken_for_silence():
    async def slowly(at):
        await asyncio.sleep(30)
        return at

    topic, sink = MemoryTopic(), MemorySink(max_wait=1)
    topic.send([1, 2])
    running = asyncio.create_task(counted(all_of(topic).map(slowly), idle=10).write(sink))
    await asyncio.sleep(90)
    await stop(running)
    assert sink.rows == [(None, 0, 60, 2)]


@on_virtual_clock
async def test_an_idle_queue_closes_its_windows():
    queue = asyncio.Queue()
    queue.put_nowait(1)
    async with counted(Dataset.from_queue(queue), idle=10).open() as stream:
        assert await anext(stream) == (None, 0, 60, 1)
    assert 10 <= asyncio.get_running_loop().time() < 16


async def test_a_key_in_two_partitions_of_a_group_is_refused_and_works_with_no_group():
    topic, sink = MemoryTopic(2), MemorySink(max_wait=60)
    topic.send([1], 0)
    topic.send([2], 1)
    topic.close()
    with pytest.raises(InvalidArgumentError, match="repartition through a topic"):
        await counted(Dataset.from_source(topic.source()), key=bool).write(sink)
    assert sink.rows == []
    alone = counted(all_of(topic), key=bool).open(allow=["stages"])
    assert await alone.write(sink) == [(True, 0, 60, 2)]


async def test_elements_of_several_partitions_are_refused():
    topic = MemoryTopic(2)
    topic.send([1], 0)
    topic.send([2], 1)
    topic.close()
    with pytest.raises(InvalidArgumentError, match="move that batch"):
        await counted(all_of(topic).batch(2).map(sum)).write(MemorySink(max_wait=60))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ad.Tumbling(timedelta(minutes=1)), "in seconds"),
        (lambda: ad.Sliding(1, 2), "in no window"),
        (lambda: ad.Sliding(1e9, 1), "longer step"),
        (lambda: counted(Dataset.range(1), window=60), "must be Tumbling"),
        (lambda: counted(Dataset.range(1), window=ad.Sessions(1)), "needs merge"),
        (lambda: counted(Dataset.range(1), max_delay=math.nan), "max_delay"),
        (lambda: counted(Dataset.range(1), on_late=None), "on_late must be callable"),
        (lambda: Dataset.range(1).unique(time=int), "needs within"),
    ],
)
def test_a_bad_argument_is_refused(make, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make()


@pytest.mark.parametrize(
    ("key", "second", "how"),
    [
        (bool, "b", "the keys 'a' and 'b'"),
        (bool, None, "no key"),
        (None, "a", "all elements"),
        (lambda _: math.nan, "a", "all elements"),
    ],
)
async def test_the_keys_of_messages_show_that_another_consumer_may_have_a_part(key, second, how):
    topic = MemoryTopic(2)
    topic.send([1], key="a")
    topic.send([2], key=second)
    topic.close()
    with pytest.raises(InvalidArgumentError, match=f"{how}.* repartition"):
        await counted(Dataset.from_source(topic.source()), key=key).write(MemorySink())


async def test_a_backfill_from_parquet_gives_the_windows_of_the_service(tmp_path):
    def by_minute(events):
        return counted(
            events,
            key=lambda event: event["user"],
            time=lambda event: event["at"],
            partition=lambda event: event["partition"],
            on_late=bool,
        )

    topic = MemoryTopic(3)
    for user, at, part in random_events(0, 99, 3, shared_keys=True):
        event = {"user": f"u{user}", "at": NOON + timedelta(seconds=9 * at), "partition": part}
        topic.send([event], part)
    topic.close()
    live = await by_minute(all_of(topic)).write(MemorySink())
    topic.committed[:] = [0] * 3
    paths = await all_of(topic).write(ad.FileSink(tmp_path, "parquet", max_wait=60))
    assert sorted(await by_minute(ad.read_parquet(paths)).to_list()) == sorted(live) != []


class Passing(ad.abc.Logic):
    """Gives each time as it comes, or with `delay` that many seconds later."""

    def __init__(self, at, delay=0):
        self.at, self.delay = at, delay

    def on_element(self, at, time, watermark):
        self.timer, self.done = time + self.delay, not self.delay
        return [at] * self.done

    def on_timer(self, time):
        self.done = True
        return [self.at]

    def snapshot(self):
        return None

    def restore(self, snapshot):
        pass


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("mute", [False, True], ids=["two give", "one gives nothing"])
@on_virtual_clock
async def test_after_a_logic_no_partition_makes_the_events_of_another_late(delay, mute):
    def make_logic(at):
        return Passing(at, 1e9 if mute and at % 2 else delay)

    topic, sink = MemoryTopic(2), MemorySink()
    times = Dataset.from_source(topic.source(group=False))
    passed = times.stateful(make_logic, key=lambda at: at, time=lambda at: at)
    service = asyncio.create_task(counted(passed).write(sink))
    for partition in (0, 1):
        topic.send(range(partition, 400, 2), partition)
        await asyncio.sleep(1)
    await stop(service)
    closed = range(0, 400 - delay - 60, 60)
    assert [(w.start, w.value) for w in sink.rows] == [(at, 30 if mute else 60) for at in closed]


@on_virtual_clock
async def test_a_map_may_not_reorder_messages_before_their_windows():
    async def after_a_while(at):
        await asyncio.sleep(at * 7 % 5)
        return at

    topic = MemoryTopic()
    topic.send(range(120))
    topic.close()
    times = Dataset.from_source(topic.source())
    with pytest.raises(InvalidArgumentError, match="leave deterministic=False out"):
        counted(times.map(after_a_while, 32, deterministic=False).prefetch())
    windows = await counted(times.map(after_a_while, 32)).write(MemorySink(max_wait=5))
    assert [window.value for window in windows] == [60, 60]


def test_a_skipped_event_between_two_sessions_changes_neither():
    sessions = Dataset.from_iterable([1, 12, 5]).reduce_by_window(
        [],
        lambda times, at: [*times, at] if at != 5 else 1 / 0,
        merge=operator.iadd,
        window=ad.Sessions(10),
        time=lambda at: at,
        max_delay=60,
        on_late=print,
    )
    assert [window.value for window in sessions.ignore_errors()] == [[1], [12]]


def test_a_window_that_would_start_before_the_first_date_makes_its_event_late():
    late, never = [], datetime.fromisoformat("0001-01-01T00:00:00Z")
    times = Dataset.from_iterable([never, NOON])
    windows = list(counted(times, window=ad.Sliding(120, 60), on_late=late.append))
    assert [window.start for window in windows] == [never, NOON - timedelta(minutes=1), NOON]
    assert late == [never]


@on_virtual_clock
async def test_barriers_do_not_pile_up_for_a_source_that_has_ended():
    def barriers():
        return sum(type(thing) is Barrier for thing in gc.get_objects())

    ended, live, before = MemoryTopic(name="ended"), MemoryTopic(name="live"), barriers()
    ended.close()
    both = Dataset.merge(*(Dataset.from_source(t.source(group=False)) for t in (ended, live)))
    service = asyncio.create_task(counted(both).write(MemorySink(max_wait=1)))
    await asyncio.sleep(100)
    assert barriers() - before < 10
    await stop(service)


@on_virtual_clock
async def test_a_source_that_has_ended_becomes_idle_whatever_its_last_lag():
    class Backlog(ad.MessageSource):
        async def read(self, position):
            await asyncio.sleep(0.5)
            yield 5, 1

        async def ack(self, tokens):
            pass

        async def lag(self):
            return 1

    live, sink = MemoryTopic(), MemorySink(max_wait=1)
    live.send([70])
    both = Dataset.merge(*map(Dataset.from_source, [Backlog(), live.source(group=False)]))
    service = asyncio.create_task(counted(both, idle=5).write(sink))
    await asyncio.sleep(20)
    await stop(service)
    assert [window.start for window in sink.rows] == [0, 60]
