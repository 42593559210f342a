"""`rejection_resample`: dropping elements until their classes have the wanted proportions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import require
from aiodata._core.calls.function import UserFunction, then
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import Stage, frozen
from aiodata._core.plan.seeds import Seed, random_floats
from aiodata._core.plan.traits import (
    SHARDABLE,
)
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.context import Context
from aiodata._elements.spec import SCALAR_INT

_PRIOR_COUNT = 10  # of each class, where the estimate starts
_TABLE_CELLS = 1 << 16
_ENOUGH_TO_WARN = 200


@frozen
class Resample(Stage):
    kind = "rejection_resample"
    traits = SHARDABLE._replace(
        passes_demand=True, passes_barriers=True, keeps_state=True, may_forget=True
    )

    class_func: UserFunction
    target: list[float]
    initial: list[float] | None
    seed: Seed

    def __post_init__(self) -> None:
        if self.initial is not None:
            require(len(self.initial) == len(self.target), "the distributions differ in length")
            for number, (want, have) in enumerate(zip(self.target, self.initial, strict=True)):
                require(have or not want, f"class {number} is wanted, but its initial_dist is 0")

    async def run(self, ctx: Context, state: State) -> Chunks:
        counts = np.array(state["value"] if state else [0] * len(self.target), np.int64)
        key, seen, kept = ctx.random_key(self), 0, 0
        classify = UserFunction(
            lambda x: then(self.class_func(x), self._check), "class_func", False
        )
        step = max(1, _TABLE_CELLS // len(counts))
        async for whole, found in calls(
            ctx, ctx.open(self.input, state and state["input"]), classify
        ):
            for start in range(0, whole.size or 1, step):
                chunk, classes = whole.slice(start, start + step), found[start : start + step]
                draws = random_floats(key, int(counts.sum()), chunk.size)
                accepted = np.flatnonzero(draws < self._chances(counts, classes)).tolist()
                pairs = list(zip(classes, chunk.items, strict=True))
                yield chunk.replace(pairs).restate(_save, counts, classes).select(accepted)
                counts = _counted(counts, classes)
                seen, kept = seen + chunk.size, kept + len(accepted)
            if seen >= _ENOUGH_TO_WARN and 2 * kept <= seen:
                scarce = int(np.argmax(np.divide(self.target, counts + 1)))
                ctx.warn_once(
                    "rejection",
                    f"{1 - kept / seen:.0%} of the elements are being rejected, since class "
                    f"{scarce} is only {counts[scarce] / counts.sum():.1%} of the input",
                )

    def _check(self, found: Any) -> int:
        if found not in range(len(self.target)):
            require(False, f"a class must be from 0 to {len(self.target) - 1}, not {found!r}")
        return int(found)

    def _chances(self, counts: NDArray[np.int64], classes: list[int]) -> NDArray[np.float64]:
        """For each element: its class's target over its share, as a part of the largest such."""
        rows, columns = np.arange(len(classes)), np.array(classes, np.intp)
        if self.initial is None:
            hits = np.zeros((len(classes), len(counts)))
            hits[rows, columns] = 1
            shares = _PRIOR_COUNT + counts + hits.cumsum(axis=0)
        else:
            shares = np.tile([share or 1 for share in self.initial], (len(classes), 1))
        ratios = np.divide(self.target, shares)
        return ratios[rows, columns] / ratios.max(axis=1)  # type: ignore[no-any-return]

    def spec(self) -> Any:
        spec = self.input.spec()
        return None if spec is None else (SCALAR_INT, spec)


def distribution(name: str, values: Any) -> list[float]:
    array = np.asarray(values)
    valid = array.ndim == 1 and array.dtype.kind in "iuf" and (array >= 0).all()
    require(
        valid and abs(array.sum() - 1) < 1e-3,
        f"{name} must be a list of probabilities that sum to 1, not {values!r}",
    )
    return [float(value) for value in array]


def _counted(counts: NDArray[np.int64], classes: list[int]) -> NDArray[np.int64]:
    return counts + np.bincount(np.array(classes, np.intp), minlength=len(counts))


def _save(counts: NDArray[np.int64], classes: list[int], state: State, k: int) -> State:
    return {"input": state, "value": _counted(counts, classes[:k]).tolist()}
