"""The stored form of a state, and the checks that one is whole and belongs to a plan."""

import json
import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from aiodata._core.plan.chunk import State
from aiodata._core.plan.fingerprint import Entry, fingerprint
from aiodata._core.plan.node import Node, seeds_to_draw
from aiodata._core.resume import format_1
from aiodata._core.resume.changes import adapted, check_same
from aiodata._core.resume.csv_types import with_present_types
from aiodata._core.resume.exclusion import Exclusion
from aiodata._core.resume.mixes import Alignment
from aiodata._core.resume.state import Inexact, read_before_excluding, to_json
from aiodata.errors import StateError

FORMAT = 3

_CONTENT = {"epoch": int, "seeds": list, "plan": list, "exact": bool, "position": object}
_CHECKED = (*_CONTENT, "format", "began_in_format")
_WHOLE_FLOAT = re.compile(r"\.0(?=[,\]}])")  # which some stores of JSON turn into an integer


class Start(NamedTuple):
    """Where a run starts, or has got to."""

    epoch: int
    seeds: list[int]  # those of `seeds_to_draw`
    position: State = None
    began_in: int = FORMAT  # the epoch began in a state of this format, and ends as it would have
    excluded: Exclusion | None = None


def pack(start: Start, plan: list[Entry]) -> dict[str, Any]:
    position, exact = to_json(start.position)
    state = {
        "format": FORMAT,
        "epoch": start.epoch,
        "seeds": start.seeds,
        "plan": plan,
        "exact": exact,
        "position": position,
        **({"began_in_format": start.began_in} if start.began_in < FORMAT else {}),
        **({"excluded": start.excluded.records} if start.excluded else {}),
    }
    return sealed(state)


def sealed(state: dict[str, Any]) -> dict[str, Any]:
    """A copy that consists of JSON values, with its checksum."""
    try:
        state = json.loads(json.dumps(state))
    except (TypeError, ValueError) as error:
        raise StateError(f"a position of from_source must be a JSON value: {error}") from None
    return {**state, "checksum": _checksum(state)}


def unpack(state: Any, plan: Node, allow: Collection[str] = (), exclude: Any = ()) -> Start:
    """Raise `StateError` unless `pack` made this state, for this plan but for what is allowed."""
    state = checked(state)
    began_in, seeds = state.get("began_in_format", state["format"]), state["seeds"]
    earlier = state.get("excluded", []) if state["format"] > 2 else []
    excluded = Exclusion.of(plan, earlier, exclude)
    if excluded and began_in < 3:
        raise StateError(
            "this epoch began in a release whose states do not say what a restore reads again: "
            "exclude records when the next one begins"
        )
    if state["format"] == 1:
        present = format_1.fingerprint(plan)
        check_same(with_present_types(state["plan"], present), present)
        position = format_1.upgrade(state["position"])
    else:
        aligned = Alignment(plan, state, "sources" in allow)
        saved, seeds, stored, was = aligned.entries, aligned.seeds, state["position"], {}
        if excluded and len(excluded.records) > len(earlier):
            stored, was = read_before_excluding(stored, len(earlier)), {"excluded": len(earlier)}
        if state["format"] == 2:
            saved = with_present_types(saved, fingerprint(plan))
        position = adapted(saved, stored, plan, allow, began_in, aligned.changed, was)
    if [type(seed) for seed in seeds] != [int] * len(seeds_to_draw(plan)):
        raise StateError("the state is damaged: its seeds are not those of this pipeline")
    position = position if state["exact"] else Inexact(position)
    return Start(state["epoch"], seeds, position, began_in, excluded)


def checked(state: Any) -> dict[str, Any]:
    """The state, if it is whole. Its position may have been stored as JSON text."""
    if not isinstance(state, dict) or not isinstance(state.get("format"), int):
        hint = "; pass it through json.loads first" if isinstance(state, str | bytes) else ""
        raise StateError(f"this is not what stream.state() returns: {state!r:.80}{hint}")
    if state["format"] > FORMAT:
        raise StateError(
            f"the state has format {state['format']}, which is newer than this release's {FORMAT}"
        )
    for key, kind in _CONTENT.items():
        if key not in state or not isinstance(state[key], kind):
            raise StateError(f"the state is damaged: its {key!r} is missing or of a wrong type")
    if isinstance(state["position"], str):
        with suppress(ValueError):  # which the checksum reports
            state = {**state, "position": json.loads(state["position"])}
    if state["format"] != 1 and state.get("checksum") != _checksum(state):
        raise StateError("the state is damaged: it has been changed since it was saved")
    return dict(state)


def _checksum(state: dict[str, Any]) -> str:
    """Keys that the user has added do not count, and nor does the order of keys."""
    keys = (*_CHECKED, "excluded") if "excluded" in state and state["format"] > 2 else _CHECKED
    try:
        text = json.dumps({key: state.get(key) for key in keys}, sort_keys=True)
    except (TypeError, ValueError):
        return "not JSON"
    return f"{zlib.crc32(_WHOLE_FLOAT.sub('', text).encode()):08x}"
