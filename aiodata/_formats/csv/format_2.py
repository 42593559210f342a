"""The types that states of formats 1 and 2 were saved under.

Under `ignore_errors` they decided which rows were skipped, and such a state counts the others. So
the epoch that it goes on with skips the same rows.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from aiodata._formats.csv.column import FLOAT, INTEGER, LEADING_ZERO, WHOLE, Column
from aiodata._formats.csv.dialect import Dialect


def former_column(column: Column, first: list[str], dialect: Dialect, floats: DTypeLike) -> Column:
    """An inferred column as its `first` cells typed it, if those were all that was looked at."""
    numbers = list(map(dialect.plain_number, first))
    kind, whole = "str", False
    if numbers and all(FLOAT.fullmatch(n) and not LEADING_ZERO.match(n) for n in numbers):
        largest = max(filter(math.isfinite, (abs(float(n)) for n in numbers)), default=0)
        whole = all(WHOLE.fullmatch(n) or math.isnan(float(n)) for n in numbers)
        kinds = (
            ["int64"]
            if all(map(INTEGER.fullmatch, numbers))
            else [np.dtype(floats).name, "float64"]
        )
        fitting = (k for k in kinds if largest <= Column("", 0, k, 0, whole=whole).largest)
        kind = next(fitting, "str")
    return Column(column.name, column.index, kind, 0, inferred=True, whole=whole, rounds=True)
