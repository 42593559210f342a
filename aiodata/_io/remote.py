"""Files in object stores and other fsspec filesystems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from aiodata._io.download import Download
from aiodata._io.http import http_filesystem
from aiodata._io.pieces import Pieces
from aiodata._io.urls import hiding_secrets, is_http, is_url, without_query, without_secrets

__all__ = ["Remote", "StoredFile", "is_http", "is_url", "without_query"]

_REQUEST_BYTES = 4 << 20
# What filesystems call the version of a file. Those that survive a copy come first.
_TAGS = ("ETag", "crc32c", "blob_id", "sha", "etag", "mtime", "modify", "created")


class Remote(NamedTuple):
    """A path on an fsspec filesystem."""

    filesystem: Any
    path: str

    @classmethod
    def at(cls, url: str, storage_options: Mapping[str, Any] | None) -> Remote:
        import fsspec

        if is_http(url):
            return cls(http_filesystem(storage_options), url)
        with hiding_secrets():
            return cls(*fsspec.core.url_to_fs(url, **(storage_options or {})))

    def info(self, download: Download | None = None) -> dict[str, Any]:
        """Ask the store itself, since s3fs would answer from an old listing."""
        self.filesystem.invalidate_cache(self.path)
        return dict(self.call("info", download or Download()))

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
            self.filesystem.mv(temporary, self.path)
        except BaseException:
            with suppress(OSError):
                self.filesystem.rm_file(temporary)
            raise


class StoredFile:
    """Reads by range. fsspec cannot ask for one version, so it is checked after each request."""

    def __init__(
        self, url: str, storage_options: Mapping[str, Any] | None, download: Download
    ) -> None:
        self._remote, self._path = Remote.at(url, storage_options), without_secrets(url)
        self.download = download

    def size(self) -> int | None:
        return self._size

    def size_if_seekable(self) -> int | None:
        return self._size

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        stop = self._size if stop is None else stop
        while stop is None or start < stop:
            end = start + _REQUEST_BYTES if stop is None else min(start + _REQUEST_BYTES, stop)
            try:
                piece = self._remote.call("cat_file", self.download, start=start, end=end)
            except OSError:
                self._checked_size()  # The range may be past the end of a new version.
                raise
            self._checked_size()
            if not piece and stop is None:
                return
            if not piece:
                raise ConnectionError(f"{self._path}: the transfer ended at byte {start} of {stop}")
            start += len(piece)
            yield piece

    @cached_property
    def _size(self) -> int | None:
        return self._checked_size()

    def _checked_size(self) -> int | None:
        info = self._remote.info(self.download)
        if info["type"] == "directory":
            raise IsADirectoryError(f"{self._path} is a folder: for its files, end its name with /")
        size: int | None = info.get("size")
        tag = next((str(info[name]) for name in _TAGS if info.get(name)), None)
        self.download.check(self._path, size, tag)
        return size
