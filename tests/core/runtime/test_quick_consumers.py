"""A quick consumer gets all that is ready at once, and that costs a slow one nothing."""

import asyncio
import itertools

import pytest

from aiodata import Dataset
from aiodata._core.runtime.outlet import Outlet
from tests.broker import arriving, now, settle
from tests.kit import Broken, through_json
from tests.virtual_clock import on_virtual_clock, on_virtual_stopwatch


class Numbers:
    """Counts the elements that its generator has made."""

    def __init__(self, waits=lambda number: False):
        self.made, self.waits = 0, waits

    async def __call__(self):
        for number in itertools.count():
            if self.waits(number):
                await asyncio.sleep(0)
            self.made += 1
            yield number


async def echo(element):
    return await asyncio.sleep(0, element)


# Each with the most that it holds.
SHAPES = {
    "bare": (lambda ds: ds, 0),
    "map and filter": (lambda ds: ds.map(abs).filter(lambda x: x >= 0), 0),
    "prefetch": (lambda ds: ds.prefetch(128), 128),
    "batch": (lambda ds: ds.batch(100, collate=list), 0),
    "timed batch": (lambda ds: ds.batch(100, max_wait=1, collate=list), 100),
    "parallel map": (lambda ds: ds.map(echo, 64), 4 * 64),
    "unordered map": (lambda ds: ds.map(echo, 64, False), 4 * 64),
}


def size_of(element):
    return len(element) if isinstance(element, list) else 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("step", [0.001, 1])
@on_virtual_stopwatch
async def test_a_slow_consumer_is_read_ahead_of_only_by_buffers(shape, step):
    (build, held), numbers, taken = SHAPES[shape], Numbers(), 0
    async with build(Dataset.from_generator(numbers)).open() as stream:
        for _ in range(30):
            taken += size_of(await anext(stream))
            await asyncio.sleep(step)
            assert numbers.made - taken <= held


@on_virtual_stopwatch
async def test_reading_ahead_ends_when_the_consumer_turns_slow():
    numbers = Numbers()
    async with Dataset.from_generator(numbers).open() as stream:
        for taken in range(1, 2300):
            await anext(stream)
            assert numbers.made - taken <= (256 if taken < 2270 else 0)
            if taken > 2000:
                await asyncio.sleep(1)


@pytest.mark.parametrize("shape", ["map and filter", "prefetch", "parallel map", "unordered map"])
@on_virtual_stopwatch
async def test_a_quick_consumer_gets_few_chunks(shape):
    chunks, advance = [], Outlet.advance
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Outlet, "advance", lambda *given: chunks.append(advance(*given)))
        dataset = SHAPES[shape][0](Dataset.from_generator(Numbers())).take(4000)
        assert sorted([x async for x in dataset]) == list(range(4000))
    assert len(chunks) < 200


@pytest.mark.parametrize(("step", "is_quick"), [(0, True), (0.001, False)])
@on_virtual_stopwatch
async def test_a_consumer_is_judged_by_its_own_time_on_a_busy_loop(step, is_quick, monkeypatch):
    loop, sizes, advance = asyncio.get_running_loop(), [], Outlet.advance
    monkeypatch.setattr(Outlet, "advance", lambda *a: (sizes.append(a[1].size), advance(*a)))

    async def other_work():
        while True:
            loop.block(0.005)
            await asyncio.sleep(0)

    other = asyncio.create_task(other_work())
    async for _ in Dataset.range(500).map(echo, 32):
        loop.block(step)
    other.cancel()
    assert sum(sizes) == 500
    assert len(sizes) < 100 if is_quick else max(sizes) == 1


@on_virtual_stopwatch
async def test_prefetch_joins_single_elements_and_keeps_their_positions():
    singles = Dataset.range(300).map(echo).prefetch(128).batch(100, collate=list).unbatch()
    async with singles.open() as stream:
        taken = [(await anext(stream), through_json(stream.state())) for _ in range(250)]
    for element, state in taken[::37]:
        assert [x async for x in singles.open(state=state)] == list(range(element + 1, 300))


@on_virtual_stopwatch
async def test_a_generator_that_always_waits_is_not_read_ahead():
    numbers = Numbers(waits=lambda number: True)
    async with Dataset.from_generator(numbers).open() as stream:
        for _ in range(200):
            await anext(stream)
        await settle()
        assert numbers.made == 200


@on_virtual_stopwatch
async def test_an_iterator_that_is_no_generator_is_not_read_ahead():
    class Feed:
        made = 0

        def __aiter__(self):
            return self

        async def __anext__(self):
            self.made += 1
            return self.made

    async with Dataset.from_iterable(feed := Feed()).open() as stream:
        for _ in range(200):
            assert await anext(stream) == feed.made


@pytest.mark.parametrize("shape", [name for name in SHAPES if "batch" not in name])
@on_virtual_stopwatch
async def test_the_last_event_before_a_silence_goes_through_at_once(shape):
    async def bursts():
        async for start in arriving((0, 0), (10, 333), (20, 666)):
            for number in range(start, start + 333):
                yield number

    times = {x: now() async for x in SHAPES[shape][0](Dataset.from_generator(bursts))}
    assert times == {x: x // 333 * 10 for x in range(999)}


@pytest.mark.parametrize("shape", ["bare", "map and filter", "prefetch", "parallel map"])
@on_virtual_stopwatch
async def test_a_cancelled_wait_loses_nothing(shape):
    numbers, taken = Numbers(waits=lambda number: number % 50 == 0), []
    async with SHAPES[shape][0](Dataset.from_generator(numbers)).open() as stream:
        for attempt in range(800):
            pull = asyncio.ensure_future(anext(stream))
            for _ in range(attempt % 7):
                await asyncio.sleep(0)
            if not pull.cancel():
                taken.append(pull.result())
    assert taken == list(range(len(taken))) and len(taken) > 300


@on_virtual_stopwatch
async def test_a_timeout_inside_a_generator_that_was_read_ahead_stays_inside_it():
    async def numbers():
        for number in range(100):
            yield number
        try:
            async with asyncio.timeout(1):
                await asyncio.Future()
        except TimeoutError:
            yield "timed out"

    taken = []
    async for element in Dataset.from_generator(numbers):
        taken.append(element)
        await asyncio.sleep(5 * (element == 99))
    assert taken == [*range(100), "timed out"]


@on_virtual_clock
async def test_an_error_that_was_read_ahead_comes_after_the_elements_before_it():
    async def numbers():
        for number in range(100):
            yield number
        raise Broken

    taken = []
    with pytest.raises(Broken):
        async for number in Dataset.from_generator(numbers):
            taken.append(number)
    assert taken == list(range(100))


@on_virtual_stopwatch
async def test_a_drain_delivers_what_was_read_ahead():
    numbers = Numbers()
    async with Dataset.from_generator(numbers).open() as stream:
        taken = [await anext(stream) for _ in range(500)]
        stream.drain()
        assert taken + [x async for x in stream] == list(range(numbers.made))


@on_virtual_stopwatch
async def test_cleanup_that_reading_ahead_began_is_not_cancelled():
    closed = []

    async def rows():
        try:
            for number in range(100):
                yield number
        finally:
            closed.append(await asyncio.sleep(0.3, True))

    async with Dataset.from_generator(rows).open() as stream:
        assert [await anext(stream) for _ in range(100)] == list(range(100))
    assert closed == [True]
