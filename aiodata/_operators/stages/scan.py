"""`scan`: a map that carries a value from one element to the next."""

from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from aiodata._checks import require
from aiodata._core.calls.function import UserFunction, then
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Position, State, constant
from aiodata._core.plan.node import Accumulating, frozen, is_acknowledged
from aiodata._core.plan.traits import MAPS
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import Deferred, past_the_end
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.context import Context
from aiodata._elements.columns import fresh_copy
from aiodata._elements.digest import digest
from aiodata._elements.encoding import decode, encode
from aiodata._elements.snapshot import snapshot, snapshot_cost
from aiodata.errors import InvalidArgumentError, StateError

# How many entries of the value may be copied for each element, on average. More are allowed
# where a state that lags would not be exact.
_COPY_BUDGET = {True: 64, False: 1024}


@frozen
class Scan(Accumulating):
    """The function may change the value in place, so a state needs a copy of it.

    A large value is copied only now and then. The state has that `value`, the `input` from that
    moment, and how many results to `skip` from there.
    """

    kind = "scan"
    traits = MAPS
    free = ("per_shard",)

    initial: Any
    function: UserFunction

    def checked(self) -> "Scan":
        if is_acknowledged(self.walk()):
            self.warn(
                "a message is committed once its result is finished, so what only the state of "
                "scan holds is lost in a crash: save stream.state() before you commit, with "
                "auto_commit=False, or collect messages with batch(key=, max_wait=)"
            )
        return self

    async def run(self, ctx: Context, state: State) -> Chunks:
        value = self._restore(state["value"]) if state else fresh_copy(self.initial)
        position, skip = (state["input"], state.get("skip", 0)) if state else (None, 0)
        limit = ctx.exact_limit and ctx.exact_limit + skip
        source = ctx.open(self.input, position, limit, rereads=True)
        base = _Base(constant(source.start), _Copy(self, value), 0)
        copies: list[_Copy | None] = []  # after each call whose result is not yet passed on
        credit = 0

        def advance(result: Any) -> Any:
            nonlocal value, credit
            if not isinstance(result, tuple | list) or len(result) != 2:
                require(False, f"scan_func must return (state, element), not {result!r:.80}")
            value = result[0]
            credit += _COPY_BUDGET[source.replay.repeatable]
            if credit >= 0:
                copies.append(_Copy(self, value))
                credit = min(0, credit - snapshot_cost(value))
            else:
                copies.append(None)
            return result[1]

        step = UserFunction(lambda x: then(self.function.fn(value, x), advance), "scan_func", False)
        async for chunk, results in calls(ctx, source, step):
            if not chunk.size and (chunk.failure is not None or not base.since):
                base = _Base(chunk.end, _Copy(self, value) if chunk.failure else base.copy, 0)
            after = partial(_after, base, chunk.position, copies[: chunk.size])
            save = partial(_save, source.replay, after, chunk.position)
            base, copies = after(chunk.size), copies[chunk.size :]
            skip = source.replay.to_skip(skip) if chunk.length or not chunk.failure else 0
            if not skip or skip < chunk.size:
                whole = Chunk(results, save, chunk.failure, chunk.origins, chunk.barrier)
                yield whole.slice(skip, chunk.size)
            skip = max(0, skip - chunk.length)
        if skip and not source.drained:
            raise past_the_end(self)

    def _restore(self, saved: Any) -> Any:
        with suppress(InvalidArgumentError):
            encode(self.initial)  # which makes its classes known to `decode`
        return decode(saved)

    def settings(self) -> dict[str, Any]:
        return {"initial": digest(self.initial)}


class _Copy:
    def __init__(self, node: Scan, value: Any) -> None:
        self._node, self._value = node, snapshot(value)

    @cached_property
    def encoded(self) -> Any:
        try:
            return encode(self._value)
        except InvalidArgumentError as error:
            raise StateError(f"{self._node.label()} cannot save its state: {error}") from None


class _Base(NamedTuple):
    """The latest copy, the state of the input then, and how many results have come since."""

    input: LazyState
    copy: _Copy
    since: int


def _after(base: _Base, position: Position, copies: list[_Copy | None], k: int) -> _Base:
    for count in range(k, 0, -1):
        if copy := copies[count - 1]:
            return _Base(partial(position, count), copy, k - count)
    return base._replace(since=base.since + k)


def _save(replay: Replay, after: Position, position: Position, k: int) -> State:
    def make() -> State:
        base = after(k)
        state = {"input": base.input(), "value": base.copy.encoded}
        if not base.since:
            return state
        again = replay.again(state["input"], position(k))
        return replay.choose({**state, "input": again, "skip": base.since}, state)

    return Deferred(make, position(k))
