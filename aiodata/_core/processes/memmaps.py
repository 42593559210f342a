"""Sending an `np.memmap`, or any view of one, as a reference to its file."""

import errno
import mmap
import os
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class References:
    """Those of one message. All views of a mapping share one in the worker too."""

    def __init__(self) -> None:
        self._mappings: dict[tuple[int, bool], _Mapping | None] = {}

    def reduce(self, array: NDArray[Any], writable: bool) -> tuple[Any, ...] | None:
        """How to pickle the array, or `None` if no file holds what it holds."""
        root: Any = array
        while not isinstance(base := getattr(root, "base", None), mmap.mmap):
            if (root := base) is None:
                return None
        if (key := (id(root), writable)) not in self._mappings:
            self._mappings[key] = self._mapping(root, writable)
        if (mapping := self._mappings[key]) is None or not array.size:
            return None
        start = array.ctypes.data - root.ctypes.data
        return _view, (mapping, type(array), start, array.shape, array.dtype, array.strides)

    def _mapping(self, root: Any, writable: bool) -> "_Mapping | None":
        # The changes to a copy-on-write mapping are not in its file.
        if not getattr(root, "filename", None) or root.mode == "c":
            return None
        path = os.path.realpath(root.filename)
        address = root.ctypes.data - root.offset % mmap.ALLOCATIONGRANULARITY
        with suppress(OSError):
            status = os.stat(path)
            if self._paths.get(address, path) == path and status.st_size == root.base.size():
                return _Mapping(path, status.st_ino, root.offset, root.nbytes, writable)
        return None

    @cached_property
    def _paths(self) -> dict[int, str]:
        """What Linux says is mapped at each address. A file that was replaced has another name."""
        with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as lines:
            rows = (line.rstrip("\n").split(maxsplit=5) for line in lines)
            return {int(row[0].partition("-")[0], 16): row[-1] for row in rows}
        return {}


class _Mapping(NamedTuple):
    """Unpickles as a `memmap` of bytes."""

    path: str
    inode: int
    offset: int
    size: int
    writable: bool

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _map, tuple(self)


def _map(path: str, inode: int, offset: int, size: int, writable: bool) -> Any:
    """What a worker writes stays in its own memory, as if it had a copy."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_ino != inode:
            raise OSError(f"{path} has been replaced since it was mapped")
        try:
            return np.memmap(file, np.uint8, "c" if writable else "r", offset, size)
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise
        # Linux refuses a copy-on-write mapping that is larger than its memory.
        return np.memmap(file, np.uint8, "r", offset, size)


def _view(root: Any, kind: Any, start: int, shape: Any, dtype: Any, strides: Any) -> Any:
    view: Any = np.ndarray.__new__(kind, shape, dtype, root, start, strides)
    if kind is np.memmap:
        vars(view).update(vars(root))  # such as its `filename`
    return view
