"""The operators that run a logic. They differ only in what they declare."""

from dataclasses import field
from math import inf
from typing import Any

from aiodata._checks import check_positive, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import Accumulating, frozen
from aiodata._core.runtime.context import Context
from aiodata._elements.digest import digest
from aiodata._operators.stages.stateful.opening import Opening
from aiodata._operators.stages.stateful.options import WithLogic


@frozen
class Stateful(WithLogic):
    kind = "stateful"

    async def run(self, ctx: Context, state: State) -> Chunks:
        async for chunk in ctx.own(Opening(self, ctx, state).chunks()):
            yield chunk


@frozen
class Scan(Stateful, Accumulating):
    kind = "scan"
    traits = Stateful.traits._replace(keeps_places=True)
    free = (*Stateful.free, "per_shard")

    initial: Any
    function: UserFunction
    ttl: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        Stateful.__post_init__(self)
        Accumulating.__post_init__(self)
        if self.ttl is not None:
            check_positive("ttl", self.ttl)

    def settings(self) -> dict[str, Any]:
        return {"initial": digest(self.initial)}

    def upgraded(self, state: State) -> State:
        if "value" not in state:
            return state
        keys = [[None, state["value"], None]]
        return {"input": state["input"], "keys": keys, "skip": state.get("skip", 0)}


def itself(element: Any) -> Any:
    return element


@frozen
class Unique(Stateful):
    kind = "unique"
    traits = Stateful.traits._replace(keeps_elements=True)

    within: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.within is not None:
            check_positive("within", self.within)
            self.amend_traits(repeatable=self.time is not None)

    def settings(self) -> dict[str, Any]:
        return {"key": None} if self.key and self.key.fn is itself else {}

    @property
    def saves_keys(self) -> bool:
        """With no key, its state would be as large as all the data."""
        return self.key is not None

    def upgraded(self, state: State) -> State:
        return {"input": state["start"], "skip": state["count"]} if "start" in state else state


@frozen
class ReduceByWindow(Stateful):
    kind = "reduce_by_window"
    gives_by_timer = True

    initial: Any
    window: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self.amend_traits(repeatable=self.idle is None)
        for stage in self.input.walk() if self.max_delay < inf else ():
            require(
                not stage.has_messages or getattr(stage, "deterministic", True),
                "a stage with deterministic=False lets events overtake each other, so its timing "
                "would decide which are late for reduce_by_window: leave deterministic=False out, "
                "and its calls still run in parallel",
            )

    def settings(self) -> dict[str, Any]:
        return {"initial": digest(self.initial), "window": f"{self.window!r}"}
