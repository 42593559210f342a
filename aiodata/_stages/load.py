"""The loads of `from_indexable`."""

from time import perf_counter
from typing import Any

from aiodata._calls.function import Outcome, UserFunction
from aiodata._elements.columns import Items
from aiodata._elements.digest import digest
from aiodata._formats.indexed.files import IndexedFiles
from aiodata._plan.node import frozen
from aiodata._stages.map import Map


class Loader(UserFunction):
    """`obj[index]`, or `obj.__getitems__(indices)` for a group if the object has that."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.__getitem__, "obj", spread=False)
        self.obj = obj

    def call_each(self, items: Items, seconds: float) -> Outcome:
        if len(items) > 1 and getattr(self.obj, "__getitems__", None):
            started = perf_counter()
            try:
                rows = self.obj.__getitems__(list(items))
            except Exception:  # one load at a time finds the element that fails
                rows = None
            # Some objects give a whole batch, which is not the rows that `obj[index]` gives.
            if type(rows) is list and len(rows) == len(items):
                loaded, rows = [rows], None  # the guard counts references
                self.guard.protect(loaded, None, self.caller())
                return Outcome(loaded[0], seconds=perf_counter() - started)
        return super().call_each(items, seconds)


@frozen
class Load(Map):
    """A map from indices to elements. An element that is skipped need not be loaded."""

    traits = Map.traits._replace(skippable=True)

    function: Loader

    def settings(self) -> dict[str, Any]:
        if isinstance(self.function.obj, IndexedFiles):
            return {"files": self.function.obj._fingerprint}
        return {"contents": digest(self.function.obj, skip_mutable=True)}
