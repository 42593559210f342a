"""The generator that `random_map` makes for each element."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence, SeedSequence

from aiodata import _kernel


def generator(seed: int) -> np.random.Generator:
    """`np.random.default_rng(seed)`, but several times quicker if there is the kernel."""
    sequence: Any = _LazySeedSequence(seed) if _kernel.records else seed
    return np.random.Generator(np.random.PCG64(sequence))


class _LazySeedSequence(ISpawnableSeedSequence):
    """The kernel gives what `PCG64` asks for. For any other use, numpy's own sequence is made."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    @cached_property
    def _sequence(self) -> SeedSequence:
        return SeedSequence(self._seed)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        if n_words == 4 and dtype is np.uint64:
            return _kernel.records.expand_seed(self._seed)
        return self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sequence, name)

    def __reduce__(self) -> Any:
        return self._sequence.__reduce__()
