"""The rows of partitions are written straight into their batches, and must not show it."""

import gc
import random
from contextlib import nullcontext
from itertools import islice, zip_longest

import numpy as np
import pytest

from aiodata import Dataset
from aiodata._elements.spare import lend_array
from tests.kernel.oracle import plain_code
from tests.kit import plain, read, read_with_states


def in_rounds(parts):
    return [row for round in zip_longest(*parts) for row in round if row is not None]


def packed_by_hand(documents, length):
    tokens = [(token, n) for n, document in enumerate(documents) for token in document.tolist()]
    for start in range(0, len(tokens), length):
        values, owners = zip(*tokens[start : start + length], strict=True)
        order, padding = list(dict.fromkeys(owners)), [0] * (length - len(values))
        yield {
            "input_ids": [*values, *padding],
            "segment_ids": [order.index(owner) + 1 for owner in owners] + padding,
            "positions": [n - owners.index(owner) for n, owner in enumerate(owners)] + padding,
        }


@pytest.mark.parametrize("seed", range(12))
async def test_packed_partitions_take_turns_and_resume(seed):
    rng = random.Random(seed)
    partitions, length, size = rng.choice([1, 2, 3, 8]), rng.choice([1, 7, 32]), rng.choice([1, 8])
    dtypes = rng.choice([["i4"], ["i4"], ["u2", "i8"], [">i4"]])
    groups = [
        [
            np.arange(1, rng.choice([1, 2, 9, 40]), dtype=dtypes[number % len(dtypes)])
            for _ in range(rng.choice([3, 17, 40]))
        ]
        for number in range(2 * partitions + 1)
    ]
    rows = Dataset.from_iterable(groups).unbatch().pack(length)
    batches = rows.data_parallel(1, 0, num_partitions=partitions).batch(size, collate=list)
    own = [[d for group in groups[n::partitions] for d in group] for n in range(partitions)]
    with plain_code() if seed % 3 == 0 else nullcontext():
        elements, states = await read_with_states(batches)
    assert [row for batch in elements for row in batch] == in_rounds(
        list(packed_by_hand(documents, length)) for documents in own
    )
    for count in rng.sample(range(len(elements)), 3):
        assert await read(batches, states[count]) == elements[count:]


def test_each_partition_keeps_its_own_dtypes_and_keys():
    groups = [[{key: np.ones(9, dtype)}] * 20 for key, dtype in ["aH", "aq", "bH"]]
    rows = Dataset.from_iterable(groups).unbatch().pack(4).data_parallel(1, 0, num_partitions=3)
    found = [(key := next(iter(row))) + row[key].dtype.char.replace("l", "q") for row in rows]
    assert found == ["aH", "aq", "bH"] * 45


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("cached", [False, True])
def test_a_batch_that_is_kept_or_changed_affects_no_other(partitions, cached):
    groups = [[np.full(3000, 40 * g + n, np.int32) for n in range(40)] for g in range(12)]
    rows = Dataset.from_iterable(groups).unbatch().pack(2048)
    rows = rows.cache() if cached else rows
    batches = rows.data_parallel(1, 0, num_partitions=partitions).batch(8)
    expected = [batch["input_ids"].copy() for batch in batches]
    kept = []
    for number, batch in enumerate(batches):
        if number % 2:
            batch["input_ids"][:] = -1
        else:
            kept.append(batch["input_ids"][1:])
    assert all(map(np.array_equal, kept, (batch[1:] for batch in expected[::2])))
    assert all(map(np.array_equal, (batch["input_ids"] for batch in batches), expected))


@pytest.mark.parametrize("width", [3, 2000])
def test_columns_of_small_and_large_rows_take_turns(width):
    table = np.arange(50 * width, dtype=">i4").reshape(50, width)
    parts = [Dataset.from_tensor_slices({"x": table[n::3], "y": (table[n::3, 0],)}) for n in (0, 1)]
    choices = [0, 1, 1, 0] * 8
    mixed = Dataset.choose_from_datasets(parts, Dataset.from_tensor_slices(choices))
    rows = [iter(table[n::3].tolist()) for n in (0, 1)]
    expected = [next(rows[choice]) for choice in choices]
    assert plain(list(mixed)) == [{"x": row, "y": [row[0]]} for row in expected]


def test_lent_memory_stays_with_the_last_view_of_its_array():
    other, view = (lend_array((300, 500), np.dtype("i4"))[7:, 1] for _ in range(2))
    gc.collect()
    later = lend_array((300, 500), np.dtype("i4"))
    assert not np.may_share_memory(later, view)
    assert not np.may_share_memory(later, other)


def test_a_batch_does_not_keep_a_large_round_in_memory():
    groups = [[np.ones(3000, np.int64)] * 16] * 64
    rows = Dataset.from_iterable(groups).unbatch().pack(8192)
    for batch in islice(rows.data_parallel(1, 0, num_partitions=64).batch(2), 40):
        tokens = batch["input_ids"]
        assert (tokens if tokens.base is None else tokens.base).nbytes <= tokens.nbytes
