"""Reading a file over HTTP, with the session and the options of fsspec's filesystem."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

from aiodata._checks import import_extra, require
from aiodata._io.compression import decompress
from aiodata._io.download import Download, changed
from aiodata._io.pieces import PieceReader, Pieces
from aiodata._io.urls import without_secrets

_ESCAPED = re.compile(r"([-\w.~:/?#[\]@!$&'()*+,;=]|%[0-9a-fA-F]{2})*", re.ASCII)
_CONTENT_RANGE = re.compile(r"bytes (?:(?P<start>\d+)-\d+|\*)/(?P<size>\d+)?")
_MOST_AWAITED = 1 << 20  # bytes
_ENCODINGS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "zlib", "zstd": "zstd", "br": "br"}


def http_filesystem(storage_options: Mapping[str, Any] | None) -> Any:
    import fsspec

    aiohttp = import_extra("aiohttp", "reading over HTTP")
    # The default limits a whole download to five minutes, however slow its consumer.
    timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)
    options = {"timeout": timeout, "get_client": _new_session, **(storage_options or {})}
    return fsspec.filesystem("http", **options)


async def _new_session(**options: Any) -> Any:
    import aiohttp

    if "connector" not in options:
        # Each open file holds a connection, so with a limit, one more file would wait for ever.
        options["connector"] = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(**{"requote_redirect_url": False, **options})


async def _next_pieces(content: Any, wanted: int) -> list[bytes]:
    """Some of a body, or none at its end. Each trip to the loop costs, so it waits for `wanted`."""
    if wanted <= 0:
        return [piece] if (piece := await content.readany()) else []
    pieces, missing = [], min(wanted, _MOST_AWAITED)
    try:
        async for piece, _ in content.iter_chunks():  # `readany` would copy them together
            pieces += [piece] if piece else []
            # For an empty body, aiohttp may give empty chunks without end.
            if (missing := missing - len(piece)) <= 0 or content.at_eof():
                break
    except Exception:
        if not pieces:  # or else the next read raises it again, after these have been used
            raise
    return pieces


class HttpFile:
    """Goes by what GET answers, since a signed URL refuses HEAD and some servers get it wrong."""

    def __init__(
        self,
        url: str,
        storage_options: Mapping[str, Any] | None,
        download: Download,
        compression: str | None,
    ) -> None:
        self._url, self._path = url, without_secrets(url)
        self._filesystem = http_filesystem(storage_options)
        self.download = download
        self._compression = compression  # which the caller will undo

    def size(self) -> int | None:
        with self._request("GET", "0-0") as response:
            return self._checked_size(response)

    def size_if_seekable(self) -> int | None:
        with self._request("GET", "0-0") as response:
            return self._checked_size(response) if self._is_part(response) else None

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        if start or stop:
            with self._request("GET", f"{start}-{stop - 1 if stop else ''}") as response:
                if self._is_part(response):
                    return (yield from self._body(response, start, stop))
                if response.status == HTTPStatus.OK:
                    return (yield from self._whole(response, start))
        with self._request("GET") as response:
            yield from self._whole(response, start)

    def _is_part(self, response: Any) -> bool:
        """A part of an encoded body is of no use, since it cannot be decoded."""
        return response.status == HTTPStatus.PARTIAL_CONTENT and not self._encoding(response)

    def _encoding(self, response: Any) -> str | None:
        """S3 and nginx label a stored `.gz` file as encoded, but it is compressed only once."""
        encoding = _ENCODINGS.get(response.headers.get("Content-Encoding", "").lower())
        require(encoding != "br", f"{self._path}: Content-Encoding br (Brotli) cannot be read")
        return None if encoding == self._compression else encoding

    def _whole(self, response: Any, skip: int) -> Pieces:
        pieces = body = self._body(response, 0)
        if encoding := self._encoding(response):
            encoded = io.BufferedReader(PieceReader(lambda _: body))
            pieces = decompress(encoded, encoding, self._path)
        for piece in pieces:
            yield piece[skip:]
            skip = max(skip - len(piece), 0)
        if skip:
            raise changed(self._path)

    def _body(self, response: Any, offset: int, stop: int | None = None) -> Pieces:
        size = self._checked_size(response)
        part = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
        if part and part["start"] != str(offset):
            raise ConnectionError(f"{self._path}: asked for byte {offset}, but got {part[0]}")
        while pieces := self._run(_next_pieces(response.content, (stop or 0) - offset)):
            offset += sum(map(len, pieces))
            yield from pieces
        if size is not None and offset < min(size, stop or size):
            raise ConnectionError(f"{self._path}: the transfer ended at byte {offset} of {size}")

    def _checked_size(self, response: Any) -> int | None:
        headers, size = response.headers, None
        if response.status == HTTPStatus.OK:
            size = response.content_length
        elif part := _CONTENT_RANGE.match(headers.get("Content-Range", "")):
            size = int(part["size"]) if part["size"] else None
        if size is None and response.content_length is None and "Transfer-Encoding" not in headers:
            size = self._size_by_head()  # or a dropped connection would look like the end
        tag = None
        if response.ok:
            tag = headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified")
        self.download.check(self._path, size, tag)
        return size

    def _size_by_head(self) -> int | None:
        import aiohttp

        with (
            suppress(FileNotFoundError, aiohttp.ClientResponseError),
            self._request("HEAD") as head,
        ):
            return head.content_length or None
        return None

    @contextmanager
    def _request(self, method: str, span: str | None = None) -> Iterator[Any]:
        import yarl

        options = {"auto_decompress": False, **self._filesystem.kwargs}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if span:
            options["headers"]["Range"] = f"bytes={span}"
        # Escaping a URL in another way would break its signature.
        as_given = self._filesystem.encoded or bool(_ESCAPED.fullmatch(self._url))
        responses = []  # noted on the loop, so that one that arrives too late is closed too

        async def send() -> Any:
            session = await self._filesystem.set_session()
            url = yarl.URL(self._url, encoded=as_given)
            responses.append(response := await session.request(method, url, **options))
            if response.status == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(self._path)
            if not (span and response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                response.raise_for_status()
            require(
                not (url.path.endswith("/") and response.content_type == "text/html"),
                f"{self._path} is a web page, and HTTP has no folders: list the files' URLs, or "
                "add a pattern such as *.parquet to match the page's links",
            )
            return response

        try:
            yield self._run(send())
        finally:
            self._filesystem.loop.call_soon_threadsafe(lambda: [r.close() for r in responses])

    def _run(self, request: Any) -> Any:
        """aiohttp's errors show the URL, so take its secrets out of them."""
        import aiohttp
        import yarl

        try:
            return self.download.run(request, self._filesystem.loop)
        except aiohttp.ClientResponseError as error:
            url = yarl.URL(self._path)
            no_headers: Any = {}
            sent = aiohttp.RequestInfo(url, "GET", no_headers, url)
            raise type(error)(sent, (), status=error.status, message=error.message) from None
        except aiohttp.ClientError as error:
            if (cause := without_secrets(str(error))) == str(error):
                error.add_note(f"while fetching {self._path}; a reader's retry= would try again")
                raise
            raise ConnectionError(f"{self._path}: {cause}") from None
