"""Files behind a URL, through fsspec."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple

from aiodata._checks import import_extra
from aiodata._formats.io.pieces import PieceReader, Pieces, drop_bytes
from aiodata._formats.io.urls import is_http, is_url, without_query

__all__ = ["Remote", "is_http", "is_url", "without_query"]

_REQUEST_BYTES = 4 << 20


class Remote(NamedTuple):
    """A path on an fsspec filesystem."""

    filesystem: Any
    path: str

    @classmethod
    def at(cls, url: str, storage_options: Mapping[str, Any] | None) -> Remote:
        import fsspec

        options = dict(storage_options or {})
        if is_http(url):
            aiohttp = import_extra("aiohttp", "reading over HTTP")
            # The default limits a whole download to five minutes, however slow its consumer.
            options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=300))
            return cls(fsspec.filesystem("http", **options), url)
        return cls(*fsspec.core.url_to_fs(url, **options))

    def info(self) -> dict[str, Any]:
        """Ask the store itself, since s3fs would answer from an old listing."""
        self.filesystem.invalidate_cache(self.path)
        return dict(self.filesystem.info(self.path))

    def size(self) -> int | None:
        try:
            size: int | None = self.filesystem.size(self.path)
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports every failure so, even those that a retry would cure.
            cause = error.__cause__
            if is_http(self.path) and cause and getattr(cause, "status", 0) != HTTPStatus.NOT_FOUND:
                raise cause from None
            raise
        return size

    def open(self) -> io.BufferedReader:
        size = self.size()
        return io.BufferedReader(PieceReader(partial(self._pieces, size), size))

    @contextmanager
    def create(self, temporary_name: str) -> Iterator[BinaryIO]:
        folder, slash, _ = self.path.rpartition("/")
        temporary = folder + slash + temporary_name
        self.filesystem.makedirs(folder, exist_ok=True)
        try:
            with self.filesystem.open(temporary, "wb") as stream:
                yield stream
            self.filesystem.mv(temporary, self.path)
        except BaseException:
            with suppress(OSError):
                self.filesystem.rm_file(temporary)
            raise

    def _pieces(self, size: int | None, offset: int) -> Pieces:
        if size is not None and offset >= size:
            return
        fetch = self._download if is_http(self.path) else self._ranges
        for piece in fetch(size, offset):
            offset += len(piece)
            yield piece
        if size is not None and offset < size:
            raise ConnectionError(f"{self.path}: the transfer ended at byte {offset} of {size}")

    def _ranges(self, size: int | None, offset: int) -> Pieces:
        while offset != size:
            piece = self.filesystem.cat_file(self.path, start=offset, end=offset + _REQUEST_BYTES)
            if not piece:
                return
            offset += len(piece)
            yield piece

    def _download(self, size: int | None, offset: int) -> Pieces:
        """Stream the rest of the file in one request, whether or not the server honours Range."""
        headers = {**self.filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        try:
            # A stream has no use for the size, but without one fsspec would ask for it again.
            stream = self.filesystem.open(self.path, block_size=0, size=size or -1, headers=headers)
        except Exception as error:
            if getattr(error, "status", 0) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return
            raise
        with stream:
            pieces = iter(partial(stream.read, _REQUEST_BYTES), b"")
            ranged = stream.r.status == HTTPStatus.PARTIAL_CONTENT
            yield from drop_bytes(pieces, 0 if ranged else offset)
