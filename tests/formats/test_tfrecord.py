import gzip
import random
import struct
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import google_crc32c
import pytest

from aiodata._formats.tfrecord import TFRecord, frame
from aiodata._io.file import File
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import (
    BLOCK_SIZES,
    START,
    read,
    read_every_way,
    read_until_error,
    saved,
)

RECORDS = [b"first", b"", b"\0" * 20, bytes(range(200)), b"last"]
CONTENT = b"".join(map(frame, RECORDS))
OFFSETS = [sum(len(record) + 16 for record in RECORDS[:index]) for index in range(6)]
SKIPPING = TFRecord(on_corrupt="skip")


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]


def record_at(offset):
    return sum(start <= offset for start in OFFSETS) - 1


def sound_header(length):
    packed = struct.pack("<Q", length)
    crc = google_crc32c.value(packed)
    return packed + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def stored(path, content):
    """A file of exactly these bytes, whatever its suffix."""
    path.write_bytes(content)
    return File(str(path))


def count_skipped(file, codec=SKIPPING, block_sizes=BLOCK_SIZES):
    [count] = {
        sum(block.skipped for block in replace(codec, block_bytes=size).read(file, START))
        for size in block_sizes
    }
    return count


@pytest.mark.parametrize("name", ["a", "a.gz", "a.zlib", "a.zst"])
@pytest.mark.parametrize("records", [[], [b""], RECORDS])
def test_records(tmp_path, name, records):
    file = saved(tmp_path / name, b"".join(map(frame, records)))
    assert read_every_way(TFRecord(), file) == records
    assert count_skipped(file) == 0


def test_blocks_are_bounded(tmp_path):
    file = saved(tmp_path / "a", frame(bytes(20_000 - 16)) * 100)
    blocks = list(TFRecord(block_bytes=200_000).read(file, START))
    assert [len(block.records) for block in blocks] == [10] * 10


@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (flipped(CONTENT, OFFSETS[3]), "length fails its checksum"),
        (flipped(CONTENT, OFFSETS[3] + 8), "length fails its checksum"),
        (flipped(CONTENT, OFFSETS[3] + 50), "payload fails its checksum"),
        (flipped(CONTENT, OFFSETS[4] - 1), "payload fails its checksum"),
        (CONTENT[: OFFSETS[3] + 5], "ends inside a record's header"),
        (CONTENT[: OFFSETS[4] - 1], "ends inside a record of 200 bytes"),
        (CONTENT[: OFFSETS[3]] + bytes(500), "length fails its checksum"),
    ],
    ids=["length", "length-checksum", "payload", "checksum", "cut-header", "cut-record", "zeros"],
)
def test_damage_comes_after_the_good_records(tmp_path, name, content, message):
    file = saved(tmp_path / name, content)
    match = f"offset {OFFSETS[3]}: .*{message}"
    assert read_until_error(TFRecord(), file, DataLossError, match) == RECORDS[:3]
    assert read_every_way(SKIPPING, file) in (RECORDS[:3], RECORDS[:3] + RECORDS[4:])
    assert count_skipped(file) == 1


def test_any_damaged_byte_costs_just_its_record(tmp_path):
    for at in range(len(CONTENT)):
        file, lost = stored(tmp_path / "a", flipped(CONTENT, at)), record_at(at)
        with pytest.raises(DataLossError) as raised:
            read(TFRecord(), file)
        assert (raised.value.path, raised.value.offset) == (file.path, OFFSETS[lost])
        assert read_every_way(SKIPPING, file, [7]) == RECORDS[:lost] + RECORDS[lost + 1 :]
        assert count_skipped(file, block_sizes=[13, 1000]) == 1


def test_any_damaged_byte_among_many_records(tmp_path):
    records = RECORDS * 40
    assert read(TFRecord(), stored(tmp_path / "a", CONTENT * 40)) == records
    for at in range(len(CONTENT)):
        file = stored(tmp_path / "a", CONTENT * 20 + flipped(CONTENT, at) + CONTENT * 19)
        lost = 20 * len(RECORDS) + record_at(at)
        assert read(SKIPPING, file) == records[:lost] + records[lost + 1 :]


def test_a_cut_at_any_byte(tmp_path):
    for size in range(len(CONTENT)):
        file = stored(tmp_path / "a", CONTENT[:size])
        assert read(SKIPPING, file) == RECORDS[: record_at(size)]
        assert count_skipped(file, block_sizes=[7, 1000]) == (size not in OFFSETS)


def test_each_damaged_stretch_is_counted(tmp_path):
    noise = random.Random(0).randbytes(3000)
    parts = [frame(b"a"), noise, frame(b"b"), bytes(3000), frame(b"c"), flipped(frame(b"x"), 12)]
    file = saved(tmp_path / "a", b"".join([*parts, frame(b"d")]))
    assert read_every_way(SKIPPING, file) == [b"a", b"b", b"c", b"d"]
    assert count_skipped(file) == 3


@pytest.mark.parametrize(
    ("header", "limit", "message"),
    [
        (struct.pack("<QI", 1 << 40, 0), 1 << 30, "length fails its checksum"),
        (sound_header(1 << 40), 1 << 30, "larger than max_record_bytes=1073741824"),
        (sound_header(1 << 40), 1 << 50, "ends inside a record of 1099511627776 bytes"),
        (sound_header(2**64 - 1), 1 << 30, "larger than max_record_bytes"),
    ],
    ids=["unsound", "over-the-limit", "under-the-limit", "largest"],
)
def test_a_huge_length_allocates_nothing(tmp_path, header, limit, message):
    file = saved(tmp_path / "a", frame(b"good") + header + b"rest")
    codec = TFRecord(max_record_bytes=limit)
    tracemalloc.start()
    try:
        assert read_until_error(codec, file, DataLossError, message) == [b"good"]
        assert read(replace(codec, on_corrupt="skip"), file) == [b"good"]
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_record_over_the_limit(tmp_path):
    file = saved(tmp_path / "a", CONTENT)
    assert read(TFRecord(max_record_bytes=200), file) == RECORDS
    codec = TFRecord(max_record_bytes=199)
    assert read_until_error(codec, file, DataLossError, "max_record_bytes=199") == RECORDS[:3]
    skipping = replace(codec, on_corrupt="skip")
    assert read_every_way(skipping, file) == RECORDS[:3] + RECORDS[4:]
    assert count_skipped(file, skipping) == 1


@pytest.mark.parametrize("codec", [TFRecord(), SKIPPING], ids=["raise", "skip"])
class TestWrongCompression:
    @pytest.mark.parametrize("library", [gzip, zlib])
    def test_compressed_file_read_as_plain(self, tmp_path, codec, library):
        file = stored(tmp_path / "a", library.compress(CONTENT))
        match = f"pass compression='{library.__name__}'"
        assert read_until_error(codec, file, DataLossError, match) == []

    def test_plain_file_read_as_gzip(self, tmp_path, codec):
        file = stored(tmp_path / "a.gz", CONTENT)
        assert read_until_error(codec, file, DataLossError, "compression=") == []

    def test_length_that_looks_like_gzip(self, tmp_path, codec):
        record = bytes(0x088B1F)
        assert read(codec, stored(tmp_path / "a", frame(record))) == [record]


@pytest.mark.parametrize("name", ["a.gz", "a.zlib"])
def test_truncated_compressed_file(tmp_path, name):
    records = [random.Random(seed).randbytes(100) for seed in range(10)]
    whole = Path(saved(tmp_path / name, b"".join(map(frame, records))).path).read_bytes()
    file = stored(tmp_path / name, whole[:-60])
    assert read_until_error(TFRecord(), file, DataLossError, "truncated") == records[:-1]
    assert read_every_way(SKIPPING, file) == records[:-1]
    assert count_skipped(file) == 1


def test_text_file(tmp_path):
    file = saved(tmp_path / "a", "name,age\nAda,36\n")
    assert read_until_error(TFRecord(), file, DataLossError, "not a TFRecord") == []


@pytest.mark.parametrize(
    ("name", "value"), [("on_corrupt", "ignore"), ("max_record_bytes", 0), ("block_bytes", 1.5)]
)
def test_arguments(name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        TFRecord(**{name: value})
