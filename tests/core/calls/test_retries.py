"""`retry`, `timeout` and `on_error` on a map, and `retry` on a source."""

import asyncio
import itertools
import threading
from collections import Counter

import pytest

from aiodata import Dataset, InvalidArgumentError, Retry
from tests.broker import Broker, Gate, ignore, now, settle, timeline
from tests.kit import Broken, failing_at
from tests.virtual_clock import on_virtual_clock

WIDTHS = [None, 4]


class Flaky:
    """Fails the first `failures` calls for each element."""

    def __init__(self, failures):
        self.failures = failures
        self.calls = Counter()
        self.times = []

    async def __call__(self, x):
        self.times.append(now())
        return self.blocking(x)

    def blocking(self, x):
        self.calls[x] += 1
        if self.calls[x] <= self.failures:
            raise Broken(self.calls[x])
        return x


class Unsteady(Broker):
    """Fails once before a message for each time that its index is in `failures`."""

    def __init__(self, messages, failures):
        super().__init__(messages)
        self.failures = list(failures)

    async def before(self, index):
        if index in self.failures:
            self.failures.remove(index)
            raise Broken(index)


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_the_backoff_doubles_up_to_its_limit(width):
    flaky = Flaky(4)
    stream = Dataset.range(1).map(flaky, width, retry=Retry(5, backoff=1, max_backoff=5)).open()
    assert [x async for x in stream] == [0]
    assert flaky.times == [0, 1, 3, 7, 12]
    assert stream.stats().stages[-1].retries == 4


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("on", "calls"), [(Broken, 3), ((OSError, Broken), 3), (OSError, 1)])
@on_virtual_clock
async def test_the_last_error_comes_out_when_no_retry_is_left(on, calls, width):
    with pytest.raises(Broken) as raised:
        await Dataset.range(1).map(Flaky(9), width, retry=Retry(3, on=on)).to_list()
    assert raised.value.args == (calls,)


async def test_a_sync_function_is_retried_on_threads():
    flaky = Flaky(2)
    dataset = Dataset.range(20).map(flaky.blocking, 4, retry=Retry(3, backoff=0))
    assert await dataset.to_list() == list(range(20))
    assert set(flaky.calls.values()) == {3}


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_the_end_of_data_is_neither_retried_nor_handled(width):
    calls, dead = [], []

    async def until_two(x):
        calls.append(x)
        if x == 2:
            raise StopAsyncIteration
        return x

    dataset = Dataset.range(9).map(
        until_two, width, retry=Retry(3), on_error=lambda *letter: dead.append(letter)
    )
    assert (await dataset.to_list(), calls.count(2), dead) == ([0, 1], 1, [])


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_the_timeout_is_for_each_attempt(width):
    delays = [60, 60, 1.5]

    async def slow(x):
        return await asyncio.sleep(delays.pop(0), x)

    dataset = Dataset.range(1).map(slow, width, timeout=2, retry=Retry(3, backoff=0))
    assert await timeline(dataset) == [(5.5, 0)]


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_a_call_that_times_out_goes_to_on_error(width):
    dead = {}
    dataset = Dataset.range(4).map(Gate(1), width, timeout=2, on_error=dead.__setitem__)
    assert await dataset.to_list() == [0, 2, 3]
    assert (list(dead), type(dead[1]), now()) == ([1], TimeoutError, 2)


async def test_a_blocking_call_times_out():
    release = threading.Event()
    dataset = Dataset.range(1).map(
        lambda _: release.wait(), timeout=0.01, on_error=lambda *_: release.set()
    )
    assert await dataset.to_list() == []
    assert release.is_set()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("deterministic", [True, False])
async def test_failed_elements_go_to_on_error_and_the_batches_stay_full(deterministic, width):
    broker, dead = Broker(range(99)), {}
    checked = Dataset.from_source(broker).map(
        failing_at(0, 50, 98), width, deterministic, on_error=dead.__setitem__, name="check"
    )
    stream = checked.batch(8).open()
    assert [len(batch) async for batch in stream] == [8] * 12
    assert {x: error.args for x, error in dead.items()} == {0: (0,), 50: (50,), 98: (98,)}
    assert [stage.skipped for stage in stream.stats().stages if stage.name == "check"] == [3]
    assert broker.committed == 99


async def test_on_error_gets_a_tuple_whole():
    dead = {}
    pairs = Dataset.from_iterable([(1, 0), (4, 2)])
    assert await pairs.map(lambda a, b: a // b, on_error=dead.__setitem__).to_list() == [2]
    assert list(dead) == [(1, 0)]


@pytest.mark.parametrize("width", WIDTHS)
@on_virtual_clock
async def test_a_failed_message_is_committed_once_on_error_returns(width):
    broker, gate = Broker([7], endless=True), Gate(7)
    dataset = Dataset.from_source(broker).map(Flaky(1), width, on_error=lambda x, _: gate(x))
    running = asyncio.create_task(dataset.for_each(ignore))
    await settle()
    assert broker.commits == []
    gate.open()
    await settle()
    assert broker.commits == [1]
    running.cancel()


@pytest.mark.parametrize("width", WIDTHS)
async def test_an_on_error_that_raises_fails_the_run_and_commits_nothing_of_it(width):
    def full(element, error):
        raise OSError("the dead letters are full")

    broker = Broker(range(9))
    dataset = Dataset.from_source(broker).map(failing_at(4), width, on_error=full)
    with pytest.raises(OSError, match="full"):
        await dataset.ignore_errors().for_each(ignore)
    assert broker.committed == 4


@on_virtual_clock
async def test_a_source_is_reopened_at_its_position():
    broker = Unsteady(range(100), failures=[50, 50])
    stream = Dataset.from_source(broker, retry=Retry(3, backoff=1)).open()
    assert [x async for x in stream] == list(range(100))
    assert (broker.opened_at, broker.committed, now()) == ([None, 50, 50], 100, 3)
    assert stream.stats().stages[0].retries == 2


@on_virtual_clock
async def test_a_source_gets_its_attempts_back_with_each_element():
    broker = Unsteady(range(9), failures=range(9))
    assert await Dataset.from_source(broker, retry=Retry(2)).to_list() == list(range(9))


@pytest.mark.parametrize("retry", [None, Retry(2), Retry(9, on=OSError)], ids=str)
@on_virtual_clock
async def test_the_failure_of_a_source_is_final_even_under_ignore_errors(retry):
    broker = Unsteady(range(9), failures=[5, 5])
    with pytest.raises(Broken):
        await Dataset.from_source(broker, retry=retry).ignore_errors().for_each(ignore)
    assert broker.committed == 5


async def test_a_source_must_yield_pairs():
    class Bare:
        async def read(self, position):
            yield "message"

    with pytest.raises(InvalidArgumentError, match=r"\(element, position\)"):
        await Dataset.from_source(Bare(), retry=Retry(3)).to_list()


@pytest.mark.parametrize(
    "build",
    [
        lambda: Retry(0),
        lambda: Retry(3, on=KeyboardInterrupt),
        lambda: Retry(3, backoff=-1),
        lambda: Retry(3, jitter=1.5),
        lambda: Dataset.range(3).map(abs, retry=3),
        lambda: Dataset.range(3).map(abs, timeout=0),
        lambda: Dataset.range(3).map(abs, on_error="skip"),
        lambda: Dataset.from_source(Broker([]), retry=3),
        lambda: Dataset.from_source([1, 2]),
    ],
)
def test_bad_arguments_are_refused_when_built(build):
    with pytest.raises(InvalidArgumentError):
        build()


async def test_a_timeout_names_its_limit_but_leaves_the_functions_own_alone():
    async def wait(own_limit):
        async with asyncio.timeout(own_limit):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError, match=r"longer than timeout=0\.01 seconds"):
        await Dataset.from_tensors(60).map(wait, timeout=0.01).to_list()
    with pytest.raises(TimeoutError) as raised:
        await Dataset.from_tensors(0).map(wait, timeout=60).to_list()
    assert not raised.value.args


@on_virtual_clock
async def test_jitter_shortens_each_wait_at_random_and_retries_are_logged(caplog):
    flaky, retry = Flaky(40), Retry(41, backoff=2, max_backoff=2, jitter=0.25)
    await Dataset.range(1).map(flaky, retry=retry, name="fetch").to_list()
    waits = [later - earlier for earlier, later in itertools.pairwise(flaky.times)]
    assert 1.5 <= min(waits) < 1.75 < max(waits) <= 2
    assert len(caplog.messages) == 40
    assert caplog.messages[0].startswith("fetch: attempt 1 of 41 failed with Broken(1); trying")


def test_a_coroutine_that_comes_after_the_timeout_is_closed():
    timed_out, made = threading.Event(), []

    def late(x):
        timed_out.wait(30)
        made.append(asyncio.sleep(0))
        return made[0]

    assert list(Dataset.range(1).map(late, timeout=0.01, on_error=lambda *_: timed_out.set())) == []
    assert made[0].cr_frame is None
