"""Random pipelines, against a model on plain lists and across a save and a restore."""

import asyncio
import itertools
import random

import pytest

from aiodata import AUTOTUNE, Dataset, InvalidArgumentError
from tests.kit import (
    assert_resumed,
    atoms,
    failing_at,
    numbers,
    read,
    read_until_refused,
    read_with_states,
)

SEEDS = 15


def cut(xs, size):
    return [xs[start : start + size] for start in range(0, len(xs), size)]


def children(x):
    return [x * 3 + i for i in range(x % 4)]


def interleaved(xs, cycle, block):
    waiting, slots, out = [children(x) for x in xs], [None] * cycle, []
    while waiting or slots != [None] * cycle:
        for slot in range(cycle):
            if slots[slot] is None and waiting:
                slots[slot] = waiting.pop(0)
            if slots[slot] is not None:
                taken, rest = slots[slot][:block], slots[slot][block:]
                out += taken
                slots[slot] = rest if len(taken) == block else None
    return out


def by_key(xs, size):
    groups, out = {}, []
    for x in xs:
        groups.setdefault(x % 3, []).append(x)
        if len(groups[x % 3]) == size:
            out += groups.pop(x % 3)
    return [*out, *itertools.chain(*groups.values())]


async def uneven(x):
    for _ in range(x % 5):
        await asyncio.sleep(0)
    return x + 1


# A step on a dataset and on a list, with a small number n and a parallelism p.
ANY_ORDER = [
    (lambda d, n, p: d.map(lambda x: x * n % 101, p), lambda xs, n: [x * n % 101 for x in xs]),
    (lambda d, n, p: d.map(uneven, p), lambda xs, n: [x + 1 for x in xs]),
    (lambda d, n, p: d.filter(lambda x: x % (n + 1)), lambda xs, n: [x for x in xs if x % (n + 1)]),
    (lambda d, n, p: d.repeat(2), lambda xs, n: xs * 2),
    (lambda d, n, p: d.concatenate(Dataset.range(n)), lambda xs, n: [*xs, *range(n)]),
    (lambda d, n, p: d.batch(n).unbatch(), lambda xs, n: xs),
    (lambda d, n, p: d.flat_map(children), lambda xs, n: [y for x in xs for y in children(x)]),
    (lambda d, n, p: d.interleave(children, n, 2, p), lambda xs, n: interleaved(xs, n, 2)),
    (lambda d, n, p: d.batch(n, key=lambda x: x % 3).unbatch(), by_key),
    (lambda d, n, p: d.prefetch(p), lambda xs, n: xs),
    (lambda d, n, p: d.cache(), lambda xs, n: xs),
]
BY_PLACE = [
    (lambda d, n, p: d.skip(n), lambda xs, n: xs[n:]),
    (lambda d, n, p: d.take(9 * n), lambda xs, n: xs[: 9 * n]),
    (lambda d, n, p: d.shard(n, n // 2), lambda xs, n: xs[n // 2 :: n]),
    (lambda d, n, p: d.batch(n).map(sum), lambda xs, n: list(map(sum, cut(xs, n)))),
    (lambda d, n, p: d.unique(), lambda xs, n: list(dict.fromkeys(xs))),
    (
        lambda d, n, p: d.scan(0, lambda s, x: (s + x,) * 2),
        lambda xs, n: list(itertools.accumulate(xs)),
    ),
    (lambda d, n, p: Dataset.zip(d, d.skip(n)).map(max), lambda xs, n: list(map(max, xs, xs[n:]))),
    (
        lambda d, n, p: d.window(n, 2).flat_map(lambda w: w),
        lambda xs, n: [x for i in range(0, len(xs), 2) for x in xs[i : i + n]],
    ),
]
SHUFFLES = [
    (lambda d, n, p: d.shuffle(n * n, seed=n), lambda xs, n: xs),
    (
        lambda d, n, p: Dataset.sample_from_datasets([d, Dataset.range(n)], seed=n),
        lambda xs, n: [*xs, *range(n)],
    ),
]
RACES = [
    (lambda d, n, p: d.map(uneven, p, deterministic=False), lambda xs, n: [x + 1 for x in xs]),
    (lambda d, n, p: Dataset.merge(d, Dataset.range(n)), lambda xs, n: [*xs, *range(n)]),
    (lambda d, n, p: d.interleave(children, n, 1, p, False), lambda xs, n: interleaved(xs, n, 1)),
    (lambda d, n, p: d.batch(n, max_wait=0.001).unbatch(), lambda xs, n: xs),
    (
        lambda d, n, p: d.map(lambda x: 99 // int(x % 7), p).ignore_errors(),
        lambda xs, n: [99 // (x % 7) for x in xs if x % 7],
    ),
]
FAMILIES = {
    "ordered": ANY_ORDER + BY_PLACE,
    "shuffled": ANY_ORDER + SHUFFLES * 3,
    "racing": ANY_ORDER + SHUFFLES + RACES * 2,
}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("family", FAMILIES)
async def test_a_random_pipeline(family, seed):
    rng = random.Random(seed)
    steps = [(*rng.choice(FAMILIES[family]), rng.randint(1, 5)) for _ in range(rng.randint(2, 6))]
    size = rng.randrange(40)

    def build():
        ds = numbers(size, [1 + rng.randrange(9), rng.randrange(3)], columnar=rng.random() < 0.5)
        for step, _, n in steps:
            ds = step(ds, n, rng.choice([None, 1, 3, AUTOTUNE]))
        return ds

    expected = list(range(size))
    for _, model, n in steps:
        expected = model(expected, n)
    elements, states = await read_with_states(build())
    assert elements == expected if family == "ordered" else atoms(elements) == atoms(expected)
    for k in rng.sample(range(len(states)), min(5, len(states))):
        assert states[k]["exact"] or family == "racing"
        rest = await read(build(), states[k])
        assert_resumed(elements[:k], states[k], rest, elements, ordered=family != "racing")


# Each leaves out the values in `bad`.
SKIPS = {
    "on_error": lambda d, bad, p: d.map(failing_at(*bad), p, on_error=lambda *_: None),
    "ignore_errors": lambda d, bad, p: d.map(failing_at(*bad), p).ignore_errors(),
    "ignored at the end": lambda d, bad, p: d.map(failing_at(*bad), p),
    "filter": lambda d, bad, p: d.filter(lambda x: x not in bad),
}


class Skipping:
    """A random pipeline with one step that skips, in which all else changes from run to run."""

    def __init__(self, seed, family, how):
        self.rng = rng = random.Random(seed)
        self.steps = [(*rng.choice(family), rng.randint(1, 5)) for _ in range(rng.randint(1, 5))]
        self.size, self.place, self.how = rng.randrange(10, 50), rng.randrange(2), how

    def some_values(self):
        return set(self.rng.sample(range(50), self.rng.choice([0, 2, 10])))

    def build(self, bad):
        rng = self.rng
        ds = numbers(self.size, [1 + rng.randrange(9), rng.randrange(3)], rng.random() < 0.5)
        for place, (step, _, n) in enumerate([*self.steps, (*SHUFFLES[0], 2)]):
            if place == self.place:
                ds = SKIPS[self.how](ds, bad, rng.choice([None, 1, 3]))
            ds = step(ds, n, rng.choice([None, 1, 3, AUTOTUNE]))
        return ds.ignore_errors() if self.how == "ignored at the end" else ds

    def model(self, bad):
        xs = list(range(self.size))
        for place, (_, model, n) in enumerate([*self.steps, (*SHUFFLES[0], 2)]):
            xs = model([x for x in xs if place != self.place or x not in bad], n)
        return atoms(xs)


UNCACHED = ANY_ORDER[:-1]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("how", SKIPS)
async def test_a_random_pipeline_that_skips_the_same_elements_goes_on_exactly(how, seed):
    pipeline = Skipping(seed, UNCACHED + BY_PLACE + SHUFFLES, how)
    bad = pipeline.some_values()
    try:
        elements, states = await read_with_states(pipeline.build(bad))
    except InvalidArgumentError:  # a shard or a zip of an input that may differ
        return
    for _ in range(2):
        k = pipeline.rng.randrange(len(states) - 1)
        assert states[k]["exact"]
        rest, states = await read_with_states(pipeline.build(bad), states[k])
        assert rest == (elements := elements[k:])


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("how", SKIPS)
async def test_a_random_pipeline_that_skips_other_elements_in_each_run(how, seed):
    pipeline = Skipping(seed, UNCACHED + SHUFFLES * 2, how)
    delivered, state, ever_bad = [], None, set()
    for last in (False, False, True):
        ever_bad |= (bad := pipeline.some_values())
        elements, states, refusal = await read_until_refused(pipeline.build(bad), state)
        if refusal:
            assert not elements
            assert how == "filter" or "lacks an element" in str(refusal)
            return
        k = len(elements) if last else pipeline.rng.randint(0, len(elements))
        delivered, state = delivered + elements[:k], states[k]
        assert state["exact"]
    assert pipeline.model(ever_bad) <= atoms(delivered) <= pipeline.model(())
