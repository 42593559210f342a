"""The stored form of a state, and the checks that one belongs to a plan.

Inside a position, `"exact": False` marks a stage that may repeat elements, and `"value"` holds
data of the user's, which is never looked into.
"""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from aiodata._plan.chunk import State
from aiodata._plan.node import Node
from aiodata.errors import StateError

FORMAT = 1

_CONTENT = {"epoch": int, "seeds": list, "plan": list, "exact": bool, "position": object}


def fingerprint(plan: Node) -> list[str]:
    return [text for node in plan.walk() if (text := node.fingerprint())]


def parts_of(state: State) -> Iterator[dict[str, Any]]:
    """The state of every stage within a state."""
    if isinstance(state, dict):
        yield state
        state = [part for key, part in state.items() if key != "value"]
    for part in state if isinstance(state, list) else ():
        if isinstance(part, dict | list):
            yield from parts_of(part)


def is_exact(position: State) -> bool:
    return all(part.get("exact", True) for part in parts_of(position))


def pack(plan: list[str], epoch: int, seeds: list[int], position: State) -> dict[str, Any]:
    exact = is_exact(position)
    content = {"epoch": epoch, "seeds": seeds, "plan": plan, "exact": exact, "position": position}
    try:
        content = json.loads(json.dumps(content))
    except (TypeError, ValueError) as error:
        raise StateError(f"a position of from_source must be a JSON value: {error}") from None
    return {"format": FORMAT, **content}


def check(state: Any, plan: list[str]) -> None:
    """Raise `StateError` unless `pack` made this state, for this plan."""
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
    for saved, here in itertools.zip_longest(state["plan"], plan, fillvalue="nothing"):
        if saved != here:
            both_list_files = all(str(part).startswith("list_files(") for part in (saved, here))
            raise StateError(
                f"the state is from another pipeline, which has {saved} where this one has {here}"
                + (": the input files have changed" if both_list_files else "")
            )
