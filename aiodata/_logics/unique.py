"""`unique`: dropping the elements whose keys have been seen."""

from collections.abc import Callable, Hashable
from typing import Any

from aiodata.abc import Logic


class FirstOfKey(Logic[Any, Any]):
    """Its timer is when the key stops counting as seen."""

    def __init__(self, within: float | None, _: Any) -> None:
        self._within, self._seen = within, False

    def on_element(self, element: Any, time: float, watermark: float) -> tuple[Any] | None:
        seen, self._seen = self._seen, True
        if self._within is not None:
            # The timer waits for all partitions, so only the watermark is the same in each replay.
            now = max(time, watermark)
            seen = seen and (self.timer is None or now < self.timer)
            self.timer = max(self.timer or now, now + self._within)
        return None if seen else (element,)

    def on_timer(self, time: float) -> None:
        self.done = self._within is not None

    def snapshot(self) -> bool:
        return self._seen

    def restore(self, snapshot: bool) -> None:
        self._seen = snapshot


class Distinct(Logic[Any, Any]):
    """All keys in one set, which is smaller and quicker where no checkpoint needs them apart."""

    def __init__(self, key: Callable[[Any], Hashable], _: None) -> None:
        self._key, self._seen = key, set[Hashable]()

    def on_element(self, element: Any, time: float, watermark: float) -> tuple[Any] | None:
        key = element if type(element) is int or type(element) is str else self._key(element)
        if key in self._seen:
            return None
        self._seen.add(key)
        return (element,)

    def snapshot(self) -> set[Hashable]:
        return self._seen

    def restore(self, snapshot: set[Hashable]) -> None:
        self._seen = snapshot
