"""`scan`: a map that carries a value from one element to the next."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiodata.abc import Logic
from aiodata.checks import awaits, require


class Scanning(Logic[Any, Any]):
    def __init__(
        self, initial: Callable[[], Any], fn: Callable[[Any, Any], Any], ttl: float | None, _: Any
    ) -> None:
        self._initial, self._fn, self._ttl = initial, fn, ttl
        self._value = initial()

    def on_element(self, element: Any, time: float, watermark: float) -> Any:
        if self._ttl is not None:
            if self.timer is not None and self.timer <= time:  # timers wait for a chunk's end
                self._value = self._initial()
            self.timer = time + self._ttl
        result = self._fn(self._value, element)
        if type(result) is tuple and len(result) == 2:
            self._value = result[0]
            return result[1:]
        return self._later(result) if awaits(type(result)) else self._keep(result)

    def on_timer(self, time: float) -> None:
        self.done = self._ttl is not None  # a run with no ttl may have restored the timer

    def snapshot(self) -> Any:
        return self._value

    def restore(self, snapshot: Any) -> None:
        self._value = snapshot

    async def _later(self, pending: Awaitable[Any]) -> tuple[Any]:
        return self._keep(await pending)

    def _keep(self, result: Any) -> tuple[Any]:
        if not isinstance(result, tuple | list) or len(result) != 2:
            require(False, f"scan_func must return (state, element), not {result!r:.80}")
        self._value = result[0]
        return (result[1],)
