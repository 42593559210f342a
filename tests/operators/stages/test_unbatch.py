import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, SparseTensor, TensorSpec
from aiodata._elements.columns import Columns
from tests.kit import plain, read


async def test_it_inverts_batch():
    ds = Dataset.range(5).map(lambda x: ((np.int8(x),), (np.full(2, x, np.float32), (b"%d" % x,))))
    rows = await ds.batch(2).unbatch().to_list()
    assert plain(rows) == await read(ds)
    (small,), (vector, (text,)) = rows[3]
    assert (small.dtype, vector.dtype, type(text)) == (np.int8, np.float32, bytes)


async def test_no_rows_give_nothing():
    assert await Dataset.from_tensors((np.empty(0), np.empty((0, 3)))).unbatch().to_list() == []


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ((np.ones(2), np.ones(3)), r"\[0\] has 2 and component \[1\] has 3"),
        ((np.ones(2), 1), "scalar"),
    ],
)
async def test_wrong_shapes_fail_when_built_or_else_when_reached(element, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Dataset.from_tensors(element).unbatch()
    unknown = Dataset.range(1).map(lambda _: element).unbatch()
    with pytest.raises(InvalidArgumentError, match=message):
        await unknown.to_list()


async def test_a_sparse_diagonal():
    diagonal = SparseTensor([[i, i] for i in range(10)], range(10), [10, 10])
    rows = [SparseTensor([[i]], [i], [10]) for i in range(10)]
    assert await Dataset.from_tensors(diagonal).unbatch().batch(5).unbatch().to_list() == rows
    assert await Dataset.from_tensor_slices(diagonal).to_list() == rows


def test_its_spec_and_length():
    ds = Dataset.from_tensor_slices(np.ones((6, 4, 2), np.uint8)).unbatch()
    assert (ds.element_spec, len(ds)) == (TensorSpec([2], np.uint8), 24)


async def test_a_million_rows_stay_columns(monkeypatch):
    monkeypatch.setattr(Columns, "_rows", lambda self, nest: iter(pytest.fail("rows were built")))
    count = 1_000_000
    ds = Dataset.from_tensor_slices({"id": np.arange(count), "x": np.ones((count, 2), np.float32)})
    ds = ds.skip(1).take(count).shard(1, 0).shuffle(10_000, seed=0).batch(5000).unbatch()
    ids = np.concatenate([batch["id"] async for batch in ds.batch(8192)])
    assert (ids[:100] != np.arange(1, 101)).any()
    assert (np.sort(ids) == np.arange(1, count)).all()
