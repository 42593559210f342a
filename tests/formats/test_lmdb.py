import gzip
from concurrent.futures import ThreadPoolExecutor

import lmdb
import pytest

from aiodata._formats.format import Place
from aiodata._formats.lmdb import Lmdb
from aiodata._io.file import File
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import read, read_every_way, read_until_error, saved

PAIRS = [(b"%02d" % n, b"x" * 100 * n) for n in range(30)]


@pytest.fixture
def folder(tmp_path):
    with lmdb.open(str(tmp_path)) as environment, environment.begin(write=True) as transaction:
        for key, value in reversed(PAIRS):
            transaction.put(key, value)
    return tmp_path


def test_folder_or_single_file(folder):
    assert read_every_way(Lmdb(), File(str(folder))) == PAIRS
    assert read(Lmdb(), File(str(folder / "data.mdb"))) == PAIRS


def test_public_database(public_data):
    pairs = read_every_way(Lmdb(), File(str(public_data / "data.mdb")))
    assert pairs == [(b"%d" % n, b"abcdefghij"[n : n + 1]) for n in range(10)]


def test_readers_overlap_and_change_threads(folder):
    first, second = (
        Lmdb(block_bytes=1).read(File(str(path)), Place()) for path in (folder, folder / "data.mdb")
    )
    pairs = []
    assert next(first).records == PAIRS[:1]
    for _ in PAIRS:
        with ThreadPoolExecutor(1) as pool:
            pairs += pool.submit(next, second).result().records
        first.close()
    second.close()
    assert pairs == PAIRS
    with lmdb.open(str(folder)) as reopened:  # It would refuse if a reader still had it open.
        assert reopened.stat()["entries"] == len(PAIRS)


def test_size_limit(folder):
    codec = Lmdb(max_record_bytes=250)
    assert read_until_error(codec, File(str(folder)), DataLossError, "b'03'.*250") == PAIRS[:3]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: b"text " * 5000, "cannot be read as LMDB"),
        (gzip.compress, "gzip"),
    ],
)
def test_bad_files(folder, spoil, message):
    file = saved(folder / "bad.mdb", spoil((folder / "data.mdb").read_bytes()))
    assert read_until_error(Lmdb(), file, DataLossError, message) == []


def test_a_file_that_lacks_only_free_pages_is_sound(folder):
    with lmdb.open(str(folder)) as environment:
        for key, value in PAIRS[:5]:  # which leaves free pages for the last commit to use
            with environment.begin(write=True) as transaction:
                transaction.put(key, value)
        with environment.begin(write=True) as transaction:
            transaction.put(b"scratch", bytes(1_000_000))
            transaction.delete(b"scratch")
    assert (folder / "data.mdb").stat().st_size < 1_000_000
    assert read(Lmdb(), File(str(folder))) == PAIRS


def test_a_database_that_the_program_has_open_is_not_called_damaged(folder):
    with lmdb.open(str(folder)), pytest.raises(InvalidArgumentError, match="close it first"):
        read(Lmdb(), File(str(folder)))
    assert read(Lmdb(), File(str(folder))) == PAIRS


def test_url_is_refused():
    with pytest.raises(InvalidArgumentError, match="must be local"):
        read(Lmdb(), File("memory://data.mdb"))
