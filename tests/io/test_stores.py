"""Object stores, through small filesystems that keep the habits of their real clients."""

import errno
import gzip
import json
import os
import re
import stat
import threading
import uuid
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import aiodata as ad
from aiodata._io import hub, remote, store
from aiodata._io.file import File
from tests.sinks.folders import numbers_in, rows, write


class Objects(AbstractFileSystem):
    """A flat store with conditional writes, whose `cat_file` is fsspec's stand-in."""

    async_impl, mirror_sync_methods = True, False  # so that all threads share one instance
    aliases = ()

    def listing(self, path):
        self.counts["listings"] += 1
        inside = [name for name in list(self.objects) if name.startswith(f"{path}/")]
        names = {"/".join(name.split("/")[: path.count("/") + 2]) for name in inside}
        if not names:
            raise FileNotFoundError(path)
        return list(map(self.entry, sorted(names)))

    def entry(self, path):
        if (data := self.objects.get(path)) is not None:
            return {"name": path, "type": "file", "size": len(data), "etag": str(hash(data))}
        if not any(name.startswith(f"{path}/") for name in list(self.objects)):
            raise FileNotFoundError(path)
        return {"name": path, "type": "directory", "size": 0}

    def ls(self, path, detail=True, **_):
        if (path := self._strip_protocol(path)) not in self.dircache:
            self.dircache[path] = self.listing(path)
        return [entry if detail else entry["name"] for entry in self.dircache[path]]

    def info(self, path, **_):
        return self.entry(self._strip_protocol(path))

    def invalidate_cache(self, path=None):
        self.dircache.clear()

    def pipe_file(self, path, value, mode="overwrite", **_):
        if mode == "create" and path in self.objects:
            raise FileExistsError(path)
        self.objects[path] = bytes(value)

    def cp_file(self, source, target, **_):
        self.objects[target] = self.cat_file(source)

    def rm_file(self, path):
        if self.objects.pop(path, None) is None:
            raise FileNotFoundError(path)

    def _open(self, path, mode="rb", cache_type="readahead", **_):
        return Object(self, path, mode, cache_type=cache_type)


class Object(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.counts["bytes"] += len(data := self.fs.objects[self.path][start:end])
        return data

    def _upload_chunk(self, final=False):
        if final:
            self.fs.objects[self.path] = self.buffer.getvalue()
        return final


def empty(kind):
    scheme = f"store{uuid.uuid4().hex}"
    own = {"protocol": (scheme, *kind.aliases), "objects": {}, "counts": Counter()}
    fsspec.register_implementation(scheme, type(kind.__name__, (kind,), own))
    return fsspec.filesystem(scheme), f"{scheme}://box"


class Azure(Objects):
    """adlfs: `info` trusts the folder's listing, which is dropped only by its own name."""

    aliases = ("abfs",)

    def info(self, path, **_):
        listed = self._ls_from_cache(path := self._strip_protocol(path)) or ()
        return next((entry for entry in listed if entry["name"] == path), None) or self.entry(path)

    def cat_file(self, path, start=None, end=None, **_):
        if path not in self.objects:
            raise FileNotFoundError(path)
        return self.objects[path][start:end]

    def invalidate_cache(self, path=None):
        self.dircache.clear() if path is None else self.dircache.pop(path, None)

    def cp_file(self, source, target, **_):
        self.objects[target] = b""  # It has only begun.

    def get_file(self, path, local, **_):
        Path(local).write_bytes(self.cat_file(path))

    def put_file(self, local, path, **_):
        self.objects[path] = Path(local).read_bytes()


class SlowToCopy(Objects):
    pending = None

    def cp_file(self, source, target, **_):
        self.objects[target], self.pending = b"", (source, target)

    def info(self, path, **_):
        found = super().info(path)
        if self.pending and path == self.pending[1]:
            self.objects[path], self.pending = self.objects[self.pending[0]], None
        return found


@pytest.mark.parametrize("kind", [Objects, Azure, SlowToCopy])
def test_what_is_written_can_be_read_at_once(kind):
    _, root = empty(kind)
    assert numbers_in(write(rows(4), f"{root}/set [v2]", rows_per_file=2)) == [0, 1, 2, 3]
    with File(f"{root}/set [v2]/a[1]").create() as stream:
        stream.write(b"a")
    assert list(ad.read_text_lines(f"{root}/set [v2]/a[1]")) == ["a"]


def test_an_old_listing_does_not_cut_a_file_short():
    filesystem, root = empty(Azure)
    filesystem.objects["box/a"] = b"1\n"
    filesystem.ls("box")
    filesystem.objects["box/a"] = b"1\n2\n"
    assert list(ad.read_text_lines(f"{root}/a")) == ["1", "2"]


class ListsForOneFile(Objects):
    info = AbstractFileSystem.info


@pytest.mark.parametrize("kind", [Objects, ListsForOneFile])
def test_a_file_is_fetched_once_with_few_listings_and_in_one_version(kind, monkeypatch):
    monkeypatch.setattr(remote, "_REQUEST_BYTES", 1000)
    filesystem, root = empty(kind)
    filesystem.objects["box/a"] = bytes(100_000)
    with File(f"{root}/a").open() as stream:
        assert len(stream.read()) == filesystem.counts["bytes"] == 100_000
    assert filesystem.counts["listings"] <= 2
    with File(f"{root}/a").open() as stream, pytest.raises(ad.StateError, match="has changed"):
        stream.read(10)
        filesystem.objects["box/a"] = b"x" * 100_000
        stream.read()


@pytest.mark.parametrize(
    "label",
    [{"contentEncoding": "gzip"}, {"content_settings": SimpleNamespace(content_encoding="gzip")}],
    ids=["gcsfs", "adlfs"],
)
@pytest.mark.parametrize(("name", "layers"), [("a.txt", 1), ("a.gz", 1), ("a.gz", 2)])
def test_content_encoding_is_undone_once(label, name, layers, monkeypatch):
    class Decoding(Objects):
        def info(self, path, **_):
            return {**super().info(path), **label}

        def cat_file(self, path, start=None, end=None, **_):
            return gzip.decompress(self.objects[path][start:end])

    monkeypatch.setattr(remote, "_REQUEST_BYTES", 10)
    filesystem, root = empty(Decoding)
    content = gzip.compress(b"1\n2\n" * 100)
    filesystem.objects[f"box/{name}"] = content if layers == 1 else gzip.compress(content)
    assert list(ad.read_text_lines(f"{root}/{name}")) == ["1", "2"] * 100
    with File(f"{root}/{name}").open(398) as stream:
        assert stream.read() == b"2\n"
    assert not File(f"{root}/{name}").has_ranges()


@pytest.mark.parametrize("failing", range(1, 5))
def test_a_write_that_meets_a_conflict_is_sent_again(failing, monkeypatch):
    class S3(Objects):
        def pipe_file(self, path, value, **options):
            self.counts["puts"] += 1
            if self.counts["puts"] == failing:
                raise OSError(errno.EIO, "An error occurred (ConditionalRequestConflict) when")
            super().pipe_file(path, value, **options)

    monkeypatch.setattr(store, "_CONFLICT_DELAYS", [0])
    filesystem, root = empty(S3)
    assert numbers_in(write(rows(4), root, rows_per_file=2)) == [0, 1, 2, 3]
    assert filesystem.counts["puts"] > failing


def test_a_folder_that_cannot_be_synced_is_not_a_disk_that_fails(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    code = errno.EINVAL
    assert numbers_in(write(rows(2), tmp_path / "a")) == [0, 1]
    code = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write(rows(2), tmp_path / "b")


class Hub(BaseHTTPRequestHandler):
    """The repository `datasets/u/r`, with the folder `data`."""

    def do_GET(self):
        commits, path = self.server.commits, self.path.partition("?")[0].replace("%2F", "/")
        *_, kind, revision, name = re.match(r".*/u/r/?(\w*)/?(\w*)/?(.*)", path).groups()
        self.server.counts[kind] += 1
        sha = revision if revision in commits else list(commits)[-1]
        if kind == "resolve":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body = commits[sha][name][first : last + 1]
            self.server.counts["bytes"] += len(body)
        elif kind == "tree":
            files = [
                {"type": "file", "path": name, "size": len(data), "oid": str(hash(data))}
                for name, data in commits[sha].items()
            ]
            folder = {"type": "directory", "path": "data", "oid": "0"}
            body = json.dumps(files if name else [folder]).encode()
        else:
            body = json.dumps({"id": "u/r", "sha": sha}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_the_hub_is_listed_rarely_and_a_file_is_read_from_one_commit(monkeypatch):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(remote, "_REQUEST_BYTES", 10_000)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        old = {f"data/{n}.txt": b"old\n" * 10_000 for n in range(30)}
        server.commits, server.counts = {"a" * 40: old}, Counter()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        url = "hf://datasets/u/r/data"
        try:
            lines = ad.read_text_lines(f"{url}/*.txt", storage_options=options)
            assert list(lines) == ["old"] * 300_000
            assert server.counts["bytes"] == 1_200_000
            assert server.counts["tree"] + server.counts["revision"] < len(old) / 2
            file = File(f"{url}/0.txt", None, options)
            with file.open() as stream:
                first = stream.read(4)
                server.commits["b" * 40] = dict.fromkeys(old, b"new\n" * 10_000)
                monkeypatch.setattr(hub, "_KEPT_SECONDS", -1)
                assert first + stream.read() == old["data/0.txt"]
            with file.open() as stream:
                assert stream.read(4) == b"new\n"
        finally:
            server.shutdown()
