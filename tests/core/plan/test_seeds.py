"""Draws that saved states depend on."""

import numpy as np
import pytest

from aiodata._core.plan.seeds import permuted


@pytest.mark.parametrize("size", [4_097, 16_384, 70_001])
def test_a_permutation_is_the_same_however_much_of_it_is_asked_for(size):
    whole = permuted(7, size, np.arange(size))
    assert np.array_equal(np.sort(whole), np.arange(size))
    for start in (0, 1_000, size - 50):
        assert np.array_equal(permuted(7, size, np.arange(start, start + 50)), whole[start:][:50])
