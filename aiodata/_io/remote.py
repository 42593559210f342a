"""Files in object stores and other fsspec filesystems."""

from __future__ import annotations

import gzip
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from aiodata._checks import require
from aiodata._io.compression import compression_by_content
from aiodata._io.download import Download
from aiodata._io.http import http_filesystem
from aiodata._io.hub import at_one_commit, forget_commits
from aiodata._io.pieces import Pieces
from aiodata._io.urls import hiding_secrets, is_http, without_secrets

_REQUEST_BYTES = 4 << 20
_MOST_ENCODED_BYTES = 256 << 20
_COPY_SECONDS = 600
# What filesystems call the version of a file. Those that survive a copy come first.
_TAGS = ("ETag", "crc32c", "blob_id", "sha", "etag", "mtime", "modify", "created")


class Remote(NamedTuple):
    """A path on an fsspec filesystem."""

    filesystem: Any
    path: str
    is_fixed: bool = False  # Its content can never change.

    @classmethod
    def at(cls, url: str, storage_options: Mapping[str, Any] | None) -> Remote:
        import fsspec

        if is_http(url):
            return cls(http_filesystem(storage_options), url)
        with hiding_secrets():
            return cls(*fsspec.core.url_to_fs(url, **(storage_options or {})))

    def fixed(self) -> Remote:
        """A name for this version of the file, where the store has such names."""
        path = at_one_commit(self.filesystem, self.path)
        return self if path is None else Remote(self.filesystem, path, True)

    def info(self, download: Download | None = None) -> dict[str, Any]:
        """Ask the store itself, since its client would answer from an old listing."""
        if not self.is_fixed:
            self.forget()
        return dict(self.call("info", download or Download()))

    def forget(self) -> None:
        """Drop the listings that show this path. adlfs drops only the one that it is told."""
        path = self.path.rstrip("/")
        self.filesystem.invalidate_cache(path)
        if folder := path.rpartition("/")[0]:
            self.filesystem.invalidate_cache(folder)

    def is_listed(self) -> bool:
        return self.path.rpartition("/")[0] in self.filesystem.dircache

    def inherits(self, method: str) -> bool:
        """Whether the method is fsspec's stand-in, and no request of the store's own."""
        from fsspec import AbstractFileSystem

        function = getattr(getattr(self.filesystem, method), "__func__", None)
        return function is getattr(AbstractFileSystem, method)

    def copy_to(self, target: str) -> None:
        """When this returns, the copy is whole, and the original may be removed."""
        if "abfs" in self.filesystem.protocol:
            # Azure copies in the background, and shows an empty file until it is done.
            with tempfile.TemporaryDirectory() as folder:
                self.filesystem.get_file(self.path, local := os.path.join(folder, "copy"))
                self.filesystem.put_file(local, target)
            return
        size, deadline = self.info()["size"], time.monotonic() + _COPY_SECONDS
        self.filesystem.cp_file(self.path, target)
        while Remote(self.filesystem, target).info()["size"] != size:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the store has not finished copying to {target}")
            time.sleep(0.1)

    @hiding_secrets()
    def call(self, method: str, download: Download, **arguments: Any) -> Any:
        """Where the method only wraps a coroutine, run that, so that it can be cancelled."""
        blocking = getattr(self.filesystem, method)
        if hasattr(blocking, "__wrapped__") and (loop := getattr(self.filesystem, "loop", None)):
            request = getattr(self.filesystem, f"_{method}")(self.path, **arguments)
            return download.run(request, loop)
        return blocking(self.path, **arguments)

    @contextmanager
    def create(self, temporary_name: str) -> Iterator[BinaryIO]:
        folder, slash, _ = self.path.rpartition("/")
        temporary = folder + slash + temporary_name
        try:
            stream = self.filesystem.open(temporary, "wb")
        except FileNotFoundError:
            # An object store needs no folders, and `makedirs` would create a misspelt bucket.
            self.filesystem.makedirs(folder, exist_ok=True)
            stream = self.filesystem.open(temporary, "wb")
        try:
            with stream:
                yield stream
            if self.inherits("mv") or hasattr(self.filesystem, "_mv"):
                # These would copy too, but take brackets in a name for a pattern.
                Remote(self.filesystem, temporary).copy_to(self.path)
                self.filesystem.rm_file(temporary)
            else:
                self.filesystem.mv(temporary, self.path)
            forget_commits()
        except BaseException:
            with suppress(OSError):
                self.filesystem.rm_file(temporary)
            raise


class StoredFile:
    """Reads by range. fsspec cannot ask for one version, so it is checked after each request."""

    def __init__(
        self,
        url: str,
        storage_options: Mapping[str, Any] | None,
        download: Download,
        compression: str | None,
    ) -> None:
        self._named, self._path = Remote.at(url, storage_options), without_secrets(url)
        self.download = download
        self._compression = compression  # which the caller will undo

    def size(self) -> int | None:
        return self._info.get("size")

    def size_if_seekable(self) -> int | None:
        return None if _is_encoded(self._info) else self.size()

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        if stop is None and _is_encoded(self._info):
            yield self._decoded()[start:]
            return
        stop = self.size() if stop is None else stop
        with self._reading() as (read, is_costly_to_check):
            while stop is None or start < stop:
                end = start + _REQUEST_BYTES if stop is None else min(start + _REQUEST_BYTES, stop)
                try:
                    piece = read(start, end)
                except OSError:
                    self._checked_info()  # The range may be past the end of a new version.
                    raise
                if not is_costly_to_check or end == stop or not piece:
                    self._checked_info()
                if not piece and stop is None:
                    return
                if not piece:
                    problem = f"the transfer ended at byte {start} of {stop}"
                    raise ConnectionError(f"{self._path}: {problem}")
                start += len(piece)
                yield piece

    @contextmanager
    def _reading(self) -> Iterator[tuple[Callable[[int, int], bytes], bool]]:
        """A way to read a range, and whether a check of the version would list a whole folder."""
        remote, download = self._remote, self.download
        if not remote.inherits("cat_file"):
            yield lambda start, end: remote.call("cat_file", download, start=start, end=end), False
            return
        # fsspec's stand-in would open the file for each range, read ahead, and throw that away.
        with remote.call("open", download, mode="rb", cache_type="none") as stream:

            @hiding_secrets()
            def read(start: int, end: int) -> bytes:
                stream.seek(start)
                return bytes(stream.read(end - start))

            yield read, remote.is_listed()

    def _decoded(self) -> bytes:
        """The client undoes the encoding of whatever it gets, which a part would not survive."""
        require(
            self._info["size"] <= _MOST_ENCODED_BYTES,
            f"{self._path} has Content-Encoding: gzip, so it must be held whole, and it is larger "
            f"than {_MOST_ENCODED_BYTES >> 20} MiB: clear that label, and pass compression='gzip'",
        )
        content = bytes(self._remote.call("cat_file", self.download))
        self._checked_info()
        if self._compression == "gzip" and compression_by_content(content) != "gzip":
            return gzip.compress(content, 0, mtime=0)  # The label and the suffix mean one layer.
        return content

    @cached_property
    def _remote(self) -> Remote:
        return self._named.fixed()

    @cached_property
    def _info(self) -> dict[str, Any]:
        return self._checked_info()

    def _checked_info(self) -> dict[str, Any]:
        info = self._remote.info(self.download)
        if info["type"] == "directory":
            raise IsADirectoryError(f"{self._path} is a folder: for its files, end its name with /")
        tag = next((str(info[name]) for name in _TAGS if info.get(name)), None)
        self.download.check(self._path, info.get("size"), tag)
        return info


def _is_encoded(info: dict[str, Any]) -> bool:
    """As gcsfs and adlfs tell it. s3fs gives the bytes as they are stored."""
    on_azure = getattr(info.get("content_settings"), "content_encoding", None)
    return "gzip" in (info.get("contentEncoding"), on_azure)
