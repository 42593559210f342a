"""The identity of a plan with its functions and data, for whatever keeps a plan's output.

A fingerprint leaves functions out, so that one can be mended before a restore. Stored output is
only as good as the code that made it, so this follows each function to all that it uses.
"""

import dataclasses
import datetime
import hashlib
import os
import re
import sys
import sysconfig
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from operator import attrgetter, itemgetter, methodcaller
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from uuid import UUID

import numpy as np

from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.fingerprint import as_call, entry_of
from aiodata._core.plan.node import Node
from aiodata._core.resume.bytecode import MUTATORS, read_code
from aiodata._elements.columns import Columns
from aiodata._elements.tables import Table, as_indexable
from aiodata._elements.tensors import is_tensor, torch
from aiodata._io.urls import without_query
from aiodata.errors import InvalidArgumentError

# Of a larger collection or array, this much is looked at, in even steps.
_MOST_ITEMS = 100_000
_MOST_ROWS = 1024  # of a table
_MOST_BYTES = 16 << 20
_FEW_ITEMS = 32

# The fields of nodes that hold what the user gave. Those with a `UserFunction` count too.
_GIVEN = {
    *("element", "elements", "iterable", "source", "table"),
    *("function", "generator", "initial", "setup", "signature"),
}
_PLAIN = (
    *(
        type(None),
        type(...),
        int,
        float,
        complex,
        str,
        bytes,
        range,
        slice,
        np.generic,
        np.dtype,
        PurePath,
    ),
    *(Decimal, Fraction, UUID, Enum, datetime.date, datetime.time, datetime.timedelta),
)
_PROTOCOLS = {
    *("__call__", "__getitem__", "__getitems__", "__iter__", "__aiter__", "__next__", "__anext__"),
    *("__len__", "read", "set_epoch"),
}
_SHARED_BY_CHANCE = (tuple, frozenset, re.Pattern, MethodType, BuiltinFunctionType)
_CONSTRUCTORS = {"__init__", "__post_init__"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_OURS = str(Path(__file__).parents[2]) + os.sep


def identity(plan: Node) -> str:
    """A hash that is the same in every process, until something that makes the output changes.

    It covers the fingerprint, the data in memory, the paths and times of the files, and each
    function's code, defaults and closure, with the globals, helpers and objects that it uses. Of
    an installed package that did not build the plan, it has names and public attributes, and no
    code. What a function itself changes, such as a counter or a memo, is left out. Another minor
    version of Python changes it.

    It may look at many files and much data, so call it on a thread.
    """
    return _hash(_Tour(exact=True).through(plan))


def identity_later(plan: Node) -> Callable[[], str]:
    """Another such hash, which is quicker over arrays. It looks now, and hashes when called."""
    leaves = list(_Tour(exact=True).through(plan))
    return lambda: _hash(
        zlib.crc32(leaf.tobytes()) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves
    )


def held_iterators(plan: Node) -> list[object]:
    """The iterators that a plan's functions and data refer to, which no pass makes anew."""
    found = _Tour(exact=False).through(plan)
    objects = (leaf.value for leaf in found if isinstance(leaf, _Opaque))
    return [value for value in objects if isinstance(value, Iterator | AsyncIterator)]


def _hash(leaves: Iterable[Any]) -> str:
    total = hashlib.blake2b(digest_size=16)
    for leaf in leaves:
        if isinstance(leaf, np.ndarray):
            total.update(leaf.tobytes())
        else:
            text = f"{leaf:#x}" if type(leaf) is int else repr(leaf)  # `repr` limits the digits
            total.update(f"{text}\0".encode(errors="backslashreplace"))
    return total.hexdigest()


@dataclasses.dataclass(repr=False)
class _Opaque:
    """An object that counts by the name of its class."""

    value: object

    def __repr__(self) -> str:
        return type(self.value).__name__


class _Tour:
    """Takes a value apart, down to arrays and to values whose `repr` is the same everywhere.

    Unless `exact`, it only looks for objects: also in what changes, and in little of the data.
    """

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._seen: dict[int, tuple[int, object]] = {}  # it keeps them, so that no id is reused
        self._names = set(_PROTOCOLS)  # that the code so far has used
        self._changed: set[str] = set()  # those of them that it changes
        self._builders: set[str | None] = set()  # installed packages that are the user's own

    def through(self, root: object) -> Iterator[Any]:
        pending = [iter([root])]
        while pending:
            for value in pending[-1]:
                if issubclass(type(value), (*_PLAIN, _Opaque)):
                    yield value
                elif type(value) is _Numbers:
                    yield value.array
                elif id(value) in self._seen:
                    yield f"number {self._seen[id(value)][0]} again"
                else:
                    if not isinstance(value, _SHARED_BY_CHANCE):
                        self._seen[id(value)] = len(self._seen), value
                    pending.append(iter(self._parts(value)))
                    break
            else:
                pending.pop()

    def _parts(self, value: Any) -> Iterable[Any]:
        match value:
            case Node():
                return self._of_plan(value)
            case UserFunction():
                return [value.fn]
            case FunctionType():
                return self._of_function(value)
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case BuiltinFunctionType() | MethodWrapperType():
                skips = self._exact and value.__name__ in MUTATORS
                return [value.__name__, None if skips else value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case ModuleType():
                return [value.__name__]
            case type():
                return chain([value.__name__], self._members(value, _CONSTRUCTORS))
            case np.ndarray():
                return _of_array(value) if self._exact else ()
            case bytearray():
                return [bytes(value)]
            case attrgetter() | itemgetter() | methodcaller():
                return [value.__reduce__()]
            case re.Pattern():
                return [value.pattern, value.flags]
            case Columns():
                return [value.arrays]
            case Table() if not self._exact:
                return ()
            case _ if self._exact and (table := _as_table(value)) is not None:
                return [table.__getitems__(np.arange(0, len(table), 1 + len(table) // _MOST_ROWS))]
            case list() | tuple() | deque():
                return chain([_Opaque(value), len(value)], self._some(value))
            case set() | frozenset() if self._exact:
                return ["set", *sorted(_hash(self.through(member)) for member in value)]
            case dict() if not self._exact:
                return list(self._some(value.values()))
            case dict():  # whose order may be that of a set
                pairs = sorted(value.items(), key=lambda pair: _sort_key(pair[0]))
                return chain(["dict", len(value)], self._some(pairs))
            case _ if is_tensor(value):
                return _of_tensor(value) if self._exact else ()
        return self._of_object(value)

    def _of_plan(self, plan: Node) -> Iterator[Any]:
        nodes = [node for node in plan.walk() if not node.optional]
        self._builders |= {_package(node.built_at[0]) for node in nodes}
        for node in nodes:
            if self._exact:
                yield as_call(entry_of(node))
            for field in dataclasses.fields(node):
                name, value = field.name, getattr(node, field.name)
                is_given = name in _GIVEN or (name == "codec" and self._is_users(type(value)))
                if self._exact and (node.kind, name) == ("list_files", "elements"):
                    times = (os.path.isfile(path) and os.stat(path).st_mtime_ns for path in value)
                    yield from zip(map(without_query, value), times, strict=True)
                elif isinstance(value, UserFunction) or (is_given and value is not None):
                    yield value

    def _of_function(self, function: Any) -> Iterator[Any]:
        code = function.__code__
        reading, is_library = read_code(code), self._is_library(code.co_filename)
        self._names |= reading.names
        changed = reading.changed if self._exact else frozenset()
        if not is_library and code.co_name not in _CONSTRUCTORS:
            self._changed |= changed
        variables = dict(
            zip(code.co_freevars, map(_in_cell, function.__closure__ or ()), strict=True)
        )
        if is_library:
            yield code.co_name
        else:
            yield reading.steps
            variables |= {name: function.__globals__.get(name) for name in reading.globals}
            variables |= function.__kwdefaults__ or {}
            arguments = reversed(code.co_varnames[: code.co_argcount])
            variables |= zip(arguments, reversed(function.__defaults__ or ()), strict=False)
        # Helpers come first, since they may change a variable that this function only reads.
        for name in sorted(variables, key=lambda name: not callable(variables[name])):
            if name not in changed and name not in self._changed:
                yield (value := variables[name])
                if isinstance(value, ModuleType) and not self._is_library(
                    vars(value).get("__file__")
                ):
                    yield from self._unchanged(vars(value), reading.names)

    def _of_object(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield _Opaque(value)
        yield from self._members(kind)
        attributes = dict(getattr(value, "__dict__", {}))
        for base in kind.__mro__:
            slots = vars(base).get("__slots__", ())
            attributes |= {name: getattr(value, name, None) for name in slots if name[:2] != "__"}
        if isinstance(attributes.get("_node"), Node):  # a dataset
            yield attributes["_node"]
        elif "__wrapped__" in attributes:  # as under `functools.cache`
            yield attributes["__wrapped__"]
        elif isinstance(value, getattr(getattr(torch(), "nn", None), "Module", ())):
            yield from (attributes[name] for name in ("_modules", "_parameters", "_buffers"))
            yield from self._unchanged(attributes, _public(attributes))
        elif self._is_users(kind) or isinstance(value, SimpleNamespace | Namespace):
            yield from self._unchanged(attributes, attributes)
        elif kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
            yield from self._unchanged(attributes, _public(attributes))
        if callable(value):  # numpy's functions are all of a few classes
            yield getattr(value, "__name__", None)

    def _members(self, kind: type, also: Iterable[str] = ()) -> Iterator[Any]:
        """The methods and constants of a user's class that the code so far may use."""
        members: dict[str, Any] = {}
        for base in filter(self._is_users, reversed(kind.__mro__)):
            members |= vars(base)
        while used := members.keys() & self._names.union(also):
            yield from self._unchanged({name: members.pop(name) for name in used}, used)

    def _is_library(self, path: str | None) -> bool:
        if not path or path.startswith((_OURS, "<frozen")):
            return True
        package = _package(path)
        return package not in self._builders if package else path.startswith(_STANDARD_LIBRARY)

    def _is_users(self, kind: type) -> bool:
        """A class that came to a worker by value has no module there."""
        module = sys.modules.get(kind.__module__)
        if module is None or kind.__module__ == "__main__":
            return True
        return not self._is_library(getattr(module, "__file__", None))

    def _some(self, items: Any) -> Iterable[Any]:
        if not self._exact:
            return islice(items, _FEW_ITEMS)
        return islice(items, 0, None, 1 + len(items) // _MOST_ITEMS)

    def _unchanged(self, values: Mapping[str, Any], names: Iterable[str]) -> Iterator[Any]:
        for name in sorted(values.keys() & set(names)):
            if name not in self._changed:
                yield from (name, values[name])


@dataclasses.dataclass
class _Numbers:
    """An array that counts by its bytes."""

    array: Any


def _of_array(array: Any) -> Iterable[Any]:
    most = _MOST_ITEMS if array.dtype.hasobject else _MOST_BYTES // max(1, array.itemsize)
    plain = np.asarray(array)
    some = (plain.ravel() if plain.flags.c_contiguous else plain.flat)[:: 1 + array.size // most]
    contents = some.tolist() if array.dtype.hasobject else _Numbers(some)
    return [array.dtype, array.shape, contents, getattr(array, "mask", None)]


def _as_table(value: Any) -> Table | None:
    """The rows of a frame or a series."""
    with suppress(InvalidArgumentError):
        is_series = type(value).__name__ == "Series" and hasattr(value, "to_frame")
        if isinstance(table := as_indexable(value.to_frame() if is_series else value), Table):
            return table
    return None


def _of_tensor(tensor: Any) -> Iterable[Any]:
    if tensor.is_meta or tensor.is_nested:
        return ()
    numbers = (tensor.dequantize() if tensor.is_quantized else tensor).detach().to_dense().flatten()
    numbers = numbers[:: 1 + numbers.numel() * numbers.element_size() // _MOST_BYTES].cpu()
    is_short = numbers.is_floating_point() and numbers.element_size() < 4  # which numpy may lack
    return [*tensor.shape, (numbers.float() if is_short else numbers).numpy()]


def _sort_key(key: object) -> str:
    return repr(key) if isinstance(key, _PLAIN) else ""


def _in_cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _public(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith("_")]


def _package(path: str) -> str | None:
    """The installed package that a file belongs to."""
    _, found, inside = path.rpartition(f"-packages{os.sep}")
    return inside.partition(os.sep)[0] if found else None
