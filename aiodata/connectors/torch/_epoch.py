"""One epoch of a loader: a stream, and the batches that were read from it but not yet given."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from aiodata import StateError, Stream

LateState = Callable[[], dict[str, Any]]


class Epoch:
    """It reads `ahead` batches more than are needed, and so knows when the end is near."""

    def __init__(self, stream: Stream[Any], ahead: int) -> None:
        self.number = stream.epoch
        self._stream, self._ahead = stream, ahead
        self._waiting: deque[tuple[LateState, Any]] = deque()  # each with the state before it
        self._error: Exception | None = None  # which is raised after them
        self._head_start: threading.Thread | None = None

    def start_early(self) -> None:
        self._head_start = threading.Thread(target=self._read, name="aiodata-epoch", daemon=True)
        self._head_start.start()

    def count_waiting(self) -> int:
        """At least one, unless the epoch is over."""
        if self._head_start:
            self._head_start.join()
        self._read()
        if self._error and not self._waiting:
            raise self._error
        return len(self._waiting)

    def take(self) -> Any:
        return self._waiting.popleft()[1] if self._waiting else None

    def state(self) -> LateState:
        """The state after the batches that were taken."""
        if self._head_start:
            self._head_start.join()
        return self._waiting[0][0] if self._waiting else _state_now(self._stream)

    def close(self) -> None:
        self._stream.close()

    def _read(self) -> None:
        stream = self._stream
        try:
            while len(self._waiting) <= self._ahead and not self._error:
                before = _state_now(stream) if self._ahead else partial(stream.state, finished=True)
                self._waiting.append((before, next(stream)))
        except StopIteration:
            pass
        except Exception as error:
            self._error = error


def _state_now(stream: Stream[Any]) -> LateState:
    try:
        return stream.state().copy
    except StateError:  # A pipeline that cannot resume says so only when its state is asked for.
        return stream.state
