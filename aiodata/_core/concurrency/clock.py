"""The time of day, by the clock of an event loop."""

import asyncio
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

_offsets: WeakKeyDictionary[asyncio.AbstractEventLoop, float] = WeakKeyDictionary()


def wall_clock() -> Callable[[], float]:
    """Gives seconds since 1970 on any thread. It keeps step with the running loop's timers."""
    loop = asyncio.get_running_loop()
    offset = _offsets.setdefault(loop, time.time() - loop.time())
    return lambda: offset + loop.time()
