import itertools
import tracemalloc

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


def test_shapes_count_and_nan_equals_nothing():
    nans = np.full(64, np.nan)
    elements = [np.ones(64), np.ones((8, 8)), nans, nans, (np.ones(64), 1), (np.ones(64), 2)]
    assert len(list(Dataset.from_iterable(elements).unique())) == 6
