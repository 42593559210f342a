"""Sources of elements that are already in memory."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from aiodata._core.plan.node import frozen
from aiodata._core.runtime.context import Context
from aiodata._elements.collate import as_tensors, split
from aiodata._elements.columns import Columns, Items, protected, protected_items, take
from aiodata._elements.digest import digest
from aiodata._elements.nest import children
from aiodata._elements.size import nbytes, row_nbytes
from aiodata._elements.spec import reshaped, spec_of
from aiodata._elements.tables import Table
from aiodata._operators.sources.indexed import Indexed, RandomAccess


@frozen
class Elements(RandomAccess):
    """The elements of a sequence, as they are."""

    kind = "from_iterable"
    free: ClassVar[tuple[str, ...]] = ("elements",)  # `settings` has a digest

    elements: Sequence[Any]

    @property
    def size(self) -> int:
        return len(self.elements)

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        return self.elements[start:stop]

    def items_at(self, ctx: Context, indices: NDArray[np.int64]) -> Items:
        return take(self.elements, indices.tolist())

    def element_bytes(self) -> int:
        return row_nbytes(self.elements[:16])

    def cardinality(self) -> int:
        return self.size

    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "contents": digest(self.elements, skip_mutable=True)}


@frozen
class Slices(Elements):
    kind = "from_tensor_slices"
    free = ("elements", "row_spec")

    row_spec: Any

    @classmethod
    def of(cls, tensors: Any, name: str | None) -> "Slices":
        tensors = as_tensors(tensors)
        rows, spec = split(tensors), spec_of(tensors)
        if not isinstance(rows, Columns):
            rows, spec = list(rows), None
        return cls(rows, reshaped(spec, lambda shape: shape[1:]), name=name)

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        return protected_items(self.elements[start:stop])

    def items_at(self, ctx: Context, indices: NDArray[np.int64]) -> Items:
        return protected_items(super().items_at(ctx, indices))

    def spec(self) -> Any:
        return self.row_spec


@frozen
class TableRows(RandomAccess):
    kind = "from_iterable"
    free = ("table",)

    table: Table

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        return self.items_at(ctx, np.arange(start, stop))

    def items_at(self, ctx: Context, indices: NDArray[np.int64]) -> Items:
        ctx.resources.column_types.update(self.table.arrow_types)
        return self.table.__getitems__(indices)

    def element_bytes(self) -> int:
        return row_nbytes(self.table.sample)

    def cardinality(self) -> int:
        return len(self.table)

    def settings(self) -> dict[str, Any]:
        return {"size": len(self.table), "contents": digest(self.table.sample)}


@frozen
class Constant(Indexed):
    """One element, `count` times over."""

    kind = "from_tensors"

    element: Any
    count: int = 1

    def items(self, ctx: Context, start: int, stop: int) -> Items:
        if children(self.element) is None and protected(self.element) is self.element:
            return [self.element] * (stop - start)
        return [protected(self.element) for _ in range(start, stop)]

    def record_places(self, indices: Sequence[int], items: Items) -> Sequence[int]:
        return [0] * len(indices)

    def one_record(self, shelf: Any, place: int) -> "Constant | None":
        return None if place or shelf.file else Constant(self.element)

    def element_bytes(self) -> int:
        return nbytes(self.element)

    def cardinality(self) -> int:
        return self.count

    def spec(self) -> Any:
        return spec_of(self.element)

    def settings(self) -> dict[str, Any]:
        return {"element": digest(self.element)}
