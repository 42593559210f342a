"""What `IndexedFiles` and `TokenFiles` share: a sequence that is quickest to read in groups."""

import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from aiodata.errors import DataLossError


class ChangedFileError(DataLossError):
    """It concerns all of a file's records, so it is never skipped as one record's failure."""


class FileSequence(Sequence[Any]):
    _fingerprint: str  # for states. It has no path: files may move.
    _checksum: int | None  # of the bytes, or of samples of them, if all files are local

    @abstractmethod
    def _records_at(self, places: NDArray[np.int64]) -> list[Any]: ...

    @abstractmethod
    def _count_within(self, places: Sequence[int], most_bytes: int) -> int:
        """How many of these records, from the first on, have no more than so many bytes."""

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        place = range(len(self))[operator.index(index)]
        return self._records_at(np.array([place]))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The records at these indices. Each file is opened once."""
        if not len(indices):
            return []
        places = np.asarray(indices).astype(np.int64, casting="same_kind")
        if not -len(self) <= places.min() <= places.max() < len(self):
            raise IndexError(f"an index is out of range for {len(self)} records")
        return self._records_at(places % len(self))
