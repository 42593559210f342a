"""`DiskCache`: which pages are kept, and which make way."""

import os
import re
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from aiodata._checks import check_integer, require
from aiodata._io.cache.pages import LAYOUT, Pages, name_of
from aiodata._io.urls import is_http, is_url, without_secrets

_LOCK_SECONDS = 10
_REST_SECONDS = 60  # after a write has failed
# The parts of a query that sign a URL, on S3, CloudFront, Google Cloud Storage and Azure.
_SIGNING = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|expires|policy"
    r"|key-pair-id|sig|s[eprtv]|spr|sk\w+)=",
    re.IGNORECASE,
)


class DiskCache:
    """Keeps remote bytes on a local disk, for readers, `IndexedFiles` and `TokenFiles`.

    All processes that name the folder share it, and each byte is fetched once. Bytes are kept by
    the version of their file, and are checked as they are read.

    A full cache keeps what it has, so it serves the same share of the data in each epoch. Only two
    things make way: old versions, and files that nobody has opened since this object was made and
    that none of its readers names. So give all datasets of a job the same object.

    Args:
        folder: A local folder. Nothing in it is removed but the cache's own files.
        max_bytes: The most that those files may take, at any moment.

    Examples:
        >>> import fsspec
        >>> fsspec.filesystem("memory").pipe_file("poem.txt", b"to be")
        >>> cache = ad.DiskCache("cache", max_bytes=100 << 30)
        >>> list(ad.read_text_lines("memory://poem.txt", disk_cache=cache))
        ['to be']
    """

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int) -> None:
        check_integer("max_bytes", max_bytes, 1)
        require(
            isinstance(folder, str | os.PathLike) and not is_url(os.fspath(folder)),
            "the folder of a DiskCache must be a local path",
        )
        self._root = os.path.join(os.path.abspath(os.path.expanduser(folder)), LAYOUT)
        self._max_bytes = max_bytes
        os.makedirs(self._root, exist_ok=True)
        os.utime(self._root)
        self._made_at = os.stat(self._root).st_mtime_ns  # by the clock that stamps the files
        self._named: set[str] = set()
        self._unused: list[str] | None = None  # the oldest last; listed when room first runs out
        self._rests_until = 0.0

    def __repr__(self) -> str:
        return f"DiskCache({os.path.dirname(self._root)!r}, {self._max_bytes})"

    def _mark_used(self, file: str) -> None:
        self._named.add(file)
        with suppress(OSError):
            os.utime(os.path.join(self._root, file))

    def _make_room(self, page: str, size: int) -> int:
        """Make room for a page that could not be read. Return how many more bytes fit, or -1."""
        if time.time() >= self._rests_until:
            with self._despite_failure(), Pages.locked(self._root, _LOCK_SECONDS) as pages:
                version = os.path.dirname(page)
                for old in {*pages.inside(os.path.dirname(version)), page} - {version}:
                    pages.remove(old)
                return self._free_up(pages, page, size)
        return -1

    def _keep(self, fetched: Mapping[str, memoryview]) -> None:
        with self._despite_failure(), Pages.locked(self._root, _LOCK_SECONDS) as pages:
            for page, data in fetched.items():
                if not pages.has(page) and self._free_up(pages, page, len(data)) >= 0:
                    pages.add(page, data)

    @contextmanager
    def _despite_failure(self) -> Iterator[None]:
        """A full disk, or a stopped process that holds the lock, only makes reading slower."""
        try:
            yield
        except OSError as error:
            self._rests_until = time.time() + _REST_SECONDS
            problem = f"{self} cannot be written ({error.strerror or 'it stays locked'})"
            warnings.warn(f"{problem}, so some bytes will be fetched again", RuntimeWarning, 1)

    def _free_up(self, pages: Pages, page: str, size: int) -> int:
        def room() -> int:
            return self._max_bytes - pages.used - pages.space_to_add(page, size)

        if room() < 0:
            pages.recount_if_due()
        while room() < 0 and (file := self._next_unused(pages)):
            pages.remove(file)
        if pages.used > self._max_bytes:  # It was filled under a higher limit.
            for file in pages.inside():
                if room() < 0:
                    pages.remove(file)
        return max(room(), -1)

    def _next_unused(self, pages: Pages) -> str | None:
        if self._unused is None:
            self._unused = sorted(pages.inside(), key=self._last_use, reverse=True)
        while self._unused:
            file = self._unused.pop()
            if file not in self._named and self._last_use(file) <= self._made_at:
                return file
        return None

    def _last_use(self, file: str) -> int:
        with suppress(FileNotFoundError):
            return os.stat(os.path.join(self._root, file)).st_mtime_ns
        return 0


class CachedOptions(dict[str, Any]):
    """Options for fsspec that bring a cache with them, to wherever a file is opened."""

    cache: DiskCache


def with_cache(
    storage_options: Mapping[str, Any] | None, cache: DiskCache | None, paths: Iterable[Any]
) -> Mapping[str, Any] | None:
    """The options for a reader of `paths`, whose pages then make way for no others."""
    if cache is None:
        return storage_options
    require(isinstance(cache, DiskCache), f"disk_cache must be a DiskCache, not {cache!r:.80}")
    cache._named.update(file_name(path) for path in map(str, paths) if is_url(path))
    options = CachedOptions(storage_options or {})
    options.cache = cache
    return options


def file_name(url: str) -> str:
    """A query may choose the file, but a new signature does not."""
    query = url.partition("?")[2] if is_http(url) else ""
    choices = [part for part in query.split("&") if not _SIGNING.match(part)]
    return name_of(f"{without_secrets(url)}?{'&'.join(choices)}")
