"""`stateful`, keyed `scan` and `unique`: timers, parallel keys, and what a checkpoint gets."""

import asyncio
from itertools import count

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.abc import Logic
from aiodata.testing import MemorySink, MemoryTopic, check_logic
from tests.kit import Broken, check_operator, nothing_left, read, read_with_states
from tests.sinks.test_checkpoints import all_of, sent, stop
from tests.virtual_clock import on_virtual_clock


class Bursts(Logic):
    """Gives a key's elements together, 3 seconds after the first."""

    def __init__(self, key):
        self.held = []

    def on_element(self, element, time, watermark):
        self.held.append(element)
        self.timer = self.timer or time + 3

    def on_timer(self, time):
        self.done = True
        return self.held

    def on_end(self):
        return self.on_timer(self.timer)

    def snapshot(self):
        return self.held

    def restore(self, snapshot):
        self.held = snapshot


class AsyncBursts(Bursts):
    async def on_element(self, element, time, watermark):
        await asyncio.sleep(0)
        super().on_element(element, time, watermark)

    async def on_timer(self, time):
        await asyncio.sleep(0)
        return super().on_timer(time)


def parity(x):
    return x % 2


def counting(n, x):
    return n + 1, (x, n + 1)


async def adding(total, x):
    for _ in range(x % 3):
        await asyncio.sleep(0)
    return total + x, total + x


BURSTS = [0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 13]
SUMS = [sum(range(x % 2, x + 1, 2)) for x in range(14)]
OPERATORS = {
    "timers": (lambda ds: ds.stateful(Bursts, key=parity, time=int), BURSTS),
    "async timers": (lambda ds: ds.stateful(AsyncBursts, key=parity, time=int), BURSTS),
    "keyed scan": (lambda ds: ds.scan(0, adding, key=parity), SUMS),
    "parallel scan": (lambda ds: ds.scan(0, adding, key=parity, num_parallel_calls=2), SUMS),
    "keyed unique": (lambda ds: ds.unique(key=lambda x: x * x % 7), [0, 1, 2, 3]),
    "within": (lambda ds: ds.unique(key=lambda x: x * x % 7, within=4, time=int), None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATORS)
async def test_as_an_operator(name):
    await check_operator(*OPERATORS[name])


async def test_check_logic_finds_what_a_snapshot_leaves_out():
    class Forgetful(Bursts):
        def restore(self, snapshot):
            self.held = snapshot[-1:]

    await check_logic(AsyncBursts, range(8), BURSTS[:8], key=parity, time=int)
    with pytest.raises(AssertionError, match="a rest"):
        await check_logic(Forgetful, range(8), time=int)


@pytest.mark.parametrize("width", [None, 2])
@on_virtual_clock
async def test_a_timer_goes_by_the_clock_while_no_element_comes(width):
    queue, clock = asyncio.Queue(), asyncio.get_running_loop().time
    dataset = Dataset.from_queue(queue).stateful(AsyncBursts, key=parity, num_parallel_calls=width)
    async with nothing_left(), dataset.open() as stream:
        queue.put_nowait(1)
        assert await anext(stream) == 1
        assert 3 <= clock() < (4.1 if width else 3.1)
        queue.put_nowait(2)
        waiting = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(1)
        stream.drain()  # nothing could go on from this state, so it is not left behind
        assert await waiting == 2


@on_virtual_clock
async def test_a_timer_of_the_clock_outlives_its_run():
    topic, sink = MemoryTopic(), MemorySink()
    topic.send([1])
    for seconds, rows in [(1, []), (2.1, [1])]:
        running = asyncio.create_task(all_of(topic).stateful(Bursts).write(sink))
        await asyncio.sleep(seconds)
        await stop(running)
        assert sink.rows == rows


@on_virtual_clock
async def test_keys_run_at_once_and_each_in_order():
    async def slowly(n, x):
        await asyncio.sleep(1)
        return counting(n, x)

    dataset = Dataset.from_iterable(list("abcd" * 3)).scan(0, slowly, key=str, num_parallel_calls=4)
    assert await dataset.to_list() == [(key, n) for n in (1, 2, 3) for key in "abcd"]
    assert asyncio.get_running_loop().time() == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("width", [None, 3])
async def test_a_failed_element_leaves_its_key_as_it_was(width):
    async def add(total, x):
        if x == 2:
            raise Broken
        return await adding(total, x)

    dataset = Dataset.range(7).scan(0, add, key=parity, num_parallel_calls=width).ignore_errors()
    sums, states = await read_with_states(dataset)
    assert sums == [0, 1, 4, 4, 9, 10]
    for k, state in enumerate(states):
        assert await read(dataset, state) == sums[k:]


async def test_the_error_of_a_timer_is_never_skipped():
    class Failing(Bursts):
        def on_timer(self, time):
            raise Broken

    with pytest.raises(Broken):
        await Dataset.range(9).stateful(Failing, time=int).ignore_errors().to_list()


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("on_element", lambda self, *_: {"a": 1}, "list of outputs"),
        ("on_element", lambda self, *_: setattr(self, "timer", "soon"), "must be seconds"),
        ("on_timer", lambda self, time: setattr(self, "timer", time), "later timer"),
    ],
)
async def test_a_mistake_in_a_logic_is_named(method, result, message):
    with pytest.raises(InvalidArgumentError, match=message):
        await (
            Dataset.range(9).stateful(type("Odd", (Bursts,), {method: result}), time=int).to_list()
        )


class Recording(MemorySink):
    """It notes the keys of state that each commit has."""

    def open(self, context):
        session, self.changed = super().open(context), []
        commit = session.commit

        async def note(changes, finished):
            for part in changes.values():
                self.changed += [(k.split("/")[3], v) for k, v in part.items() if k[:5] == "keys/"]
            await commit(changes, finished)

        session.commit = note
        return session


@pytest.mark.parametrize("operator", ["scan", "unique"])
@on_virtual_clock
async def test_only_changed_keys_are_written_and_expired_ones_are_deleted(operator):
    topic, sink = MemoryTopic(), Recording(max_wait=1)
    events = Dataset.from_source(topic.source())
    kept = events.scan(0, counting, key=str, ttl=10), events.unique(within=10)
    running = asyncio.create_task((stream := kept[operator == "unique"].open()).write(sink))
    written = []
    for keys in ("abc", "a", "", "", "a"):
        topic.send(keys)
        await asyncio.sleep(6)
        written.append(sorted((name, text is not None) for name, text in sink.changed))
        sink.changed.clear()
    await stop(running)
    assert written == [
        [('"a"', True), ('"b"', True), ('"c"', True)],
        [('"a"', True), ('"b"', False), ('"c"', False)],
        [('"a"', False)],
        [],
        [('"a"', True)],
    ]
    assert sink.rows[3:] == ([("a", 2), ("a", 1)] if operator == "scan" else ["a"])
    assert stream.stats().states[0].keys == 1


@pytest.mark.parametrize(
    ("first", "same"),
    [
        (1, np.int64(1)),
        (("a", 1), ["a", 1.0]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ("\0/\ud800" * 999, "\0/\ud800" * 999),
    ],
    ids=["number", "tuple", "dict", "long text"],
)
async def test_a_stored_key_is_found_again(first, same):
    topic, sink = sent([first, "other"]), MemorySink()
    await all_of(topic).unique().write(sink)
    topic.send([same])
    assert len(await all_of(topic).unique().write(sink)) == 2
    assert [len(name) < 300 for name in sink.parts["pipeline"] if name[:5] == "keys/"] == [True] * 2


async def test_scan_goes_on_after_an_end_and_after_a_take():
    topic, sink = sent("aab"), MemorySink(max_wait=60)
    await all_of(topic).scan(0, counting, key=str).take(1).write(sink)
    await all_of(topic).scan(0, counting, key=str).open(allow=["stages"]).write(sink)
    topic.send("a")
    rows = await all_of(topic).map(str).scan(0, counting, key=str, ttl=99).write(sink)
    assert rows == [("a", 1), ("a", 2), ("b", 1), ("a", 3)]


@pytest.mark.parametrize("group", [False, True])
async def test_another_stage_does_not_get_the_state_unless_that_is_deleted(group):
    topic, sink = sent("a"), MemorySink()
    events = Dataset.from_source(topic.source(group=group))
    await events.scan(0, counting, key=str).write(sink)
    topic.send("a")
    with pytest.raises(StateError, match=r"allow=\['stages'\]"):
        await events.scan(10, counting, key=str).write(sink)
    rows = await events.scan(10, counting, key=str).open(allow=["stages"]).write(sink)
    assert rows == [("a", 1), ("a", 11)]
    assert sum(name[:5] == "keys/" for part in sink.parts.values() for name in part) == 1


@pytest.mark.parametrize("group", [False, True])
async def test_a_scan_goes_on_from_a_whole_state_into_a_sink(group):
    topic, sink = sent("ab"), MemorySink()
    dataset = Dataset.from_source(topic.source(group=group)).scan(0, counting)
    async with dataset.open(auto_commit=False, allow=["state_loss"]) as stream:
        assert len([x async for x in stream]) == 2
    assert await dataset.open(state=stream.state()).write(sink) == []
    topic.send("c")
    assert await dataset.write(sink) == [("c", 3)]


@pytest.mark.parametrize("bad", ["key", "state"])
async def test_what_cannot_be_stored_is_refused_and_nothing_is_lost(bad):
    def build(thing):
        return all_of(topic).scan(
            0,
            lambda n, x: (thing if (bad, x) == ("state", "b") else n + 1, (x, n + 1)),
            key=lambda x: thing if (bad, x) == ("key", "b") else x,
        )

    topic, sink = sent("a"), MemorySink()
    await build(object()).write(sink)
    topic.send("ab")
    with pytest.raises(StateError, match=r"cannot save the key .* use plain numbers"):
        await build(object()).write(sink)
    assert await build(0).write(sink) == [("a", 1), ("a", 2), ("b", 1)]


@pytest.mark.parametrize("key", [int, bool], ids=["many keys", "one that grows"])
async def test_state_past_its_limit_is_refused_and_nothing_is_lost(key):
    topic, sink = sent(range(1, 301)), MemorySink()
    dataset = all_of(topic).scan([], lambda held, x: ([*held, bytes(100)], x), key=key)
    with pytest.raises(StateError, match=r"ttl.*state_limit"):
        await dataset.open(state_limit=20_000).write(sink)
    assert await dataset.open(state_limit=1 << 20).write(sink) == list(range(1, 301))


async def test_an_inbox_needs_no_store():
    inbox, seen = ad.Inbox(4), []
    running = asyncio.create_task(Dataset.from_source(inbox).unique().for_each(seen.append))
    await asyncio.gather(*map(inbox.submit, "aba"))
    inbox.close()
    await running
    assert seen == ["a", "b"]


async def test_memory_stays_flat_while_keys_expire():
    dataset = Dataset.from_generator(count).unique(within=10, time=int).take(5000)
    async with dataset.open() as stream:
        async for _ in stream:
            pass
    assert stream.stats().states[0].keys <= 11
    assert len(str(stream.state())) < 2000
