"""No batch changes a value."""

import numpy as np
import pytest

import aiodata as ad
from aiodata._elements.collate import collate
from aiodata._elements.padding import pad, to_sparse

LONG = 2**53 + 1
MIXES = [
    [np.uint64(2**63 + 1), 1],
    [np.uint64(2**63 + 1), -1],
    [np.uint64(LONG), np.int8(-1)],
    [LONG, 0.5],
    [np.float32(0.5), -LONG],
    [np.int64(LONG), 1j],
    [2**63 + 1, 1],
    [2**70, 0.5],
    [LONG, None],
    [np.int32(2**24 + 1), np.float32(0.5)],
]


def exact(values):
    return [value.item() if isinstance(value, np.generic) else value for value in values]


@pytest.mark.parametrize("values", MIXES, ids=str)
def test_integers_are_never_rounded(values):
    expected = exact(values)
    assert exact(collate(values)) == expected
    assert exact(collate([values])[0]) == exact(pad([values], None, None)[0]) == expected
    assert exact(ad.Dataset.from_tensor_slices(values)) == expected
    for rows in ([[value] for value in values], [np.array([value]) for value in values]):
        assert exact(row[0] for row in collate(rows)) == expected
        assert exact(pad(rows, [2], None).flat) == [expected[0], 0, expected[1], 0]
        assert exact(to_sparse(rows, [1]).values) == expected


def test_the_plainest_dtype_is_chosen():
    assert collate([np.uint64(2**63 + 1), 1]).dtype == np.uint64
    assert collate([np.uint64(1), -1]).dtype == np.int64
    assert collate([2**53, 0.5]).dtype == collate([1e300, 1]).dtype == np.float64


def test_far_dates_do_not_wrap_beside_nanoseconds():
    far = np.datetime64("9999-12-31", "us")
    assert collate([far, np.datetime64(1000, "ns")]).tolist()[0] == far.item()
    assert list(map(str, collate([far, np.datetime64(1, "ns")]))) == [
        "9999-12-31T00:00:00.000000",
        "1970-01-01T00:00:00.000000001",
    ]


def test_tensors_are_not_rounded():
    torch = pytest.importorskip("torch")
    rows = [torch.tensor([2**24 + 1]), torch.tensor([0.5])]
    assert collate(rows).tolist() == pad(rows, None, None).tolist() == [[2**24 + 1], [0.5]]
    assert collate([torch.tensor(1), torch.tensor(0.5)]).dtype == torch.float32
    with pytest.raises(ad.InvalidArgumentError, match="would round"):
        collate([torch.tensor(LONG), torch.tensor(0.5)])


def test_a_packed_row_is_not_rounded():
    documents = [np.array([2**63 + 1], np.uint64), np.array([1])]
    [row] = ad.Dataset.from_iterable(documents).pack(2)
    assert row["input_ids"].tolist() == [2**63 + 1, 1]
