"""The stages that group: flexible batches, windows by key, and buckets by length."""

import bisect
import itertools
from collections.abc import Sequence
from numbers import Real
from typing import Any

from aiodata._checks import check_integer, check_positive, require
from aiodata._core.calls.function import UserFunction, then
from aiodata._core.plan.node import Accumulating, frozen
from aiodata._elements.collate import collate
from aiodata._elements.padding import pad
from aiodata._elements.spec import reshaped
from aiodata._operators.stages.groups import Grouping


@frozen
class FlexibleBatch(Grouping):
    kind = "flexible_batch"
    traits = Grouping.traits._replace(stacks=True)
    sorts_last_groups = False

    batch_size: int
    as_list: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("batch_size", self.batch_size, 1)
        require(
            self.max_wait is None
            or (isinstance(self.max_wait, Real) and float(self.max_wait) >= 0),
            f"max_wait must be a number of seconds, not below zero, not {self.max_wait!r}",
        )
        if self.max_weight is not None:
            check_positive("max_weight", self.max_weight)
        require((self.weight is None) == (self.max_weight is None), "weight goes with max_weight")
        require(
            not self.drop_remainder or (self.max_wait is None and self.max_weight is None),
            "max_wait and max_weight close batches early, so drop_remainder cannot go with them",
        )

    async def capacity(self, key: Any) -> int:
        return self.batch_size

    def build(self, key: Any, rows: list[Any]) -> Any:
        return rows if self.as_list else collate(rows)

    def copied_bytes(self, rows: list[Any]) -> int:
        return 0 if self.as_list else super().copied_bytes(rows)

    def spec(self) -> Any:
        size = self.batch_size if self.drop_remainder else None
        return None if self.as_list else reshaped(self.input.spec(), lambda shape: (size, *shape))


@frozen
class KeyedWindows(Grouping, Accumulating):
    """Gives `(key, rows)`."""

    kind = "group_by_window"
    free = (*Grouping.free, "per_shard")

    window_size: int | None
    window_size_func: UserFunction | None

    def __post_init__(self) -> None:
        Grouping.__post_init__(self)
        Accumulating.__post_init__(self)
        require(
            (self.window_size is None) != (self.window_size_func is None),
            "give either window_size or window_size_func",
        )
        if self.window_size is not None:
            check_integer("window_size", self.window_size, 1)

    async def capacity(self, key: Any) -> int:
        size: Any = self.window_size_func and await self.window_size_func.call(key)
        size = self.window_size or size
        check_integer("a window's size", size, 1)
        return int(size)

    def build(self, key: Any, rows: list[Any]) -> Any:
        return key, rows

    def copied_bytes(self, rows: list[Any]) -> int:
        return 0


@frozen
class Buckets(Grouping):
    kind = "bucket_by_sequence_length"

    boundaries: list[int]
    batch_sizes: list[int]
    padded_shapes: Any
    padding_values: Any
    pad_to_boundary: bool
    no_padding: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            len(self.batch_sizes) == len(self.boundaries) + 1,
            "bucket_batch_sizes must have one more entry than bucket_boundaries",
        )
        require(
            all(low < high for low, high in itertools.pairwise(self.boundaries)),
            f"bucket_boundaries must increase, but they are {self.boundaries}",
        )

    async def capacity(self, key: Any) -> int:
        require(
            key < len(self.boundaries) or not self.pad_to_boundary,
            "with pad_to_bucket_boundary, every length must be below the last boundary",
        )
        return self.batch_sizes[key]  # type: ignore[no-any-return]

    def build(self, key: Any, rows: list[Any]) -> Any:
        if self.no_padding:
            return collate(rows)
        size = self.boundaries[key] - 1 if self.pad_to_boundary else None
        return pad(rows, self.padded_shapes, self.padding_values, size)


def bucket_key(length: UserFunction, boundaries: Sequence[int]) -> UserFunction:
    def bucket(element: Any) -> Any:
        return then(length(element), lambda size: bisect.bisect_right(boundaries, size))

    return UserFunction(bucket, "element_length_func", spread=False)


def integers(name: str, values: Sequence[int], minimum: int) -> list[int]:
    require(hasattr(values, "__iter__"), f"{name} must be a list of integers, not {values!r}")
    for value in values:
        check_integer(f"each of {name}", value, minimum)
    return [int(value) for value in values]
