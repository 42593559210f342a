"""`scan`: a map that carries a value from one element to the next."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np

from aiodata._calls.function import UserFunction, then
from aiodata._checks import require
from aiodata._elements.columns import IMMUTABLE, are_immutable, fresh_copy
from aiodata._elements.encoding import decode, encode
from aiodata._elements.nest import children, rebuild
from aiodata._plan.chunk import Chunks, State
from aiodata._plan.node import OneToOne, frozen
from aiodata._runtime.calls import calls
from aiodata._runtime.context import Context
from aiodata.errors import InvalidArgumentError, StateError


@frozen
class Scan(OneToOne):
    kind = "scan"
    passes_demand = True

    initial: Any
    function: UserFunction

    async def run(self, ctx: Context, state: State) -> Chunks:
        value = self._restore(state["value"]) if state else fresh_copy(self.initial)
        values = [_snapshot(value)]

        def advance(result: Any) -> Any:
            nonlocal value
            if not isinstance(result, tuple | list) or len(result) != 2:
                require(False, f"scan_func must return (state, element), not {result!r:.80}")
            value = result[0]
            values.append(_snapshot(value))
            return result[1]

        step = UserFunction(lambda x: then(self.function.fn(value, x), advance), "scan_func", False)
        source = ctx.open(self.input, state and state["input"], ctx.exact_limit)
        async for chunk, results in calls(ctx, source, step):
            yield chunk.replace(results).restate(self._save, values)
            values = values[-1:]

    def _save(self, values: list[Any], state: State, k: int) -> State:
        try:
            return {"input": state, "value": encode(values[k])}
        except InvalidArgumentError as error:
            raise StateError(f"{self.label()} cannot save its state: {error}") from None

    def _restore(self, saved: Any) -> Any:
        with suppress(InvalidArgumentError):
            encode(self.initial)  # which makes its classes known to `decode`
        return decode(saved)

    def spec(self) -> Any:
        return None


def _snapshot(value: Any) -> Any:
    """A copy that later changes of `value` do not reach. What cannot be saved is not copied."""
    if isinstance(value, IMMUTABLE):
        return value
    if isinstance(value, list):
        return value.copy() if are_immutable(value) else list(map(_snapshot, value))
    if isinstance(value, np.ndarray | set):
        return copy.copy(value)
    parts = children(value)
    return value if parts is None else rebuild(value, map(_snapshot, parts.values()))
