"""Records that go from a file to a parser as views, which no user may notice."""

import gc
import pickle
from functools import partial

import numpy as np
import pytest

import aiodata as ad
from aiodata._elements import spare
from aiodata._elements.record_views import RecordViews
from aiodata._elements.spare import lend_buffer
from aiodata._formats.tfrecord import TFRecord, frame
from aiodata.readers._reading import Reading

FEATURES = {"n": ad.FixedLenFeature([], np.int64), "text": ad.FixedLenFeature([], bytes)}
PARSE = partial(ad.parse_example, features=FEATURES)
RECORDS = [ad.encode_example({"n": n, "text": str(n) * (n % 5)}) for n in range(600)]


def read(folder, records=RECORDS, **options):
    for name, part in ("a", records[:250]), ("b", records[250:]):
        (folder / name).write_bytes(b"".join(map(frame, part)))
    return Reading("read", [folder / "a", folder / "b"], **options).using(TFRecord(block_bytes=900))


def rows(batches):
    return [list(zip(batch["n"].tolist(), batch["text"], strict=True)) for batch in batches]


@pytest.mark.parametrize("size", [1, 7, 100, 1000])
@pytest.mark.parametrize("calls", [None, 2])
def test_the_parser_makes_no_bytes(tmp_path, monkeypatch, size, calls):
    expected = rows(PARSE(RECORDS[start : start + size]) for start in range(0, 600, size))
    monkeypatch.delattr(RecordViews, "__iter__")
    monkeypatch.delattr("aiodata._formats.tfrecord._split_records")
    assert rows(read(tmp_path).prefetch(600).batch(size).map(PARSE, calls)) == expected


def test_a_function_of_the_user_gets_an_array_of_bytes(tmp_path):
    seen = []
    records = read(tmp_path, [b"\xff", *RECORDS[1:]]).batch(100)
    assert len(list(records.map(PARSE, on_error=lambda batch, _: seen.append(batch)))) == 5
    list(records.map(seen.append))
    assert {type(batch) for batch in seen} == {np.ndarray}
    assert seen[0].tolist() == seen[1].tolist() == [b"\xff", *RECORDS[1:100]]


def test_an_error_names_the_record(tmp_path):
    records = read(tmp_path, [*RECORDS[:263], b"\xff", *RECORDS[264:]])
    with pytest.raises(ad.DataLossError, match="record 63 is damaged"):
        list(records.batch(100).map(PARSE))


async def test_a_restore_within_a_block(tmp_path):
    batches = read(tmp_path).batch(7).map(PARSE)
    async with batches.open() as stream:
        first = [await anext(stream) for _ in range(40)]
        state = stream.state()
    async with batches.open(state=state) as stream:
        rest = [batch async for batch in stream]
    assert rows(first + rest) == rows(await batches.to_list())


def test_views_are_a_sequence_of_bytes():
    block = np.frombuffer(b"abcdef", np.uint8)
    views = RecordViews([(block, np.array([[0, 2], [2, 2]])), (block, np.array([[3, 6]]))])
    expected = [b"ab", b"", b"def"]
    assert pickle.loads(pickle.dumps(views)) == [views[index] for index in (0, 1, -1)] == expected
    for cut in slice(1, None), slice(None, 1), slice(2, 1), slice(-1, 9), slice(None, None, -2):
        assert list(views[cut]) == expected[cut]


def test_a_buffer_is_lent_again_only_when_no_view_is_left():
    size = 3000
    other, view = lend_buffer(size), lend_buffer(size)[10:][:5]
    address = view.ctypes.data - 10
    second = lend_buffer(size)
    assert second.ctypes.data != address
    del view
    assert lend_buffer(size).ctypes.data == address
    del other, second
    gc.collect()
    assert 4096 not in spare._SPARES


def test_the_consumer_gets_bytes(tmp_path):
    assert list(read(tmp_path)) == list(read(tmp_path).prefetch()) == RECORDS
    assert [batch.tolist() for batch in read(tmp_path).batch(600)] == [RECORDS]
