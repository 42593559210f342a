import bz2
import errno
import gzip
import lzma
import os
import random
import zlib

import fsspec
import pytest
import zstandard

from aiodata._io.file import File, check_compression
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import saved

CONTENT = b"".join(b"%d\n" % n for n in random.Random(0).choices(range(10**6), k=200_000))
COMPRESS = {".gz": gzip.compress, ".zlib": zlib.compress, ".zst": zstandard.compress}
SLOW_COMPRESS = {".bz2": bz2, ".xz": lzma}


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    if request.param == "local":
        yield str(tmp_path)
    else:
        memory = fsspec.filesystem("memory")
        memory.makedirs(tmp_path.name)
        yield f"memory://{tmp_path.name}"
        memory.rm(tmp_path.name, recursive=True)


def files_in(folder):
    filesystem, path = fsspec.core.url_to_fs(folder)
    return [name.rpartition("/")[2] for name in filesystem.find(path)]


def bytes_before_damage(file, match):
    good = b""
    with file.open() as stream:
        with pytest.raises(DataLossError, match=match) as raised:
            while piece := stream.read1(1 << 16):
                good += piece
        with pytest.raises(DataLossError):
            stream.read()
    assert (raised.value.path, raised.value.offset) == (file.path, len(good))
    return good


@pytest.mark.parametrize("suffix", ["", *COMPRESS])
def test_round_trip_from_any_offset(folder, suffix):
    file = saved(f"{folder}/new/data{suffix}", CONTENT)
    assert files_in(folder) == [f"data{suffix}"]
    assert (file.size() < len(CONTENT)) == bool(suffix)
    for offset in (0, 1, 1_100_000, len(CONTENT)):
        with file.open(offset) as stream:
            assert stream.tell() == offset
            assert stream.read() == CONTENT[offset:]


@pytest.mark.parametrize("suffix", COMPRESS)
def test_reads_members_joined_end_to_end(tmp_path, suffix):
    path = tmp_path / f"data{suffix}"
    parts = [CONTENT, b"", bytes(5 << 20), b"end"]
    path.write_bytes(b"".join(map(COMPRESS[suffix], parts)) + bytes(100))
    with File(str(path)).open() as stream:
        assert stream.read() == b"".join(parts)


@pytest.mark.parametrize(
    ("name", "compression"), [("a.gz-00000-of-00002", "auto"), ("a.GZ", "auto"), ("a", "GZIP")]
)
def test_writes_gzip_that_others_read(tmp_path, name, compression):
    with File(str(tmp_path / name), compression).create() as stream:
        stream.write(b"hello")
    assert gzip.decompress((tmp_path / name).read_bytes()) == b"hello"


@pytest.mark.parametrize(("suffix", "module"), SLOW_COMPRESS.items())
def test_bz2_and_xz(tmp_path, suffix, module):
    path, text = tmp_path / f"a{suffix}", CONTENT[:20_000]
    file = saved(path, text)
    packed = path.read_bytes()
    assert module.decompress(packed) == text

    path.write_bytes(packed + module.compress(b"") + module.compress(bytes(3 << 20)) + bytes(4))
    with file.open(7) as stream:
        assert stream.read() == text[7:] + bytes(3 << 20)
    path.write_bytes(packed + packed[:100])
    assert bytes_before_damage(file, "truncated").startswith(text)
    path.write_bytes(packed + b"something else entirely")
    assert bytes_before_damage(file, "damaged") == text
    path.write_bytes(text)
    assert bytes_before_damage(file, "compression=") == b""
    with pytest.raises(DataLossError, match=f"compression='{suffix[1:]}'"):
        file.refuse_compressed(packed)


def test_zstd_with_a_window_of_2_gib(tmp_path):
    frame = bytearray(zstandard.ZstdCompressor(write_content_size=False).compress(b"text"))
    frame[5] = (31 - 10) << 3  # the window's size, as a power of two
    assert zstandard.get_frame_parameters(frame).window_size == 2 << 30
    (tmp_path / "a.zst").write_bytes(frame)
    with File(str(tmp_path / "a.zst")).open() as stream:
        assert stream.read() == b"text"


def test_compression_names():
    given = ["auto", "GZIP", "ZLIB", "Zstd", "", None]
    assert list(map(check_compression, given)) == ["auto", "gzip", "zlib", "zstd", None, None]
    with pytest.raises(InvalidArgumentError, match="compression must be one of"):
        File("a", "rar")


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("cut", [1, 100_000])
def test_truncation_comes_after_the_good_bytes(tmp_path, suffix, cut):
    path = tmp_path / f"data{suffix}"
    path.write_bytes(COMPRESS[suffix](CONTENT)[:-cut])
    good = bytes_before_damage(File(str(path)), "truncated")
    assert CONTENT.startswith(good)
    assert len(good) > len(CONTENT) / 2


def test_damage_comes_after_the_good_bytes(tmp_path):
    compressor = zlib.compressobj(wbits=31)
    good = compressor.compress(b"good") + compressor.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "a.gz").write_bytes(good + b"\xff" * 20)
    assert bytes_before_damage(File(str(tmp_path / "a.gz")), "damaged") == b"good"


@pytest.mark.parametrize("suffix", COMPRESS)
def test_plain_file_read_as_compressed(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_bytes(b"just some text")
    assert bytes_before_damage(File(str(tmp_path / f"a{suffix}")), "compression=") == b""


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_failed_write_leaves_the_old_file_and_nothing_else(folder, name):
    file = saved(f"{folder}/{name}", b"old")
    with pytest.raises(KeyError), file.create() as stream:
        stream.write(CONTENT)
        raise KeyError
    assert files_in(folder) == [name]
    with file.open() as stream:
        assert stream.read() == b"old"


def test_full_disk_leaves_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        saved(tmp_path / "a", b"data")
    assert not list(tmp_path.iterdir())


def test_a_file_that_another_writer_creates_meanwhile_is_replaced(tmp_path, monkeypatch):
    path, stat = tmp_path / "a", os.stat

    def then_created(*arguments, **options):
        try:
            return stat(*arguments, **options)
        finally:
            path.write_bytes(b"theirs")

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", then_created)
        saved(path, b"ours")
    assert path.read_bytes() == b"ours"


def test_only_a_regular_file_is_replaced(tmp_path):
    with pytest.raises(InvalidArgumentError, match="not a regular file"):
        saved(tmp_path, b"data")


def test_two_readers_keep_their_own_places(folder):
    file = saved(f"{folder}/a", CONTENT)
    with file.open() as first, file.open(5) as second:
        assert (first.read(10), second.read(), first.read()) == (
            CONTENT[:10],
            CONTENT[5:],
            CONTENT[10:],
        )


def test_missing_file(folder):
    with pytest.raises(FileNotFoundError), File(f"{folder}/absent.gz").open() as stream:
        stream.read()


def test_storage_options_are_not_shown():
    assert "hunter2" not in repr(File("memory://a", storage_options={"secret": "hunter2"}))
