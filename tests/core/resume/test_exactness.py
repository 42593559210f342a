"""A state gives the right elements, or says that it is inexact, or is refused."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from aiodata import Dataset, StateError
from tests.fixtures.format_1.pipelines import FOLDER, stateful
from tests.kit import atoms, failing_at, numbers, plain, read, read_with_states, through_json


async def cut(ds, count):
    async with ds.open() as stream:
        head = [plain(await anext(stream)) for _ in range(count)]
    return head, through_json(stream.state())


@pytest.mark.parametrize(
    "damage", [{"position": 3}, {"position": "x"}, {"epoch": 1}, {"exact": False}, {"checksum": 0}]
)
async def test_a_damaged_state(damage):
    _, state = await cut(Dataset.range(5), 2)
    with pytest.raises(StateError, match="damaged"):
        Dataset.range(5).open(state=state | damage)


@pytest.mark.parametrize("position", [-3, "x", {"a": 1}, {"input": 10**9, "first": 0, "count": 1}])
async def test_a_damaged_state_of_format_1(position):
    state = json.loads((FOLDER / "states.json").read_text())["shuffle"]["state"]
    with pytest.raises(StateError):
        await read(stateful()["shuffle"], state | {"position": {"input": position, "lap": 0}})


async def test_a_store_may_reorder_keys_and_drop_a_fraction_of_zero():
    class Seconds:
        async def read(self, position):
            for second in range(int(position["at"]) if position else 0, 4):
                yield second, {"at": second + 1.0, "$source": None}

    _, state = await cut(Dataset.from_source(Seconds()), 2)
    stored = json.loads(json.dumps(state, sort_keys=True), parse_float=lambda s: int(float(s)))
    assert await read(Dataset.from_source(Seconds()), stored | {"step": 2}) == [2, 3]


SHRINKING = {
    "inner dataset": lambda n: Dataset.range(1).flat_map(lambda _: Dataset.range(n)),
    # The cut is inside a list, so a restore needs that list's element again.
    "outer dataset": lambda n: kept(n).flat_map(lambda x: [x, x] if x else [x]),
    "unbatch": lambda n: Dataset.range(1).map(lambda _: list(range(n))).unbatch(),
    "shuffle": lambda n: kept(n).shuffle(50, seed=0),
    "unique": lambda n: kept(n).unique(),
    "transform": lambda n: kept(n).transform(lambda xs: (x async for x in xs)),
    "groups": lambda n: kept(n).batch(2, key=bool).unbatch(),
}


def kept(count):
    return Dataset.range(20).filter(lambda x: x < count)


@pytest.mark.parametrize("name", SHRINKING)
async def test_a_state_past_the_end(name):
    _, state = await cut(SHRINKING[name](20), 12)
    with pytest.raises(StateError, match="past the end"):
        await read(SHRINKING[name](3), state)


@pytest.mark.parametrize("moved", [0, 7, 60])
async def test_a_generator_that_gives_other_elements(moved):
    data = list(range(100))
    ds = Dataset.from_generator(lambda: data)
    _, state = await cut(ds, 80)
    data.append(data.pop(moved))
    with pytest.raises(StateError, match="other elements"):
        await read(ds, state)


def test_a_set_of_text_in_another_process():
    code = """
import json, sys, aiodata as ad
ds = ad.Dataset.from_iterable({f"url{i}" for i in range(100)})
with ds.open(state=json.loads(sys.argv[1])) as stream:
    [next(stream) for _ in range(50)]
print(json.dumps(stream.state()))
"""

    def run(state, seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.run([sys.executable, "-c", code, state], env=env, capture_output=True)

    assert b"sort a set" in run(run("null", "1").stdout, "2").stderr


async def test_an_inner_queue_or_a_shared_iterator_cannot_resume():
    queue, shared = asyncio.Queue(), iter(range(9))
    queue.put_nowait(0)
    for inner in (Dataset.from_queue(queue), Dataset.from_iterable(shared).take(1)):
        async with Dataset.range(3).flat_map(lambda _, inner=inner: inner).open() as stream:
            await anext(stream)
            if queue.empty():
                queue.put_nowait(1)
            await anext(stream)
            with pytest.raises(StateError, match="cannot be read again"):
                stream.state()


async def test_a_drain_delivers_what_a_shuffle_took_from_an_inner_queue():
    queue = asyncio.Queue()
    for x in range(6):
        queue.put_nowait(x)
    ds = Dataset.range(1).flat_map(lambda _: Dataset.from_queue(queue)).shuffle(4)
    async with ds.open() as stream:
        first = await anext(stream)
        stream.drain()
        assert sorted([first] + [x async for x in stream]) == list(range(6))


async def test_an_exact_state_repeats_nothing_when_more_is_read_ahead():
    def build(ahead):
        tail = Dataset.range(1000, 1010).ignore_errors()
        return Dataset.range(1000).concatenate(tail).prefetch(ahead).shuffle(10, seed=0)

    head, state = await cut(build(2), 100)
    assert state["exact"]
    assert sorted(head + await read(build(5000), state)) == list(range(1010))


async def test_on_error_may_be_added_and_loses_nothing():
    head, state = await cut(Dataset.range(30).map(int).shuffle(9, seed=0), 5)
    mended = Dataset.range(30).map(failing_at(head[0]), on_error=lambda *_: None)
    assert set(head + await read(mended.shuffle(9, seed=0), state)) == set(range(30))


async def drained(ds, count):
    async with ds.open() as stream:
        head = [plain(await anext(stream)) for _ in range(count)]
        stream.drain()
        head += [plain(x) async for x in stream]
    return head, through_json(stream.state())


@pytest.mark.parametrize(
    "options", [{}, {"key": lambda x: x % 2}, {"weight": int, "max_weight": 99}]
)
async def test_a_short_batch_from_a_drain_makes_the_state_inexact(options):
    ds = numbers(20, (11,)).batch(4, **options)
    head, state = await drained(ds, 1)
    assert not state["exact"]
    assert atoms(head + await read(ds, state)) == atoms(list(range(20)))


async def test_a_drain_does_not_mispair_batches():
    ds = Dataset.zip(numbers(20, (6,)).batch(4), numbers(20, (7,)).batch(4))
    head, state = await drained(ds, 1)
    assert state["exact"]
    assert head + await read(ds, state) == await read(ds)


async def test_a_restored_state_stays_inexact_until_it_moves():
    ds = Dataset.range(9).map(int, deterministic=False).shuffle(3, seed=0)
    _, state = await cut(ds, 2)
    _, states = await read_with_states(ds, state)
    assert states[0] == state
    assert not state["exact"]


async def test_a_state_far_behind_a_rare_key_warns():
    ds = Dataset.range(12_000).batch(100, key=bool)
    await cut(ds, 50)
    with pytest.warns(RuntimeWarning, match="would read 11.* elements again"):
        await cut(ds, 110)
