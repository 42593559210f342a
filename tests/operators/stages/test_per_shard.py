"""Sharding does not change the result of a stage that remembers, unless it is asked to."""

import json
import shutil

import pytest

import aiodata as ad
from aiodata import Dataset
from tests.fixtures.format_1 import pipelines as format_1
from tests.fixtures.format_2 import per_shard as format_2
from tests.kit import read


async def numbered(elements):
    count = 0
    async for x in elements:
        yield 100 * count + x
        count += 1


STAGES = {
    "scan": lambda ds, **options: ds.scan(0, lambda total, n: (total + n,) * 2, **options),
    "transform": lambda ds, **options: ds.transform(numbered, **options),
    "group_by_window": lambda ds, **options: ds.group_by_window(
        lambda n: n % 3, lambda _, rows: rows.batch(99).map(sum), 99, **options
    ),
}
NUMBERS = Dataset.range(12)


@pytest.mark.parametrize("name", STAGES)
async def test_the_result_is_that_of_the_whole_or_the_plan_is_refused(name):
    ds = STAGES[name](NUMBERS)
    shards = [*await read(ds.auto_shard(2, 0)), *await read(ds.auto_shard(2, 1))]
    assert sorted(shards) == sorted(await read(ds.distribute(2))) == sorted(await read(ds))
    with pytest.raises(ad.InvalidArgumentError, match="per_shard=True"):
        ds.data_parallel(1, 0, num_partitions=2)
    with pytest.raises(ad.InvalidArgumentError, match="per_shard=True"):
        STAGES[name](NUMBERS.flat_map(range)).distribute(2, sharding="dynamic")


@pytest.mark.parametrize("name", STAGES)
async def test_a_copy_for_each_shard_is_asked_for_by_name(name):
    ds, expected = STAGES[name](NUMBERS, per_shard=True), STAGES[name](NUMBERS.shard(2, 1))
    for shard in (ds.auto_shard(2, 1), ds.data_parallel(2, 1, num_partitions=2)):
        assert await read(shard) == await read(expected)


async def test_states_of_format_2_go_on_with_per_shard_and_never_without():
    saved = json.loads(format_2.PATH.read_text())
    for name, ds in format_2.every_pipeline(per_shard=True).items():
        assert await read(ds, saved[name]["state"]) == saved[name]["rest"]
    with pytest.raises(ad.StateError, match="per_shard=True"):
        STAGES["scan"](NUMBERS).distribute(2).open(state=saved["distribute"]["state"])


def test_shards_together_keep_to_the_rate_of_a_throttle():
    throttle = NUMBERS.throttle(100, 8).auto_shard(4, 0)._node
    assert (throttle.rate, throttle.burst) == (25, 2)


async def test_a_state_of_format_1_does_not_go_on_with_wrong_pairs(tmp_path):
    files = shutil.copytree(format_1.FILES, tmp_path / "files")
    # The file keeps its size and has one line less.
    labels = files / "labels-3.txt"
    labels.write_bytes(labels.read_bytes().replace(b"\n", b" ", 1))
    inputs = [ad.read_text_lines(files / f"{name}-*.txt") for name in ("lines", "labels")]
    ds = Dataset.zip(*inputs).repeat(2).auto_shard(2, 1)
    saved = json.loads((format_1.FOLDER / "nodes.json").read_text())["auto_shard of a zip"]
    with pytest.raises(ad.StateError, match=r"pairs would be wrong.*open\(epoch=0\)"):
        await read(ds, saved["state"])
    assert len(await read(ds)) == 35
