"""What the requests for one remote file share: the version to see, and a way to stop."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, Protocol, TypeVar

from aiodata._io.pieces import Pieces
from aiodata.errors import StateError

T = TypeVar("T")

Stamp = list[Any]  # a file's size and a tag of its content. Either is None if it is unknown.


class Download:
    """One thread makes the requests. Any thread may cancel them."""

    def __init__(self, stamp: Stamp | None = None, *, has_ranges: bool = False) -> None:
        self.stamp = stamp
        self.has_ranges = has_ranges  # If that is known, a cached read needs no request.
        self._cancelled = threading.Event()
        self._request: Future[Any] | None = None

    def check(self, path: str, *seen: object) -> None:
        """Compare a stamp with the earlier ones, so that two versions are never joined."""
        pairs = list(zip(self.stamp or seen, seen, strict=True))
        if any(old != new and None not in (old, new) for old, new in pairs):
            raise changed(path)
        self.stamp = [new if old is None else old for old, new in pairs]

    def run(self, request: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
        """Wait for a request on fsspec's loop. Its own blocking calls cannot be cancelled."""
        self._request = future = asyncio.run_coroutine_threadsafe(request, loop)
        try:
            self.check_cancelled()
            return future.result()
        finally:
            future.cancel()
            self._request = None

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check_cancelled()

    def check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError

    def cancel(self) -> None:
        self._cancelled.set()
        if request := self._request:
            request.cancel()


class Source(Protocol):
    """The bytes of a remote file."""

    download: Download

    def size(self) -> int | None:
        """Count the bytes as stored, if the server says."""

    def size_if_seekable(self) -> int | None:
        """The same, but None also if the server sends only whole files."""

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        """Yield the bytes from `start` to at least `stop`. Raise if they are cut short."""


def changed(path: str) -> StateError:
    return StateError(f"{path} has changed since its first bytes were read")
