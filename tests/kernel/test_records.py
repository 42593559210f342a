"""The kernel against the plain code, on seeded random records both valid and damaged."""

import random
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import google_crc32c
import numpy as np
import pytest

import aiodata as ad
from aiodata import _kernel
from aiodata._core.calls import reuse
from aiodata._core.calls.reuse import ReuseGuard
from aiodata._elements.size import nbytes
from aiodata._elements.snapshot import PLAIN
from aiodata._elements.tensors import stack
from aiodata._formats.tfrecord import TFRecord, frame
from tests.formats.example.examples import DTYPES, Writer, damage, random_schema
from tests.kernel.oracle import (
    check_examples,
    check_framing,
    check_packing,
    check_reads,
    check_rows,
    plain_code,
)

PAYLOADS = [random.Random(size).randbytes(size) for size in (5, 0, 1, 7, 8, 9, 40)]
CONTENT = b"".join(map(frame, PAYLOADS))
LENGTHS = np.array(list(map(len, PAYLOADS)))
OFFSETS = (LENGTHS + 16).cumsum() - LENGTHS - 16


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records"


@pytest.mark.parametrize("oddity", [0, 0.2])
def test_examples(oddity):
    refused = 0
    for seed in range(40):
        rng = random.Random(seed)
        schema, count = random_schema(rng, long_names=True), rng.choice([None, 1, 3])
        records = [Writer(rng, oddity).sequence_example(schema, schema, count) for _ in range(3)]
        wanted = {name: kind for name, kind in schema.items() if rng.random() < 0.8}
        features = {name: ad.VarLenFeature(DTYPES[kind]) for name, kind in wanted.items()}
        features["absent"] = ad.VarLenFeature(bytes)
        assert check_examples(records, features), seed
        for _ in range(8):
            refused += not check_examples([damage(rng, records[0])], features)
    assert refused > 100


def test_framing_with_any_byte_damaged_or_cut():
    assert check_framing(CONTENT, 0, 40) == (PAYLOADS, len(CONTENT))
    assert check_framing(CONTENT, OFFSETS[1], 7) == (PAYLOADS[1:4], OFFSETS[4])
    for at in range(len(CONTENT)):
        sound = OFFSETS.searchsorted(at, "right") - 1
        flipped = CONTENT[:at] + bytes([CONTENT[at] ^ 1]) + CONTENT[at + 1 :]
        for damaged in (flipped, CONTENT[:at]):
            assert check_framing(damaged, 0, 1000) == (PAYLOADS[:sound], OFFSETS[sound])


def test_reads_by_index(path):
    order = [6, 0, 3, 3, 1]
    found = check_reads(path, CONTENT, OFFSETS[order], LENGTHS[order])
    assert found == [PAYLOADS[index] for index in order]
    assert check_reads(path, CONTENT, [], []) == []


def test_reads_by_index_name_the_damaged_record(path):
    for at in range(len(CONTENT)):
        index = OFFSETS.searchsorted(at, "right") - 1
        flipped = CONTENT[:at] + bytes([CONTENT[at] ^ 1]) + CONTENT[at + 1 :]
        for damaged in (flipped, CONTENT[:at]):
            error, message = check_reads(path, damaged, OFFSETS, LENGTHS)
            assert error is ad.DataLossError
            assert message.startswith(f"records, offset {OFFSETS[index]}: ")


@pytest.mark.parametrize(("index", "excess"), [(0, -1), (0, 1), (0, 16), (6, -1), (6, 1)])
def test_a_wrong_length_in_the_index(path, index, excess):
    error, _ = check_reads(path, CONTENT, [OFFSETS[index]], [LENGTHS[index] + excess])
    assert error is ad.DataLossError


def test_a_file_that_cannot_be_read_is_left_to_the_plain_code(path):
    path.write_bytes(CONTENT)
    records = ad.IndexedFiles(path, "tfrecord", index_dir=path.parent)
    path.unlink()
    with pytest.raises(FileNotFoundError):
        records[:2]
    path.mkdir()
    assert _kernel.records.read_records((bytes(path),), np.array([0, 0, 0, 5]).tobytes()) is None


def test_sound_records_are_read_by_the_kernel_alone(path, monkeypatch):
    path.write_bytes(CONTENT)
    records = ad.IndexedFiles([path, path], "tfrecord", index_dir=path.parent)
    with plain_code():
        assert records[::-1] == PAYLOADS[::-1] * 2
    monkeypatch.delattr(ad.IndexedFiles, "_read")
    assert records[::-1] == PAYLOADS[::-1] * 2
    path.write_bytes(CONTENT + frame(b"more"))  # every record is still sound, and in its place
    with pytest.raises(ad.DataLossError, match="has changed since it was indexed"):
        records[::-1]


def test_one_record_is_decoded():
    assert TFRecord().decode(frame(b"one"), "file", 0) == b"one"
    for framed in (b"", frame(b"one")[:-1], frame(b"one") + b"x", frame(b"one") * 2):
        with pytest.raises(ad.DataLossError, match="file, offset 7"):
            TFRecord().decode(framed, "file", 7)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("split_records", (b"abc", 4, 10)),
        ("split_records", (b"abc", -1, 10)),
        ("split_records", ("abc", 0, 10)),
        ("read_records", ((b"a",), np.array([0, 0, 0, -1]).tobytes())),
        ("read_records", ((b"a",), np.array([0, 0, 0, 1] * 2).tobytes())),
        ("read_records", ((b"a",), np.array([1, 0, 0, 1]).tobytes())),
        ("read_records", ((b"a",), np.array([-1, 0, 0, 1]).tobytes())),
        ("read_records", ((b"a",), np.array([0, 1, 0, 1]).tobytes())),
        ("read_records", ((b"a",), np.array([0, -1, 0, 1]).tobytes())),
        ("read_records", (("a",), np.array([0, 0, 0, 1]).tobytes())),
        ("read_rows", (bytes(4), (b"a",), np.array([4, 0]).tobytes(), bytes(8))),
        ("parse_context", ((bytearray(3),), ((b"a", 10),))),
        ("parse_context", ((b"",), ((b"a", 11),))),
        ("parse_context", ((b"",), (("a", 10),))),
        ("parse_context", (((b"abc", np.array([-1, 2])),), ((b"a", 10),))),
        ("parse_context", (((b"abc", np.array([2, 1])),), ((b"a", 10),))),
        ("parse_context", (((b"abc", np.array([0, 4])),), ((b"a", 10),))),
        ("parse_context", (((bytearray(3), np.array([0, 3])),), ((b"a", 10),))),
        ("parse_sequences", ([b""], ((b"a", 10),))),
    ],
)
def test_wrong_arguments(function, arguments):
    with pytest.raises((TypeError, ValueError)):
        getattr(_kernel.records, function)(*arguments)


def test_threads_parse_the_same_records_at_once():
    records = [ad.encode_example({"n": n, "text": str(n)}) for n in range(500)]
    features = {"n": ad.FixedLenFeature([], np.int64), "text": ad.FixedLenFeature([], bytes)}
    with ThreadPoolExecutor(4) as pool:
        for batch in pool.map(ad.parse_example, [records] * 40, [features] * 40):
            assert batch["n"].tolist() == list(map(int, batch["text"])) == list(range(500))


@pytest.mark.parametrize("parse", [ad.parse_example, lambda r, f: ad.parse_single_example(r[0], f)])
def test_the_reuse_guard_copies_no_result(parse):
    records = [ad.encode_example({"a": [1], "b": [0.5] * 4, "c": [b"x", b"y"]})] * 3
    features = {
        "a": ad.FixedLenFeature([1], np.int64),
        "b": ad.FixedLenFeature([2, 2], np.float32),
        "c": ad.FixedLenFeature([2], bytes),
    }
    results = [parse(records, features)]
    addresses = [array.ctypes.data for array in results[0].values()]
    results.append(ReuseGuard().unshared(results.pop()))
    assert [array.ctypes.data for array in results[0].values()] == addresses


@pytest.mark.parametrize("check", [reuse.ends_in_new_row, reuse._ends_in_new_row])
def test_a_new_row_is_a_dict_of_plain_values_that_nobody_else_holds(check):
    held = {"a": 1}
    assert check([held, {"a": 1, "b": "x", "c": None, "d": np.float32(1)}], PLAIN)
    assert check([{}], PLAIN)
    assert not check([{"a": 1}, held], PLAIN)
    assert not check([{"a": 1, "b": [], "c": 2}], PLAIN)
    assert not check([{"a": 1, "b": "x", "c": 2, "d": 0.5, "e": "y", "f": []}], PLAIN)
    assert not check([{"a": np.zeros(1)}], PLAIN)
    assert not check([OrderedDict(a=1)], PLAIN)


def test_rows_are_cut_from_a_run_through_several_files(tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(300):
        parts = rng.integers(0, [30, 14], (rng.integers(1, 6), 2)).tolist()
        numbers = rng.integers(0, 4, rng.integers(1, 5)).tolist()
        outcomes.add(check_rows(tmp_path / "a", rng.bytes(40), parts, rng.integers(1, 9), numbers))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("extents", "numbers"),
    [
        ([8, 0], [-1]),
        ([8, 0], [2**62]),
        ([8, 0], [0, 0, 0]),
        ([8, 0], []),
        ([8, -1], [0]),
        ([8, 2**63 - 1], [1]),
        ([-9, 0, 8, 0], [0]),
        ([1, 0, 2, 0, 8, 0], [0]),
        ([], [0]),
    ],
)
def test_rows_that_are_nowhere_are_not_read(tmp_path, extents, numbers):
    (path := tmp_path / "a").write_bytes(bytes(99))
    packed = [np.array(each, np.int64).tobytes() for each in (extents, numbers)]
    assert _kernel.records.read_rows(bytearray(4), (bytes(path),) * 2, *packed) is None


@pytest.mark.parametrize("length", [4095, 4096, 4097])
def test_short_and_long_records_are_read_and_checked_alike(tmp_path, length):
    record = np.random.default_rng(0).bytes(length)
    assert check_reads(tmp_path / "a", frame(record), [0], [length]) == [record]
    damaged = frame(record)[:-5] + bytes([record[-1] ^ 1]) + frame(record)[-4:]
    assert check_reads(tmp_path / "a", damaged, [0], [length])[0] is ad.DataLossError


def test_long_records_among_empty_and_tiny_ones_are_split_whole():
    rng = random.Random(0)
    records = [rng.randbytes(size) for size in [0, 1, 300_000, 1, 0, 2, 50_000, 1]]
    data = b"".join(map(frame, records))
    assert _kernel.records.split_records(data, 0, len(data)) == (records, len(data))


def test_a_row_has_one_size_with_and_without_the_kernel():
    flat = [7, 2**80, 0.5, "", "héllo", b"abc", np.zeros((2, 3), np.int16), np.zeros(4, "i4,f8")]
    flat.append(np.int64(3))
    others = [None, True, [1, 2], {"a": "bc"}, np.array(["text"], object), np.ma.zeros(3)]
    rng = random.Random(0)
    for _ in range(200):
        values = rng.choices(flat, k=rng.randrange(6))
        row = dict(enumerate([*values, *rng.choices(others, k=rng.randrange(2))]))
        row = rng.choice([row, tuple(row.values())])
        with plain_code():
            size = nbytes(row)
        assert nbytes(row) == size
        assert _kernel.records.flat_row_size(row) == (size if len(row) == len(values) else 0)


def test_documents_fill_the_same_rows_with_and_without_the_kernel():
    rng = random.Random(0)
    for _ in range(300):
        sizes = rng.choices([0, 1, 2, 5, 8, 30], k=rng.randrange(1, 12))
        dtype, stride = rng.choice("?bHiqfdD"), rng.choice([1, 1, 2, -1])
        check_packing(sizes, rng.randrange(1, 10), rng.randrange(6), dtype, stride)


@pytest.mark.parametrize(
    "wrong",
    [
        {"tokens": np.zeros((2, 8), "i4")[:, ::2]},
        {"tokens": np.zeros((2, 4), object), "documents": (np.ones(8, object),)},
        {"tokens": np.broadcast_to(np.zeros((2, 4), "i4"), (2, 4))},
        {"added": (np.zeros((1, 4), "i4"),) * 2},
        {"added": (np.zeros((2, 4), "i2"),) * 2},
        {"places": np.array([0, 2])},
        {"places": np.array([-1])},
        {"places": np.array([0], "i4")},
        {"documents": (np.ones(7, "i4"),)},
        {"documents": (np.ones(8, "i2"),)},
        {"documents": (np.ones(8, ">i4"),)},
        {"documents": ([1] * 8,)},
        {"skip": -1},
        {"skip": 9},
    ],
)
def test_rows_that_cannot_be_filled_are_refused(wrong):
    given = {"tokens": np.zeros((2, 4), "i4"), "added": None, "places": np.arange(2)}
    given |= {"documents": (np.ones(8, "i4"),), "skip": 0}
    _kernel.records.fill_rows(*given.values())
    with pytest.raises(ValueError, match="row"):
        _kernel.records.fill_rows(*(given | wrong).values())


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "i8", "c16", ">i4", "M8[s]", "U3", "O"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2, 3, 4), (300, 500)])
def test_arrays_are_stacked_as_numpy_stacks_them(dtype, shape):
    rows = [np.random.default_rng(n).integers(9, size=shape).astype(dtype) for n in range(3)]
    for last in (rows[-1], np.asarray(rows[-1], order="F"), np.stack([rows[-1]] * 2, -1)[..., 0]):
        found, expected = stack([*rows, last]), np.stack([*rows, last])
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize(
    "odd", [np.ones(3, "i2"), np.ones(4, "i4"), np.ones((1, 3), "i4"), np.ones(3, ">i4"), [1] * 3]
)
def test_the_kernel_stacks_only_arrays_that_fit_the_batch(odd):
    batch, row = np.zeros((2, 3), "i4"), np.ones(3, "i4")
    assert not _kernel.records.stack_into(batch, (row, odd))
    assert not _kernel.records.stack_into(batch, (row,) * 3)
    assert not batch.any()
    assert _kernel.records.stack_into(batch, (row, row))
    assert batch.all()


def test_checksums_of_every_length_and_alignment():
    data = random.Random(0).randbytes(1_200)
    for stop in range(len(data)):
        piece = data[stop % 8 : stop]
        assert _kernel.records.crc32c(piece) == google_crc32c.value(piece)
