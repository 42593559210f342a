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
from aiodata._core.resume.state import Inexact, to_json
from aiodata.errors import StateError

FORMAT = 3

_CONTENT = {"epoch": int, "seeds": list, "plan": list, "exact": bool, "position": object}
_CHECKED = (*_CONTENT, "format", "began_in_format")
_WHOLE_FLOAT = re.compile(r"\.0(?=[,\]}])")  # which some stores of JSON turn into an integer


class Checkpoint(NamedTuple):
    """Where a run starts, or has got to."""

    epoch: int
    seeds: list[int]  # those of `seeds_to_draw`
    position: State = None
    began_in: int = FORMAT  # the epoch began in a state of this format, and ends as it would have


def pack(checkpoint: Checkpoint, plan: list[Entry]) -> dict[str, Any]:
    position, exact = to_json(checkpoint.position)
    state = {
        "format": FORMAT,
        "epoch": checkpoint.epoch,
        "seeds": checkpoint.seeds,
        "plan": plan,
        "exact": exact,
        "position": position,
        **({"began_in_format": checkpoint.began_in} if checkpoint.began_in < FORMAT else {}),
    }
    return sealed(state)


def sealed(state: dict[str, Any]) -> dict[str, Any]:
    """A copy that consists of JSON values, with its checksum."""
    try:
        state = json.loads(json.dumps(state))
    except (TypeError, ValueError) as error:
        raise StateError(f"a position of from_source must be a JSON value: {error}") from None
    return {**state, "checksum": _checksum(state)}


def unpack(state: Any, plan: Node, allow: Collection[str] = ()) -> Checkpoint:
    """Raise `StateError` unless `pack` made this state, for this plan but for what is allowed."""
    state = checked(state)
    began_in = state.get("began_in_format", state["format"])
    if state["format"] == 1:
        present = format_1.fingerprint(plan)
        check_same(with_present_types(state["plan"], present), present)
        position = format_1.upgrade(state["position"])
    else:
        saved = state["plan"]
        if state["format"] == 2:
            saved = with_present_types(saved, fingerprint(plan))
        position = adapted(saved, state["position"], plan, allow, began_in)
    if [type(seed) for seed in state["seeds"]] != [int] * len(seeds_to_draw(plan)):
        raise StateError("the state is damaged: its seeds are not those of this pipeline")
    position = position if state["exact"] else Inexact(position)
    return Checkpoint(state["epoch"], state["seeds"], position, began_in)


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
    try:
        text = json.dumps({key: state.get(key) for key in _CHECKED}, sort_keys=True)
    except (TypeError, ValueError):
        return "not JSON"
    return f"{zlib.crc32(_WHOLE_FLOAT.sub('', text).encode()):08x}"
