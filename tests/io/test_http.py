import gzip
import io
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiodata._formats.parquet import Parquet
from aiodata._io.file import File
from tests.formats.reading import read

CONTENT = random.Random(0).randbytes(600_000)


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(self.server.status)
        if self.server.sized:
            self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        span = server.ranges and self.headers.get("Range")
        start, _, last = (span or "bytes=0-")[6:].partition("-")
        body = server.content[int(start) : int(last or len(server.content)) + 1]
        self.send_response((206 if body else 416) if span else server.status)
        if span and body and server.sized:
            end = int(start) + len(body) - 1
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(server.content)}")
        if server.sized and not server.hides_drop:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        try:
            self.wfile.write(body[: len(body) // 2] if server.drops else body)
        except ConnectionError:
            self.close_connection = True

    def log_message(self, *args):
        pass


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def server(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.ranges, server.sized, server.drops, server.hides_drop = (
            request.param,
            True,
            False,
            False,
        )
        server.status, server.content, server.requests = 200, CONTENT, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("offset", [0, 400_000, len(CONTENT)])
def test_reads_from_an_offset(server, sized, offset):
    server.sized = sized
    file = File(f"{server.url}/a")
    assert file.size() == (len(CONTENT) if sized else None)
    with file.open(offset) as stream:
        assert stream.read() == CONTENT[offset:]


def test_suffix_before_a_query_and_headers(server):
    server.content = gzip.compress(CONTENT)
    file = File(f"{server.url}/a.gz?v=1.2", storage_options={"headers": {"X-Team": "blue"}})
    with file.open(10) as stream:
        assert stream.read() == CONTENT[10:]
    assert [request["X-Team"] for request in server.requests] == ["blue"]


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_dropped_connection_is_neither_the_end_nor_damage(server, name, hidden):
    server.content = gzip.compress(CONTENT) if name == "a.gz" else CONTENT
    server.drops, server.hides_drop = True, hidden
    file, received = File(f"{server.url}/{name}"), b""
    with pytest.raises((ConnectionError, aiohttp.ClientError)), file.open() as stream:
        while piece := stream.read1():
            received += piece
    server.drops = False
    with file.open(len(received)) as stream:
        assert received + stream.read() == CONTENT


@pytest.mark.parametrize(
    ("status", "error"), [(404, FileNotFoundError), (503, aiohttp.ClientResponseError)]
)
def test_busy_server_is_not_a_missing_file(server, status, error):
    server.status = status
    with pytest.raises(error), File(f"{server.url}/a").open() as stream:
        stream.read()


def test_parquet_seeks(server):
    stored = io.BytesIO()
    pq.write_table(pa.table({"n": range(30_000)}), stored, row_group_size=10_000)
    server.content = stored.getvalue()
    file = File(f"{server.url}/a.parquet")
    assert [row["n"] for row in read(Parquet(), file)] == list(range(30_000))
    server.drops = server.hides_drop = True
    with pytest.raises(ConnectionError):
        read(Parquet(), file)
