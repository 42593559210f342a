import lmdb
import pytest

import aiodata as ad

PAIRS = [(b"%d" % n, bytes([ord("a") + n])) for n in range(10)]


@pytest.fixture(params=["folder", "file"])
def database(request, tmp_path):
    with lmdb.open(str(tmp_path)) as environment, environment.begin(write=True) as transaction:
        for key, value in reversed(PAIRS):
            transaction.put(key, value)
    return tmp_path if request.param == "folder" else tmp_path / "data.mdb"


async def test_two_readers_see_the_same_pairs(database):
    both = ad.Dataset.zip(ad.read_lmdb(database), ad.read_lmdb(database))
    assert await both.to_list() == [(pair, pair) for pair in PAIRS]


async def test_each_repeat_gives_the_keys_in_order(database):
    assert await ad.read_lmdb(database).repeat(3).to_list() == PAIRS * 3


async def test_a_restore_refuses_a_database_that_was_written_to(database, tmp_path):
    async with ad.read_lmdb(database).open() as stream:
        await anext(stream)
    with lmdb.open(str(tmp_path)) as environment, environment.begin(write=True) as transaction:
        transaction.delete(b"0")
    with pytest.raises(ad.StateError, match=r"has changed|names and sizes"):
        await anext(ad.read_lmdb(database).open(state=stream.state()))


async def test_must_be_local():
    with pytest.raises(ad.InvalidArgumentError, match="must be local"):
        await ad.read_lmdb("memory://data.mdb").to_list()
