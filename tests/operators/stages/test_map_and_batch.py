import asyncio
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from aiodata import AUTOTUNE, Dataset, InvalidArgumentError, OutOfRangeError, SparseTensor
from aiodata._operators.stages.batch import Batch
from tests.kit import Broken, failing_at, nothing_left, plain, read


@pytest.mark.parametrize("drop", [False, True])
async def test_the_last_batch_is_short_or_dropped(drop):
    ds = Dataset.range(10).map_and_batch(lambda x: np.array([x * x]), 4, drop_remainder=drop)
    batches = [[[0], [1], [4], [9]], [[16], [25], [36], [49]], [[64], [81]]]
    assert await read(ds) == batches[: 3 - drop]


@pytest.mark.parametrize(("repeats", "size"), [(28, 14), (14, 8), (0, 8)])
async def test_rows_of_three_arrays(repeats, size):
    arrays = (np.arange(7), np.arange(21).reshape(7, 3), 37.0 * np.arange(7))
    rows = Dataset.from_tensor_slices(arrays).repeat(repeats)
    ds = rows.map_and_batch(lambda a, b, c: (a**2, b**2, c**2), size, num_parallel_batches=2)
    batches = await ds.to_list()
    assert len(batches) == len(ds) == -(-7 * repeats // size)
    for number, batch in enumerate(batches):
        picked = np.arange(number * size, min((number + 1) * size, 7 * repeats)) % 7
        assert plain(batch) == plain([array[picked] ** 2 for array in arrays])


def test_wrong_arguments_fail_when_built():
    with pytest.raises(InvalidArgumentError, match="batch_size"):
        Dataset.range(3).map_and_batch(int, 0)
    with pytest.raises(InvalidArgumentError, match="not both"):
        Dataset.range(3).map_and_batch(int, 2, num_parallel_batches=1, num_parallel_calls=1)


async def test_parallel_batches_are_so_many_batches_of_calls():
    barrier = asyncio.Barrier(6)

    async def meet(x):
        await barrier.wait()
        return x

    assert len(await Dataset.range(12).map_and_batch(meet, 3, 2).to_list()) == 4


@pytest.mark.parametrize("executor", ["inline", "tasks", "thread", "process", "pool"])
@pytest.mark.parametrize("end", [0, 5, 10, 15, 90, 95, 99])
async def test_out_of_range_ends_the_data(executor, end):
    def stop(x):
        if x >= end:
            raise OutOfRangeError
        return x

    async def stop_later(x):
        await asyncio.sleep(0)
        return stop(x)

    with ThreadPoolExecutor(2) as pool:
        if executor == "inline":
            ds = Dataset.range(100).map(stop).batch(10)
        elif executor == "tasks":
            ds = Dataset.range(100).map_and_batch(stop_later, 10, num_parallel_calls=8)
        else:
            chosen = pool if executor == "pool" else executor
            ds = Dataset.range(100).map_and_batch(stop, 10, num_parallel_calls=2, executor=chosen)
        batches = await read(ds)
    assert batches == [list(range(i, min(i + 10, end))) for i in range(0, end, 10)]


@pytest.mark.parametrize("deterministic", [True, False])
async def test_elements_after_the_end_never_appear_even_if_they_finished(deterministic):
    async def end_at_three(x):
        if x == 3:
            raise OutOfRangeError
        await asyncio.sleep(0.01 if x < 3 else 0)
        return x

    ds = Dataset.range(20).map(end_at_three, 8, deterministic)
    async with ds.open() as stream:
        assert sorted([x async for x in stream]) == [0, 1, 2]
    assert await read(ds, stream.state()) == []


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize(
    "code", [*np.typecodes["AllInteger"], *np.typecodes["AllFloat"], "?", "M8[s]"]
)
async def test_every_dtype_survives(code, size):
    row = np.ones(size, code)
    for batch in await Dataset.range(9).map_and_batch(lambda _: row, 4).to_list():
        assert batch.dtype == row.dtype
        assert (batch == row).all()


async def test_text_and_objects_are_not_fixed_width():
    [batch] = (
        await Dataset.from_iterable([(b"a\0", "é", None, True), (b"", "", {1}, False)])
        .batch(2)
        .to_list()
    )
    assert [part.dtype for part in batch] == [object, object, object, bool]
    assert plain(batch) == [[b"a\0", b""], ["é", ""], [None, {1}], [True, False]]


async def test_nests_keep_their_types():
    Pair = namedtuple("Pair", "left right")

    @dataclass
    class Point:
        x: int
        tags: dict

    [batch] = (
        await Dataset.range(2).map(lambda i: Pair(Point(i, {"a": [i, i]}), (i,))).batch(2).to_list()
    )
    assert (type(batch), type(batch.left), type(batch.right)) == (Pair, Point, tuple)
    assert batch.left.tags["a"].tolist() == [[0, 0], [1, 1]]


async def test_an_error_in_the_input_reaches_the_consumer():
    with pytest.raises(Broken, match="5"):
        await Dataset.range(9).map(failing_at(5)).map_and_batch(int, 4).to_list()


@pytest.mark.parametrize("width", [1, 1 << 17])
async def test_different_shapes_name_the_component_and_the_element(width):
    ds = Dataset.range(4).map_and_batch(
        lambda x: {"a": np.ones((width, 3) if x == 3 else width)}, 4
    )
    message = rf"component \['a'\].*\({width},\).*element 3 has \({width}, 3\)"
    with pytest.raises(InvalidArgumentError, match=message):
        await ds.to_list()


@pytest.mark.parametrize("calls", [None, 2])
async def test_an_int_and_then_a_float_batch_to_floats(calls):
    ds = Dataset.range(2).map(lambda x: (x and 0.5, np.full(1 << 17, x and 0.5)), calls).batch(2)
    [(scalars, arrays)] = await ds.to_list()
    assert scalars.tolist() == arrays[:, 0].tolist() == [0, 0.5]


async def test_sparse_tensors_batch():
    ds = Dataset.range(5).map_and_batch(lambda x: SparseTensor([[0]], [x], [1]), 5)
    assert await ds.to_list() == [SparseTensor([[i, 0] for i in range(5)], range(5), [5, 1])]


async def test_a_hundred_tasks_pull_at_once():
    async with Dataset.range(50_000).map_and_batch(int, 100).open() as stream:
        for turn in range(5):
            batches = await asyncio.gather(*(anext(stream) for _ in range(100)))
            got = np.array(sorted(batch.tolist() for batch in batches))
            assert (got == np.arange(10_000).reshape(100, 100) + turn * 10_000).all()
        assert await asyncio.gather(*(anext(stream, None) for _ in range(100))) == [None] * 100


async def test_an_abandoned_pipeline_leaves_nothing():
    async with nothing_left():
        before = asyncio.all_tasks()
        count = 0
        async for _ in Dataset.range(10**9).map_and_batch(int, 10).prefetch(5):
            count += 1
            if count == 3:
                break
        await asyncio.wait(asyncio.all_tasks() - before)
    assert count == 3


async def test_autotune_runs_matmul_in_parallel(monkeypatch):
    monkeypatch.setattr("aiodata._core.runtime.run.usable_cpus", lambda: 2)
    barrier, matrix = threading.Barrier(2, timeout=30), np.eye(64)

    def multiply(x):
        if x < 2:
            barrier.wait()
        return np.matmul(matrix, matrix)

    batches = (
        await Dataset.range(8).map_and_batch(multiply, 4, num_parallel_calls=AUTOTUNE).to_list()
    )
    assert (np.concatenate(batches) == matrix).all()


@pytest.mark.parametrize("size", [2, 100])
async def test_changing_a_batch_changes_nothing_in_later_epochs(size):
    data = np.arange(100.0)
    for ds in (Dataset.from_tensor_slices(data), Dataset.from_iterable(list(data)).cache()):
        for _ in range(3):
            batches = await ds.batch(size).to_list()
            assert np.concatenate(batches).tolist() == list(range(100))
            for batch in batches:
                batch /= 2


def test_the_batches_of_a_large_chunk_are_right_and_share_no_memory():
    rows = np.arange(2_003 * 1_024).reshape(-1, 1_024)
    chunks = Dataset.from_iterable([list(rows[:3]), list(rows[3:])]).unbatch()
    batches = list(chunks.shuffle(2_003, seed=0).batch(8))
    assert sorted(np.concatenate(batches)[:, 0]) == list(rows[:, 0])
    stage = Batch(chunks._node, 8, False)
    several, most = stage._bulk_for(list(rows))
    made = several([list(rows[:3]), list(rows[3 : 8 * most])], most)
    assert np.array_equal(made, rows[: 8 * most].reshape(most, 8, -1))
    assert most > 1 and all(batch.base is None for batch in made)
