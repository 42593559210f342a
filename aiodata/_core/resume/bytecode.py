"""What a function's compiled code does, and which names it reads and changes."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

# The methods by which a function collects into a list, a set or a dict.
MUTATORS = frozenset(
    {"add", "append", "appendleft", "clear", "extend", "insert", "pop", "setdefault", "update"}
)


class Reading(NamedTuple):
    steps: tuple[tuple[str, object], ...]  # each instruction with its argument, and no line number
    globals: tuple[str, ...]
    names: frozenset[str]  # those, and the attributes
    changed: frozenset[str]  # the variables and attributes that it assigns to or collects into


@lru_cache(1024)
def read_code(code: CodeType) -> Reading:
    """It covers the functions and comprehensions that are defined inside."""
    steps: list[tuple[str, object]] = [("", (code.co_argcount, code.co_exceptiontable))]
    used: list[str] = []
    changed: set[str] = set()
    names = set(code.co_names)
    # In `a.b[c] = d` and `a.b.append(d)`, all of `a`, `a.b` and the change begin at one column.
    last_at: dict[object, str] = {}
    for step in dis.get_instructions(code):
        action, argument = step.opname, step.argval
        if step.opcode in dis.hasconst:
            argument = code.co_consts[step.arg or 0]
        place = step.positions and (step.positions.lineno, step.positions.col_offset)
        is_attribute = action in ("LOAD_ATTR", "LOAD_METHOD")
        if isinstance(argument, CodeType):
            inner = read_code(argument)
            used += inner.globals
            names |= inner.names
            changed |= inner.changed
            argument = inner.steps
        elif action in ("STORE_GLOBAL", "STORE_ATTR") or (
            action == "STORE_DEREF" and argument not in code.co_cellvars
        ):
            changed.add(argument)
        elif action == "STORE_SUBSCR" or (is_attribute and argument in MUTATORS):
            changed.add(last_at.get(place, ""))
        elif action in ("LOAD_GLOBAL", "LOAD_NAME"):
            used.append(argument)
            last_at[place] = argument
        elif is_attribute or action == "LOAD_DEREF":
            last_at[place] = argument
        steps.append((action, argument))
    return Reading(tuple(steps), tuple(dict.fromkeys(used)), frozenset(names), frozenset(changed))
