"""Memory for arrays that come and go quickly."""

import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_SPARE = 16


class SpareMemory:
    """Uses an array's memory again once it and all of its views are gone.

    `malloc` would give it back to the system, and new pages cost more than a copy into them does.
    """

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._spare: deque[memoryview] = deque(maxlen=_MOST_SPARE)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpareMemory, (self._nbytes,)

    def take(self, nbytes: int) -> NDArray[np.uint8]:
        if not self._nbytes // 2 < nbytes <= self._nbytes:
            return np.empty(nbytes, np.uint8)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(self._nbytes, np.uint8).data
        array = np.frombuffer(memory, np.uint8, nbytes)  # which is the `base` of all its views
        weakref.finalize(array, self._spare.append, memory).atexit = False
        return array
