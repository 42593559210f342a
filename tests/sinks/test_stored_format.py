"""Folders that an earlier release wrote keep opening."""

import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from tests.fixtures.manifest_1 import write as pinned
from tests.fixtures.manifest_1.write_kafka import MockTopic
from tests.fixtures.manifest_2 import write as second
from tests.kit import read
from tests.sinks.folders import manifests, numbers_in, published, session_of, unfinished


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(pinned.HERE, tmp_path / "stored")


async def test_a_killed_writer_and_its_follower_go_on(stored):
    folder = stored / "killed"
    assert (len(published(folder)), len(unfinished(folder))) == (1, 1)
    await pinned.rows(stop_at=3).write(pinned.sink(folder, "a"))
    table = pq.read_table(folder)
    assert table["n"].to_pylist() == list(range(7))
    schemas = set(map(pq.read_schema, published(folder)))
    assert schemas == {pa.schema({"n": pa.int16(), "text": pa.string()})}
    state = json.loads((stored / "follower.json").read_text())
    assert await read(pinned.followed(folder), state) == table.to_pylist()[1:]


async def test_a_finished_writer_stays_finished(stored):
    paths = await pinned.rows(stop_at=0).write(pinned.sink(stored / "finished", "0"))
    assert paths == published(stored / "finished")
    assert [row["n"] for row in await read(pinned.followed(stored / "finished"))] == list(range(7))


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("fixed", [(0, [0, 1]), (1, [2, 3])]),
        ("fixed", [(0, None)]),
        ("fixed", [(0, [0]), (2, [1, 2]), (1, [3]), (0, None)]),
        ("group", [(0, None)]),
    ],
)
async def test_the_partitions_of_kafka_go_on_wherever_they_move(stored, name, runs):
    topic, folder, sent = MockTopic(), stored / name, 40
    topic.send(range(sent))
    for writer, partitions in runs:
        topic.send(range(sent, sent := sent + 4))
        await topic.land(folder, writer, [sent - 4 + n for n in partitions or range(4)], partitions)
    numbers = numbers_in(folder, "parquet")
    assert sorted(numbers) == sorted({*numbers, *range(44)})


async def test_format_2_goes_on(tmp_path):
    folder = shutil.copytree(second.HERE / "events", tmp_path / "events")
    await second.land(folder, rows := [*second.ROWS, {"day": "c", "n": 3}])
    found = sorted(ad.read_parquet(folder), key=lambda row: row["n"])
    assert found == [{"text": None} | row for row in rows]
    async with session_of(second.sink(folder)) as session:
        assert await session.load("keyed") == dict([*second.KEYS.items()][1:]) | {
            "key 1": "changed"
        }
    state = json.loads((second.HERE / "follower.json").read_text())
    paths = await read(ad.Dataset.follow_files(folder, writers=1), state)
    assert [row["n"] for row in ad.read_parquet(paths)] == [1, 2, 3]


async def test_this_release_writes_format_2(tmp_path):
    def contents(folder):
        unique = r'\b[0-9a-f]{16}\b|"(checksum|schema)": "[^"]*"'
        return [re.sub(unique, "", path.read_text()) for path in manifests(folder)]

    await second.main(tmp_path)
    assert contents(tmp_path) == contents(second.HERE / "events")
