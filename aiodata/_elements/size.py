"""Quick estimates of the memory that elements hold."""

import sys
from collections import deque
from contextlib import suppress
from itertools import islice, repeat
from types import MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from aiodata import _kernel
from aiodata._elements.columns import Columns, Items
from aiodata._elements.record_views import RecordViews
from aiodata._elements.sparse import SparseTensor

_SAMPLES = 4
_MOST_PARTS = 256
_DEEPEST = 6  # levels to follow, since objects may refer to each other
_OBJECT_LEVELS = 2  # of those that an object's attributes use up
_LARGEST_SHARED = 16 << 20  # more, if held elsewhere too, is taken for a dataset or a model
_COLLECTIONS = (dict, tuple, set, frozenset, deque)
_ENGINE = ("aiodata.dataset", "aiodata._operators.stages", "aiodata._core.runtime")


def nbytes(element: Any, depth: int = _DEEPEST) -> int:
    """Arrays and strings count in full, objects by their attributes, and long lists by a sample."""
    if depth >= 0 and _kernel.records and (total := _kernel.records.flat_row_size(element)):
        return total
    if depth >= 0 and isinstance(element, _COLLECTIONS):
        total, count = 0, len(element)
        parts = element.values() if isinstance(element, dict) else element
        for part in parts if count <= _MOST_PARTS else islice(parts, _MOST_PARTS):
            kind = type(part)  # the usual fields of a row or a batch need no call
            if kind is int or kind is float:
                total += 8
            elif kind is str or kind is bytes:
                total += len(part)
            elif kind is np.ndarray and not part.dtype.hasobject:
                total += part.nbytes
            else:
                total += nbytes(part, depth - 1)
        return total if count <= _MOST_PARTS else total * count // _MOST_PARTS
    if isinstance(element, (bytes, str)):
        return len(element)
    if isinstance(element, (int, float)) or depth < 0:
        return 8
    if isinstance(element, np.ndarray):
        if element.dtype.kind != "O":
            return element.nbytes
        return items_nbytes(np.asarray(element).flat, depth - 1)  # type: ignore[arg-type]
    if isinstance(element, np.generic):
        return element.nbytes
    if type(element) is RecordViews or isinstance(element, list):
        return items_nbytes(element, depth - 1)
    if isinstance(element, SparseTensor):
        return element.indices.nbytes + nbytes(element.values)
    return _object_nbytes(element, depth)


def _object_nbytes(element: Any, depth: int) -> int:
    kind = type(element)
    if isinstance(element, type | ModuleType) or kind.__module__.startswith(_ENGINE):
        return 0  # such as a dataset, whose data exists whether or not this element is held
    with suppress(Exception):  # a sparse tensor of PyTorch's refuses
        if isinstance(size := getattr(element, "nbytes", None), int):
            return size
    if hasattr(kind, "getbands"):  # a PIL image, whose pixels Python cannot see
        return int(element.width * element.height * (1 if element.mode in ("1", "L", "P") else 4))
    attributes = list(getattr(element, "__dict__", {}).values())
    for base in kind.__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # it was never set
                    attributes.append(slot.__get__(element))
    if not attributes:
        return sys.getsizeof(element)
    total = 0
    while attributes:
        shared = sys.getrefcount(attributes[-1]) > 3  # the element, this list and the argument
        part = attributes.pop()
        size = 0 if part is element else nbytes(part, depth - _OBJECT_LEVELS)
        total += 0 if shared and size > _LARGEST_SHARED else size
    return total


def items_nbytes(items: Items, depth: int = _DEEPEST, last: int = 0) -> int:
    """`last` is the size of the last element, if the caller has it."""
    if type(items) is Columns:  # `isinstance` is slow for a class with an abstract base
        return nbytes(items.arrays)
    if type(items) is RecordViews:
        return items.nbytes
    if isinstance(items, range):
        return 8 * len(items)
    others = len(items) - 1
    if others < 0:
        return 0
    # The last always counts, since a group of calls ends at a result that is unusually large.
    total = last or nbytes(items[others], depth)
    if others:
        sample = items[: others : others // _SAMPLES or 1]
        total += sum(map(nbytes, sample, repeat(depth))) * others // len(sample)
    return total


def row_nbytes(items: Items) -> int:
    """The size of an average element."""
    return items_nbytes(items) // max(1, len(items))
