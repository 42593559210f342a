"""The loads of `from_indexable`."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Self

import numpy as np

from aiodata._checks import require
from aiodata._core.calls.function import Outcome, UserFunction
from aiodata._core.calls.races import ReusedBufferError
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.fingerprint import CHECKSUM
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.records import Shelf
from aiodata._core.runtime.context import Context
from aiodata._elements.columns import PLAIN_ARRAYS, Columns, Items
from aiodata._elements.digest import digest
from aiodata._elements.spare import LARGEST_LOAN, lend_buffer
from aiodata._elements.tables import Table
from aiodata._formats.indexed.sequence import ChangedFileError, FileSequence
from aiodata._formats.tokens.files import TokenFiles
from aiodata._operators.sources.numbers import Range
from aiodata._operators.stages.batch import Batch
from aiodata._operators.stages.map import Map
from aiodata.errors import StateError

_TABLE_ROWS = 1024
_FILE_IS_LOST = (ChangedFileError, FileNotFoundError, StateError)  # the last is for a URL


class Loader(UserFunction):
    """`obj[index]`, or `obj.__getitems__(indices)` for a group if the object has that."""

    stacks = False  # whether the rows of a group may be views of one array
    lends = False  # whether the elements of a list may go on uncopied

    def __init__(self, obj: Any) -> None:
        self.has_groups = bool(getattr(obj, "__getitems__", None))
        load = partial(_load_one, obj) if self.has_groups else obj.__getitem__
        super().__init__(load, "obj", spread=False)
        self.obj, self._length = obj, len(obj)
        # The rows of an array are read-only views, which no load overwrites.
        self.guard.enabled = type(obj) not in PLAIN_ARRAYS or obj.dtype.hasobject
        self.least_group = _TABLE_ROWS if isinstance(obj, Table) else 0
        if isinstance(obj, FileSequence):  # which knows the size of a group before it is read
            self.group_growth = 32
        self._epoch: int | None = None
        self._shared: dict[str, int] = {}  # by all copies: the epoch that `obj` was last given

    def in_epoch(self, epoch: int) -> Self:
        """Tell `obj` the epoch. The copy tells it again if another pass has changed it since."""
        loader = copy.copy(self)
        loader._epoch = epoch
        loader._set_epoch(epoch)
        return loader

    def stack_for(self, ctx: Context) -> None:
        """Load token rows as one array, and if possible in whole batches, which need no copy."""
        self.stacks, self.largest_group = True, LARGEST_LOAN // self.obj._row_bytes
        if self.obj._paths and (batch := ctx.demand()) <= self.largest_group:  # local files
            self.least_group = batch
            self.largest_group -= self.largest_group % batch
            ctx.resources.memory.last_bytes[ctx.meter] = self.obj._row_bytes

    def _set_epoch(self, epoch: int) -> None:
        self.obj.set_epoch(epoch)
        self._shared["epoch"] = epoch
        require(
            len(self.obj) == self._length,
            f"set_epoch({epoch}) changed the length from {self._length} to {len(self.obj)}: "
            "build a dataset for each epoch, or use from_iterable",
        )

    def call_each(self, items: Items, seconds: float) -> Outcome:
        if self._epoch is not None and self._epoch != self._shared["epoch"]:
            self._set_epoch(self._epoch)
        started = perf_counter()
        if isinstance(self.obj, FileSequence) and not self.stacks:
            items = items[: self.obj._count_within(items, self.most_bytes) or 1]
        if isinstance(self.obj, Table):
            with suppress(Exception):  # as below
                columns: Any = self.obj.__getitems__(items)
                return Outcome(columns, seconds=perf_counter() - started)
        elif self.lends:
            with suppress(IndexError):
                return Outcome([self.obj[i] for i in items], seconds=perf_counter() - started)
        elif self.has_groups and len(items) > 1:
            rows = self._load_group(items, started if self.parallel else None)
            if rows is not None:
                return Outcome(rows, seconds=perf_counter() - started)
        outcome = super().call_each(items, seconds)
        if isinstance(self.obj, FileSequence) and isinstance(outcome.error, _FILE_IS_LOST):
            outcome.fatal = True  # or `ignore_errors` would drop the whole file
        return outcome

    def _load_group(self, indices: Items, began: float | None) -> Any:
        try:
            if self.stacks:
                target = lend_buffer(len(indices) * self.obj._row_bytes)
                rows = self.obj._stacked(np.asarray(indices, np.int64), target)
                return Columns(rows, len(rows), is_new=True)
            if isinstance(self.obj, FileSequence):  # whose rows are always new
                return self.obj.__getitems__(indices)
            rows = self.guard.unshared(self.obj.__getitems__(list(indices)), None, began)
        except ReusedBufferError:
            raise
        except Exception:  # one load at a time finds the element that fails
            return None
        # Some objects give a whole batch, which is not the rows that `obj[index]` gives.
        return rows if type(rows) is list and len(rows) == len(indices) else None


def _load_one(obj: Any, index: int) -> Any:
    """`DataLoader` calls only `__getitems__`, so some of PyTorch's datasets have nothing else."""
    with suppress(NotImplementedError):
        if hasattr(obj, "__getitem__"):
            return obj[index]
    [row] = obj.__getitems__([index])
    return row


def _is_copied_soon(ctx: Context) -> bool:
    """Whether a batch copies the elements before any stage could hold a few of them for long."""
    if ctx.consumer is None:
        return False
    if isinstance(node := ctx.consumer.node, Batch):
        return node.copies
    holds = node.traits.filters or node.traits.permutes or node.traits.stores_pass
    return node.traits.keeps_elements and not holds and _is_copied_soon(ctx.consumer)


def _is_only_packed(ctx: Context) -> bool:
    """Whether no function of the user's can change the elements before `pack` copies them."""
    kind = ctx.consumer and getattr(ctx.consumer.node, "kind", None)  # the root has none
    if ctx.consumer and kind in ("shard", "shuffle", "repeat", "take", "skip"):
        return _is_only_packed(ctx.consumer)
    return kind == "pack"


@frozen
class Load(Map):
    """A map from indices to elements. An element that is skipped need not be loaded."""

    traits = Map.traits._replace(skippable=True, has_records=True)

    function: Loader

    @property
    def prefers_groups(self) -> bool:
        return self.function.has_groups

    async def run(self, ctx: Context, state: State) -> Chunks:
        node = self
        if isinstance(self.function.obj, Table):
            ctx.resources.column_types.update(self.function.obj.arrow_types)
        if hasattr(self.function.obj, "set_epoch") and ctx.scope.began_in > 1:
            node = replace(self, function=self.function.in_epoch(ctx.scope.source_epoch))
        elif type(self.function.obj) is TokenFiles and _is_copied_soon(ctx):
            node = replace(self, function=copy.copy(self.function))
            node.function.stack_for(ctx)
        elif type(self.function.obj) in (list, tuple) and _is_only_packed(ctx):
            node = replace(self, function=copy.copy(self.function))
            node.function.lends = True
        chunks = ctx.own(Map.run(node, ctx, state))
        with suppress(StopAsyncIteration):
            while True:
                yield await anext(chunks)

    def one_record(self, shelf: Shelf, place: int) -> Node | None:
        if shelf.file is not None or place >= len(self.function.obj):
            return None
        return replace(self, input=Range(place, place + 1), executor=None)

    def settings(self) -> dict[str, Any]:
        if isinstance(self.function.obj, Table):
            return {"contents": digest(self.function.obj.sample)}
        if isinstance(self.function.obj, FileSequence):
            return {"files": self.function.obj._fingerprint, CHECKSUM: self.function.obj._checksum}
        return {"contents": digest(self.function.obj, skip_mutable=True)}
