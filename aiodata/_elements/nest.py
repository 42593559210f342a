"""Nests: tuples, named tuples, dicts and dataclasses, with anything else as a leaf."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from aiodata.errors import InvalidArgumentError

Path = tuple[Any, ...]

_NULLABLE_RECORD = {dict, type(None)}
_ARRAY = {np.ndarray}
_USUAL_LEAVES = {np.ndarray, int, float, str, bytes, list}  # which are worth a shortcut


def children(value: Any) -> dict[Any, Any] | None:
    """The parts of a nest by key, or `None` for a leaf."""
    kind = type(value)
    if kind in _USUAL_LEAVES:
        return None
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple) and (kind is tuple or hasattr(kind, "_fields")):
        return dict(enumerate(value)) if kind is tuple or not isinstance(value, Enum) else None
    if hasattr(kind, "__dataclass_fields__") and not isinstance(value, Enum):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def rebuild(like: Any, parts: Iterable[Any]) -> Any:
    """A nest of the same type and keys as `like`, with other parts."""
    kind = type(like)
    if kind is tuple:
        return tuple(parts)
    if kind is dict:
        return dict(zip(like, parts, strict=True))
    if isinstance(like, tuple):
        return kind._make(parts)
    if isinstance(like, dict):
        mapping = copy.copy(like)
        if getattr(like, "__dict__", None) is like:  # a dict whose keys are also its attributes
            mapping.__dict__ = mapping
        for key, part in zip(like, parts, strict=True):
            mapping[key] = part
        return mapping
    # The constructor is not called: its checks are for one element, and this may be a batch.
    instance = object.__new__(kind)
    for field, part in zip(dataclasses.fields(like), parts, strict=True):
        object.__setattr__(instance, field.name, part)
    return instance


def extra_attributes(nest: Any) -> dict[str, Any]:
    """What a dataclass or a named tuple holds besides its fields. `rebuild` leaves that out."""
    kind = type(nest)
    if isinstance(nest, dict) or not hasattr(nest, "__dict__"):
        return {}
    return {
        name: value
        for name, value in vars(nest).items()
        if name not in getattr(kind, "__dataclass_fields__", ())
        and not name.startswith("__")
        and not isinstance(getattr(kind, name, None), cached_property)
    }


def map_parts(fn: Callable[[Any], Any], value: Any) -> Any:
    """A copy of a nest with `fn` applied to its parts and extra attributes. A leaf is kept."""
    parts = children(value)
    if parts is None:
        return value
    nest = rebuild(value, map(fn, parts.values()))
    if type(nest) not in (tuple, dict) and (extra := extra_attributes(value)):
        vars(nest).update(zip(extra, map(fn, extra.values()), strict=True))
    return nest


def is_dict_of_arrays(nest: Any) -> bool:
    """Most columns and batches are, and walking one needs no recursion."""
    return type(nest) is dict and _ARRAY.issuperset(map(type, nest.values()))


def leaves(nest: Any) -> list[Any]:
    if is_dict_of_arrays(nest):
        return list(nest.values())
    parts = children(nest)
    return [nest] if parts is None else [leaf for part in parts.values() for leaf in leaves(part)]


def map_leaves(fn: Callable[[Any], Any], nest: Any) -> Any:
    if is_dict_of_arrays(nest):
        return {key: fn(array) for key, array in nest.items()}
    parts = children(nest)
    if parts is None:
        return fn(nest)
    return rebuild(nest, [map_leaves(fn, part) for part in parts.values()])


def zip_leaves(
    fn: Callable[[Sequence[Any], Path], Any], nests: Sequence[Any], path: Path = ()
) -> Any:
    """Merge nests of one structure into one, calling `fn` with the values at each leaf.

    A part that is a dict in some of the nests and `None` in the others counts as a leaf. A
    `UserDict`, as Hugging Face's tokenizers return, becomes a plain dict, since its attributes
    describe one element.
    """
    kinds = set(map(type, nests))
    if kinds <= _USUAL_LEAVES:
        return fn(nests, path)
    if any(UserDict in kind.__mro__ for kind in kinds):
        return zip_leaves(fn, [dict(n) if isinstance(n, UserDict) else n for n in nests], path)
    first = nests[0]
    parts = children(first)
    if (parts is None and len(kinds) == 1) or (path and kinds == _NULLABLE_RECORD):
        return fn(nests, path)
    if kinds == {tuple} and len(set(map(len, nests))) == 1:
        columns: Iterable[Sequence[Any]] = zip(*nests, strict=True)
    else:
        split = [children(nest) for nest in nests]
        _check_structures(nests, split, path)
        if parts is None:
            return fn(nests, path)
        columns = ([row[key] for row in split] for key in parts)  # type: ignore[index]
    keyed = zip(parts or (), columns, strict=True)
    return rebuild(first, [zip_leaves(fn, column, (*path, key)) for key, column in keyed])


def name_component(path: Path) -> str:
    return "component " + "".join(f"[{key!r}]" for key in path) if path else "the only component"


def _check_structures(nests: Sequence[Any], split: list[dict[Any, Any] | None], path: Path) -> None:
    keys = [None if parts is None else parts.keys() for parts in split]
    for index, found in enumerate(keys):
        if found != keys[0]:
            where = f" in {name_component(path)}" if path else ""
            raise InvalidArgumentError(
                f"structures differ{where}: element 0 is {_describe(nests[0])} "
                f"and element {index} is {_describe(nests[index])}"
            )


def _describe(value: Any) -> str:
    parts, kind = children(value), type(value).__name__
    if parts is None:
        return f"a leaf ({kind})"
    return f"a {kind} of {len(parts)}" if isinstance(value, tuple) else f"a {kind} of {list(parts)}"
