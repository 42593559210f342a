"""What `distribute` computes. Workers on threads make it cheap to restore at every element."""

import asyncio
import itertools
import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from tests.kit import (
    CHUNKINGS,
    Broken,
    assert_resumed,
    check_operator,
    failing_at,
    nothing_left,
    numbers,
    read,
    read_with_states,
    through_json,
)


class ThreadWorkers:
    """A transport that has only `pickle`. `dies(index, number)` ends a worker at an exchange."""

    def __init__(self, dies=lambda index, number: False):
        self.dies = dies
        self.running = 0

    def __reduce__(self):
        return ThreadWorkers, ()

    @asynccontextmanager
    async def start(self, job, index):
        job, exchanges = copied(job), itertools.count()
        loop = asyncio.get_running_loop()

        async def exchange(message):
            reply = await loop.run_in_executor(pool, job, copied(message))
            if self.dies(index, next(exchanges)):
                raise ad.WorkerError("it was unplugged")
            return copied(reply)

        with ThreadPoolExecutor(1) as pool:
            self.running += 1
            try:
                yield exchange
            finally:
                await loop.run_in_executor(pool, job._close)  # a thread cannot be killed
                self.running -= 1


def copied(value):
    return pickle.loads(pickle.dumps(value))


def spread(dataset, count=2, **options):
    return dataset.distribute(count, **{"on": ThreadWorkers(), **options})


def round_robin(shards):
    gap = object()
    turns = itertools.chain.from_iterable(itertools.zip_longest(*shards, fillvalue=gap))
    return [element for element in turns if element is not gap]


def records(file):
    return range(10 * file, 10 * file + file % 4)


RECORDS = [record for file in range(7) for record in records(file)]
PLANS = {
    "filter": lambda ds: ds.filter(lambda x: x % 4 == 0 or x == 5),
    "batch": lambda ds: ds.batch(2),
    "shuffle": lambda ds: ds.shuffle(3, seed=1).repeat(2),
    "interleave": lambda ds: ds.interleave(records, cycle_length=2),
}
gate = threading.Event()
produced = []


def note(x):
    produced.append(x)
    return x


def wait_at_zero(x):
    assert x or gate.wait(30)
    return x


@pytest.fixture(autouse=True)
def fresh_globals():
    gate.clear()
    produced.clear()
    yield
    gate.set()


async def check_every_resume(dataset, whole, ordered=True, exact=True):
    elements, states = await read_with_states(dataset)
    assert elements == whole if ordered else sorted(elements) == sorted(whole)
    for k, state in enumerate(states):
        assert state["exact"] or not exact
        rest, later = await read_with_states(dataset, state)
        assert_resumed(elements[:k], state, rest, whole, ordered)
        if rest and state["exact"] and k % 3 == 0:
            again = await read(dataset, later[1])
            assert_resumed(elements[:k] + rest[:1], later[1], again, whole, ordered)
    return states


async def test_one_worker_passes_the_checks_of_every_operator():
    await check_operator(lambda ds: spread(ds, 1), list(range(5)), count=5)


@pytest.mark.parametrize("name", PLANS)
async def test_shards_take_turns_and_resume_wherever_chunks_are_cut(name):
    source = PLANS[name](Dataset.range(8))
    whole = round_robin([await read(source.auto_shard(3, index)) for index in range(3)])
    for sizes in CHUNKINGS:
        assert await read(spread(PLANS[name](numbers(8, sizes, sizes == (1000,))), 3)) == whole
    await check_every_resume(spread(PLANS[name](numbers(8, (5, 0, 1))), 3), whole)


async def test_ready_workers_go_first_and_resume_exactly():
    dataset = spread(Dataset.range(8).map(wait_at_zero, 1), deterministic=False)
    async with dataset.open() as stream:
        assert [await anext(stream) for _ in range(4)] == [1, 3, 5, 7]
        gate.set()
    assert await read(dataset, through_json(stream.state())) == [0, 2, 4, 6]


async def test_a_plan_that_may_not_replay_repeats_elements_and_says_so():
    dataset = spread(numbers(12, (6,)).map(int, deterministic=False))
    states = await check_every_resume(dataset, list(range(12)), ordered=False, exact=False)
    assert not all(state["exact"] for state in states) and states[-1]["exact"]


async def test_a_shuffle_below_learns_that_the_workers_do_not_replay():
    dataset = spread(numbers(8, (1,)).map(int, deterministic=False)).shuffle(3, seed=0)
    states = await check_every_resume(dataset, list(range(8)), ordered=False, exact=False)
    assert not states[2]["exact"]


async def test_workers_share_the_seeds_epoch_and_lap_of_the_parent():
    def build():
        return spread(Dataset.range(40).shuffle(40).take(40)).repeat(2)

    first, second = await read(build(), epoch=0), await read(build(), epoch=1)
    assert sorted(first[:40]) == sorted(first[40:]) == list(range(40))
    assert first[:40] != first[40:] and first != second
    elements, states = await read_with_states(build())
    assert await read(build(), states[47]) == elements[47:]


@pytest.mark.parametrize("sharding", ["static", "dynamic"])
async def test_workers_draw_different_random_numbers(sharding):
    draws = Dataset.range(8).flat_map(lambda x: [x]).random_map(lambda _, rng: rng.random(), 0)
    assert len(set(await read(spread(draws, sharding=sharding)))) == 8


async def test_cardinality_counts_the_short_batch_of_each_worker():
    dataset = spread(Dataset.range(10).batch(4))
    assert len(dataset) == len(await read(dataset)) == 4
    assert dataset.element_spec == ad.TensorSpec((None,), np.int64)
    assert spread(Dataset.counter()).cardinality() == ad.INFINITE


async def test_workers_with_nothing_to_do_end():
    assert await read(spread(Dataset.range(2), 4)) == [0, 1]
    assert await read(spread(Dataset.range(0).repeat(), 2)) == []


async def test_a_source_stays_read_only_and_batches_are_writable():
    rows = Dataset.from_tensor_slices(np.zeros((4, 8192)))
    assert await read(spread(rows.map(lambda row: row.flags.writeable), 1)) == [False] * 4
    assert all(batch.flags.writeable for batch in await spread(rows.batch(2)).to_list())


async def test_an_error_comes_in_order_as_itself_and_the_state_goes_on_from_it():
    got = []
    async with nothing_left(), spread(Dataset.range(12).map(failing_at(7))).open() as stream:
        with pytest.raises(Broken) as caught:
            async for element in stream:
                got.append(element)
    assert got == list(range(7))
    [note] = caught.value.__notes__
    assert "stage 'map'" in note and __file__ in note
    assert "in check" in str(caught.value.__cause__)
    mended = spread(Dataset.range(12).map(failing_at()))
    assert await read(mended, stream.state()) == list(range(7, 12))


@pytest.mark.parametrize("deterministic", [True, False])
async def test_failures_are_skipped_and_counted_below(deterministic):
    dataset = spread(Dataset.range(9).map(failing_at(0, 5)), deterministic=deterministic)
    dataset = dataset.ignore_errors()
    async with dataset.open() as stream:
        assert len([element async for element in stream]) == 7
    assert stream.stats().stages[-1].skipped == 2
    await check_every_resume(dataset, [1, 2, 3, 4, 6, 7, 8], deterministic, exact=False)


async def test_a_worker_error_from_the_plan_is_no_death():
    def fail(_):
        raise ad.WorkerError("of the user's")

    async with spread(Dataset.range(3).map(fail)).open() as stream:
        with pytest.raises(ad.WorkerError, match="of the user's"):
            await anext(stream)
    assert stream.stats().stages[-1].retries == 0


async def test_what_cannot_be_pickled_is_a_clear_error():
    lock = threading.Lock()
    with pytest.raises(ad.InvalidArgumentError, match="cannot be pickled for its workers"):
        await read(spread(Dataset.range(3).map(lambda _: lock.locked())))
    with pytest.raises(ad.WorkerError, match="an element cannot be pickled"):
        await read(spread(Dataset.range(3).map(lambda _: threading.Lock())))


@pytest.mark.parametrize(
    "options", [{}, {"deterministic": False}, {"sharding": "dynamic"}], ids=str
)
async def test_a_drain_ends_the_stream_and_loses_nothing(options):
    source = Dataset.range(40).flat_map(lambda x: range(50 * x, 50 * x + 50))
    dataset = spread(source.batch(5).unbatch(), **options)
    async with nothing_left(), dataset.repeat().open() as stream:
        before = [await anext(stream) for _ in range(3)]
        stream.drain()
        before += [element async for element in stream]
    assert stream.state()["exact"] and stream.state()["position"]["lap"] == 0
    async with dataset.repeat().open(state=stream.state()) as stream:
        after = [await anext(stream) for _ in range(2000 - len(before))]
    assert sorted(before + after) == list(range(2000))


async def test_a_drain_does_not_wait_for_a_silent_worker():
    async def silent():
        yield 0
        await asyncio.Event().wait()

    async with nothing_left(), spread(Dataset.from_generator(silent), 1).open() as stream:
        assert await anext(stream) == 0
        asyncio.get_running_loop().call_soon(stream.drain)
        assert [element async for element in stream] == []


async def test_a_stalled_consumer_stops_the_workers():
    batches = Dataset.counter().batch(1).map(lambda x: np.zeros(1 << 20, np.uint8)).map(note)
    async with spread(batches, 1).open(memory_limit=8 << 20) as stream:
        for taken in range(1, 40):
            await anext(stream)
            await asyncio.to_thread(int)  # the worker gets a turn
            assert len(produced) <= taken + 16


async def test_the_stages_of_the_workers_are_in_the_statistics():
    source = Dataset.range(20).map(failing_at(3), on_error=lambda *_: None, name="check")
    async with spread(source.prefetch(2)).repeat(2).open() as stream:
        assert len([element async for element in stream]) == 38
    stages = {stage.name: stage for stage in stream.stats().stages}
    assert list(stages) == ["range", "auto_shard", "check", "prefetch", "distribute", "repeat"]
    assert (stages["check"].elements, stages["check"].skipped) == (38, 2)
    assert stages["check"].busy_seconds > 0 and stages["distribute"].parallelism == 2
    assert not any(stage.in_flight or stage.buffered_bytes for stage in stages.values())


@pytest.mark.parametrize("sharding", ["static", "dynamic"])
async def test_dead_workers_go_on_from_where_they_were(sharding):
    source = Dataset.range(30).flat_map(lambda x: range(10 * x, 10 * x + 10)).shuffle(25, seed=0)
    source = source.batch(1).map(lambda batch: np.full(1 << 15, batch[0]))
    deaths = iter([True] * 4)
    workers = ThreadWorkers(lambda _, number: number == 2 and next(deaths, False))
    dataset = spread(source, on=workers, sharding=sharding, max_restarts=4)
    async with nothing_left(), dataset.open(memory_limit=8 << 20) as stream:
        assert sorted([int(row[0]) async for row in stream]) == list(range(300))
    assert stream.stats().stages[-1].retries == 4 and workers.running == 0


async def test_restarts_are_bounded():
    workers = ThreadWorkers(lambda index, _: index == 1)
    async with spread(Dataset.range(4), on=workers, max_restarts=2, name="far").open() as stream:
        assert await anext(stream) == 0
        with pytest.raises(ad.WorkerError, match=r"'far'.* worker 1.*unplugged"):
            await anext(stream)
    assert stream.stats().stages[-1].retries == 2 and workers.running == 0


DYNAMIC_PLANS = {
    "flat_map": lambda files: files.flat_map(records),
    "parallel": lambda files: files.shuffle(7).parallel_interleave(records, 2),
    "shuffle": lambda files: files.flat_map(records).shuffle(3).batch(2).unbatch(),
}


@pytest.mark.parametrize("name", DYNAMIC_PLANS)
async def test_dynamic_sharding_resumes_exactly(name):
    dataset = spread(DYNAMIC_PLANS[name](Dataset.range(7)), sharding="dynamic")
    await check_every_resume(dataset, RECORDS, ordered=False)


async def test_dynamic_sharding_gives_each_file_once_an_epoch():
    dataset = Dataset.range(7).flat_map(lambda x: records(note(x))).shuffle(4).repeat(3)
    assert Counter(await read(spread(dataset, 3, sharding="dynamic"))) == Counter(RECORDS * 3)
    assert Counter(produced) == Counter([*range(7)] * 3)


async def test_a_slow_worker_gets_fewer_files():
    source = Dataset.range(20).flat_map(lambda x: [wait_at_zero(x)])
    async with spread(source, sharding="dynamic").open() as stream:
        assert [await anext(stream) for _ in range(19)] == list(range(1, 20))
        state = stream.state()
        gate.set()
        assert [element async for element in stream] == [0]
    assert await read(spread(source, sharding="dynamic"), state) == [0]


async def test_the_state_of_dynamic_sharding_does_not_grow():
    dataset = spread(Dataset.range(200).flat_map(lambda x: [x]), 1, sharding="dynamic")
    _, states = await read_with_states(dataset)
    assert all(len(state["position"]["files"]["claims"][0]) <= 2 for state in states[1:])
    assert states[-1]["position"]["files"]["first"] == 200


async def test_files_that_fail_to_be_listed_are_skipped_or_raised():
    source = Dataset.range(7).map(failing_at(2)).flat_map(records)
    whole = [record for record in RECORDS if record // 10 != 2]
    skipping = spread(source, sharding="dynamic").ignore_errors()
    await check_every_resume(skipping, whole, ordered=False, exact=False)
    with pytest.raises(Broken):
        await read(spread(source, sharding="dynamic"))


class Acknowledged:
    async def read(self, position):
        yield 0, 1

    async def commit(self, position):
        raise AssertionError


FILES = Dataset.range(4).flat_map(records)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (FILES, {"num_workers": 0}, "num_workers"),
        (FILES, {"num_workers": 1.5}, "num_workers"),
        (FILES, {"max_restarts": -1}, "max_restarts"),
        (FILES, {"on": "thread"}, "on must be"),
        (FILES, {"on": ThreadWorkers}, "on must be"),
        (FILES, {"sharding": "file"}, "sharding"),
        (FILES, {"deterministic": "no"}, "deterministic"),
        (Dataset.from_source(Acknowledged()), {}, "acknowledged"),
        (Dataset.from_queue(asyncio.Queue()), {}, "only once|acknowledged"),
        (Dataset.from_iterable(iter([1])).cache(), {}, "only once"),
        (Dataset.range(4), {"sharding": "dynamic"}, "needs one upstream"),
        (FILES.concatenate(FILES), {"sharding": "dynamic"}, "needs one upstream"),
        (FILES.take(2), {"sharding": "dynamic"}, "'take'.*after distribute"),
        (FILES.cache(), {"sharding": "dynamic"}, "'cache'.*after distribute"),
    ],
)
def test_what_cannot_work_is_refused_when_built(dataset, options, message):
    with pytest.raises(ad.InvalidArgumentError, match=message):
        dataset.distribute(**{"num_workers": 2, **options})


def test_a_shard_of_an_unordered_stage_is_refused():
    with pytest.raises(ad.InvalidArgumentError, match=r"'map'.* would overlap"):
        Dataset.range(9).map(abs, 2, deterministic=False).take(5).distribute(2)


async def test_a_state_needs_the_same_number_of_workers():
    _, states = await read_with_states(spread(Dataset.range(4)))
    with pytest.raises(ad.StateError, match="num_workers=2"):
        spread(Dataset.range(4), 3).open(state=states[1])
