"""Records that are still in the blocks that were read from a file, on their way to a parser."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Run = tuple[NDArray[np.uint8], NDArray[np.int64]]  # a block, and each record's start and stop in it


class RecordViews(Sequence[bytes]):
    """A sequence of `bytes`, which the kernel can parse without making them."""

    __slots__ = ("_length", "runs")

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = tuple(runs)
        self._length = sum([len(bounds) for _, bounds in runs])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        picked = range(self._length)[index]
        if picked == range(self._length):
            return self
        if isinstance(picked, int):
            return next(iter(self[picked : picked + 1]))
        if picked.step != 1:
            return [self[place] for place in picked]
        runs, start, stop = [], picked.start, picked.stop
        for block, bounds in self.runs:
            if len(part := bounds[max(start, 0) : max(stop, 0)]):
                runs.append((block, part))
            start, stop = start - len(bounds), stop - len(bounds)
        return RecordViews(runs)

    def __iter__(self) -> Iterator[bytes]:
        for block, bounds in self.runs:
            data = block.data
            yield from [bytes(data[start:stop]) for start, stop in bounds.tolist()]

    def __reduce__(self) -> Any:
        return list, (list(self),)

    @property
    def nbytes(self) -> int:
        return sum(int(bounds[-1, 1] - bounds[0, 0]) for _, bounds in self.runs)
