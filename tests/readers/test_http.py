"""Shards from a server that drops connections."""

import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from tests.kit import plain, read
from tests.readers.files import FORMATS, compress

PARTS = [range(start, 900, 3) for start in range(3)]
DROPPED = (ConnectionError, aiohttp.ClientError)


class Handler(BaseHTTPRequestHandler):
    """Cuts each file's next `server.drops[name]` responses off in the middle."""

    def do_HEAD(self):
        self.respond(200, self.content())

    def do_GET(self):
        ranged = self.server.ranges and "Range" in self.headers
        content = self.content()
        start, _, last = (self.headers["Range"][6:] if ranged else "0-").partition("-")
        body = content[int(start) : int(last or len(content)) + 1]
        span = f"bytes {start}-{int(start) + len(body) - 1}/{len(content)}"
        self.respond(206 if ranged else 200, body, ranged and span)
        if self.server.drops[self.path[1:]] and len(body) > 1:
            self.server.drops[self.path[1:]] -= 1
            body = body[: len(body) // 2]
        try:
            self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True

    def content(self):
        return (self.server.folder / self.path[1:]).read_bytes()

    def respond(self, status, body, span=None):
        self.send_response(status)
        if span:
            self.send_header("Content-Range", span)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.ranges, server.drops = tmp_path, True, Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    ("name", "compression", "ranges"),
    [
        *((name, None, True) for name in FORMATS if name != "lmdb"),
        ("tfrecord", None, False),
        ("tfrecord", "gzip", True),
        ("csv", "gzip", False),
    ],
)
async def test_retry_leaves_no_gap_or_repeat(server, name, compression, ranges):
    form, server.ranges = FORMATS[name], ranges
    parts = [part[:9] for part in PARTS] if name == "parquet" else PARTS
    paths = form.shards(server.folder, *parts)
    for path in paths if compression else ():
        compress(path, compression)
    server.drops.update({path.name: 2 for path in paths})
    options = {"compression": compression, "retry": ad.Retry(3, backoff=0)}
    dataset = form.reader(f"{server.url}/part@3", num_parallel_reads=3, **options)
    assert not server.drops.total() or name != "csv", "reading the header retries too"

    server.drops = Counter({path.name: 2 for path in paths})
    async with dataset.open() as stream:
        records = [plain(record) async for record in stream]
    assert records == form.records(range(3 * len(parts[0])))
    assert not server.drops.total()
    # The look-ahead in a tar is a second request, so one attempt may meet both drops.
    retries = sum(stage.retries for stage in stream.stats().stages)
    assert retries in (range(3, 7) if name == "tar" else [6])


async def test_without_retry_a_drop_is_an_error_to_resume_from(server):
    form = FORMATS["tfrecord"]
    paths = form.shards(server.folder, *PARTS)
    server.drops[paths[1].name] = 1
    dataset, before = form.reader(f"{server.url}/part@3"), []
    async with dataset.open() as stream:
        with pytest.raises(DROPPED):
            async for record in stream:
                before.append(record)
    after = await read(dataset, stream.state())
    assert before + after == form.records(n for part in PARTS for n in part)


async def test_retry_gives_up(server):
    [path] = FORMATS["tfrecord"].shards(server.folder, [0])
    server.drops[path.name] = 5
    with pytest.raises(DROPPED):
        await read(ad.read_tfrecord(f"{server.url}/{path.name}", retry=ad.Retry(2, backoff=0)))
    assert server.drops[path.name] == 3


async def test_a_damaged_row_group_gives_the_rows_before_the_damage(server):
    path, texts = server.folder / "bad.parquet", [f"{n:1000}" for n in range(3500)] * 2
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pages = {"row_group_size": 3500, "data_page_size": 50_000, "write_batch_size": 50}
    pq.write_table(pa.table({"text": texts}), path, **options, **pages)
    path.write_bytes(path.read_bytes().replace(b" 3499", b" 9499"))
    rows = []
    with pytest.raises(ad.DataLossError, match="column 'text'"):
        async for row in ad.read_parquet(f"{server.url}/bad.parquet").data_parallel(
            2, 0, num_partitions=2
        ):
            rows.append(row["text"])
    assert len(rows) > 2000 and rows == texts[: len(rows)]
