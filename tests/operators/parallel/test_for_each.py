"""`for_each` with parallel calls or retries, and what it counts as finished."""

import asyncio

import pytest

from aiodata import Dataset, InvalidArgumentError, Retry
from tests.broker import Broker, Gate, settle
from tests.kit import Broken, failing_at, through_json
from tests.virtual_clock import on_virtual_clock

MODES = [{}, {"num_parallel_calls": 4}, {"retry": Retry(2, backoff=0)}]


@pytest.mark.parametrize(
    "build", [lambda: Dataset.from_source(Broker(range(40))), lambda: Dataset.range(40).map(abs)]
)
@on_virtual_clock
async def test_a_state_passes_no_unfinished_call(build):
    stored, saved, stream = [], [], build().open()

    async def store(n):
        await asyncio.sleep(n % 9 == 1)
        stored.append(n)
        saved.append((set(stored), through_json(stream.state())))

    await stream.for_each(store, 4)
    for done, state in saved[::3]:
        assert done | {n async for n in build().open(state=state)} == set(range(40))
        assert not state["exact"]
    assert stream.state()["exact"] and [n async for n in build().open(state=stream.state())] == []


@on_virtual_clock
async def test_a_state_after_a_failed_call_gives_its_element_again():
    async def store(n):
        await asyncio.sleep(n == 5)
        failing_at(5)(n)

    numbers = Dataset.range(40)
    with pytest.raises(Broken):
        await (stream := numbers.open()).for_each(store, 4)
    assert await anext(numbers.open(state=stream.state())) == 5


@on_virtual_clock
async def test_it_goes_on_from_what_was_already_taken():
    broker, gate = Broker(range(40)), Gate()
    stream = Dataset.from_source(broker).open()
    taken = [await anext(stream) for _ in range(20)]
    await stream.for_each(gate, 4)
    assert taken + sorted(gate.passed) == list(range(40)) and broker.committed == 40


@on_virtual_clock
async def test_messages_that_were_dropped_after_the_last_call_are_committed():
    broker = Broker(range(9), endless=True)
    few = Dataset.from_source(broker).filter(lambda n: n < 2)
    running = asyncio.create_task(few.for_each(Gate(), 4))
    await settle()
    assert broker.committed == 9
    running.cancel()


def generator(*_):
    yield


async def async_generator(*_):
    yield


async def returns_a_generator(*_):
    return generator()


NEVER_RUN = [generator, async_generator, returns_a_generator, lambda *_: async_generator()]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fn", NEVER_RUN)
async def test_a_function_whose_body_never_ran_commits_nothing(fn, mode):
    broker = Broker(range(5))
    with pytest.raises(InvalidArgumentError, match="remove its yield"):
        await Dataset.from_source(broker).for_each(fn, **mode)
    assert broker.committed == 0


@pytest.mark.parametrize("fn", NEVER_RUN)
async def test_nor_does_a_dead_letter_handler(fn):
    broker = Broker(range(5))
    with pytest.raises(InvalidArgumentError, match="on_error returned a generator"):
        await Dataset.from_source(broker).map(failing_at(2), on_error=fn).for_each(abs)
    assert broker.committed == 2


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2}, {"timeout": 9}])
def test_results_before_an_exit_arrive(options):
    def work(n):
        if n == bad:
            raise SystemExit
        return n

    for bad in range(3, 12):  # wherever the groups are cut
        taken = []
        with pytest.raises(SystemExit):
            taken.extend(Dataset.range(50).map(work, **options).ignore_errors())
        assert taken == list(range(bad))
