"""Cutting a task's waits short, from any thread or a signal handler."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiodata._concurrency.signals import call_on

RECANCEL = 5.0  # seconds, for a task whose code swallowed its cancellation


class Interrupt:
    """A switch that goes on once."""

    def __init__(self) -> None:
        self.fired = False
        self.listeners: dict[Callable[[], object], asyncio.AbstractEventLoop] = {}

    def fire(self) -> None:
        if not self.fired:
            self.fired = True
            for listener, loop in self.listeners.copy().items():
                call_on(loop, self._tell, listener)

    def _tell(self, listener: Callable[[], object]) -> None:
        if listener in self.listeners:
            listener()

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener` on the running loop, if the switch goes on during the block."""
        self.listeners[listener] = asyncio.get_running_loop()
        try:
            yield
        finally:
            del self.listeners[listener]


class Watch:
    """For the running task to enter, any number of times, until it is closed.

    Once the switch is on, a block is cancelled or not begun. It then calls `stopped`, and raises
    `StopAsyncIteration`.
    """

    def __init__(self, interrupt: Interrupt, stopped: Callable[[], object] = lambda: None) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._interrupt, self._stopped, self._task = interrupt, stopped, task
        self._inside = False
        self._cancels = 0
        self._again: asyncio.TimerHandle | None = None
        interrupt.listeners[self._cancel] = task.get_loop()

    def __enter__(self) -> None:
        if self._interrupt.fired:
            self._stopped()
            raise StopAsyncIteration
        self._inside = True

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._inside = False
        if self._again is not None:
            self._again.cancel()
            others = min([self._task.uncancel() for _ in range(self._cancels)], default=0)
            self._cancels, self._again = 0, None
            if isinstance(error, asyncio.CancelledError) and not others:
                self._stopped()
                raise StopAsyncIteration from None

    async def aclose(self) -> None:
        self._interrupt.listeners.pop(self._cancel, None)

    def _cancel(self) -> None:
        if self._inside:
            self._cancels += self._task.cancel()
            self._again = self._task.get_loop().call_later(RECANCEL, self._cancel)
