import gzip
import io
import os
import pickle
import random
import shutil
import struct
import tarfile
import threading
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import fsspec
import pytest

import aiodata as ad
from aiodata import DataLossError, Dataset, IndexedFiles, InvalidArgumentError, StateError
from aiodata._core.runtime import pace
from aiodata._formats.indexed import index
from aiodata._formats.lines import TextLines
from aiodata._formats.tfrecord import frame
from aiodata._operators.sources import numbers as indices
from tests.kit import through_json


def tar(numbers):
    stored = io.BytesIO()
    with tarfile.open(fileobj=stored, mode="w") as archive:
        for n in numbers:
            for name in (f"{'long' * n}/{n}.txt", f".hidden{n}", f"{'long' * n}/{n}.CLS"):
                member = tarfile.TarInfo(name)
                member.size = 37 * n
                archive.addfile(member, io.BytesIO(bytes([n]) * member.size))
    return stored.getvalue()


FORMATS = {
    "tfrecord": (ad.read_tfrecord, lambda numbers: b"".join(frame(b"x" * n) for n in numbers)),
    "tar": (ad.read_tar, tar),
    "jsonl": (ad.read_jsonl, lambda numbers: b"".join(b'{"n": %d}\n' % n for n in numbers)),
    "txt": (ad.read_text_lines, lambda numbers: b"".join(b"%d\n" % n for n in numbers)),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "aiodata" / "indexes"


@pytest.fixture
def builds(monkeypatch):
    """The names of the files that are indexed."""
    names, build = [], index.IndexStore._build

    def noting(store, file, *arguments):
        names.append(os.path.basename(file.path))
        return build(store, file, *arguments)

    monkeypatch.setattr(index.IndexStore, "_build", noting)
    return names


def write(folder, suffix):
    """Three files of 30 records in all. The second is empty."""
    folder.mkdir(exist_ok=True)
    for name, numbers in {"a": range(10), "b": (), "c": range(10, 30)}.items():
        (folder / f"{name}.{suffix}").write_bytes(FORMATS[suffix][1](numbers))
    return folder / f"*.{suffix}"


@pytest.mark.parametrize("suffix", FORMATS)
def test_it_is_a_sequence_of_what_the_reader_gives(tmp_path, suffix):
    pattern = write(tmp_path / "data", suffix)
    records, expected = IndexedFiles(pattern), list(FORMATS[suffix][0](pattern))
    assert len(records) == 30
    assert list(records) == list(pickle.loads(pickle.dumps(records))) == expected
    assert records[-1] == expected[-1]
    assert records[25:3:-4] == expected[25:3:-4]
    assert records[5:5] == []
    assert records.__getitems__([29, 0, -20, 0]) == [expected[i] for i in (29, 0, 10, 0)]
    for beyond in (30, -31):
        with pytest.raises(IndexError):
            records.__getitems__([0, beyond])
    assert len(os.listdir(tmp_path / "data")) == 3


@pytest.mark.parametrize(
    ("suffix", "lines"),
    [
        ("txt", ["", " ", "é", "a\rb", "\r", "\ufeffc", "d\u2028e\x0bf"]),
        ("jsonl", ["", " \t", "\xa0", "\x1c", "1", ' "é\u2028" ', "\ufeff[2]", "null"]),
    ],
)
def test_lines_are_cut_as_the_readers_cut_them(tmp_path, monkeypatch, suffix, lines):
    rng, paths = random.Random(0), [tmp_path / f"{n}.{suffix}" for n in range(60)]
    monkeypatch.setattr("aiodata._formats.lines._RUN_BYTES", 7)
    for path in paths:
        endings = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
        text = "".join(
            line + rng.choice(endings) for line in rng.choices(lines, k=rng.randrange(8))
        )
        path.write_bytes((rng.choice(["", "\ufeff"]) + text[: rng.choice([None, -1])]).encode())
    assert IndexedFiles(paths)[:] == list(FORMATS[suffix][0](paths))


def test_a_global_shuffle_resumes_with_no_second_read(tmp_path, monkeypatch):
    pattern = write(tmp_path / "data", "txt")
    shuffled = Dataset.from_indexable(IndexedFiles(pattern), shuffle=True, seed=0)
    with shuffled.open() as stream:
        first = [next(stream) for _ in range(12)]
        state, rest = through_json(stream.state()), list(stream)
    assert first + rest != sorted(first + rest, key=int) == list(map(str, range(30)))

    shutil.move(tmp_path / "data", tmp_path / "moved")
    moved, decoded = IndexedFiles(tmp_path / "moved"), []
    decode = TextLines.decode
    monkeypatch.setattr(TextLines, "decode", lambda *args: decoded.append(args) or decode(*args))
    assert list(Dataset.from_indexable(moved, shuffle=True, seed=0).open(state=state)) == rest
    assert len(decoded) == len(rest)


def test_a_state_is_refused_for_other_files_of_the_same_sizes(tmp_path):
    a, b = tmp_path / "a.txt", tmp_path / "b.txt"
    a.write_text("1\n2\n"), b.write_text("3\n4\n")
    with Dataset.from_indexable(IndexedFiles([a, b])).open() as stream:
        state = stream.state()
    with pytest.raises(StateError, match="files="):
        Dataset.from_indexable(IndexedFiles([b, a])).open(state=state)


def test_a_state_is_refused_after_an_edit_that_keeps_every_offset(tmp_path):
    (path := tmp_path / "a.txt").write_text("old\n" * 20_000)
    with Dataset.from_indexable(IndexedFiles(path)).open() as stream:
        state = stream.state()
    path.write_text("old\n" * 19_999 + "new\n")
    with pytest.raises(StateError, match="data of from_indexable has changed"):
        Dataset.from_indexable(IndexedFiles(path)).open(state=state)


def test_worker_processes_read_it(tmp_path):
    records = IndexedFiles(write(tmp_path, "tfrecord"))
    loaded = Dataset.from_indexable(records, num_parallel_calls=1, executor="process")
    assert list(loaded) == records[:]


def test_only_a_file_that_has_changed_is_indexed_again(tmp_path, builds):
    pattern, path = write(tmp_path, "txt"), tmp_path / "a.txt"
    IndexedFiles(pattern), IndexedFiles(pattern)
    assert sorted(builds) == ["a.txt", "b.txt", "c.txt"]
    before = path.stat()
    path.write_bytes(b"x" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(IndexedFiles(pattern)) == 21
    assert builds[3:] == ["a.txt"]


def test_a_damaged_index_is_built_again(tmp_path, cache, builds):
    write(tmp_path, "txt")
    expected = IndexedFiles(tmp_path / "a.txt")[:]
    [stored] = cache.iterdir()
    sound = stored.read_bytes()
    flipped = sound[:-20] + bytes([sound[-20] ^ 1]) + sound[-19:]
    for damaged in (b"", sound[:-8], sound[: sound.index(b"\n") + 1], flipped, pickle.dumps([0])):
        stored.write_bytes(damaged)
        assert IndexedFiles(tmp_path / "a.txt")[:] == expected
        assert stored.read_bytes() == sound
    assert len(builds) == 6


def test_several_builders_share_one_folder(tmp_path):
    pattern, folder, together = write(tmp_path, "jsonl"), tmp_path / "own", threading.Barrier(4)

    def build(_):
        together.wait()
        return IndexedFiles(pattern, index_dir=folder)[:]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(build, range(4))) == [list(ad.read_jsonl(pattern))] * 4
    assert [path.suffix for path in folder.iterdir()] == [".index"] * 3


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path):
    pattern = write(tmp_path, "txt")
    with pytest.warns(RuntimeWarning, match="another index_dir"):
        assert len(IndexedFiles(pattern, index_dir=tmp_path / "a.txt" / "indexes")) == 30


def test_only_building_shows_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(index, "_QUIET_SECONDS", 0)
    IndexedFiles(pattern := write(tmp_path, "txt"))
    assert "indexing: 100%" in capsys.readouterr().err
    IndexedFiles(pattern)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_change_while_it_is_in_use_is_an_error_but_a_touch_is_not(tmp_path, suffix):
    records, path = IndexedFiles(write(tmp_path, suffix)), tmp_path / f"a.{suffix}"
    expected = records[3]
    os.utime(path, (0, 0))
    assert records[3] == expected
    path.write_bytes(FORMATS[suffix][1](range(20, 40)))
    with pytest.raises(DataLossError, match="has changed since it was indexed"):
        records[3]


def test_an_edit_that_keeps_every_offset_is_an_error(tmp_path):
    (path := tmp_path / "a.txt").write_text("old\n" * 20_000)
    IndexedFiles(path)
    records = IndexedFiles(path)  # from the stored index
    path.write_text("old\n" * 19_999 + "new\n")
    os.utime(path, (0, 0))
    with pytest.raises(DataLossError, match="has changed since it was indexed"):
        records[0]


def test_a_stored_index_does_not_lift_the_limit(tmp_path):
    (path := tmp_path / "a.txt").write_text("a\n" + "b" * 100 + "\n")
    assert len(IndexedFiles(path)) == 2
    with pytest.raises(DataLossError, match="max_record_bytes=50"):
        IndexedFiles(path, max_record_bytes=50)


@pytest.mark.parametrize("offsets", [[0, 1 << 40, 4], [0, 2, 1 << 40], [-5, 2, 4], [*range(99)]])
def test_an_index_with_impossible_offsets_is_built_again(tmp_path, offsets):
    (path := tmp_path / "a.txt").write_text("a\nb\n")
    IndexedFiles(path, index_dir=tmp_path / "own")
    [stored] = (tmp_path / "own").iterdir()
    body = struct.pack(f"<{len(offsets) + 1}q", 0, *offsets)
    line = stored.read_bytes().partition(b"\n")[0]
    stored.write_bytes(line + b"\n" + body + struct.pack("<I", zlib.crc32(body)))
    assert IndexedFiles(path, index_dir=tmp_path / "own")[:] == ["a", "b"]


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2}], ids=["loop", "threads"])
@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("change", [os.remove, lambda path: os.truncate(path, 10)])
def test_ignore_errors_does_not_drop_a_whole_file(tmp_path, change, suffix, options):
    records = IndexedFiles(write(tmp_path, suffix))
    change(tmp_path / f"a.{suffix}")
    with pytest.raises((FileNotFoundError, DataLossError), match=rf"a\.{suffix}"):
        list(Dataset.from_indexable(records, **options).ignore_errors())


def test_checksums_are_verified_when_indexing_and_when_reading(tmp_path):
    records, path = IndexedFiles(write(tmp_path, "tfrecord")), tmp_path / "a.tfrecord"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"x" * 9, b"x" * 8 + b"y"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as a failing disk would leave it
    with pytest.raises(DataLossError, match=r"a\.tfrecord, offset 180: .*checksum"):
        records[9]
    assert len(list(Dataset.from_indexable(records).ignore_errors())) == 29
    with pytest.raises(DataLossError, match="checksum"):
        IndexedFiles(path)


def test_a_line_that_is_not_json_fails_alone(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n{oops\n3\n")
    records = IndexedFiles(tmp_path / "a.jsonl")
    with pytest.raises(DataLossError, match=r"offset 2: '\{oops' is not JSON"):
        records[1]
    assert list(Dataset.from_indexable(records).ignore_errors()) == [1, 3]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_that_is_not_utf8_is_refused(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("tea\ncafé\n", encoding)
    with pytest.raises(DataLossError, match="convert the file"):
        IndexedFiles(tmp_path / "a.txt")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_record_over_the_limit_is_refused(tmp_path, suffix):
    with pytest.raises(DataLossError, match="max_record_bytes=1"):
        IndexedFiles(write(tmp_path, suffix), max_record_bytes=1)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl", "a.tar", "a.tfrecord"])
def test_a_compressed_file_is_refused_with_the_remedy(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"1\n"))
    with pytest.raises(InvalidArgumentError, match=r"compressed with gzip.*decompress it"):
        IndexedFiles(tmp_path / name)


def test_the_format_goes_by_the_suffix_unless_it_is_given(tmp_path):
    for name in ("a.JSONL-00000-of-00001", "b.txt", "c.json"):
        (tmp_path / name).write_text("1\n")
    assert IndexedFiles(tmp_path / "a.*")[:] == [1]
    assert IndexedFiles(tmp_path / "a.*", "text")[:] == ["1"]
    with pytest.raises(InvalidArgumentError, match="one format"):
        IndexedFiles(tmp_path / "[ab].*")
    with pytest.raises(InvalidArgumentError, match="tells no format"):
        IndexedFiles(tmp_path / "c.json")


def test_files_of_any_fsspec_filesystem(tmp_path):
    url = f"memory://{tmp_path.name}/a.txt"
    with fsspec.open(url, "wb") as file:
        file.write(b"a\nb\n")
    assert IndexedFiles(url)[::-1] == ["b", "a"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content, span = self.server.content, self.server.ranges and self.headers.get("Range")
        start, _, last = (span or "bytes=0-")[6:].partition("-")
        body = content[int(start) : int(last or len(content)) + 1]
        self.server.sent += len(body)
        self.send_response(206 if span else 200)
        if span:
            end = int(start) + len(body) - 1
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", str(hash(content)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.sent, server.ranges = f"http://127.0.0.1:{server.server_port}", 0, True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_url_is_read_by_range(server, suffix):
    reader, encode = FORMATS[suffix]
    server.content, url = encode(range(40)), f"{server.url}/a.{suffix}?signature=secret"
    expected = list(reader(url))
    IndexedFiles(url)
    server.sent = 0
    records = IndexedFiles(url)
    assert records.__getitems__([20, 3]) == [expected[20], expected[3]]
    assert server.sent < len(server.content) / 8

    server.content = encode(range(39, -1, -1))
    with pytest.raises(StateError, match=f"a.{suffix} has changed"):
        records[20]
    assert IndexedFiles(url)[0] == expected[39]


def test_a_server_that_sends_only_whole_files_is_refused(server):
    server.content, server.ranges = b"a\nb\n", False
    with pytest.raises(InvalidArgumentError, match="does not serve ranges"):
        IndexedFiles(f"{server.url}/a.txt")


def test_records_are_read_in_groups_of_a_batch_however_slow_the_machine(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("".join(f"{n}\n" for n in range(5000)))
    monkeypatch.setattr(pace, "_ROUND_SECONDS", 0)
    reads, permutations = Mock(wraps=IndexedFiles._read), Mock(wraps=indices.permuted)
    monkeypatch.setattr(IndexedFiles, "_read", lambda *args: reads(*args))
    monkeypatch.setattr(indices, "permuted", permutations)
    records = Dataset.from_indexable(IndexedFiles(tmp_path / "a.txt"), shuffle=True, seed=0)
    assert sorted(map(int, records.batch(500, collate=list).unbatch())) == list(range(5000))
    assert reads.call_count < 50
    assert permutations.call_count < 5


def test_a_group_over_many_files_keeps_its_order_and_names_the_damaged_one(tmp_path):
    for n in range(40):
        (tmp_path / f"{n:02}.tfrecord").write_bytes(frame(b"a%02d" % n) + frame(b"b%02d" % n))
    records, order = IndexedFiles(tmp_path / "*.tfrecord"), random.Random(0).sample(range(80), 80)
    assert records.__getitems__(order) == [b"%c%02d" % (b"ab"[i % 2], i // 2) for i in order]
    before = (path := tmp_path / "21.tfrecord").stat()
    path.write_bytes(path.read_bytes().replace(b"b21", b"c21"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataLossError, match=r"21\.tfrecord, offset 19"):
        records.__getitems__(order)


@pytest.mark.parametrize("calls", [None, 2])
def test_large_records_after_many_small_ones_stay_within_the_memory_limit(tmp_path, calls):
    sizes = [100] * 3_000 + [100_000] * 400
    (tmp_path / "a.tfrecord").write_bytes(b"".join(frame(bytes(size)) for size in sizes))
    files = ad.IndexedFiles(tmp_path / "a.tfrecord", index_dir=tmp_path / "indexes")
    records = ad.Dataset.from_indexable(files, num_parallel_calls=calls)
    tracemalloc.start()
    try:
        with records.open(memory_limit=8 << 20) as stream:
            assert list(map(len, stream)) == sizes
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
