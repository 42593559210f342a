"""The memory limit of a run, and how its stages share it."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from aiodata._core.concurrency.machine import usable_memory
from aiodata._core.monitor.meter import Meter

_LARGEST_DEFAULT = 2 << 30
_ASSUMED_BYTES = 4 << 20
_LARGEST_CHUNK = 1 << 20
_SMALLEST_BLOCK = 16 << 10
_BLOCKS_HELD = 4  # by an open file: as raw bytes, decoded, read ahead and in use


class MemoryBudget:
    """Equal shares for the stages that read ahead, and one more for elements between stages.

    A stage may be open many times at once, as in the datasets of an `interleave`. Those openings
    have one meter, and divide one share.
    """

    def __init__(self, requested: int | None) -> None:
        self.requested = requested
        self.limit = requested or min(_LARGEST_DEFAULT, usable_memory() // 4)
        # A limit that the user chose is not put at risk: one result fills it, until one is seen.
        self.assumed_bytes = requested or _ASSUMED_BYTES
        self.last_bytes: dict[Meter, int] = {}  # of each stage's results, for its next opening
        self._openings: Counter[Meter] = Counter()
        self.producers = 0  # open stages that call a function, each of which holds a chunk
        self._block_bytes = 0
        self._lock = threading.Lock()  # files are opened on threads

    def join(self, stage: Meter) -> None:
        self._openings[stage] += 1

    def leave(self, stage: Meter) -> None:
        self._openings[stage] -= 1

    def share(self, stage: Meter | None = None) -> int:
        """The bytes that one opening of a stage may hold."""
        openings = self._openings[stage] if stage else 1
        return self.limit // (len(self._openings) + 1) // (openings or 1)

    def chunk_bytes(self) -> int:
        return min(_LARGEST_CHUNK, self.share() // (2 * self.producers or 1))

    @contextmanager
    def block(self, wanted: int, copies: int = 1) -> Iterator[int]:
        """The block size for a file while it is open: a part of what other files have left.

        It leaves as much for each of the reader's other `copies`.
        """
        wanted = min(wanted, max(_SMALLEST_BLOCK, self.share() // (_BLOCKS_HELD * copies)))
        with self._lock:
            left = self.share() // _BLOCKS_HELD - self._block_bytes
            # A block of several MiB only saves time, and may be far larger once it is decoded.
            size = min(wanted, max(_SMALLEST_BLOCK, min(left // 8, _LARGEST_CHUNK), left // 32))
            self._block_bytes += size
        try:
            yield size
        finally:
            with self._lock:
                self._block_bytes -= size
