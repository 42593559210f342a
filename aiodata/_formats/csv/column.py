"""A CSV column's type and default, and what one cell of it may hold."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aiodata._checks import require
from aiodata.errors import InvalidArgumentError

INTEGER = re.compile(r"[-+]?[0-9]+")
FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.I)
WHOLE = re.compile(r"[-+]?[0-9]+(\.0*)?")
LEADING_ZERO = re.compile(r"0[0-9]")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_TEXT_TYPES = {"U": "str", "T": "str", "O": "str", "S": "bytes"}


@dataclass(frozen=True)
class Column:
    free = ("nullable", "rounds")

    name: str
    index: int  # in the file
    type: str  # "str", "bytes", or the name of a numpy dtype
    default: Any  # None: a missing cell stays missing if `inferred`, and else is an error
    inferred: bool = False  # Then a cell that the type would alter is refused.
    whole: bool = False  # Floats that may not grow past the exact ones. See `format_2.py`.
    nullable: bool = False  # Integers of which some are known to be missing, and so are objects.
    rounds: bool = False  # Floats whose width the user has named, which may round a whole number.

    @classmethod
    def declared(cls, name: str, index: int, default: Any, float_type: DTypeLike) -> "Column":
        """Take a default as tf.data does: a value, a list of one, or a dtype if there is none."""
        problem = (
            f"the default of column {name!r} must be a number, text or a dtype, not {default!r}"
        )
        rounds = True
        if isinstance(default, type | np.dtype):
            dtype, value = np.dtype(default), None
        else:
            array = np.asarray(default)
            require(array.size <= 1, problem)
            dtype, value = array.dtype, array.item() if array.size else None
            require(dtype.kind != "O" or not array.size or isinstance(value, str), problem)
            first = default[0] if isinstance(default, list | tuple) and default else default
            if type(first) is float:
                dtype, rounds = np.dtype(float_type), False
        if dtype.kind not in "biufUTOS":
            raise InvalidArgumentError(problem)
        return cls(name, index, _TEXT_TYPES.get(dtype.kind, dtype.name), value, rounds=rounds)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.type in ("str", "bytes") else self.type)

    @cached_property
    def largest(self) -> float:
        """The greatest magnitude that a column of numbers takes."""
        if self.dtype.kind != "f":
            return self._range.max
        return exact_up_to(self.dtype) - 1 if self.whole else float(np.finfo(self.dtype).max)

    def parse(self, cell: str) -> Any:
        """Convert a cell that is not missing, or raise a `ValueError` saying what it "is"."""
        if self.dtype.kind == "O":
            return cell if self.type == "str" else cell.encode()
        cell = cell.strip()
        if self.dtype.kind == "b":
            if cell.lower() not in _BOOLEANS:
                raise ValueError("is not true or false")
            return _BOOLEANS[cell.lower()]
        if not (FLOAT if self.dtype.kind == "f" else INTEGER).fullmatch(cell):
            raise ValueError(f"is not a valid {self.type}")
        if self.inferred and LEADING_ZERO.match(cell):
            raise ValueError(f"would lose its leading zero as {self.type}")
        if self.dtype.kind == "f":
            value = float(cell)
            fits = abs(value) <= self.largest or not math.isfinite(value)
        else:
            value = int(cell) if len(cell) < 100 else math.inf
            fits = self._range.min <= value <= self._range.max
        if not fits:
            raise ValueError(f"is too large for {self.type}")
        if self.dtype.kind == "f" and not self.rounds and is_rounded(cell, self.dtype):
            raise ValueError(f"is a whole number that {self.type} would round")
        return value

    @cached_property
    def _range(self) -> "np.iinfo[Any]":
        return np.iinfo(self.dtype)


@cache
def exact_up_to(float_type: Any) -> float:
    """This type holds every whole number up to this one."""
    return float(2 ** (np.finfo(float_type).nmant + 1))


def is_rounded(cell: str, float_type: Any) -> bool:
    """Whether the cell is written as a whole number, and this type does not hold it."""
    if abs(value := float(cell)) < exact_up_to(float_type) or not WHOLE.fullmatch(cell):
        return False
    return Decimal(cell) != Decimal(float(np.dtype(float_type).type(value)))
