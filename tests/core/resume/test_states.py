import asyncio
import json
import threading

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset, StateError
from tests.kit import read, read_with_states, through_json


def chain(calls):
    files = Dataset.range(5).shuffle(5, seed=0)
    ds = files.interleave(lambda x: Dataset.range(10 * x, 10 * x + 7), 3, 2, calls)
    ds = ds.shuffle(6).map(lambda x: x * 2, calls).batch(4).repeat(2)
    return ds.prefetch(calls) if calls else ds


async def test_every_cut_with_other_parallelism_and_three_restores_in_a_row():
    elements, states = await read_with_states(chain(3))
    for k, state in enumerate(states):
        got = elements[:k]
        for calls in (None, ad.AUTOTUNE, 1):
            async with chain(calls).open(state=through_json(state)) as stream:
                got += [x.tolist() for x in [await anext(stream, None)] if x is not None]
                state = stream.state()
        assert state["exact"]
        assert got + await read(chain(2), state) == elements


async def test_an_unordered_map_with_a_slow_first_element():
    async def work(x):
        if x not in (1, 2, 3):
            await released.wait()
        return x

    released = asyncio.Event()
    ds = Dataset.range(9).map(work, 4, deterministic=False)
    async with ds.open() as stream:
        assert [await anext(stream) for _ in range(3)] == [1, 2, 3]
    released.set()
    assert stream.state()["exact"]
    assert sorted(await read(ds, through_json(stream.state()))) == [0, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "unsteady",
    [
        Dataset.range(30).map(int, 2, deterministic=False),
        Dataset.merge(Dataset.range(15), Dataset.range(15, 30)),
    ],
)
async def test_a_restore_that_may_repeat_says_so(unsteady):
    ds = unsteady.shuffle(5, seed=0)
    elements, states = await read_with_states(ds)
    assert not states[10]["exact"]
    assert set(elements[:10] + await read(ds, states[10])) == set(range(30))


async def test_a_skipped_error_leaves_a_restore_exact():
    ds = Dataset.range(-1, 30).map(lambda x: x * (x + 1) // (x + 1)).ignore_errors().shuffle(5, 0)
    elements, states = await read_with_states(ds)
    assert states[10]["exact"]
    assert await read(ds, states[10]) == elements[10:]


async def test_finished_leaves_out_the_element_in_hand():
    ds = Dataset.range(5).prefetch()
    async with ds.open() as stream:
        assert await read(ds, stream.state(finished=True)) == [0, 1, 2, 3, 4]
        await anext(stream), await anext(stream)
    assert await read(ds, stream.state(finished=True)) == [1, 2, 3, 4]
    assert await read(ds, stream.state()) == [2, 3, 4]


async def test_a_restore_of_a_shuffle_reads_a_bounded_part_again():
    seen = []
    ds = Dataset.range(10**6).map(lambda x: seen.append(x) or x).shuffle(1000, seed=0).batch(500)
    async with ds.open() as stream:
        for _ in range(1000):
            await anext(stream)
        state, following = stream.state(), await anext(stream)
    seen.clear()
    async with ds.open(state=state) as stream:
        assert (await anext(stream) == following).all()
    assert len(seen) < 25 * 1000
    assert len(json.dumps(state)) < 600  # with a check for each stage that is read again


async def test_scan_saves_arrays_and_nests():
    def step(state, x):
        state["total"] += x
        return {"total": state["total"], "last": (b"%d" % x, 2.0)}, [*state["total"], state["last"]]

    ds = Dataset.range(6).scan({"total": np.zeros(2, np.float32), "last": None}, step)
    elements, states = await read_with_states(ds)
    assert await read(ds, states[3]) == elements[3:]


async def test_a_foreign_state_says_what_differs():
    ds = Dataset.range(9).shuffle(3, seed=0)
    state = ds.open().state()
    wrong = {
        r"shuffle\(buffer_size=3, seed=0\) where this one has shuffle\(buffer_size=4": (
            Dataset.range(9).shuffle(4, seed=0),
            state,
        ),
        "nothing where this one has batch": (ds.batch(2), state),
        "format 4, which is newer": (ds, {**state, "format": 4}),
        "damaged": (ds, {**state, "epoch": None}),
        "not what stream.state.*json.loads": (ds, json.dumps(state)),
    }
    for message, (dataset, given) in wrong.items():
        with pytest.raises(StateError, match=message):
            dataset.open(state=given)


async def test_a_generator_that_has_shrunk():
    data = [1, 2, 3]
    ds = Dataset.from_generator(lambda: data)
    _, states = await read_with_states(ds)
    data.pop()
    with pytest.raises(StateError, match="only 2"):
        await read(ds, states[3])


async def test_a_pipeline_that_cannot_resume_names_the_stage():
    locked = Dataset.range(2).scan(threading.Lock(), lambda lock, x: (lock, x), name="guarded")
    for ds, name in [(Dataset.from_iterable(iter("ab")), "from_iterable"), (locked, "guarded")]:
        async with ds.open() as stream:
            await anext(stream)
            with pytest.raises(StateError, match=name):
                stream.state()
