import time

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError


@pytest.mark.parametrize("initial", [[0.9, 0.1], None])
async def test_ninety_ten_becomes_even_with_one_warning(initial):
    ds = Dataset.counter().rejection_resample(lambda x: x % 10 == 0, [0.5, 0.5], initial, seed=1)
    with pytest.warns(RuntimeWarning, match="rejected") as caught:
        pairs = await ds.take(20_000).to_list()
    assert sum("rejected" in str(warning.message) for warning in caught) == 1
    assert all(label == (x % 10 == 0) for label, x in pairs)
    assert abs(np.mean([label for label, _ in pairs]) - 0.5) < 0.02


async def test_the_input_is_read_once_and_a_zero_target_gives_none():
    seen = []
    source = Dataset.range(900).map(lambda x: seen.append(x) or x)
    pairs = await source.rejection_resample(lambda x: x % 3, [0.5, 0, 0.5], seed=0).to_list()
    assert seen == list(range(900))
    assert {label for label, _ in pairs} == {0, 2}


async def test_a_class_that_never_comes_is_named():
    ds = Dataset.range(1000).rejection_resample(lambda _: 0, [0.5, 0.5], seed=0)
    with pytest.warns(RuntimeWarning, match="class 1 is only 0.0%"):
        assert 0 < len(await ds.to_list()) < 200


async def test_a_warning_about_blocking_does_not_silence_the_one_about_rejection():
    def classify(x):
        time.sleep(0.11 if x == 0 else 0)
        return 0

    with (
        pytest.warns(RuntimeWarning, match="blocked the event loop"),
        pytest.warns(RuntimeWarning, match="rejected"),
    ):
        await Dataset.range(1000).rejection_resample(classify, [0.5, 0.5], seed=0).to_list()


async def test_wrong_distributions_and_classes():
    for target, initial in [
        ([0.5, 0.6], None),
        ([0.5, 0.5], [1, 0]),
        ([1], [0.5, 0.5]),
        ([2, -1], None),
    ]:
        with pytest.raises(InvalidArgumentError):
            Dataset.range(3).rejection_resample(int, target, initial)
    with pytest.raises(InvalidArgumentError, match="from 0 to 1, not 2"):
        await Dataset.range(3).rejection_resample(int, [0.5, 0.5]).to_list()
