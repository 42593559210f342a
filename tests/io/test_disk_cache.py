import errno
import gzip
import os
import random
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest

import aiodata as ad
from aiodata._io.cache import pages, source
from aiodata._io.cache.disk_cache import with_cache
from aiodata._io.download import Download
from aiodata._io.file import File

MIB, RECORD = 1 << 20, 1 << 12


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if (body := server.files.get(self.path.partition("Signature")[0].rstrip("?&"))) is None:
            self.send_error(404)
            return
        headers = {"ETag": f'"{hash(body)}"'} if server.tags else {}
        span = server.ranges and re.match(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if span:
            start, size = int(span[1]), len(body)
            body = body[start : int(span[2] or size) + 1]
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{size}"
        self.send_response(206 if span else 200)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if len(body) > 1:  # One byte is a question about the version.
            server.sent.append(len(body))
        with suppress(ConnectionError):
            if len(server.sent) == server.stalls_at and not server.stalled.is_set():
                self.wfile.write(body[: len(body) // 2])
                server.stalled.set()
                self.rfile.read()  # until the client hangs up
                return
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size, tags, ranges, stalls_at = 64, True, True, None

    def fill(self, names, size, seed=0):
        for name in names:
            self.files[f"/{name}"] = random.Random(f"{name}{seed}").randbytes(size)
        return [f"{self.url}/{name}" for name in names]

    def fetched(self, urls, cache, **options):
        """Read the files, check them, and count the bytes that were sent."""
        self.sent.clear()
        records = ad.read_fixed_length_records(urls, RECORD, disk_cache=cache, **options)
        names = [url.removeprefix(self.url).partition("&Signature")[0] for url in urls]
        assert b"".join(records) == b"".join(self.files[name] for name in names)
        return sum(self.sent)


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.files, server.sent, server.stalled = {}, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def stored_pages(folder):
    return sorted(path for path in Path(folder).glob("*/*/*/*") if path.name.isdigit())


def space(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


def test_each_byte_is_fetched_once_for_each_version(server, tmp_path):
    urls, cache = server.fill("ab", MIB + RECORD), ad.DiskCache(tmp_path, 100 * MIB)
    assert server.fetched(urls, cache) == 2 * (MIB + RECORD)
    assert server.fetched(urls, ad.DiskCache(tmp_path, 100 * MIB), retry=ad.Retry(2)) == 0
    before = space(tmp_path)
    server.fill("a", MIB + RECORD, seed=1)
    assert server.fetched(urls, cache) == MIB + RECORD
    assert space(tmp_path) == before


def test_a_file_that_changes_in_a_read_is_not_joined_to_its_old_pages(server, tmp_path):
    [url], cache = server.fill("a", MIB), ad.DiskCache(tmp_path, 100 * MIB)
    with File(url, None, with_cache(None, cache, [])).open() as stream:
        stream.read(10)
        server.fill("a", MIB, seed=1)
        with pytest.raises(ad.StateError, match="has changed"):
            stream.read()
    server.fetched([url], cache)


def test_a_query_names_a_file_but_a_signature_does_not(server, tmp_path):
    cache, urls = ad.DiskCache(tmp_path, MIB), server.fill(["a?id=1", "a?id=2"], RECORD)
    assert server.fetched([f"{url}&Signature=1" for url in urls], cache) == 2 * RECORD
    assert server.fetched([f"{url}&Signature=2" for url in urls], cache) == 0


def test_half_a_cache_serves_its_share_in_any_order_and_after_a_restart(server, tmp_path):
    urls, draw = server.fill("abcd", 2 * MIB), random.Random(0)
    spans = [(url, at) for url in urls for at in range(0, 2 * MIB, 400_000)]
    for epoch in range(3):
        options = with_cache(None, ad.DiskCache(tmp_path, 4 * MIB), urls)
        server.sent.clear()
        for url, at in draw.sample(spans, len(spans)):
            expected = server.files[url.removeprefix(server.url)][at : at + 400_000]
            assert File(url, None, options).read_at(len(expected), at) == expected
            assert space(tmp_path) <= 4 * MIB
        assert sum(server.sent) <= (0.6 if epoch else 1.2) * 8 * MIB
    assert server.fetched(urls, ad.DiskCache(tmp_path, 4 * MIB)) <= 0.6 * 8 * MIB


def test_half_a_cache_serves_a_shuffled_reader(server, tmp_path):
    urls, cache = server.fill("abcd", 2 * MIB), ad.DiskCache(tmp_path, 4 * MIB)
    records = ad.read_fixed_length_records(urls, RECORD, shuffle=True, seed=0, disk_cache=cache)
    whole = b"".join(server.files.values())
    expected = sorted(whole[at : at + RECORD] for at in range(0, len(whole), RECORD))
    for most in (1.2, 0.6):
        server.sent.clear()
        assert sorted(records) == expected
        assert sum(server.sent) <= most * 8 * MIB


def test_an_earlier_jobs_files_make_way_and_nothing_else_does(server, tmp_path):
    server.fetched(server.fill("ab", MIB), ad.DiskCache(tmp_path, 3 * MIB))
    folders = [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())]
    for folder in folders:
        (folder / "mine").write_text("mine")
    urls, cache = server.fill("cd", MIB), ad.DiskCache(tmp_path, 3 * MIB)
    assert [server.fetched(urls, cache) for _ in range(2)] == [2 * MIB, 0]
    server.fetched(server.fill("e", MIB), ad.DiskCache(tmp_path, MIB // 2))
    assert space(tmp_path) <= MIB // 2
    assert all((folder / "mine").read_text() == "mine" for folder in folders)


@pytest.mark.parametrize("damage", ["flipped", "cut", "swapped", "removed"])
def test_a_damaged_page_is_fetched_again(server, tmp_path, damage):
    urls, cache = server.fill("a", MIB), ad.DiskCache(tmp_path, 2 * MIB)
    server.fetched(urls, cache)
    other, page, *_ = stored_pages(tmp_path)
    data = page.read_bytes()
    flipped = data[:99_999] + bytes([data[99_999] ^ 1]) + data[100_000:]
    page.write_bytes({"flipped": flipped, "cut": data[:-1]}.get(damage, other.read_bytes()))
    if damage == "removed":
        page.unlink()
    assert [server.fetched(urls, cache) for _ in range(2)] == [pages.PAGE_BYTES, 0]


def test_a_full_disk_only_costs_time(server, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    urls = server.fill("a", MIB)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space"):
        patch.setattr(pages, "_checksum", full)  # in the middle of a page
        assert server.fetched(urls, ad.DiskCache(tmp_path, 2 * MIB)) == MIB
    cache = ad.DiskCache(tmp_path, MIB + MIB // 8)  # with no room for a page that was lost count of
    assert [server.fetched(urls, cache) for _ in range(2)] == [MIB, 0]


def test_a_cache_that_is_deleted_in_a_run_fills_again(server, tmp_path):
    urls, cache = server.fill("a", MIB), ad.DiskCache(tmp_path / "cache", 2 * MIB)
    server.fetched(urls, cache)
    shutil.rmtree(tmp_path / "cache")
    assert [server.fetched(urls, cache) for _ in range(2)] == [MIB, 0]


@pytest.mark.parametrize("lack", ["tags", "ranges"])
def test_what_has_no_version_or_no_ranges_is_not_kept(server, tmp_path, lack):
    setattr(server, lack, False)
    with pytest.warns(RuntimeWarning, match="is not used"):
        server.fetched(server.fill("a", RECORD), ad.DiskCache(tmp_path, MIB))
    assert not stored_pages(tmp_path)


def test_a_stalled_fetch_holds_up_others_only_for_a_while(server, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_PATIENCE_SECONDS", 0.01)
    urls, cache, server.stalls_at = server.fill("a", MIB), ad.DiskCache(tmp_path, 2 * MIB), 1
    file = File(urls[0], None, with_cache(None, cache, urls), download=Download())

    def stall():
        with suppress(Exception):
            file.read_at(10, 0)

    (stalled := threading.Thread(target=stall)).start()
    assert server.stalled.wait(60)
    assert server.fetched(urls, cache) == MIB
    file.download.cancel()
    stalled.join()


def test_sequences_and_compressed_files_are_cached_too(server, tmp_path):
    text, cache = b"".join(b"%d\n" % n for n in range(50)), ad.DiskCache(tmp_path / "cache", MIB)
    tokens = np.arange(400, dtype=np.uint16)
    server.files = {"/a.txt": text, "/a.gz": gzip.compress(text), "/a.bin": tokens.tobytes()}
    lines = ad.IndexedFiles(f"{server.url}/a.txt", index_dir=tmp_path, disk_cache=cache)
    rows = ad.TokenFiles(f"{server.url}/a.bin", 8, dtype="uint16", disk_cache=cache)
    packed = ad.read_text_lines(f"{server.url}/a.gz", disk_cache=cache)
    for _ in range(2):
        server.sent.clear()
        assert lines[:] == list(packed) == text.decode().split()
        assert np.array_equal(np.concatenate(rows[:]), tokens)
    assert not server.sent


def test_a_state_does_not_depend_on_the_cache(server, tmp_path):
    def records(urls, cache):
        paths = ad.Dataset.from_iterable(urls)
        return paths.flat_map(lambda url: ad.read_fixed_length_records(url, 8, disk_cache=cache))

    urls = server.fill("a", 80)
    with records(urls, ad.DiskCache(tmp_path, MIB)).open() as stream:
        next(stream)
        state = stream.state()
    rest = records(urls, ad.DiskCache(tmp_path / "other", 2 * MIB)).open(state=state)
    assert b"".join(rest) == server.files["/a"][8:]


def test_layout_1_is_read_with_no_request(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/disk_cache_1", tmp_path / "cache")
    options = with_cache(None, ad.DiskCache(tmp_path / "cache", MIB), [])
    download = Download([16_400, "tag"], has_ranges=True)
    file = File("memory://absent", None, options, download=download)
    assert file.read_at(16_400, 0) == b"0123456789" * 1640


READ = """
import sys, zlib, aiodata as ad
cache = ad.DiskCache(sys.argv[1], int(sys.argv[2]))
print(zlib.crc32(b"".join(ad.read_fixed_length_records(sys.argv[3:], 4096, disk_cache=cache))))
"""


@pytest.mark.slow
@pytest.mark.parametrize("limit", [12 * MIB, 100 * MIB])
def test_four_processes_share_a_folder(server, tmp_path, limit):
    def start(urls):
        command = [sys.executable, "-c", READ, tmp_path, str(limit), *urls]
        return subprocess.Popen(command, stdout=subprocess.PIPE)

    urls, server.stalls_at = server.fill("abc", 8 * MIB), 3
    victim = start(urls[:1])
    assert server.stalled.wait(60)
    readers = [start(urls) for _ in range(4)]
    victim.kill()  # in a download, with its lock
    victim.communicate()
    while any(reader.poll() is None for reader in readers):
        assert space(tmp_path) <= limit
        with suppress(subprocess.TimeoutExpired):
            next((reader for reader in readers if reader.poll() is None), readers[0]).wait(0.05)
    expected = crc32(b"".join(server.files.values()))
    assert [int(reader.communicate()[0]) for reader in readers] == [expected] * 4
    if limit > 24 * MIB:
        assert sum(server.sent) - server.sent[2] == 24 * MIB
    assert server.fetched(urls, ad.DiskCache(tmp_path, limit)) <= 0.6 * 24 * MIB
