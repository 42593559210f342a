"""Servers that change a file, encode it, stall, or want a signature."""

import asyncio
import gzip
import json
import logging
import os
import random
import re
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import fsspec
import pytest

import aiodata as ad
from aiodata._io.file import File

LINES = [f"{number:07}" for number in range(40_000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
RETRY = ad.Retry(3, backoff=0)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        body = server.versions.pop(0) if len(server.versions) > 1 else server.versions[0]
        status, headers = server.status, dict(server.headers)
        if server.tag:
            headers[server.tag] = f'"{hash(body)}"'
        if server.ranges and (span := re.match(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            start, size = int(span[1]), len(body)
            body = body[start : int(span[2] or size) + 1]
            sent = f"{start}-{start + len(body) - 1}" if body else "*"
            status, headers["Content-Range"] = 206 if body else 416, f"bytes {sent}/{size}"
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        server.sent += len(body[: server.cut])
        with suppress(ConnectionError):
            self.wfile.write(body[: server.cut])
            if server.stalls:
                self.rfile.read()  # until the client hangs up
        server.hung_up.set()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    """Refuses HEAD. Answers with each of `versions` once, and then always with the last."""

    request_queue_size = 256
    status, tag, ranges, cut, stalls, sent = 200, "ETag", True, None, False, 0


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.versions, server.headers, server.requests = [TEXT], {}, []
        server.url, server.hung_up = f"http://127.0.0.1:{server.server_port}", threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def state_after(dataset, count):
    with dataset.open() as stream:
        for _ in range(count):
            next(stream)
        return json.loads(json.dumps(stream.state()))


def rest(dataset, state):
    with dataset.open(state=state) as stream:
        return list(stream)


@pytest.mark.parametrize(
    ("tag", "new"),
    [("ETag", TEXT[::-1]), ("Last-Modified", TEXT[::-1]), (None, TEXT + TEXT), (None, TEXT[:80])],
    ids=["ETag", "date", "longer", "shorter"],
)
@pytest.mark.parametrize("ranges", [True, False])
def test_a_restore_refuses_another_version(server, tag, new, ranges):
    server.tag, server.ranges = tag, ranges
    dataset = ad.read_text_lines(f"{server.url}/a")
    state = state_after(dataset, 39_000)
    assert rest(dataset, state) == LINES[39_000:]
    server.versions = [new]
    with pytest.raises(ad.StateError, match="has changed"):
        rest(dataset, state)


@pytest.mark.parametrize(("name", "pack"), [("a", bytes), ("a.gz", gzip.compress)])
def test_a_retry_refuses_another_version(server, name, pack):
    old = random.Random(0).randbytes(2 << 20)
    server.versions, server.cut = [pack(old), pack(old[::-1])], 3 << 19
    records = []
    with pytest.raises(ad.StateError, match="has changed"):
        records.extend(ad.read_fixed_length_records(f"{server.url}/{name}", 1 << 16, retry=RETRY))
    assert old.startswith(b"".join(records))


def test_a_retry_of_a_compressed_file_does_not_start_again(server):
    content = random.Random(0).randbytes(4 << 20)
    server.versions, server.cut = [gzip.compress(content, 0)], 3 << 19
    records = ad.read_fixed_length_records(f"{server.url}/a.gz", 1 << 16, retry=RETRY)
    assert b"".join(records) == content


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize("offset", [0, 100, 300_000])
def test_content_encoding_is_undone_once(server, name, offset):
    server.versions, server.headers = [gzip.compress(TEXT, 1)], {"Content-Encoding": "gzip"}
    with File(f"{server.url}/{name}").open(offset) as stream:
        assert stream.read() == TEXT[offset:]


def test_the_index_page_of_a_folder_is_not_taken_for_data(server):
    server.versions = [b'<a href="a.txt">a.txt</a>']
    assert len(list(ad.read_text_lines(f"{server.url}/export/"))) == 1
    server.headers = {"Content-Type": "text/html; charset=utf-8"}
    with pytest.raises(ad.InvalidArgumentError, match="HTTP has no folders"):
        list(ad.read_text_lines(f"{server.url}/data/"))
    assert len(list(ad.read_text_lines(f"{server.url}/data/a.html"))) == 1


def test_a_server_that_sends_the_wrong_range(server):
    server.ranges, server.status = False, 206
    server.headers = {"Content-Range": f"bytes 0-{len(TEXT) - 1}/{len(TEXT)}"}
    with pytest.raises(ConnectionError, match="byte 8"), File(f"{server.url}/a").open(8) as stream:
        stream.read()


def test_ranges_fetch_only_what_is_read_and_of_one_version(server):
    with File(f"{server.url}/a").open_ranges() as stream:
        for offset in (len(TEXT) - 5, 0, 70_000, len(TEXT)):
            stream.seek(offset)
            assert stream.read(20) == TEXT[offset : offset + 20]
        assert (stream.seek(0, 2), server.sent) == (len(TEXT), 1 + 5 + 20 + 20)
        server.versions = [TEXT[::-1]]
        stream.seek(0)
        with pytest.raises(ad.StateError, match="has changed"):
            stream.read(20)


def test_without_ranges_the_file_is_downloaded_once(server):
    server.ranges = False
    with File(f"{server.url}/a").open_ranges() as stream:
        for offset in (70_000, 0, 300_000):
            stream.seek(offset)
            assert stream.read(20) == TEXT[offset : offset + 20]
    assert [span for _, span in server.requests] == ["bytes=0-0", None]


def test_more_than_100_open_files(server):
    server.cut, server.stalls = 200_000, True
    server.versions = [(b"x" * 9999 + b"\n") * 30]
    dataset = ad.read_text_lines(f"{server.url}/{{0..100}}", num_parallel_reads=101)
    assert len(list(dataset.take(101))) == 101


@pytest.mark.parametrize("retry", [None, RETRY])
async def test_closing_ends_a_stalled_read(server, retry):
    server.versions, server.stalls = [gzip.compress(TEXT, 0)], True
    server.cut, before = 100, set(threading.enumerate())
    async with ad.read_text_lines(f"{server.url}/a.gz", retry=retry).open() as stream:
        waiting = asyncio.ensure_future(anext(stream))
        while not server.requests:
            await asyncio.sleep(0.001)
        waiting.cancel()
    assert await asyncio.to_thread(server.hung_up.wait, 60)
    for thread in set(threading.enumerate()) - before:
        if thread.name == "aiodata-worker":
            await asyncio.to_thread(thread.join, 60)
            assert not thread.is_alive()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("given", "sent"),
    [("/day%3D1/a%2Cb?key=A%2F1&at=12%3A00", None), ("/a b/é?x=1", "/a%20b/%C3%A9?x=1")],
)
def test_a_url_is_sent_as_given_unless_it_needs_escaping(server, given, sent):
    assert list(ad.read_text_lines(server.url + given)) == LINES
    assert server.requests == [(sent or given, None)]


def test_secrets_stay_out_of_keys_states_errors_and_logs(server, caplog):
    caplog.set_level(logging.DEBUG)
    url = server.url.replace("//", "//me:SECRET@") + "/a?Signature=SECRET"
    dataset = ad.read_text_lines(url, with_keys=True, retry=RETRY)
    key, _ = next(iter(dataset))
    assert key == f"{server.url}/a:0"
    shown = [repr(dataset), json.dumps(state_after(dataset, 5))]
    failures = {200: ad.DataLossError, 403: aiohttp.ClientResponseError, 404: FileNotFoundError}
    for server.status, error in failures.items():
        with pytest.raises(error) as raised:
            list(ad.read_tfrecord(url, retry=RETRY))
        shown += [repr(raised.value), *traceback.format_exception(raised.value)]
    server.status, server.stalls, server.cut = 200, True, 0
    with pytest.raises(TimeoutError) as raised:
        list(ad.read_tfrecord(url, storage_options={"timeout": aiohttp.ClientTimeout(0.01)}))
    assert "SECRET" not in "".join([*shown, repr(raised.value), caplog.text])


@pytest.mark.parametrize("chain", ["simplecache::", "zip://a.txt::", "zip://*.txt::"])
def test_secrets_stay_out_of_the_errors_of_a_chained_url(server, chain):
    server.status = 404
    url = f"{chain}{server.url}/a?Signature=SECRET"
    with pytest.raises(FileNotFoundError) as raised:
        list(ad.read_text_lines(url))
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))


def test_a_token_before_the_host_stays_out_of_keys(server):
    url = server.url.replace("//", "//SECRET@") + "/a@b"
    assert next(iter(ad.read_text_lines(url, with_keys=True)))[0] == f"{server.url}/a@b:0"


def test_a_state_restores_under_a_new_signature(server):
    state = state_after(ad.read_text_lines(f"{server.url}/a?Signature=1"), 5)
    assert rest(ad.read_text_lines(f"{server.url}/a?Signature=2"), state) == LINES[5:]


@pytest.mark.parametrize("length", [1, 5 << 20, 6 << 20])
def test_an_object_that_is_replaced_while_it_is_read(tmp_path, length):
    url, memory = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    memory.pipe_file(url, bytes(5 << 20))
    dataset = ad.read_fixed_length_records(url, 1 << 20)
    state = state_after(dataset, 1)
    with File(url).open() as stream:
        stream.read(10)
        memory.pipe_file(url, b"x" * length)
        with pytest.raises(ad.StateError, match="has changed"):
            stream.read()
    with pytest.raises(ad.StateError, match="has changed"):
        rest(dataset, state)
    memory.rm(url)


def test_a_local_file_that_is_truncated_while_it_is_read(tmp_path):
    (path := tmp_path / "a").write_bytes(TEXT)
    with File(str(path)).open() as stream:
        stream.read1(10)
        path.write_bytes(TEXT[:1004])
        with pytest.raises(ad.DataLossError, match="truncated while it was read"):
            while stream.read1():
                pass


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_local_file_may_grow_but_not_be_written_over(tmp_path, partitioned):
    path, count = tmp_path / "a.txt", 200_000

    def read_while(mode, letter):
        path.write_text(("a" * 40 + "\n") * count)
        lines = ad.read_text_lines(path)
        lines = iter(lines.data_parallel(1, 0, num_partitions=2) if partitioned else lines)
        next(lines)
        with path.open(mode) as file:
            file.write((letter * 40 + "\n") * count)
        return set(lines)

    if not partitioned:  # whose parts were cut by the file's size
        assert read_while("a", "a") == {"a" * 40}
    with pytest.raises(ad.StateError, match="changed"):
        read_while("r+", "b")


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_small_edit_far_from_the_last_read_is_noticed(tmp_path, partitioned):
    (path := tmp_path / "a.txt").write_text("old\n" * 100_000)
    os.utime(path, (1, 1))
    lines = ad.read_text_lines(path)
    lines = lines.data_parallel(1, 0, num_partitions=1) if partitioned else lines
    with lines.open(memory_limit=1 << 16) as stream:
        next(stream)
        with path.open("r+") as file:
            file.seek(4 * 90_000)
            file.write("new")
        with pytest.raises(ad.StateError, match="changed"):
            list(stream)
