import asyncio

import pytest

from aiodata import Dataset, InvalidArgumentError, StateError
from tests.broker import Broker, Gate, ignore, settle
from tests.kit import Broken, failing_at, nothing_left, through_json
from tests.virtual_clock import on_virtual_clock

WIDTHS = [None, 1, 4]


@on_virtual_clock
async def test_an_element_is_committed_when_the_next_is_asked_for():
    broker = Broker(range(3), endless=True)
    async with Dataset.from_source(broker).prefetch(8).open() as stream:
        for finished in range(3):
            await anext(stream)
            await settle()
            assert broker.committed == finished
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await anext(stream)
        assert broker.committed == 3


@pytest.mark.parametrize("stuck_in", ["for_each", "ordered map", "unordered map"])
@on_virtual_clock
async def test_a_stuck_message_holds_back_the_commit_of_later_ones(stuck_in):
    broker, gate = Broker(range(5), endless=True), Gate(0)
    dataset = Dataset.from_source(broker)
    if stuck_in == "for_each":
        work = dataset.for_each(gate, num_parallel_calls=5)
    else:
        work = dataset.map(gate, 5, deterministic=stuck_in == "ordered map").for_each(ignore)
    running = asyncio.create_task(work)
    await settle()
    assert (gate.passed, broker.commits) == ([1, 2, 3, 4], [])
    gate.open()
    await settle()
    assert broker.committed == 5
    running.cancel()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    "downstream",
    [
        lambda ds: ds,
        lambda ds: ds.prefetch(2),
        lambda ds: ds.batch(4),
        lambda ds: ds.batch(4, max_wait=1),
        lambda ds: ds.map(Gate(), 4, deterministic=False),
        lambda ds: ds.flat_map(Dataset.range),
        lambda ds: ds.throttle(1),
        lambda ds: Dataset.merge(ds, Dataset.range(0)),
    ],
    ids=["alone", "prefetch", "batch", "timed", "unordered", "flat_map", "throttle", "merge"],
)
@on_virtual_clock
async def test_the_commit_advances_when_everything_is_filtered_out(downstream, width):
    broker, gate = Broker(range(10), endless=True), Gate()
    dataset = downstream(Dataset.from_source(broker).filter(lambda x: False))
    running = asyncio.create_task(dataset.for_each(gate, width))
    await settle()
    assert (gate.passed, broker.committed) == ([], 10)
    running.cancel()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    "fan_out",
    [lambda ds: ds.unbatch(), lambda ds: ds.flat_map(Dataset.from_iterable)],
    ids=["unbatch", "flat_map"],
)
@on_virtual_clock
async def test_a_message_is_committed_after_its_last_child(fan_out, width):
    broker, gate = Broker([[1, 2], [3, 4, 5]], endless=True), Gate(5)
    running = asyncio.create_task(fan_out(Dataset.from_source(broker)).for_each(gate, width))
    await settle()
    assert (gate.passed, broker.committed) == ([1, 2, 3, 4], 1)
    gate.open()
    await settle()
    assert broker.committed == 2
    running.cancel()


@pytest.mark.parametrize("width", WIDTHS)
async def test_a_message_whose_handler_raised_is_not_committed(width):
    broker, check = Broker(range(10)), failing_at(3)

    async def handle(x):
        check(x)

    async with nothing_left():
        with pytest.raises(Broken):
            await Dataset.from_source(broker).for_each(handle, width)
    assert broker.committed == 3


@pytest.mark.parametrize("width", WIDTHS)
async def test_a_message_whose_map_raised_is_not_committed(width):
    broker = Broker(range(10))
    with pytest.raises(Broken):
        await Dataset.from_source(broker).map(failing_at(3)).for_each(Gate(), width)
    assert broker.committed == 3


@pytest.mark.parametrize("width", WIDTHS)
async def test_for_each_calls_a_sync_function_and_commits_everything(width):
    broker, seen = Broker(range(200)), []
    async with nothing_left():
        await Dataset.from_source(broker).for_each(seen.append, width)
    assert sorted(seen) == list(range(200))
    assert broker.committed == 200


@on_virtual_clock
async def test_for_each_runs_no_more_calls_at_once_than_asked():
    running = most = 0

    async def handle(_):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(1)
        running -= 1

    await Dataset.from_source(Broker(range(20))).for_each(handle, 3)
    assert most == 3


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_cancelling_for_each_commits_only_what_is_finished(width):
    broker = Broker(range(10))
    async with nothing_left():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(Dataset.from_source(broker).for_each(Gate(4), width), 1)
    assert broker.committed == 4


async def test_break_leaves_the_element_in_hand_uncommitted():
    broker = Broker(range(10))
    async with Dataset.from_source(broker).prefetch(8).open() as stream:
        async for x in stream:
            if x == 3:
                break
    assert broker.committed == 3


@on_virtual_clock
async def test_a_bare_break_commits_what_was_finished_soon_after():
    broker = Broker(range(10))
    async for x in Dataset.from_source(broker):
        if x == 3:
            break
    await settle()
    assert broker.committed == 3


async def test_take_commits_only_what_it_took():
    broker = Broker(range(10))
    await Dataset.from_source(broker).prefetch(8).take(3).for_each(ignore)
    assert broker.committed == 3


def test_a_sync_loop_commits_too():
    broker = Broker(range(10))
    with Dataset.from_source(broker).batch(3).open() as stream:
        assert [next(stream).tolist() for _ in range(3)][-1] == [6, 7, 8]
    assert broker.committed == 6


async def test_to_list_commits_once_at_the_end():
    broker = Broker(range(5000))
    assert await Dataset.from_source(broker).to_list() == list(range(5000))
    assert broker.commits == [5000]


async def test_reduce_commits_once_at_the_end():
    async def add(total, x):
        await asyncio.sleep(0)
        return total + x

    broker = Broker(range(10))
    assert await Dataset.from_source(broker).reduce(0, add) == 45
    assert broker.commits == [10]


async def test_a_failed_to_list_or_reduce_commits_nothing():
    broker = Broker(range(10))
    with pytest.raises(Broken):
        await Dataset.from_source(broker).map(failing_at(7)).to_list()
    with pytest.raises(Broken):
        await Dataset.from_source(broker).reduce(0, lambda _, x: failing_at(7)(x))
    assert broker.commits == []


async def test_a_failed_get_single_element_commits_nothing():
    broker = Broker(range(10))
    with pytest.raises(InvalidArgumentError):
        await Dataset.from_source(broker).get_single_element()
    assert broker.commits == []


async def test_infer_spec_commits_nothing():
    broker = Broker(range(10))
    assert (await Dataset.from_source(broker).infer_spec()).shape == ()
    assert broker.commits == []


@on_virtual_clock
async def test_slow_commits_are_coalesced_and_never_overlap():
    class Slow(Broker):
        async def commit(self, position):
            before = self.committed
            await asyncio.sleep(10)
            assert self.committed == before < position
            self.commits.append(position)

    broker = Slow(range(100))
    await Dataset.from_source(broker).for_each(lambda _: asyncio.sleep(1))
    assert broker.committed == 100
    assert len(broker.commits) <= 12


class Refusing(Broker):
    async def commit(self, position):
        raise Broken(position)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("endless", [False, True])
async def test_a_commit_that_raises_fails_for_each(endless, width):
    async with nothing_left():
        with pytest.raises(Broken):
            await Dataset.from_source(Refusing([0], endless=endless)).for_each(Gate(), width)


async def test_a_commit_that_raises_fails_a_loop_and_to_list():
    with pytest.raises(Broken):
        async for _ in Dataset.from_source(Refusing(range(3), endless=True)):
            pass
    with pytest.raises(Broken):
        await Dataset.from_source(Refusing(range(3))).to_list()


async def test_a_last_commit_that_raises_comes_out_of_the_block():
    with pytest.raises(Broken):
        async with Dataset.from_source(Refusing(range(3))).open() as stream:
            await anext(stream)
            await anext(stream)


@on_virtual_clock
async def test_without_auto_commit_only_stream_commit_acknowledges():
    broker = Broker(range(6))
    async with Dataset.from_source(broker).batch(2).open(auto_commit=False) as stream:
        states = [through_json(stream.state()) async for _ in stream]
        await settle()
        assert broker.commits == []
        await stream.commit(states[1])
        await stream.commit(states[0])
        await stream.commit(states[1])
    assert broker.commits == [4]


@pytest.mark.parametrize("width", WIDTHS)
async def test_without_auto_commit_for_each_commits_nothing(width):
    broker = Broker(range(6))
    stream = Dataset.from_source(broker).open(auto_commit=False)
    await stream.for_each(Gate(), width)
    assert broker.commits == []
    await stream.commit(stream.state(finished=True))
    assert broker.commits == [6]


async def test_commit_refuses_a_state_of_another_pipeline():
    dataset = Dataset.from_source(Broker(range(6)))
    async with dataset.open(auto_commit=False) as stream:
        with pytest.raises(StateError, match="another pipeline"):
            await stream.commit(dataset.batch(2).open().state())


@pytest.mark.parametrize(("finished", "rest"), [(True, [3, 4]), (False, [4])])
async def test_a_finished_state_leaves_out_the_element_in_hand(finished, rest):
    dataset = Dataset.from_source(Broker(range(5))).prefetch(4)
    with pytest.raises(Broken):
        async with dataset.open() as stream:
            async for x in stream:
                failing_at(3)(x)
    assert [x async for x in dataset.open(state=stream.state(finished=finished))] == rest


@on_virtual_clock
async def test_a_finished_state_stays_behind_the_calls_of_a_parallel_for_each():
    dataset = Dataset.from_source(Broker(range(5)))
    stream = dataset.open()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.for_each(Gate(2), 4), 1)
    assert [x async for x in dataset.open(state=stream.state(finished=True))] == [2, 3, 4]


async def test_merged_sources_are_each_committed_with_their_own_position():
    first, second = Broker(range(3)), Broker(range(7))
    merged = Dataset.merge(Dataset.from_source(first), Dataset.from_source(second))
    await merged.batch(4).for_each(ignore)
    assert (first.committed, second.committed) == (3, 7)


async def test_a_source_on_a_thread_is_committed_on_its_own_loop():
    loops = set()

    class Bound(Broker):
        async def before(self, index):
            loops.add(asyncio.get_running_loop())

        async def commit(self, position):
            loops.add(asyncio.get_running_loop())
            self.commits.append(position)

    broker = Bound(range(20))
    await Dataset.from_source(broker).prefetch(4, on="thread").for_each(ignore)
    assert (broker.committed, len(loops)) == (20, 1)


@on_virtual_clock
async def test_concurrent_pulls_with_auto_commit_are_an_error():
    async def pull():
        return await anext(stream)

    broker = Broker(range(10))
    async with Dataset.from_source(broker).open() as stream:
        await pull()
        with pytest.raises(InvalidArgumentError, match="auto_commit=False"):
            await asyncio.create_task(pull())
    assert broker.commits == []


async def test_gathered_pulls_with_auto_commit_are_an_error():
    broker = Broker(range(10))
    async with Dataset.from_source(broker).open() as stream:
        results = await asyncio.gather(anext(stream), anext(stream), return_exceptions=True)
    assert isinstance(results[1], InvalidArgumentError)
    assert broker.commits == []


async def test_concurrent_pulls_without_auto_commit_share_the_elements():
    async with Dataset.from_source(Broker(range(10))).open(auto_commit=False) as stream:
        assert sorted(await asyncio.gather(*(anext(stream) for _ in range(10)))) == list(range(10))


async def test_a_sole_consumer_may_pull_through_wait_for():
    broker = Broker(range(10))
    async with Dataset.from_source(broker).open() as stream:
        assert await anext(stream) == 0
        assert [await asyncio.wait_for(anext(stream), 60) for _ in range(2)] == [1, 2]
    assert broker.committed == 2


async def unchanged(elements):
    async for element in elements:
        yield element


REFUSED = {
    "shuffle": lambda ds: ds.shuffle(4),
    "transform": lambda ds: ds.transform(unchanged),
    "keyed batch": lambda ds: ds.batch(4, key=abs),
    "group_by_window": lambda ds: ds.group_by_window(abs, lambda _, rows: rows, 4),
    "buckets": lambda ds: ds.bucket_by_sequence_length(abs, [2], [4, 4]),
    "repeat": lambda ds: ds.repeat(2),
    "cache": lambda ds: ds.cache(),
    "shuffle after merge": lambda ds: Dataset.merge(Dataset.range(3), ds).map(abs).shuffle(4),
}


@pytest.mark.parametrize("build", REFUSED.values(), ids=REFUSED)
def test_plans_that_would_hold_commits_back_are_refused_when_built(build):
    with pytest.raises(InvalidArgumentError, match="acknowledged source"):
        build(Dataset.from_source(Broker([])))


def test_an_acknowledged_source_cannot_be_read_twice_in_one_plan():
    dataset = Dataset.from_source(Broker([]))
    with pytest.raises(InvalidArgumentError, match="twice"):
        Dataset.merge(dataset, dataset).open()


async def test_a_source_without_commit_may_be_shuffled():
    class Plain:
        async def read(self, position):
            for index in range(position or 0, 5):
                yield index, index + 1

    assert sorted(await Dataset.from_source(Plain()).shuffle(3).to_list()) == [0, 1, 2, 3, 4]


async def test_a_state_needs_no_message_that_an_unordered_map_has_let_be_committed():
    broker = Broker(range(2000))
    ds = Dataset.from_source(broker).map(int, 2, deterministic=False)
    async with ds.open() as stream:
        for _ in range(1234):
            await anext(stream)
    async with ds.open(state=stream.state(finished=True), auto_commit=False) as restored:
        await anext(restored)
    assert broker.opened_at[-1] >= broker.committed > 0
