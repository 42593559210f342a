"""The kinds of window, and the result for one."""

import math
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from aiodata.checks import check_positive, require

V = TypeVar("V")


class Window(NamedTuple, Generic[V]):
    """One key's result for a span of time, from `Dataset.reduce_by_window`.

    Attributes:
        key: What `key` gave, or `None` with no `key`.
        start: The first moment in it: seconds, or a `datetime` in UTC if `time` gave dates.
        end: The first moment after it.
        value: What the function made of its events.

    Examples:
        >>> ad.Window("ada", 60, 120, 3).value
        3
    """

    key: Any
    start: Any
    end: Any
    value: V


@dataclass(frozen=True)
class Tumbling:
    """Windows that follow each other with no overlap, counted from the start of 1970 in UTC.

    Attributes:
        size: The seconds in each.

    Examples:
        >>> ad.Tumbling(60)
        Tumbling(size=60)
    """

    size: float

    def __post_init__(self) -> None:
        _check_seconds(self, "size")


@dataclass(frozen=True)
class Sliding:
    """Windows that overlap, so that an event is in several. They are counted as `Tumbling` ones.

    Attributes:
        size: The seconds in each.
        step: The seconds from the start of one to the start of the next.

    Examples:
        >>> ad.Sliding(3600, 60)
        Sliding(size=3600, step=60)
    """

    size: float
    step: float

    def __post_init__(self) -> None:
        _check_seconds(self, "size")
        _check_seconds(self, "step")
        require(self.step <= self.size, "a step above the size would leave events in no window")
        require(
            self.size / self.step <= _MOST_OVERLAP,
            f"each event would be in over {_MOST_OVERLAP} windows: use a longer step",
        )


@dataclass(frozen=True)
class Sessions:
    """A window for each burst of a key's events. It ends `gap` seconds after the last of them.

    Attributes:
        gap: The seconds with no event that end a session.

    Examples:
        >>> ad.Sessions(1800)
        Sessions(gap=1800)
    """

    gap: float

    def __post_init__(self) -> None:
        _check_seconds(self, "gap")


_MOST_OVERLAP = 100_000


def _check_seconds(window: object, name: str) -> None:
    """It becomes an int if it is whole, so that times in whole seconds give such bounds."""
    check_positive(f"{name}, in seconds,", seconds := getattr(window, name))
    require(math.isfinite(seconds), f"{name} must be finite")
    object.__setattr__(window, name, float(seconds) if seconds % 1 else int(seconds))
