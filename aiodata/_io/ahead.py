"""Parsing the next blocks of a file while the current one is used."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Map in order. An error of `items` keeps its place, and closing waits for the threads."""
    if threads == 1:
        for item in items:
            yield function(item)
        return
    with ThreadPoolExecutor(threads, "aiodata-parse") as pool:
        pending: deque[Future[R]] = deque()
        for future in _submit_each(pool, function, items):
            pending.append(future)
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class SharedPool:
    """A few threads that parse for many readers, and end when the last of those leaves.

    Allocators keep memory for each thread, so a thread for each reader would take far more.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._readers = 0

    @contextmanager
    def joined(self, threads: int) -> Iterator[ThreadPoolExecutor]:
        with self._lock:
            pool = self._pool = self._pool or ThreadPoolExecutor(threads, "aiodata-parse")
            self._readers += 1
        try:
            yield pool
        finally:
            with self._lock:
                self._readers -= 1
                if not self._readers:
                    self._pool = None
                    pool.shutdown()


def _submit_each(
    pool: ThreadPoolExecutor, function: Callable[[T], R], items: Iterable[T]
) -> Generator[Future[R], None, None]:
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed
