"""The bytes of a remote file, read through a disk cache."""

import json
import os
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from aiodata._io.cache.disk_cache import DiskCache, file_name
from aiodata._io.cache.pages import PAGE_BYTES, name_of, read_page, space_for
from aiodata._io.download import Source
from aiodata._io.pieces import Pieces, read_range

_GROUP_PAGES = 32  # These share a lock, and may be fetched by one request.
_LOCKS = 1024  # which groups share by their hash, since a lock is a file
_PATIENCE_SECONDS = 60  # with a process that fetches the same group, and may have been stopped


class CachedSource:
    """No lock is held across a yield, so a slow consumer holds up nobody else."""

    def __init__(self, source: Source, url: str, cache: DiskCache) -> None:
        self.download = source.download
        self._source, self._file, self._cache = source, file_name(url), cache

    def size(self) -> int | None:
        return self._source.size()

    def size_if_seekable(self) -> int | None:
        return self._size

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        if (size := self._size) is None or (version := self._version) is None:
            problem = "a server sends only whole files, or no ETag or date with them"
            warnings.warn(f"{self._cache} is not used, since {problem}", RuntimeWarning, 1)
            return (yield from self._source.pieces(start, stop))
        self._cache._mark_used(self._file)
        begin, end = start, size if stop is None else min(stop, size)
        while start < end:
            if not (piece := self._kept(version, size, start, end)):
                # A reader that names no end may stop at any point, so its requests start small.
                reach = end if stop else min(end, 2 * start - begin + 1)
                piece = self._fetched(version, size, start, reach, wanted=end)
            start += len(piece)
            yield piece

    @cached_property
    def _size(self) -> int | None:
        if self.download.has_ranges and self.download.stamp:
            return int(self.download.stamp[0])
        return self._source.size_if_seekable()

    @cached_property
    def _version(self) -> str | None:
        stamp = self.download.stamp
        return f"{self._file}/{name_of(json.dumps(stamp))}" if stamp and stamp[1] else None

    def _kept(self, version: str, size: int, start: int, stop: int) -> bytes | None:
        number, within = divmod(start, PAGE_BYTES)
        length = min(PAGE_BYTES, size - number * PAGE_BYTES)
        last = min(length, within + stop - start)
        return read_page(self._cache._root, f"{version}/{number}", length, within, last)

    def _fetched(self, version: str, size: int, start: int, reach: int, wanted: int) -> bytes:
        """Bytes from `start` on, up to the next page that is kept or the end of their group."""
        first = start // PAGE_BYTES
        group, at = first // _GROUP_PAGES, first * PAGE_BYTES
        with self._alone(f"{version}/{group}"):
            if piece := self._kept(version, size, start, wanted):
                return piece  # Another process has fetched it meanwhile.
            room = self._cache._make_room(f"{version}/{first}", min(PAGE_BYTES, size - at))
            most = min(-(-reach // PAGE_BYTES), (group + 1) * _GROUP_PAGES)
            if room >= 0:
                most = min(most, first + 1 + room // space_for(PAGE_BYTES))
            folder = os.path.join(self._cache._root, version)
            kept = (n for n in range(first + 1, most) if os.path.exists(f"{folder}/{n}"))
            stop = min(next(kept, most) * PAGE_BYTES, size)
            if room >= 0:
                data = memoryview(read_range(self._source.pieces, at, stop))
                pages = (data[i : i + PAGE_BYTES] for i in range(0, len(data), PAGE_BYTES))
                self._cache._keep({f"{version}/{n}": page for n, page in enumerate(pages, first)})
                return bytes(data[start - at : wanted - at])
        return read_range(self._source.pieces, start, min(stop, wanted))

    @contextmanager
    def _alone(self, group: str) -> Iterator[None]:
        """The lock only saves work, so go on without it if it cannot be had."""
        from filelock import FileLock, Timeout

        name = f"{zlib.crc32(group.encode()) % _LOCKS}.lock"
        lock = FileLock(os.path.join(self._cache._root, name))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with suppress(OSError):
            while not lock.is_locked and time.monotonic() < deadline:
                try:
                    lock.acquire(timeout=0)
                except Timeout:
                    self.download.sleep(0.005)
        try:
            yield
        finally:
            lock.release()
