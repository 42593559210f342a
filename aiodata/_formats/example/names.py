"""Recognising the names of many features at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.example.wire import FIELD_1, Bytes, Indices, delimited

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NameTable:
    """A hash table with linear probing. Its keys are names as they are encoded, header and all."""

    def __init__(self, names: tuple[str, ...]) -> None:
        keys = [delimited(FIELD_1, name.encode()) for name in names]
        self.unknown = len(keys)
        self.width = (max(map(len, keys)) + 7) // 8 * 8
        self._keys = self._as_words([*keys, b""])
        self._masks = self._as_words([b"\xff" * (2 + size) for size in range(0x80)])
        # The table is so sparse that most sets of names have no collision at all.
        self._bits = max(14, len(keys).bit_length() + 4)
        self._numbers = np.full((1 << self._bits) + len(keys), self.unknown, np.intp)
        for number, slot in enumerate(self._hash(self._keys[:-1]).tolist()):
            while self._numbers[slot] != self.unknown:
                slot += 1
            self._numbers[slot] = number

    def look_up(self, heads: Bytes, sizes: Indices) -> Indices:
        """Give the number of each name, or `unknown`.

        Each row of `heads` is `width` bytes that start with a name's field. `sizes` are below 128.
        """
        keys = self._masks.take(sizes, axis=0)
        keys &= heads.view(np.uint64)
        return self._probe(self._hash(keys), keys)

    def _probe(self, slots: Indices, keys: NDArray[np.uint64]) -> Indices:
        numbers: Indices = self._numbers.take(slots)
        wrong = np.flatnonzero(self._keys.take(numbers, axis=0) != keys) // keys.shape[1]
        if len(again := np.unique(wrong[numbers[wrong] != self.unknown])):
            numbers[again] = self._probe(slots[again] + 1, keys[again])
        return numbers

    def _hash(self, keys: NDArray[np.uint64]) -> Indices:
        mixed: NDArray[Any] = keys[:, 0] * _MULTIPLIER
        for word in keys.T[1:]:
            mixed ^= mixed >> 32  # A product carries changes only upward, and names differ last.
            mixed += word
            mixed *= _MULTIPLIER
        mixed >>= 64 - self._bits
        return mixed.view(np.int64)

    def _as_words(self, strings: list[bytes]) -> NDArray[np.uint64]:
        return np.array(strings, f"S{self.width}").view(np.uint64).reshape(len(strings), -1)
