"""A plan's fingerprint: what a state records, so that another pipeline refuses it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from aiodata._core.plan.node import Node
from aiodata._core.plan.seeds import Seed
from aiodata._elements.digest import digest

Entry = dict[str, str]  # a node's kind under "stage", and its settings as text

CHECKSUM = "checksum"  # a setting that is compared only if both sides have it
_NOT_SETTINGS = ("name", "built_at", "input", "branches")


def fingerprint(plan: Node) -> list[Entry]:
    return [entry_of(node) for node in plan.walk() if not node.optional]


def entry_of(node: Node) -> Entry:
    settings = _settings(node, *_NOT_SETTINGS, *node.free) | node.settings()
    written = {name: _text(value) for name, value in settings.items() if value is not None}
    return {"stage": node.kind, **written}


def comparable(saved: list[Any], present: list[Any]) -> list[Any]:
    """A stored fingerprint, with `present`'s entry for each that differs in having a checksum.

    Format 2 had none, and nor have files that are now read from a URL.
    """

    def is_same(old: Any, new: Any) -> bool:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return False
        return old.keys() ^ new.keys() == {CHECKSUM} and old | new == new | old

    same = [new if is_same(old, new) else old for old, new in zip(saved, present, strict=False)]
    return same + saved[len(same) :]


def as_call(entry: Entry) -> str:
    settings = ", ".join(f"{name}={text}" for name, text in entry.items() if name != "stage")
    return f"{entry['stage']}({settings})"


def _settings(record: Any, *free: str) -> dict[str, Any]:
    """The fields of a dataclass. Leaving defaults out lets a release add a field."""
    settings = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        is_default = type(value) is type(field.default) and value == field.default
        # Functions cannot be compared, so only the presence of an optional one is recorded.
        is_code = _is_code(value) and field.default is dataclasses.MISSING
        if not (field.name in free or is_default or is_code):
            settings[field.name] = value
    return settings


def _is_code(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def _text(value: Any) -> str:
    """Spelt out here, since another library's `repr` may change between its releases."""
    match value:
        case np.generic():
            return _text(value.item())
        case float() if value.is_integer():
            return str(int(value))
        case None | int() | float():
            return str(value)
        case str():
            return json.dumps(value)
        case Seed():
            return f"{value.given}" + ("" if value.each_epoch else " in every epoch")
        case range():
            return f"range({value.start}, {value.stop}, {value.step})"
        case np.dtype():
            return value.name
        case type():
            return value.__name__
        case list() | tuple():
            return f"[{', '.join(map(_text, value))}]"
        case Mapping():
            pairs = sorted(f"{_text(key)}: {_text(part)}" for key, part in value.items())
            return f"{{{', '.join(pairs)}}}"
        case _ if _is_code(value):
            return "a function"
        case _ if dataclasses.is_dataclass(value):
            settings = _settings(value, *getattr(value, "free", ()))
            return f"({', '.join(f'{name}={_text(settings[name])}' for name in sorted(settings))})"
    return digest(value)
