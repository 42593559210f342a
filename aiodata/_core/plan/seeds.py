"""Randomness as a pure function of a key and an index.

Saved states depend on these exact values, so they use none of numpy's generators.
"""

import hashlib
import secrets
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import check_integer


class Seed:
    """A node's seed. One that was not given is drawn here, and a restore brings it back."""

    def __init__(self, given: int | None, each_epoch: bool = True) -> None:
        if given is not None:
            check_integer("seed", given)
        self.given = None if given is None else int(given)
        self.each_epoch = each_epoch
        self.value = secrets.randbits(52) if self.given is None else self.given

    def __repr__(self) -> str:
        # Part of format 1's fingerprints.
        return f"{self.given}" if self.each_epoch else f"{self.given} in every epoch"


def derive_key(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def random_bits(key: int, start: int, count: int) -> NDArray[np.uint64]:
    """The values at `start` and after, in the sequence that `key` names."""
    return scramble(key, np.arange(start, start + count, dtype=np.uint64))


def random_floats(key: int, start: int, count: int) -> NDArray[np.float64]:
    """Likewise, but uniform in [0, 1)."""
    return (random_bits(key, start, count) >> np.uint64(11)) * 2.0**-53


def permuted(key: int, size: int, places: NDArray[np.int64]) -> NDArray[np.int64]:
    """What a random permutation of `range(size)` has at `places`, without making all of it.

    A Feistel network permutes a larger range, and values outside ours go through it again.
    """
    if size <= 4096:  # such a network mixes small ranges unevenly, and a sort is quick there
        return np.argsort(random_bits(key, 0, size), kind="stable")[places]
    width = ((size - 1).bit_length() + 1) // 2
    half, mask = np.uint64(width), np.uint64(2**width - 1)
    rounds = [partial(scramble, round_key) for round_key in random_bits(key, 0, 8).tolist()]
    if 2**width < len(places):  # then it is quicker to work out every half once, and look them up
        halves = np.arange(2**width, dtype=np.uint64)
        rounds = [partial(_look_up, scrambled(halves)) for scrambled in rounds]

    def shuffle(values: NDArray[np.uint64]) -> Any:
        left, right = values >> half, values & mask
        for scrambled in rounds:
            left, right = right, (left + scrambled(right)) & mask
        return (left << half) | right

    values: NDArray[np.uint64] = shuffle(places.astype(np.uint64))
    while (outside := values >= size).any():
        values[outside] = shuffle(values[outside])
    return values.astype(np.int64)


def _look_up(table: NDArray[np.uint64], halves: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return table[halves.view(np.int64)]


def scramble(key: int, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64, seeded with `key`, at the steps `values`."""
    bits: NDArray[np.uint64] = values * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
