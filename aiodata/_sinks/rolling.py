"""Cutting a run into files, and publishing each with the state after it."""

import math
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from time import monotonic
from typing import Any, BinaryIO, NamedTuple, Protocol

from aiodata._core.plan.chunk import Chunk, LazyState, constant
from aiodata._core.resume.state import Inexact
from aiodata._elements.columns import Items
from aiodata._elements.size import row_nbytes
from aiodata._sinks.feed import Feed
from aiodata._sinks.journal import Journal
from aiodata.errors import StateError


class Encoder(Protocol):
    """Writes one file. `write` takes at least one element; `RecordEncoder` describes the rest."""

    size: int

    @property
    def schema(self) -> str | None: ...
    def write(self, items: Items, first: int, limit: float) -> int: ...
    def finish(self) -> None: ...


Encoding = Callable[[BinaryIO, str | None], AbstractContextManager[Encoder]]  # takes the schema


class Limits(NamedTuple):
    """A file is published when it reaches any of these."""

    rows: float = math.inf
    bytes: float = math.inf
    seconds: float = math.inf


class RollingWriter:
    def __init__(self, feed: Feed, journal: Journal, encoding: Encoding, limits: Limits) -> None:
        self._feed, self._run, self._journal = feed, feed.run, journal
        self._encoding, self._limits = encoding, limits
        self._file = ExitStack()
        self._encoder: Encoder | None = None
        self._rows = 0  # in the open file
        self._deadline = monotonic() + limits.seconds
        self._warned = False

    def write(self) -> list[str]:
        with self._journal.locked():
            self._check_start()
            self._journal.recover()
            if not self._journal.last.finished:
                with self._file:
                    self._write_all()
            elif self._run.one_pass_source() or any(
                n.traits.awaited for n in self._run.plan.walk()
            ):
                self._warn(f"{self._journal} has finished, so nothing was read: use another writer")
            return self._journal.paths()

    def _check_start(self) -> None:
        saved = self._journal.last.state
        if saved is not None and (self._run.opened_from != saved or self._run.runner is not None):
            raise StateError(
                f"{self._journal} has published rows, and this stream does not start where they "
                "end: open it with state=sink.state(), and take nothing from it before write"
            )

    def _write_all(self) -> None:
        feed = self._feed
        while not feed.ended:
            chunk = feed.take(self._deadline - monotonic())
            written = 0
            while written < chunk.size:
                written += self._add(chunk.slice(written, written + self._room(chunk)))
            if feed.ended or feed.flush or monotonic() >= self._deadline:
                self._publish(chunk.end, finished=feed.ended and feed.complete)

    def _room(self, chunk: Chunk) -> int:
        """How many elements to offer the encoder, which may convert them all and take only some."""
        rows, nbytes = self._limits.rows - self._rows, self._limits.bytes
        if nbytes < math.inf:
            rows = min(rows, 1 + nbytes // max(1, row_nbytes(chunk.items)))
        return int(min(rows, chunk.size))

    def _add(self, chunk: Chunk) -> int:
        """Write the first elements of the chunk, and count them."""
        last, limits = self._journal.last, self._limits
        if self._encoder is None:
            stream = self._file.enter_context(self._journal.stage())
            self._encoder = self._file.enter_context(self._encoding(stream, last.schema))
            self._deadline = monotonic() + limits.seconds
        count = self._encoder.write(chunk.items, last.rows + self._rows, limits.bytes)
        self._rows += count
        if self._rows >= limits.rows or self._encoder.size >= limits.bytes:
            self._publish(chunk.state_after(count))
        return count

    def _publish(self, after: LazyState, finished: bool = False) -> None:
        """With no open file, this saves the position alone: it may have passed dropped elements."""
        state, schema = self._save(after), self._journal.last.schema
        if self._encoder is not None:
            self._encoder.finish()
            schema = self._encoder.schema
            self._file.close()
        if self._rows or finished or self._has_moved(state):
            self._journal.publish(self._rows, state=state, schema=schema, finished=finished)
        self._feed.commit(after)
        self._encoder, self._rows = None, 0
        self._deadline = monotonic() + self._limits.seconds

    def _has_moved(self, state: dict[str, Any]) -> bool:
        return state["position"] is not None and state != self._journal.last.state

    def _save(self, after: LazyState) -> dict[str, Any]:
        # A queue or an iterator has no position, so a restart takes whatever it then gives.
        state = self._run.pack(constant(Inexact(None)) if self._run.one_pass_source() else after)
        if not state["exact"] and self._rows:
            self._warn(
                f"{self._journal} writes each row at least once, and not exactly once: after a "
                "kill, this pipeline cannot go on from the very row where a file ended. "
                "Usual causes are a source that cannot seek, and deterministic=False or flat_map "
                "after Kafka. docs/sinks.md lists the pipelines that are exactly once"
            )
        return state

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn_explicit(message, RuntimeWarning, *self._run.plan.built_at)
