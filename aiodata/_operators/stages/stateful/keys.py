"""Key groups: the logics that are stored together, with their timers and watermarks."""

import json
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from heapq import heappop, heappush
from math import inf
from typing import Any

import numpy as np

from aiodata._core.protocols.logic import Logic
from aiodata._elements.encoding import decode, encode
from aiodata._elements.identity import identity
from aiodata._elements.size import nbytes
from aiodata._elements.snapshot import snapshot
from aiodata.errors import InvalidArgumentError

_BYTES_PER_KEY = 250  # of a small object, and its entries in the tables here

as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class KeyGroup:
    """All keys of a stage or, in a consumer group, those of one partition.

    A *label* is a key as the user's function gave it. The tables go by its `identity`.
    """

    def __init__(self, part: str) -> None:
        self.part = part  # of a checkpoint
        self.logics: dict[Hashable, Logic[Any, Any]] = {}
        self.labels: dict[Hashable, Any] = {}  # those that are not their own identity
        self.routes: dict[Hashable, Any] = {}  # the key of the message that each key came under
        self.changed: set[Hashable] = set()  # since they were last saved
        self.last_used: Hashable = None
        self.ended = False  # `on_end` has been called, and no element has come since

        self.largest: dict[str, float] = {}  # the time, by partition
        self.feeding: set[str] = set()  # the partitions that the watermark waits for
        self.least = -inf  # of their largest times
        self.watermark = -inf  # up to which timers are called

        self.next_timer = inf  # no timer is earlier
        self._times: list[float] = []  # a heap
        self._waiting: dict[float, list[Hashable]] = {}  # a key stays when its timer moves on
        self._due: deque[Hashable] = deque()  # those of `next_timer`, in order

        self._sizes: dict[Hashable, int] = {}  # of a sample of the keys
        self._sampled_bytes, self._usual_bytes = 0, 0.0

    def add(self, key: Hashable, label: Any, logic: Logic[Any, Any]) -> None:
        self.logics[key] = logic
        if label is not key:
            self.labels[key] = snapshot(label)  # it may be a part of an element

    def forget(self, key: Hashable) -> None:
        for table in (self.logics, self.labels, self.routes):
            table.pop(key, None)
        self._sampled_bytes -= self._sizes.pop(key, 0)

    # Timers

    def schedule(self, key: Hashable, time: float) -> None:
        if time not in self._waiting:
            self._waiting[time] = []
            heappush(self._times, time)
        self._waiting[time].append(key)
        self.next_timer = min(self.next_timer, time)

    def pop_due(self, up_to: float) -> tuple[Hashable, Logic[Any, Any]] | None:
        """The key with the earliest timer. Ties come in the same order in every run."""
        while self._due or (self._times and self._times[0] <= up_to):
            if not self._due:
                self.next_timer = heappop(self._times)
                self._due += self.in_order(set(self._waiting.pop(self.next_timer)))
            logic = self.logics.get(key := self._due.popleft())
            if logic is not None and logic.timer is not None:
                if logic.timer <= self.next_timer:
                    return key, logic
                self.schedule(key, logic.timer)
        self.next_timer = self._times[0] if self._times else inf
        return None

    def in_order(self, keys: Collection[Any]) -> Iterable[Hashable]:
        if len(keys) < 2:
            return keys
        if set(map(type, keys)) in ({str}, {int}, {bytes}):
            return sorted(keys)
        with suppress(InvalidArgumentError):  # keys that cannot be stored are never restored
            return sorted(keys, key=lambda key: as_json(encode(self.labels.get(key, key))))
        return keys

    # Watermarks

    def move_watermark(self, max_delay: float) -> None:
        self.least = min([self.largest.get(name, -inf) for name in self.feeding], default=-inf)
        self.watermark = max(self.watermark, self.least - max_delay)

    # Saving and restoring

    def progress(self) -> Any:
        """All that is saved besides the keys, as JSON."""
        saved: dict[str, Any] = {"ended": True} if self.ended else {}
        if self.largest:
            watermark = None if self.watermark == -inf else self.watermark
            saved |= {"largest": self.largest.copy(), "watermark": watermark}
        return saved

    def restore_progress(self, saved: Any) -> None:
        self.ended, self.largest = "ended" in saved, dict(saved.get("largest", {}))
        if saved.get("watermark") is not None:
            self.watermark = saved["watermark"]

    def restore(self, make_logic: Callable[[Any], Logic[Any, Any]], saved: Any) -> Hashable:
        """Add a key from `[label, snapshot, timer]`, in JSON."""
        label, state, timer = saved
        logic = make_logic(label := decode(label))
        if not self.logics:
            with suppress(Exception):
                encode(logic.snapshot())  # which makes classes that have no name known to `decode`
        logic.restore(decode(state))
        logic.timer = timer
        key: Hashable = identity(label)
        if key in self.logics:  # a NaN that was stored as a key of its own, beside `None`
            key = object()
        self.add(key, label, logic)
        if timer is not None:
            self.schedule(key, timer)
        return key

    # Size

    def measure(self, key: Hashable) -> None:
        """Add a key to the sample. Busy keys, which are those that grow, are the likeliest."""
        if (logic := self.logics.get(key)) is not None:
            size = nbytes(self.labels.get(key, key)) + nbytes(logic.snapshot())
            if key not in self._sizes:
                self._usual_bytes += (size - self._usual_bytes) / min(1 + len(self._sizes), 32)
            self._sampled_bytes += size - self._sizes.get(key, 0)
            self._sizes[key] = size

    @property
    def nbytes(self) -> int:
        others = int((len(self.logics) - len(self._sizes)) * self._usual_bytes)
        return self._sampled_bytes + others + len(self.logics) * _BYTES_PER_KEY


def plain_label(label: Any) -> Any:
    """A key from a column is a numpy scalar. It is the same key as from a message."""
    return label.item() if isinstance(label, np.number | np.character | np.bool_) else label
