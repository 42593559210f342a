"""The arguments that every stage with a logic has."""

from collections.abc import Callable
from dataclasses import field
from numbers import Real
from typing import Any, ClassVar

from aiodata._checks import check_integer, check_positive, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.chunk import State
from aiodata._core.plan.node import Stage, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.protocols.logic import Logic

DAY = 86_400


@frozen
class WithLogic(Stage):
    traits = Traits(repeatable=True, passes_demand=True, passes_barriers=True, keeps_keys=True)
    free: ClassVar[tuple[str, ...]] = ("make_logic", "on_late", "num_parallel_calls")
    gives_by_timer: ClassVar[bool] = False  # no output is for the element in hand

    make_logic: Callable[[Any], Logic[Any, Any]]
    key: UserFunction | None = field(default=None, kw_only=True)
    time: UserFunction | None = field(default=None, kw_only=True)
    on_late: UserFunction | None = field(default=None, kw_only=True)
    partition: UserFunction | None = field(default=None, kw_only=True)
    max_delay: float = field(default=0, kw_only=True)
    max_ahead: float = field(default=DAY, kw_only=True)
    idle: float | None = field(default=None, kw_only=True)
    num_parallel_calls: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        is_delay = isinstance(self.max_delay, Real) and self.max_delay >= 0
        require(is_delay, f"max_delay must be seconds, from zero up, not {self.max_delay!r}")
        check_positive("max_ahead", self.max_ahead)
        require(
            self.time or not (self.max_delay or self.idle or self.partition),
            "max_delay, idle and partition need time",
        )
        for function in filter(None, (self.time, self.partition)):
            require(not function.is_async, "time and partition cannot be async: use a map before")
        if self.idle is not None:
            check_positive("idle", self.idle)
        if self.num_parallel_calls is not None:
            check_integer("num_parallel_calls", self.num_parallel_calls, 1)
            require(self.key, "num_parallel_calls needs key, since one key's calls run in order")
            require(not self.time, "num_parallel_calls cannot go with time: use a map before")

    @property
    def saves_keys(self) -> bool:
        """If not, a restore reads all of the input again, to learn the state."""
        return True

    @property
    def is_one_for_one(self) -> bool:
        """Whether each output comes from the element in hand, and from no other."""
        return self.traits.keeps_places or self.traits.keeps_elements

    def upgraded(self, state: State) -> State:
        """A state of format 1 or 2 in today's shape."""
        return state
