"""The time of an element, as seconds since 1970."""

import math
from datetime import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from aiodata.errors import InvalidArgumentError


def in_seconds(time: Any) -> float:
    if isinstance(time, datetime) and time == time:  # pandas' NaT is a datetime
        if time.utcoffset() is None:
            raise InvalidArgumentError(
                f"the time {time} has no zone, so its window would depend on the machine: add "
                "one, as with .replace(tzinfo=datetime.UTC)"
            )
        return time.timestamp()
    if isinstance(time, np.datetime64) and not np.isnat(time):  # how a column holds UTC
        return int(time.astype("datetime64[us]").astype(np.int64)) / 1e6
    if isinstance(time, Real | Decimal) and not isinstance(time, bool | np.timedelta64):
        if isinstance(time, Integral):
            return int(time)
        if math.isfinite(time):
            return float(time)
    remedy = (
        "parse it, as with datetime.fromisoformat"
        if isinstance(time, str | bytes)
        else "filter such elements out, or give them a time, in a stage before"
    )
    raise InvalidArgumentError(
        f"time must give seconds or a datetime with a zone, not {time!r:.80}: {remedy}"
    )
