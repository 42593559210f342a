"""One epoch of a loader: a stream, and the batches that were read from it but not yet given."""

import asyncio
import json
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiodata import StateError, Stream

State = dict[str, Any]
Records = list[dict[str, Any]]
LateState = Callable[[], State]  # a pipeline that cannot resume raises only when this is called

_COMMIT_EVERY = 1.0  # seconds


class Epoch:
    """Reads a stream, and knows its state after the batches that were taken.

    Args:
        move: Puts a batch on its device.
        ahead: How many batches it reads more than are needed, so as to know when the end is near.
        in_background: A thread reads and moves each batch while the one before it is in use.
        traced: It keeps the `records` of each batch.
    """

    def __init__(
        self,
        stream: Stream[Any],
        move: Callable[[Any], Any],
        ahead: int,
        in_background: bool,
        traced: bool,
    ) -> None:
        self.number = stream.epoch
        self._stream, self._move = stream, move
        self._ahead, self._in_background = ahead, in_background
        self._traced = traced
        self.records: Records = []  # of the batch that was taken last
        # Each with its records, and the state after it.
        self._waiting: deque[tuple[Any, Records, LateState | None]] = deque()
        self._state: LateState | None = None  # if the stream has gone past it
        self._error: Exception | None = None  # which is raised after those that wait
        self._reader: threading.Thread | None = None
        self._committed_at = -_COMMIT_EVERY
        self._is_open = True
        if ahead or in_background:
            self._state = state_now(stream)

    def read_in_background(self) -> None:
        self._reader = threading.Thread(target=self._read, name="aiodata-epoch", daemon=True)
        self._reader.start()

    def count_waiting(self) -> int:
        """At least one, unless the epoch is over."""
        if self._reader:
            self._reader.join()
        self._read()
        if self._error and not self._waiting:
            raise self._error
        return len(self._waiting)

    def peek(self) -> Any:
        return self._waiting[0][0] if self._waiting else None

    def take(self) -> Any:
        self.records = []
        if not self._waiting:
            return None
        batch, self.records, self._state = self._waiting.popleft()
        if self._in_background:
            self.read_in_background()
        return batch

    def state(self) -> LateState:
        return self._state or state_now(self._stream, finished=bool(self._waiting))

    def commit(self, used: LateState, at_once: bool = False) -> None:
        """Acknowledge messages now and then, for a stream that does not do so by itself."""
        is_due = at_once or time.monotonic() >= self._committed_at + _COMMIT_EVERY
        if not (self._is_open and is_due):
            return
        self._committed_at = time.monotonic()
        try:
            state = used()
        except StateError:
            return
        with ThreadPoolExecutor(1) as thread:  # this one may have a running loop, as in a notebook
            thread.submit(asyncio.run, self._stream.commit(state)).result()

    def close(self) -> None:
        self._is_open = False
        self._stream.close()

    def _read(self) -> None:
        try:
            while len(self._waiting) <= self._ahead and not self._error:
                batch = self._move(next(self._stream))
                records = self._stream.records() if self._traced else []
                self._waiting.append((batch, records, self._state and state_now(self._stream)))
        except StopIteration:
            self._is_open = False
        except Exception as error:
            self._is_open, self._error = False, error


def state_now(stream: Stream[Any], finished: bool = False) -> LateState:
    try:
        return stream.state(finished).copy
    except StateError:
        return stream.state


def as_stored(state: State) -> State:
    """The state with its position as text.

    A position changes its shape, and `torch.distributed.checkpoint` loads only the nested keys
    that a new loader's state has too.
    """
    return {**state, "position": json.dumps(state["position"])}
