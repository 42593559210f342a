"""Folders that an earlier release wrote keep opening."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.fixtures.manifest_1 import write as pinned
from tests.kit import read
from tests.sinks.folders import published, unfinished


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
