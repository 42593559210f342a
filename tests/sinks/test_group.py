"""The consumers of a group in one folder: fences, failures at each step, and their checkpoint."""

import asyncio
import errno
import itertools
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

import aiodata as ad
from aiodata._io.store import Disk, ObjectStore
from aiodata.abc import Store
from aiodata.testing import MemoryTopic, check_sink
from tests.sinks.folders import manifests, numbers_in, session_of, unfinished, until

CHANGING = ("open", "create", "move", "remove")


@pytest.fixture(params=["", "memory://"])
def folder(request, tmp_path):
    return f"{request.param}{tmp_path}"


def hidden_rows(folder, **options):
    names = Store.at(folder, *options.values()).names("_aiodata/0/runs")
    return [name for name in names if name.endswith(".tmp")]


async def stored(folder, **options):
    return sorted([row["n"] async for row in ad.read_parquet(folder, **options)])


async def test_the_protocol(folder):
    async def read():
        names = [name for name in Store.at(folder).walk() if name.startswith("part-")]
        return [row["n"] async for row in ad.read_jsonl(folder)] if names else []

    await check_sink(ad.FileSink(folder, "jsonl", max_wait=0.01), read)


async def through_faults(folder, count, patch, **options):
    """Three consumers are killed, drained, expelled and rebalanced, and their requests fail."""
    draw, topic, streams, failures = random.Random(0), MemoryTopic(4), [], []
    sink = ad.FileSink(folder, "parquet", max_wait=0.02, partition_by="key", **options)

    async def rows_of(n):
        await asyncio.sleep(n % 3 / 1000)
        return [{"n": m, "key": m % 2, f"column {n // 12}": 1} for m in (n, -n)]

    async def serve():
        while True:
            rows = ad.Dataset.from_source(topic.source()).map(rows_of, 4, deterministic=False)
            streams.append(rows.flat_map(list).open())
            with suppress(ConnectionError):
                await streams[-1].write(sink)

    def failing(name, real):
        def call(*args):
            fate = failures.pop() if failures and failures[-1][0] == name else None
            result = None if fate == (name, "before") else real(*args)
            if fate:
                raise ConnectionError
            return result

        return call

    for kind, name in itertools.product((Disk, ObjectStore), CHANGING):
        patch.setattr(kind, name, failing(name, getattr(kind, name)))
    async with asyncio.TaskGroup() as group:
        services = [group.create_task(serve()) for _ in range(3)]
        for n in range(1, count + 1):
            topic.send([n], draw.randrange(4))
            await asyncio.sleep(draw.choice([0, 0.005, 0.02]))
            match draw.randrange(14):
                case 0:
                    services.pop(draw.randrange(3)).cancel()
                    services.append(group.create_task(serve()))
                case 1 | 2:
                    failures[:] = [(draw.choice(CHANGING), draw.choice(["before", "after"]))]
                case 3:
                    streams[-1].drain()
                case 4:
                    topic.rebalance()
                case 5:
                    topic.expel(draw.randrange(2))
        failures.clear()
        await until(lambda: sum(topic.committed) == count)
        for service in services:
            service.cancel()
    topic.close()
    await ad.Dataset.from_source(topic.source()).write(sink)
    assert await stored(folder, **options) == [*range(-count, 0), *range(1, count + 1)]
    assert len({frozenset(row) async for row in ad.read_parquet(folder, **options)}) == 1
    followed = ad.Dataset.follow_files(folder, writers=1, **options)
    assert await stored(followed, **options) == await stored(folder, **options)
    assert hidden_rows(folder, **options) == []


@pytest.mark.parametrize("count", [30, pytest.param(150, marks=pytest.mark.slow)])
def test_a_group_stores_each_row_once(folder, monkeypatch, count):
    asyncio.run(through_faults(folder, count, monkeypatch))


async def fail_at_every_request(root, kind, when, patch, **options):
    """A commit of two files, a schema and a segment fails, and its run then does nothing more."""
    keys = {str(n): "value" for n in range(500)}
    for step in itertools.count():
        folder, calls = f"{root}/{step}", itertools.count()
        sink = ad.FileSink(folder, "parquet", partition_by="key", **options)

        def dying(real, step=step, calls=calls):
            def call(*args):
                if (number := next(calls)) < step:
                    return real(*args)
                if number == step and when == "after":
                    real(*args)
                raise OSError(errno.EIO, "no reply")

            return call

        async def land(session, done):
            if not done:
                await session.write([{"n": n, "key": n} for n in range(2)])
                await session.commit({"a": keys}, False)

        with patch.context() as failing, suppress(OSError):
            async with session_of(sink) as session:
                await session.claim(["a"])
                for name in CHANGING:
                    failing.setattr(kind, name, dying(getattr(kind, name)))
                await land(session, False)
        async with session_of(sink) as session:
            await session.claim(["a"])
            await land(session, await session.load("a") == keys)
            assert await session.load("a") == keys
        assert (await stored(folder, **options), hidden_rows(folder, **options)) == ([0, 1], [])
        if next(calls) <= step:
            break
    return step


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_failure_or_a_lost_reply_at_each_step_of_a_commit(folder, monkeypatch, when):
    kind = type(Store.at(folder))
    assert asyncio.run(fail_at_every_request(folder, kind, when, monkeypatch)) >= 8


async def test_consumers_commit_side_by_side_until_one_is_fenced(folder):
    sink = ad.FileSink(folder, "parquet")
    async with session_of(sink) as first, session_of(sink) as second:
        await first.claim(["a", "b"])
        await first.write([{"n": 0}])
        await second.claim(["c"])
        await second.write([{"n": 1}])
        await second.commit({"c": {"position": "1"}}, False)
        await first.commit({"a": {"position": "1"}}, False)
        await first.write([{"n": 2}])
        await second.claim(["b"])
        with pytest.raises(ad.FencedError, match="'b'"):
            await first.commit({"a": {"position": "2"}, "b": {"position": "1"}}, False)
        assert await second.load("a") == {"position": "1"}
    assert (await stored(folder), hidden_rows(folder)) == ([0, 1], [])


async def test_a_run_whose_files_were_swept_up_cannot_commit_them(tmp_path):
    sink = ad.FileSink(tmp_path, "jsonl")
    async with session_of(sink) as first, session_of(sink) as second, session_of(sink) as free:
        await first.claim(["a"])
        await first.write([{"n": 0}])
        await free.write([{"n": 1}])
        await second.claim(["a"])
        assert len(unfinished(tmp_path)) == 1
        with pytest.raises(ad.FencedError):
            await first.commit({}, False)
        await free.commit({}, False)
    assert await asyncio.to_thread(numbers_in, tmp_path) == [1]


@pytest.mark.parametrize(("late", "fits"), [(2, True), ("two", False)])
async def test_the_first_consumer_to_publish_a_column_gives_it_its_type(tmp_path, late, fits):
    sink = ad.FileSink(tmp_path, "parquet")
    async with session_of(sink) as first, session_of(sink) as second:
        await second.write([{"n": late, "own": "a"}])
        await first.write([{"n": 0.5}])
        await first.commit({}, False)
        with suppress(ad.AbortedError):
            await second.commit({}, False)
    rows = [{"n": 0.5, "own": None}, {"n": 2.0, "own": "a"}] if fits else [{"n": 0.5}]
    assert await ad.read_parquet(tmp_path).to_list() == rows


async def test_a_partition_moves_between_writers_only_of_the_same_topic(tmp_path):
    async def land(topic, writer, *numbers):
        topic.send({"n": n} for n in numbers)
        topic.close()
        topic.committed[:] = [0]
        sink = ad.FileSink(tmp_path, "parquet", max_wait=60, writer=writer)
        await ad.Dataset.from_source(topic.source(group=False)).write(sink)

    here, elsewhere = MemoryTopic(), MemoryTopic()
    await land(here, "a", 0, 1)
    await land(elsewhere, "c", 2)
    await land(here, "b", 3)
    await land(here, "a", 4)
    await land(elsewhere, "c", 5)
    assert await stored(tmp_path) == list(range(6))


async def test_a_writer_has_finished_only_when_its_last_consumer_has(tmp_path):
    sink, followed = ad.FileSink(tmp_path, "parquet"), ad.Dataset.follow_files(tmp_path, writers=1)
    async with session_of(sink) as first, session_of(sink) as second:
        await first.claim(["a"])
        await second.claim(["b"])
        for n, session in enumerate([first, second]):
            await session.write([{"n": n}])
            await session.commit({}, True)
    assert [b'"finished": true' in path.read_bytes() for path in manifests(tmp_path)[2:]] == [0, 1]
    assert await stored(followed) == [0, 1]


@pytest.fixture
def traffic(monkeypatch):
    """Counts the requests to a disk, and the bytes that it reads."""
    counts = Counter()
    for name in ("walk", "names", "exists", "read", *CHANGING):

        def counted(*args, name=name, real=getattr(Disk, name)):  # noqa: B008
            result = real(*args)
            counts.update(requests=1, items=len(result or ()) if name in ("read", "names") else 0)
            return result

        monkeypatch.setattr(Disk, name, counted)
    return counts


async def test_a_commit_and_a_claim_cost_the_same_however_long_the_history(tmp_path, traffic):
    sink, costs = ad.FileSink(tmp_path, "jsonl"), []
    async with session_of(sink) as first, session_of(sink) as second:
        for n in range(40):
            traffic.clear()
            for part, session in zip("ab", (first, second), strict=True):
                await session.claim([part])
                await session.write([n])
                await session.commit({part: {"position": str(n)}}, False)
            costs.append(traffic.copy())
    assert costs[-1]["requests"] == costs[2]["requests"]
    assert costs[-1]["items"] < 1.1 * costs[2]["items"]


@pytest.mark.slow
async def test_a_commit_costs_what_changed_and_a_restore_what_lives(tmp_path, traffic):
    def size_of(folder, pattern):
        return sum(path.stat().st_size for path in folder.rglob(pattern))

    async def costs(folder, keys):
        draw, live = random.Random(0), {f"key {n}": str(n) for n in range(keys)}
        async with session_of(ad.FileSink(folder, "jsonl")) as session:
            await session.claim(["a"])
            await session.commit({"a": live}, False)
            whole = size_of(folder, "*.keys")
            traffic.clear()
            for n in range(70):
                changes = {f"key {draw.randrange(keys)}": f"{n:05}" for _ in range(200)}
                await session.commit({"a": changes}, False)
                live |= changes
                assert size_of(folder, "*.keys") < 4 * whole
            read = traffic["items"]
            assert await session.load("a") == live and len(list(folder.rglob("*.keys"))) <= 32
            for _ in range(20):
                gone = [*live][: min(keys // 20, len(live) - 100)]
                await session.commit({"a": dict.fromkeys(gone)}, False)
                live = {key: live[key] for key in live.keys() - gone}
            assert await session.load("a") == live
            assert size_of(folder, "*.keys") < 10_000
            return read

    assert await costs(tmp_path / "large", 40_000) <= await costs(tmp_path / "small", 2000)


async def test_a_damaged_segment_is_an_error(tmp_path):
    async with session_of(ad.FileSink(tmp_path, "jsonl")) as session:
        await session.commit({"a": {"key": "value" * 1000}}, False)
        [segment] = tmp_path.rglob("*.keys")
        segment.write_bytes(segment.read_bytes()[:-1])
        with pytest.raises(ad.DataLossError, match="missing or damaged"):
            await session.load("a")


def test_of_threads_that_create_one_name_only_one_succeeds(folder, request):
    def race(thread):
        store, won = Store.at(folder), []
        for number in range(150):
            won += [number] * store.create(f"a/{number}", b"%d" % thread, f"a/{thread}.tmp")
            store.create(f"a/own {thread}", b"", f"a/{thread}.tmp")
            store.names("a")
            store.remove(f"a/own {thread}")
        return won

    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(itertools.chain(*pool.map(race, range(4)))) == list(range(150))
