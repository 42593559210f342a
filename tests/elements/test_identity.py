import asyncio
import itertools
import json
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

from aiodata import Dataset
from aiodata._elements.identity import identity


def test_unique_keeps_images_as_bytes():
    images = np.random.default_rng(0).integers(255, size=(2, 384, 384, 3), dtype=np.uint8)
    ds = Dataset.from_tensor_slices(images).repeat(2).unique()
    assert len(list(ds)) == 2
    tracemalloc.start()
    try:
        list(ds)
        assert tracemalloc.get_traced_memory()[1] < 10 * images.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(3,), (64,), (8, 8), (2, 64)])
def test_keys_are_equal_when_the_python_numbers_are(shape):
    lasts = [0, -0.0, 1, -1, 255, 0.5, 0.1, 2**53, 2**53 + 1, 2**63, 2**63 + 1, 1e300, np.inf, 1j]
    cases = []
    for last in lasts:
        exact = np.ones(shape, object)
        exact.flat[0], exact.flat[-1] = 1.0, last
        cases.append((exact.tolist(), identity(exact.tolist())))
        for dtype in ["?", "u1", ">i4", "i8", "u8", "f2", "f4", "f8", "c16"]:
            array = np.ones(shape, dtype)
            if isinstance(last, complex) and dtype != "c16":
                continue
            with np.errstate(all="ignore"):
                array.flat[-1] = np.array(last).astype(dtype)
            rows = list(array) if array.ndim > 1 else array.tolist()
            assert identity(array) == identity(rows) == identity(np.asfortranarray(array))
            cases.append((array.tolist(), identity(array)))
    for (a, a_key), (b, b_key) in itertools.combinations(cases, 2):
        assert (a_key in {b_key}) == (a == b)


def test_shapes_count():
    elements = [np.ones(64), np.ones((8, 8)), (np.ones(64), 1), (np.ones(64), 2)]
    assert len(list(Dataset.from_iterable(elements).unique())) == 4


@pytest.mark.parametrize("shape", [(3,), (64,), (8, 8), (2, 64)])
def test_arrays_with_nan_are_equal_when_the_rest_is(shape):
    array = np.ones(shape)
    array.flat[1] = np.nan
    assert identity(array) == identity(array.astype("f4")) == identity(array.tolist())
    assert len({identity(array), identity(array * 2), identity(np.roll(array, 1))}) == 3


Pair = namedtuple("Pair", "name number")
MISSING = {
    "float": lambda: float("nan"),
    "one object": lambda: np.nan,
    "float32": lambda: np.float32("nan"),
    "NaT": lambda: np.datetime64("NaT", "s"),
    "in a tuple": lambda: ("a", float("nan")),
    "in a named tuple": lambda: Pair("a", float("nan")),
    "in a dict": lambda: {"a": np.float64("nan")},
}


@pytest.mark.parametrize("missing", MISSING.values(), ids=MISSING)
async def test_missing_values_are_one_key_in_every_keyed_stage(missing):
    def key(x):
        return missing() if x % 2 else 0.5

    async def note(x):
        events.append(x)
        await asyncio.sleep(0)
        events.append(x)

    numbers, events = Dataset.range(4), []
    counts = numbers.scan(0, lambda count, _: (count + 1, count), key=key)
    assert await counts.to_list() == [0, 0, 1, 1]
    async with counts.open() as stream:
        await anext(stream), await anext(stream)
        state = json.loads(json.dumps(stream.state()))
    assert [count async for count in counts.open(state=state)] == [1, 1]
    assert await numbers.unique(key=key).to_list() == [0, 1]
    assert len(await numbers.map(key).unique().to_list()) == 2
    assert await numbers.batch(2, key=key, collate=list).to_list() == [[0, 2], [1, 3]]
    await numbers.map(note, 4, key=key).to_list()
    assert [x for x in events if x % 2] == [1, 1, 3, 3]
