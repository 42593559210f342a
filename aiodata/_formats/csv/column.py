"""A CSV column's type and default, and what one cell of it may hold."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aiodata._checks import require
from aiodata.errors import InvalidArgumentError

INTEGER = re.compile(r"[-+]?[0-9]+")
FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.I)
LEADING_ZERO = re.compile(r"0[0-9]")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_TEXT_TYPES = {"U": "str", "T": "str", "O": "str", "S": "bytes"}


@dataclass(frozen=True)
class Column:
    name: str
    index: int  # in the file
    type: str  # "str", "bytes", or the name of a numpy dtype
    default: Any  # None if the column is required
    inferred: bool = False  # Then a cell that the type would alter is refused.
    whole: bool = False  # Floats that all were whole numbers, and so may be ids.

    @classmethod
    def declared(cls, name: str, index: int, default: Any, float_type: DTypeLike) -> "Column":
        """Take a default as tf.data does: a value, a list of one, or a dtype if there is none."""
        problem = (
            f"the default of column {name!r} must be a number, text or a dtype, not {default!r}"
        )
        if isinstance(default, type | np.dtype):
            dtype, value = np.dtype(default), None
        else:
            array = np.asarray(default)
            require(array.size <= 1, problem)
            dtype, value = array.dtype, array.item() if array.size else None
            require(dtype.kind != "O" or not array.size or isinstance(value, str), problem)
            first = default[0] if isinstance(default, list | tuple) and default else default
            if type(first) is float:
                dtype = np.dtype(float_type)
        if dtype.kind not in "biufUTOS":
            raise InvalidArgumentError(problem)
        return cls(name, index, _TEXT_TYPES.get(dtype.kind, dtype.name), value)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.type in ("str", "bytes") else self.type)

    @cached_property
    def largest(self) -> float:
        """The greatest magnitude that a float column takes."""
        info = np.finfo(self.dtype)
        return 2.0 ** (info.nmant + 1) - 1 if self.whole else float(info.max)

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
        return value

    @cached_property
    def _range(self) -> "np.iinfo[Any]":
        return np.iinfo(self.dtype)
