"""The engine's own parts of a state, and the only code that walks a whole one.

A stage's state is made of JSON values of its choosing, with its inputs' states somewhere in it.
What the engine needs to find there has a class of its own, so no stage's data can be taken for it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aiodata._core.plan.chunk import LazyState, Origin, SomeOf, State, constant
from aiodata._core.plan.node import Node
from aiodata.errors import StateError

_SOURCE = "$source"  # in JSON. A stage's own key that starts with "$" gets a second one.
_OUTDATED = "$outdated"
_TALLY = "$tally"
_REREAD = "$reread"
_LEAVES = (int, str, float, bool, type(None))

Stretch = dict[str, Any]  # see `_core/resume/trail.py`


@dataclass(frozen=True, slots=True)
class SourcePosition:
    """The state of a source that others need to find, as commits do."""

    source: int | str | None  # which one
    count: int  # of the elements that it has given
    value: Any = None  # its own position
    run: str | None = None  # of `from_source`: the run that counted. Formats 1 and 2 had none.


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


@dataclass(frozen=True, slots=True)
class Kept:
    """A stage's `state`, and the `changes` by which a checkpoint keeps it, by part and key."""

    state: State
    changes: Callable[[], Mapping[str, Mapping[str, str | None]]]


def carrying(after: LazyState, rows: Sequence[Any]) -> LazyState:
    return lambda: Carried(after(), rows)


@dataclass(frozen=True, slots=True)
class Tally:
    """The `state` of a stage whose output a restore may read again. The stage gets that alone."""

    state: State
    name: str  # among the inputs of the next stage
    count: int  # of the elements that it has given
    closed: int = 0  # no later inner dataset or lap than this many has ended
    verdicts: int = 0  # a checksum of a filter's, up to its last element, or of ended inputs' sums
    dropped: int = 0  # how many elements a filter has dropped since its last
    verdict_sum: int = 0  # of its `verdicts` and those upstream
    moment: Any = None  # what the run that made it knows besides. It is not stored.


@dataclass(frozen=True, slots=True)
class Reread:
    """An input's `state`, and the `stretch` after it that its consumer has read already."""

    state: State
    stretch: Callable[[], Stretch]
    reached: State = None  # the input's state after the stretch. It is not stored.


def nearest_tallies(state: State) -> Iterator[Tally]:
    """Those of a stage's inputs, each as far as the stage has read."""
    match state:
        case Tally():
            yield state
        case Reread(base, stretch, None):
            first = next(nearest_tallies(base), Tally(None, "0", 0))
            saved = stretch()["stages"][""]
            yield Tally(None, first.name, saved["count"], verdict_sum=saved.get("verdict_sum", 0))
        case Reread(_, _, part) | Inexact(part) | Outdated(part) | Deferred(_, part):
            yield from nearest_tallies(part)
        case dict() | list():
            for part in state.values() if isinstance(state, dict) else state:
                if type(part) not in _LEAVES:
                    yield from nearest_tallies(part)


def outdated(state: State, kinds: list[str]) -> Outdated:
    """Each stretch in it gets the `kinds` too, since parts of it may go on into later states."""

    def marked(data: Any) -> Any:
        if isinstance(data, list):
            return list(map(marked, data))
        if not isinstance(data, dict):
            return data
        if _REREAD not in data:
            return {key: marked(value) for key, value in data.items()}
        base, stretch = data[_REREAD]
        return {_REREAD: [marked(base), {**stretch, "changed": sorted({*kinds, *_kinds(stretch)})}]}

    return Outdated(from_json(marked(to_json(state)[0])), kinds)


def without_changes(state: State) -> tuple[State, list[str]]:
    """The state for a stage, and the kinds of stage that have changed since it was saved."""
    kinds: list[str] = []
    while type(state) is Outdated:
        state, kinds = state.state, kinds + state.kinds
    return state, kinds + (_kinds(state.stretch()) if type(state) is Reread else [])


def _kinds(stretch: Stretch) -> list[str]:
    return list(stretch.get("changed", ()))


def reread_as_json(state: Any, stretch: Stretch | None) -> Any:
    """`Reread` for a state that is JSON values. Any stretch that it had is taken off."""
    state = state[_REREAD][0] if isinstance(state, dict) and _REREAD in state else state
    return {_REREAD: [state, stretch]} if stretch else state


def read_before_excluding(state: Any, count: int) -> Any:
    """Note in a state of JSON values that its stretches were read with `count` records excluded."""
    if isinstance(state, list):
        return [read_before_excluding(part, count) for part in state]
    if not isinstance(state, dict):
        return state
    if _REREAD in state:
        base, stretch = state[_REREAD]
        return {_REREAD: [read_before_excluding(base, count), {"excluded": count, **stretch}]}
    return {key: read_before_excluding(part, count) for key, part in state.items()}


def sources_in(state: State, held: list[Origin] | None = None) -> Iterator[SourcePosition]:
    """The sources' positions. What stages still hold of those sources is added to `held`."""
    match state:
        case SourcePosition():
            yield state
        case (
            Inexact(part) | Outdated(part) | Carried(part) | Kept(part) | Tally(part) | Reread(part)
        ):
            yield from sources_in(part, held)
        case Deferred(_, part, origins):
            if held is not None:
                held += origins
            yield from sources_in(part, held)
        case dict() | list():
            for part in state.values() if isinstance(state, dict) else state:
                if type(part) not in _LEAVES:
                    yield from sources_in(part, held)


def messages_in(origins: list[Origin], certain: bool = False) -> Iterator[tuple[int, int, Any]]:
    """Each message of these origins, or only the `certain` ones, which no `SomeOf` hides.

    A list that many elements share is opened only once.
    """
    pending: list[Sequence[Origin]] = [origins]
    seen = set()
    while pending:
        for origin in pending.pop():
            if isinstance(origin, tuple):
                yield origin
            elif id(origin) not in seen and not (certain and type(origin) is SomeOf):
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
                run = [] if part.run is None else [part.run]
                return {_SOURCE: [part.source, part.count, convert(part.value), *run]}
            case Carried() | Kept():
                return convert(part.state)
            case Deferred():
                return convert(part.make())
            case Tally():
                rest = [part.closed, part.verdicts, part.dropped, part.verdict_sum]
                rest = rest if any(rest) else []
                return {_TALLY: [convert(part.state), part.name, part.count, *rest]}
            case Reread():
                stretch = part.stretch()
                exact = exact and not _kinds(stretch)
                return {_REREAD: [convert(part.state), stretch]}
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
    if _TALLY in data:
        return Tally(*from_json(data[_TALLY]))
    if _REREAD in data:
        return Reread(from_json(data[_REREAD][0]), constant(data[_REREAD][1]))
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
