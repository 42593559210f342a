"""The engine's own parts of a state, and the only code that walks a whole one.

A stage's state is made of JSON values of its choosing, with its inputs' states somewhere in it.
What the engine needs to find there has a class of its own, so no stage's data can be taken for it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from aiodata._core.plan.chunk import LazyState, Origin, State
from aiodata._core.plan.node import Node
from aiodata.errors import StateError

_SOURCE = "$source"  # in JSON. A stage's own key that starts with "$" gets a second one.
_OUTDATED = "$outdated"
_LEAVES = (int, str, float, bool, type(None))


@dataclass(frozen=True, slots=True)
class SourcePosition:
    """The state of a source that others need to find, as commits do."""

    source: int | str | None  # which one
    count: int  # of the elements that it has given
    value: Any = None  # its own position


@dataclass(frozen=True, slots=True)
class Inexact:
    """A restore from `state` may repeat elements. The stage gets `state` alone back."""

    state: State


@dataclass(frozen=True, slots=True)
class Outdated:
    """`state` was saved when stages of these `kinds` had other arguments, as `allow` permits.

    What is read again through them may differ, so a restore must skip none of it.
    """

    state: State
    kinds: list[str]


@dataclass(frozen=True, slots=True)
class Deferred:
    """A state that is costly to make, or that lags. Commits go by `input`, and never make it.

    The messages in `held` are unfinished, even where `input` is past them.
    """

    make: LazyState
    input: State
    held: Sequence[Origin] = ()


@dataclass(frozen=True, slots=True)
class Carried:
    """An input's `state`, and the `rows` before it that a stage still holds at a barrier.

    The checkpoint saves them, and after a restore the stage gets them first from that input.
    """

    state: State
    rows: Sequence[Any]


def carrying(after: LazyState, rows: Sequence[Any]) -> LazyState:
    return lambda: Carried(after(), rows)


def sources_in(state: State, held: list[Origin] | None = None) -> Iterator[SourcePosition]:
    """The sources' positions. What stages still hold of those sources is added to `held`."""
    match state:
        case SourcePosition():
            yield state
        case Inexact(part) | Outdated(part) | Carried(part):
            yield from sources_in(part, held)
        case Deferred(_, part, origins):
            if held is not None:
                held += origins
            yield from sources_in(part, held)
        case dict() | list():
            for part in state.values() if isinstance(state, dict) else state:
                if type(part) not in _LEAVES:
                    yield from sources_in(part, held)


def messages_in(origins: list[Origin]) -> Iterator[tuple[int, int, Any]]:
    """Each message of these origins. A list that many elements share is opened only once."""
    pending, seen = [origins], set()
    while pending:
        for origin in pending.pop():
            if isinstance(origin, tuple):
                yield origin
            elif id(origin) not in seen:
                seen.add(id(origin))
                pending.append(origin)


def to_json(state: State) -> tuple[Any, bool]:
    """The state as JSON values, and whether it is exact."""
    exact = True

    def convert(part: State) -> Any:
        nonlocal exact
        if type(part) in _LEAVES:
            return part
        match part:
            case dict():
                return {_escaped(key): convert(value) for key, value in part.items()}
            case list() | tuple():
                return list(map(convert, part))
            case SourcePosition():
                return {_SOURCE: [part.source, part.count, convert(part.value)]}
            case Deferred():
                return convert(part.make())
            case Outdated():
                exact = False
                return {_OUTDATED: [convert(part.state), part.kinds]}
            case Inexact():
                exact = False
                return convert(part.state)
        return part

    return convert(state), exact


def from_json(data: Any) -> State:
    if isinstance(data, list):
        return list(map(from_json, data))
    if not isinstance(data, dict):
        return data
    if _SOURCE in data:
        return SourcePosition(*from_json(data[_SOURCE]))
    if _OUTDATED in data:
        return Outdated(*from_json(data[_OUTDATED]))
    return {_unescaped(key): from_json(value) for key, value in data.items()}


def is_exact(state: State) -> bool:
    return to_json(state)[1]


def unmarked(state: State) -> State:
    """The state within an `Inexact`, or any other as it is."""
    return state.state if isinstance(state, Inexact) else state


def past_the_end(node: Node) -> StateError:
    return StateError(
        f"the state points past the end of the data of {node.label()}, which must have changed "
        "since the state was saved"
    )


def _escaped(key: Any) -> Any:
    return "$" + key if type(key) is str and key[:1] == "$" else key


def _unescaped(key: Any) -> Any:
    return key.removeprefix("$") if type(key) is str else key
