"""An event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import functools
import selectors
import sys

import pytest


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            return super().select()
        ready = super().select(0)
        if not ready:
            self.now += timeout
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def block(self, seconds):
        """`time.sleep`, on this clock."""
        self._clock.now += seconds


def on_virtual_clock(test):
    """Run an async test on a `VirtualLoop`. Time does not wait for threads there."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def on_virtual_stopwatch(test):
    """`on_virtual_clock`, which the library times its work by too. So no real pause counts."""

    @functools.wraps(test)
    async def run(*args, **kwargs):
        loop = asyncio.get_running_loop()
        with pytest.MonkeyPatch.context() as patch:
            for name, module in list(sys.modules.items()):
                if name.startswith("aiodata.") and hasattr(module, "perf_counter"):
                    patch.setattr(module, "perf_counter", lambda: 1000 + loop.time())
            await test(*args, **kwargs)

    return on_virtual_clock(run)
