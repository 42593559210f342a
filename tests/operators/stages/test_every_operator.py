"""Each operator goes through the kit."""

import asyncio

import numpy as np
import pytest

from aiodata import AUTOTUNE, Dataset, Retry
from tests.kit import check_operator

pytestmark = pytest.mark.slow

N = 14
ALL = list(range(N))
FOURS = [ALL[i : i + 4] for i in range(0, N, 4)]


async def uneven(x):
    for _ in range(x * 7 % 5):
        await asyncio.sleep(0)
    return x


def inner(x):
    return Dataset.range(100 * x, 100 * x + x % 4)


async def pairs(elements):
    held = []
    async for x in elements:
        held.append(x)
        if len(held) == 3:
            yield held
            held = []
    yield held


def ragged(ds):
    return ds.map(lambda x: np.full(x % 3 + 1, x + 1))


def by_length(ds, **options):
    batches = ds.map(lambda x: np.full(1 + x % 3, x)).batch_by_length(len, 4, seed=0, **options)
    return batches.map(lambda batch: batch[:, 0])


def packed(ds, **options):
    """The tokens of each row. Document x has x % 6 of them."""
    rows = ds.map(lambda x: 10 * x + np.arange(x % 6)).pack(4, **options)
    return rows.map(lambda row: row["input_ids"][row["segment_ids"] > 0])


INNERS = [100 * x + i for x in ALL for i in range(x % 4)]

IN_ORDER = {
    "map": (lambda d: d.map(lambda x: x * x), [x * x for x in ALL]),
    "async map": (lambda d: d.map(uneven), ALL),
    "map on tasks": (lambda d: d.map(uneven, 3), ALL),
    "map on threads": (lambda d: d.map(lambda x: -x, 2), [-x for x in ALL]),
    "map that turns out async": (lambda d: d.map(lambda x: uneven(x), AUTOTUNE), ALL),
    "map with a small window": (lambda d: d.map(uneven, 3, buffer_size=2), ALL),
    "map with a policy": (lambda d: d.map(lambda x: x, 2, retry=Retry(2), timeout=60), ALL),
    "keyed map": (lambda d: d.map(uneven, 3, key=lambda x: x % 3), ALL),
    "map with setup": (lambda d: d.map(lambda n, x: n * x, 2, setup=lambda _: 1), ALL),
    "random_map": (lambda d: d.random_map(lambda x, rng: x + 100 * int(rng.integers(99)), 1), None),
    "filter": (lambda d: d.filter(lambda x: x % 3 == 1), ALL[1::3]),
    "take_while": (lambda d: d.take_while(lambda x: x != 9), ALL[:9]),
    "unique": (lambda d: d.map(lambda x: x * x % 7).unique(), [0, 1, 4, 2]),
    "take": (lambda d: d.take(5), ALL[:5]),
    "skip": (lambda d: d.skip(5), ALL[5:]),
    "shard": (lambda d: d.shard(3, 1), ALL[1::3]),
    "shard drop": (lambda d: d.shard(3, 1, remainder="drop"), [1, 4, 7, 10]),
    "shard pad": (lambda d: d.shard(3, 2, remainder="pad"), [2, 5, 8, 11, 12]),
    "auto_shard": (lambda d: d.map(lambda x: -x).auto_shard(2, 1), [-x for x in ALL[1::2]]),
    "split": (lambda d: d.split([0.3, 0.5, 0.2])[1], None),
    "split by key": (lambda d: d.split([0.5, 0.5], key=lambda x: x // 2)[0], None),
    "enumerate": (lambda d: d.enumerate(3), list(enumerate(ALL, 3))),
    "repeat": (lambda d: d.take(5).repeat(3), ALL[:5] * 3),
    "concatenate": (
        lambda d: Dataset.range(2).concatenate(d).concatenate(d.take(2)),
        [0, 1, *ALL, 0, 1],
    ),
    "batch": (lambda d: d.batch(4), FOURS),
    "batch drop": (lambda d: d.batch(4, True), FOURS[:3]),
    "batch of one": (lambda d: d.batch(1), [[x] for x in ALL]),
    "batch of lists": (lambda d: d.batch(4, collate=list), FOURS),
    "batch collated": (lambda d: d.batch(4, collate=sorted, num_parallel_calls=2), FOURS),
    "keyed batch": (
        lambda d: d.batch(3, key=lambda x: x % 2),
        [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11], [12], [13]],
    ),
    "weighted batch": (
        lambda d: d.batch(4, weight=int, max_weight=12),
        [[0, 1, 2, 3], [4, 5], [6], [7], [8], [9], [10], [11], [12], [13]],
    ),
    "map_and_batch": (lambda d: d.map_and_batch(lambda x: x, 4), FOURS),
    "map_and_batch, large": (
        lambda d: d.map_and_batch(lambda x: np.full(1 << 16, x), 4).map(lambda b: b[:, 7]),
        FOURS,
    ),
    "padded_batch": (lambda d: d.map(lambda x: [x]).padded_batch(4, [1]).map(np.ravel), FOURS),
    "sparse_batch": (
        lambda d: d.map(lambda x: [x]).sparse_batch(4, [1]).map(lambda s: s.values),
        FOURS,
    ),
    "buckets": (lambda d: ragged(d).bucket_by_sequence_length(len, [2, 3], [2, 3, 4]), None),
    "named mix": (
        lambda d: Dataset.sample_from_datasets({"a": d, "b": Dataset.range(-5, 0)}, seed=0),
        None,
    ),
    "by length": (lambda d: by_length(d, buffer_size=5), None),
    "pack": (packed, None),
    "pack whole": (lambda d: packed(d, keep_whole=True, num_bins=3, truncate=True), None),
    "unbatch": (lambda d: d.batch(4).unbatch(), ALL),
    "unbatch lists": (
        lambda d: d.map(lambda x: [x] * (x % 3)).unbatch(),
        [x for x in ALL for _ in range(x % 3)],
    ),
    "rebatch": (lambda d: d.batch(3).rebatch(4), FOURS),
    "rebatch in turn": (
        lambda d: d.batch(3).rebatch([5, 1]),
        [ALL[:5], [5], ALL[6:11], [11], [12, 13]],
    ),
    "window": (
        lambda d: d.window(3, 2).flat_map(lambda w: w.batch(3)),
        [ALL[i : i + 3] for i in range(0, N, 2)],
    ),
    "window with gaps": (
        lambda d: d.window(2, 5, 2, True).flat_map(lambda w: w),
        [0, 2, 5, 7, 10, 12],
    ),
    "group_by_window": (
        lambda d: d.group_by_window(lambda x: -x % 3, lambda _, w: w, 3),
        [0, 3, 6, 1, 4, 7, 2, 5, 8, 9, 12, 11, 10, 13],
    ),
    "flat_map": (lambda d: d.flat_map(inner), INNERS),
    "flat_map of lists": (
        lambda d: d.flat_map(lambda x: [x, -x]),
        [y for x in ALL for y in (x, -x)],
    ),
    "flat_map of uneven lists": (
        lambda d: d.flat_map(lambda x: iter([x]) if x % 5 == 4 else [x] * (x % 3)),
        [x for x in ALL for _ in range(1 if x % 5 == 4 else x % 3)],
    ),
    "interleave": (lambda d: d.interleave(inner, 3, 2), None),
    "parallel interleave": (lambda d: d.interleave(inner, 3, 1, 2), None),
    "interleave ahead": (lambda d: d.parallel_interleave(inner, 2, 2, False, 1, 2), None),
    "inner shuffle": (lambda d: d.take(4).flat_map(lambda x: Dataset.range(5).shuffle(3, 1)), None),
    "shuffle": (lambda d: d.shuffle(3, seed=0), None),
    "shuffle all": (lambda d: d.shuffle(100, seed=0), None),
    "shuffle_and_repeat": (lambda d: d.take(6).shuffle_and_repeat(2, 2, seed=0), None),
    "scan": (lambda d: d.scan([], lambda s, x: (s.append(x) or s, sum(s))), np.cumsum(ALL)),
    "resample": (lambda d: d.rejection_resample(lambda x: x % 3 // 2, [0.4, 0.6], seed=0), None),
    "transform": (lambda d: d.transform(pairs), [ALL[i : i + 3] for i in range(0, N, 3)]),
    "zip": (lambda d: Dataset.zip(d, Dataset.counter(5)), [[x, x + 5] for x in ALL]),
    "choose": (
        lambda d: Dataset.choose_from_datasets(
            [d, Dataset.range(-2, 0)], Dataset.range(2).repeat(), False
        ),
        [0, -2, 1, -1, *ALL[2:]],
    ),
    "sample": (
        lambda d: Dataset.sample_from_datasets([d, Dataset.range(-5, 0)], [3, 1], seed=0),
        None,
    ),
    "cache": (lambda d: d.take(6).cache().repeat(2), ALL[:6] * 2),
    "prefetch": (lambda d: d.prefetch(2), ALL),
    "prefetch on a thread": (lambda d: d.take(4).prefetch(on="thread"), ALL[:4]),
    "throttle": (lambda d: d.throttle(1e6, 4), ALL),
    "progress": (lambda d: d.progress(disable=True), ALL),
    "the usual chain": (
        lambda d: d.interleave(inner, 2, 1, 2).shuffle(4, 0).map(uneven, 3).batch(3).prefetch(),
        None,
    ),
}

IN_ANY_ORDER = {
    "unordered map": (lambda d: d.map(uneven, 4, deterministic=False), ALL),
    "unordered map on threads": (lambda d: d.map(int, 2, deterministic=False), ALL),
    "unordered map in turn": (lambda d: d.map(uneven, deterministic=False), ALL),
    "keyed map with few overtakes": (
        lambda d: d.map(uneven, 4, False, key=lambda x: x % 5, max_overtakes=2),
        ALL,
    ),
    "sloppy interleave": (
        lambda d: d.parallel_interleave(lambda x: inner(x).map(uneven), 3, sloppy=True),
        INNERS,
    ),
    "merge": (lambda d: Dataset.merge(d.map(uneven), Dataset.range(-4, 0)), [*ALL, -4, -3, -2, -1]),
    "timed batch": (lambda d: d.batch(4, max_wait=60), FOURS),
}

# Each shard has its own draws, padding or running state.
PER_SHARD = {"random_map", "resample"}

REPLAYING = {
    "shuffle": lambda d: d.shuffle(3, seed=0),
    "flat_map": lambda d: d.flat_map(lambda x: [x, x + 100]),
    "interleave": lambda d: d.interleave(lambda x: [x, x + 100], 3, 1, 3),
    "unbatch": lambda d: d.map(lambda x: [x, x + 100]).unbatch(),
    "keyed batch": lambda d: d.batch(3, key=lambda x: x % 3),
    "pack": packed,
    "pack whole": lambda d: packed(d.map(lambda x: 6 * x + 1 + x % 2 * 3), keep_whole=True),
    "by length": lambda d: by_length(d, buffer_size=4),
    "unordered map": lambda d: d.map(uneven, 3, deterministic=False),
    "unique": lambda d: d.unique(),
    "transform": lambda d: d.transform(pairs),
    "cache": lambda d: d.cache().repeat(2),
}


@pytest.mark.parametrize("name", IN_ORDER)
async def test_in_order(name):
    await check_operator(*IN_ORDER[name], per_shard=name in PER_SHARD)


@pytest.mark.parametrize("name", IN_ANY_ORDER)
async def test_in_any_order(name):
    await check_operator(*IN_ANY_ORDER[name], ordered=False)


@pytest.mark.parametrize("name", REPLAYING)
async def test_nothing_is_lost_after_a_stage_that_may_not_repeat_itself(name):
    rng = np.random.default_rng(0)

    async def jitter(x):
        for _ in range(rng.integers(12)):
            await asyncio.sleep(0)
        return x

    def build(ds):
        return REPLAYING[name](ds.map(jitter, 4, deterministic=False))

    await check_operator(build, ordered=False, exact=False, count=10)
