"""Pipelines with the output that tf.data 2.22 gave.

A case is {"stop": n, "steps": [[name, *arguments], ...], "expected": [...]}. It starts from
`Dataset.range(n)` and applies each step.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from aiodata import Dataset
from tests.kit import read, read_with_states

LINES = Path(__file__).with_name("cases.jsonl").read_text().splitlines()


def steps():
    """Name -> function from a dataset of integers and the step's arguments to a dataset."""
    zero = np.int64(0)

    def inner(modulus):
        return lambda x: Dataset.range(x * 10, x * 10 + x % modulus)

    def ragged(ds):
        return ds.map(lambda x: np.arange(x % 5 + 1) + x)

    return {
        "map": lambda d, a, calls: d.map(lambda x: (x * a + 1) % 97, num_parallel_calls=calls),
        "filter": lambda d, m: d.filter(lambda x: x % m > 0),
        "skip": lambda d, n: d.skip(n),
        "take": lambda d, n: d.take(n),
        "take_while": lambda d, m: d.take_while(lambda x: x % m < m - 1),
        "repeat": lambda d, n: d.repeat(n),
        "shard": lambda d, n, i: d.shard(n, i % n),
        "concatenate": lambda d, n: d.concatenate(Dataset.range(n, 0, -2)),
        "flat_map": lambda d, m: d.flat_map(inner(m)),
        "interleave": lambda d, m, cycle, block, calls: d.interleave(
            inner(m),
            cycle_length=cycle,
            block_length=block,
            num_parallel_calls=calls and min(calls, cycle),
        ),
        "scan": lambda d: d.scan(zero, lambda s, x: ((s + x) % 89, s)),
        "enumerate": lambda d, start: d.enumerate(start).map(lambda i, x: i + x),
        "zip": lambda d, n: Dataset.zip((d, Dataset.range(n).repeat(3))).map(lambda x, y: x + y),
        "batch_sum": lambda d, n, drop: d.batch(n, drop_remainder=drop).map(lambda b: b.sum()),
        "unbatch": lambda d, n, drop: d.batch(n, drop_remainder=drop).unbatch(),
        "rebatch": lambda d, n, k, drop: (
            d.batch(n).rebatch(k, drop_remainder=drop).map(lambda b: b.sum())
        ),
        "window": lambda d, size, shift, stride, drop: (
            d.window(size, shift, stride, drop)
            .flat_map(lambda w: w.batch(size))
            .map(lambda b: b.sum())
        ),
        "unique": lambda d: d.unique(),
        "prefetch": lambda d, n: d.prefetch(n),
        "cache": lambda d: d.cache().repeat(2),
        "choose": lambda d, n, stop: Dataset.choose_from_datasets(
            [d, Dataset.range(100, 100 + n)],
            Dataset.range(60).map(lambda i: i % 3 % 2),
            stop_on_empty_dataset=stop,
        ),
        # The remaining steps change the element's structure, so they come last in a case.
        "batch": lambda d, n, drop: d.batch(n, drop_remainder=drop),
        "nested": lambda d, n: d.map(lambda x: (x, {"a": x * 2, "b": (np.arange(3) + x,)})).batch(
            n
        ),
        "padded_batch": lambda d, n, drop: ragged(d).padded_batch(
            n, padding_values=np.int64(-1), drop_remainder=drop
        ),
        "group_by_window": lambda d, m, n: d.group_by_window(
            lambda x: x % m, lambda _, w: w.batch(n), window_size=n
        ),
        "bucket": lambda d, a, b: ragged(d).bucket_by_sequence_length(len, [2, 4], [a, b, 2]),
    }


@pytest.mark.parametrize("number", range(len(LINES)))
async def test_agrees_with_tf_data_also_across_a_restore(number):
    case, table = json.loads(LINES[number]), steps()
    ds = Dataset.range(case["stop"])
    for name, *arguments in case["steps"]:
        ds = table[name](ds, *arguments)
    elements, states = await read_with_states(ds)
    assert elements == case["expected"]
    middle = len(elements) // 2
    assert await read(ds, states[middle]) == elements[middle:]
