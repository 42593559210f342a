"""What a stage that keeps state provides: the work and the state of one key."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable
from typing import Any, Final, Generic, TypeAlias, TypeVar

T_contra = TypeVar("T_contra", contravariant=True)
U_co = TypeVar("U_co", covariant=True)

Outputs: TypeAlias = Iterable[U_co] | Awaitable[Iterable[U_co] | None] | None


class _Late(tuple[Any, ...]):
    def __repr__(self) -> str:
        return "LATE"


LATE: Final[Iterable[Any]] = _Late()  # no outputs, and the element goes to `on_late`


class Logic(ABC, Generic[T_contra, U_co]):
    """The state of one key of `Dataset.stateful`, which saves it, restores it and calls its timer.

    Each `on_` method may be async, and returns a list of outputs, or `None`. Calls for one key
    never overlap. Times are seconds since 1970: those of the stage's `time`, or else the clock's.

    Attributes:
        timer: Set it to have `on_timer` called once the watermark has reached that time.
        done: Set it to have the key forgotten. Its next element gets a new logic.

    Examples:
        >>> class Pairs(ad.abc.Logic):
        ...     def __init__(self, key):
        ...         self.held = []
        ...
        ...     def on_element(self, element, time, watermark):
        ...         self.held.append(element)
        ...         self.done = len(self.held) == 2
        ...         return [tuple(self.held)] if self.done else []
        ...
        ...     def snapshot(self):
        ...         return self.held
        ...
        ...     def restore(self, snapshot):
        ...         self.held = snapshot
        >>> list(Dataset.range(5).stateful(Pairs, key=lambda n: n % 2))
        [(0, 2), (1, 3)]
    """

    timer: float | None = None
    done: bool = False

    @abstractmethod
    def on_element(self, element: T_contra, time: float, watermark: float) -> Outputs[U_co]:
        """Take an element of this key. Return `LATE` to have it passed to `on_late`.

        Args:
            element: As the previous stage gave it.
            time: The element's.
            watermark: That of the element's own partition, which is the same on every replay.
                Timers wait for all partitions, and so one that it has passed may be yet to come.
        """

    def on_timer(self, time: float) -> Outputs[U_co]:
        """Act on the timer, which has been cleared. It may be set again, to a later time.

        Args:
            time: What the timer was set to.
        """
        return None

    def on_end(self) -> Outputs[U_co]:
        """Act on the end of the data, which calls no timer. A drain is not an end.

        Keys come in the order of their timers. One that moves its timer on is called again.
        """
        return None

    @abstractmethod
    def snapshot(self) -> Any:
        """The state, as numbers, text, bytes, dates, arrays and nests. The stage copies it."""

    @abstractmethod
    def restore(self, snapshot: Any) -> None:
        """Go on from a saved state. The logic is new, and the stage restores its timer.

        Args:
            snapshot: What `snapshot` gave.
        """
