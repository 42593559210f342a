"""A task or a thread that works for a stage: since when, and where it is now."""

import gc
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

_LONGEST_STACK = 20  # frames
_ENGINE = ("aiodata", "asyncio")
# Awaitables that have no attribute for what they wrap.
_WRAPPERS = ("anext_awaitable", "async_generator_asend", "coroutine_wrapper")


class Activity:
    """Its owner sets `since` to `perf_counter()` when a call starts, and to 0 when it ends.

    `coroutine` may be an async generator too. Without one, the work is that of the thread.
    """

    __slots__ = ("_coroutine", "since", "thread")

    def __init__(self, coroutine: Any = None, since: float = 0.0) -> None:
        self.since = since
        self.thread = threading.get_ident()
        # Weak, since a run must not keep its stream alive.
        self._coroutine = None if coroutine is None else weakref.ref(coroutine)

    def blocks_loop(self) -> bool:
        """Whether its coroutine is executing now, so that no other task of that loop can."""
        frame = next(self._awaiting(), None)
        return frame is not None and frame.f_back is not None

    def is_caller(self) -> bool:
        """Whether it is this very activity that asks."""
        here = self.thread == threading.get_ident()
        return here and (self._coroutine is None or self.blocks_loop())

    def stack(self) -> str:
        """As in a traceback. Frames of aiodata and asyncio are left out, unless that is all."""
        if self._coroutine is not None and not self.blocks_loop():
            frames = list(self._awaiting())
        else:
            top = sys._current_frames().get(self.thread)
            frames = [frame for frame, _ in traceback.walk_stack(top)][::-1] if top else []
        shown = [f for f in frames if f.f_globals.get("__name__", "").split(".")[0] not in _ENGINE]
        lines = [(frame, frame.f_lineno) for frame in (shown or frames)[-_LONGEST_STACK:]]
        return "".join(traceback.StackSummary.extract(iter(lines)).format())

    def _awaiting(self) -> Iterator[FrameType]:
        """The frames of the coroutine, and of all that it awaits in turn."""
        step: Any = self._coroutine and self._coroutine()
        while step is not None:
            while type(step).__name__ in _WRAPPERS:
                step = gc.get_referents(step)[0]
            if frame := getattr(step, "cr_frame", None) or getattr(step, "ag_frame", None):
                yield frame
            step = getattr(step, "cr_await", None) or getattr(step, "ag_await", None)
