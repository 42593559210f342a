"""What every operator must get right: chunkings, restores, drains, errors, shards and commits."""

import asyncio
import itertools
import json
import re
import threading
import warnings
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from operator import add

import numpy as np
import pytest

from aiodata import Dataset, Inbox, InvalidArgumentError, SparseTensor, StateError
from aiodata._core.plan.chunk import Chunk
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.seeds import Seed
from aiodata._operators.sources.numbers import Range
from aiodata.testing import MemorySink, MemoryTopic

CHUNKINGS = [(1,), (1000,), (3, 0, 1, 7, 0, 2)]


@frozen
class _CutRange(Range):
    free = ("sizes", "dtype")

    sizes: tuple = (1,)

    def settings(self):
        return {}

    def picked(self, places, count):
        return None

    async def run(self, ctx, state):
        start, sizes = state or 0, itertools.cycle(self.sizes)
        while start < self.stop and not ctx.must_stop():
            stop = min(start + next(sizes), self.stop)
            yield Chunk(self.items(ctx, start, stop), partial(add, start))
            start = stop


def numbers(count, sizes, columnar=False):
    """`Dataset.range(count)`, in chunks of these sizes in turn."""
    return Dataset(_CutRange(0, count, 1, np.int64 if columnar else None, sizes))


def plain(value):
    """Lists and numbers in place of tuples and arrays, so that `==` compares."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [plain(part) for part in value]
    if isinstance(value, SparseTensor):
        return value.to_dense().tolist()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def atoms(value):
    """How often each number occurs in a nest of lists."""
    return sum(map(atoms, value), Counter()) if isinstance(value, list) else Counter([value])


def through_json(state):
    return json.loads(json.dumps(state))


async def read(dataset, state=None, epoch=0):
    async with dataset.open(state=state, epoch=epoch if state is None else None) as stream:
        return [plain(element) async for element in stream]


async def read_with_states(dataset, state=None):
    """The elements, and the state before each of them, after the last and after the end."""
    async with dataset.open(state=state, epoch=0) as stream:
        elements, states = [], [stream.state()]
        async for element in stream:
            elements.append(plain(element))
            states.append(stream.state())
    return elements, through_json([*states, stream.state()])


async def read_until_refused(dataset, state):
    """`read_with_states`, as far as it gets, and the `StateError` that stopped it or `None`."""
    elements, states = [], [state]
    try:
        async with dataset.open(state=state, epoch=0) as stream:
            states = [through_json(stream.state())]
            async for element in stream:
                elements.append(plain(element))
                states.append(through_json(stream.state()))
    except StateError as refusal:
        return elements, states, refusal
    return elements, states, None


@asynccontextmanager
async def nothing_left():
    def threads():
        return {thread for thread in threading.enumerate() if thread.name != "aiodata-pool"}

    tasks_before, threads_before = asyncio.all_tasks(), threads()
    yield
    assert asyncio.all_tasks() <= tasks_before
    assert threads() <= threads_before


def complaints(stderr):
    """A program's errors, less the warning that any pause of the machine can set off."""
    return re.sub(r"(?m)^\S.*: RuntimeWarning: .*blocked the event loop.*\n(  .*\n)?", "", stderr)


class Broken(Exception):
    pass


def failing_at(*bad):
    def check(x):
        if x in bad:
            raise Broken(x)
        return x

    return check


def assert_same(got, want, ordered):
    assert got == want if ordered else atoms(got) == atoms(want)


def assert_resumed(before, state, after, whole, ordered):
    if state["exact"]:
        assert_same(before + after, whole, ordered)
    else:
        assert not atoms(whole) - atoms(before + after), "elements were lost"


async def check_operator(
    build, expected=None, *, count=14, ordered=True, exact=True, per_shard=False
):
    """Check `build(Dataset.range(count))`. With no `expected` it has only to agree with itself.

    `per_shard` says that its results are meant to depend on how the input is sharded.
    """
    async with nothing_left():
        whole = await read(build(Dataset.range(count)))
        if expected is not None:
            assert_same(whole, plain(expected), ordered)
        for number, sizes in enumerate(CHUNKINGS):
            saving = build(numbers(count, sizes, columnar=number == 1))
            restoring = build(numbers(count, CHUNKINGS[number - 1], columnar=number == 2))
            await _check_resume(saving, restoring, whole, ordered, exact)
        dataset = build(numbers(count, CHUNKINGS[2]))
        await _check_drain(dataset, whole, ordered)
        await _check_early_close(build, count, len(whole))
        await _check_errors(build, count, whole, ordered)
        if exact:
            await _check_skipping(build, count, ordered)
        if exact:  # or a shard of it may overlap with the others
            await _check_shards(build, count, whole, per_shard)
        await _check_commits(build, count, whole, exact)
        await _check_live_drain(build, count, whole)
        await _check_barriers(build, count, whole)
        await _check_blame(build, count, whole)
        await _check_changed_arguments(dataset, whole, ordered)
    assert dataset.cardinality() in (len(whole), -2)


async def _check_resume(saving, restoring, whole, ordered, exact):
    elements, states = await read_with_states(saving)
    assert_same(elements, whole, ordered)
    for k, state in enumerate(states):
        assert state["exact"] or not exact
        rest, later_states = await read_with_states(restoring, state)
        assert_resumed(elements[:k], state, rest, whole, ordered)
        if rest and state["exact"]:
            again = await read(saving, later_states[1])
            assert_resumed(elements[:k] + rest[:1], later_states[1], again, whole, ordered)


async def _check_drain(dataset, whole, ordered):
    for k in range(len(whole) + 1):
        async with dataset.open(epoch=0) as stream:
            before = [plain(await anext(stream)) for _ in range(k)]
            stream.drain()
            before += [plain(element) async for element in stream]
        state = through_json(stream.state())
        # A drain flushes a short batch, and then later batches are cut elsewhere.
        assert_resumed(before, state, await read(dataset, state), whole, ordered=False)


async def _check_early_close(build, count, size):
    running = 0

    async def generate():
        nonlocal running
        running += 1
        try:
            for x in range(count):
                yield x
        finally:
            await asyncio.sleep(0)
            running -= 1

    for k in range(size + 1):
        async with nothing_left(), build(Dataset.from_generator(generate)).open() as stream:
            for _ in range(k):
                await anext(stream)
        assert running == 0


async def _check_errors(build, count, whole, ordered):
    for bad in range(count):
        dataset = build(numbers(count, CHUNKINGS[bad % 3]).map(failing_at(bad)))
        got, error = [], None
        async with dataset.open(epoch=0) as stream:
            try:
                async for element in stream:
                    got.append(plain(element))
            except Broken as raised:
                error = raised
            with pytest.raises(StopAsyncIteration):
                await anext(stream)
        if error is None:  # the operator never needed that element
            assert_same(got, whole, ordered)
            continue
        assert error.args == (bad,)
        assert "stage 'map'" in error.__notes__[0]
        assert not ordered or got == whole[: len(got)]
        mended = build(numbers(count, (2,)).map(failing_at()))
        state = through_json(stream.state())
        assert_resumed(got, state, await read(mended, state), whole, ordered)

        skipping = dataset.ignore_errors()
        elements, states = await read_with_states(skipping)
        for k in range(bad % 2, len(states), 2):
            assert_resumed(
                elements[:k], states[k], await read(skipping, states[k]), elements, False
            )


async def _check_skipping(build, count, ordered):
    """What failed before a restore is not tried again, and no change goes by in silence."""
    called = []

    def skipping(bad, how):
        source = numbers(count, CHUNKINGS[len(called) % 3]).map(lambda x: called.append(x) or x)
        if how == "filter":
            kept = source.filter(lambda x: x not in bad)
        else:
            kept = source.map(failing_at(*bad), on_error=lambda *_: None)
        # The shuffle reads the operator's output again, from the very start.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*may differ between runs")
            return build(kept).shuffle(-1, seed=0)

    for how in ("on_error", "filter"):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*may differ between runs")
                elements, states = await read_with_states(skipping({3, 8}, how))
        except InvalidArgumentError:  # the operator needs an input that is the same in every run
            continue
        k = len(elements) // 2
        if not k or not states[k]["exact"]:
            continue
        for bad in ({3, 8}, {8}, {3, 5, 8}, {4, 8}):
            rest, _, refusal = await read_until_refused(skipping(bad, how), states[k])
            if refusal:
                assert not rest
                assert bad - {3, 8} if how == "on_error" else bad != {3, 8}
            elif bad <= {3, 8} or how == "filter":
                assert_same(rest, elements[k:], ordered)
            else:
                assert len(elements) - k - 2 <= len(rest) <= len(elements) - k


async def _check_shards(build, count, whole, per_shard):
    shards = [
        await read(build(Dataset.range(count)).auto_shard(3, i, may_overlap=True)) for i in range(3)
    ]
    if per_shard:
        assert shards == [await read(build(Dataset.range(count).shard(3, i))) for i in range(3)]
    else:
        assert atoms(shards) == atoms(whole)


class _Log:
    """An acknowledged source that deletes what is committed.

    An inexact state may lie before the last commit, since commits do not wait for the oldest
    element that a stage holds. A restore from one gets only the messages that are left.
    """

    deletes = True

    def __init__(self, count, replays):
        self.count, self.replays, self.reached, self.committed = count, replays, 0, 0

    async def read(self, position):
        start = position or 0
        if self.deletes and start < self.committed:
            assert not self.replays, "a restore needs a committed message"
            start = self.committed
        for x in range(start, self.count):
            self.reached = x + 1
            yield x, x + 1

    async def commit(self, position):
        self.committed = max(position, self.committed)


async def _check_commits(build, count, whole, exact):
    def build_on(log):
        return build(Dataset.from_source(log))

    for k in range(len(whole) + 1):
        log = _Log(count, replays=exact)
        try:
            stream = build_on(log).open(epoch=0, allow=["state_loss"])
        except InvalidArgumentError as error:
            assert "acknowledged source" in str(error)
            return
        async with stream:  # it crashes at element k
            seen = [plain(x) for x in [await anext(stream, None) for _ in range(k + 1)][:k]]
        state = through_json(stream.state(finished=True))
        async with build_on(log).open(state=state, allow=["state_loss"]) as stream:
            assert_resumed(seen, state, [plain(x) async for x in stream], whole, ordered=False)
    log = _Log(count, replays=exact)
    await build_on(log).open(allow=["state_loss"]).for_each(lambda element: None)
    assert log.committed == count or log.reached < count, "commits have stopped"


def _built_on(build, source):
    """`None` for an operator that refuses such a source."""
    with suppress(InvalidArgumentError):
        return build(source)
    return None


def _lost(got, whole, count):
    """The input's own numbers that are missing. Timing may change all that is made of them."""
    return {x for x in atoms(whole).keys() - atoms(got).keys() if x in range(1, count)}


async def _check_live_drain(build, count, whole):
    """All that waits in a queue comes out of a drain, whenever that begins."""
    for k in range(1, len(whole), 3):
        queue = asyncio.Queue()
        for x in range(count):
            queue.put_nowait(x)
        if (dataset := _built_on(build, Dataset.from_queue(queue))) is None:
            return
        got = []
        async with dataset.open(epoch=0) as stream:
            with suppress(TimeoutError):  # the operator waits for more
                async with asyncio.timeout(0.05):
                    while len(got) < k:
                        got.append(plain(await anext(stream)))
            stream.drain()
            got += [plain(element) async for element in stream]
        assert not _lost(got, whole, count) or queue.qsize() == count  # if it never got that far


async def _check_barriers(build, count, whole):
    """A checkpoint after any message holds all that came before it, and nothing that came after."""

    async def written(cuts):
        topic, sink = MemoryTopic(), MemorySink(max_wait=60)
        for start, stop in itertools.pairwise([0, *cuts, count]):
            topic.send(range(start, stop))
            if stop == count:
                topic.close()
            stream = build(Dataset.from_source(topic.source(group=False))).open(epoch=0)
            writing = asyncio.create_task(stream.write(sink))
            while not writing.done() and stop < count and _read_by(stream) < stop - start:
                await asyncio.sleep(0.001)
            if stop < count:
                stream.drain()
            await writing
        return plain(sink.rows)

    if _built_on(build, Dataset.from_source(MemoryTopic().source(group=False))) is None:
        return
    for cuts in ([], [1, 6], [3, 4, count - 1]):
        try:
            got = await written(cuts)
        except InvalidArgumentError as error:
            assert "acknowledged source" in str(error)
            return
        assert not _lost(got, whole, count)
        assert all(atoms(got)[x] <= atoms(whole)[x] for x in range(1, count)), "rows were repeated"


def _read_by(stream):
    return sum(source.read for source in stream.stats().sources)


async def _check_blame(build, count, whole):
    """A sender gets the error of an element only if that element was made from what it sent."""

    def refuse(element):
        raise Broken(atoms([plain(element)]))

    inbox = Inbox(count)
    if (dataset := _built_on(build, Dataset.from_source(inbox))) is None:
        return
    alone = [await read(build(Dataset.range(x, x + 1))) for x in range(count)]
    senders = asyncio.gather(*map(inbox.submit, range(count)), return_exceptions=True)
    asyncio.get_running_loop().call_soon(inbox.close)
    try:
        await dataset.map(refuse, on_error=lambda element, error: None).for_each(print)
    except InvalidArgumentError as error:
        assert "acknowledged source" in str(error)
        senders.cancel()
        await asyncio.gather(senders, return_exceptions=True)
        return
    for x, answer in enumerate(await senders):
        if isinstance(answer, Broken) and x in atoms(alone[x]) - atoms(alone[x - 1]):
            is_own = x in answer.args[0] or answer.args[0] == atoms(whole[x : x + 1])  # as a sum is
            assert is_own, f"the sender of {x} got the error of {answer.args[0]}"


async def _check_changed_arguments(dataset, whole, ordered):
    """A state is refused after any change of a node's field, unless the output stays the same."""
    _, states = await read_with_states(dataset)
    state = states[len(states) // 2]
    for plan in _changed_plans(dataset._node):
        try:
            Dataset(plan).open(state=state)
        except StateError:
            continue
        assert_same(await read(Dataset(plan)), whole, ordered)


def _changed_plans(node):
    changes = [
        (field.name, value)
        for field in fields(node)
        if field.init and field.name not in ("name", "built_at") and node.inputs
        for value in _changed_values(getattr(node, field.name))
    ]
    for name, value in changes:
        try:
            yield replace(node, **{name: value})
        except InvalidArgumentError:
            continue


def _changed_values(value):
    if isinstance(value, Node):
        yield from _changed_plans(value)
    elif isinstance(value, Seed):
        yield Seed((value.given or 0) + 1, value.each_epoch)
    elif isinstance(value, int | float):
        yield (not value) if isinstance(value, bool) else value + 1
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            for other in _changed_values(part):
                yield type(value)([*value[:index], other, *value[index + 1 :]])
