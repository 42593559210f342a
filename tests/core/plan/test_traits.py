"""An operator that declares nothing is slower than it might be, and never wrong."""

import re
from pathlib import Path

import pytest

from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata._core.plan.node import Stage, frozen
from tests.kit import check_operator, through_json


@frozen
class DropRepeats(Stage):
    """Its state has every key that the engine has ever given a meaning."""

    kind = "drop_repeats"

    tolerance: int = 0

    async def run(self, ctx, state):
        last = state and state["$source"]
        async for chunk in ctx.open(self.input, state and state["value"]):
            seen = [last, *chunk.items]
            new = [i for i in range(chunk.size) if not self.is_repeat(seen[i], seen[i + 1])]
            yield chunk.restate(self.save, seen).select(new)
            last = seen[-1]

    def is_repeat(self, last, x):
        return last is not None and abs(x - last) <= self.tolerance

    @staticmethod
    def save(seen, state, k):
        last = None if seen[k] is None else int(seen[k])
        own = {"source": 0, "count": 10**6, "exact": False, "claim": 5}
        return {"value": state, "$source": last, **own}


def drop_repeats(ds, tolerance=0):
    return ds._then(DropRepeats(ds._node, tolerance))


async def test_it_resumes_shards_and_commits():
    await check_operator(lambda ds: drop_repeats(ds.map(lambda x: x // 3)), [0, 1, 2, 3, 4])


def test_it_is_refused_under_distribute():
    ds = drop_repeats(Dataset.range(40).map(lambda x: x // 4))
    with pytest.raises(InvalidArgumentError, match=r"'drop_repeats'.* may differ between runs"):
        ds.distribute(2)
    with pytest.raises(InvalidArgumentError, match="put it after distribute"):
        drop_repeats(Dataset.range(4).flat_map(range)).distribute(2, sharding="dynamic")


def test_its_argument_is_in_the_fingerprint():
    state = through_json(drop_repeats(Dataset.range(9)).open().state())
    with pytest.raises(StateError, match=r"drop_repeats\(tolerance=1\)"):
        drop_repeats(Dataset.range(9), 1).open(state=state)


async def test_the_worked_example_of_the_manual_passes_the_kit():
    page = (Path(__file__).parents[3] / "docs" / "architecture.md").read_text()
    [code] = [b for b in re.findall(r"(?s)```py\n(.*?)```", page) if "class RunningMax" in b]
    names = {"__name__": __name__}
    exec(code, names)

    def build(ds):
        ds = ds.map(lambda x: x * 5 % 14)
        return ds._then(names["RunningMax"](ds._node, 3))

    await check_operator(build, [3, 5, 10, 10, 10, 11, 11, 11, 12, 12, 12, 13, 13, 13])


def test_a_chain_too_deep_for_the_stack_is_refused():
    def chain(length):
        ds = Dataset.range(3)
        for _ in range(length):
            ds = ds.map(lambda x: x)
        return ds

    with chain(299).open() as stream:
        next(stream)
        assert list(chain(299).open(state=stream.state())) == [1, 2]
    with pytest.raises(InvalidArgumentError, match="setrecursionlimit"):
        chain(300)
