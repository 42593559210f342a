"""Where a buffer keeps its elements, which decides the order that they leave in."""

import random
from collections import deque
from typing import Protocol, TypeVar

T = TypeVar("T")


class Store(Protocol[T]):
    def __len__(self) -> int: ...

    def append(self, element: T, /) -> None: ...

    def take(self) -> T:
        """Remove the element whose turn it is."""

    def put_back(self, elements: list[T]) -> None:
        """Undo the latest takes."""


class InOrder(deque[T]):
    def take(self) -> T:
        return self.popleft()

    def put_back(self, elements: list[T]) -> None:
        self.extendleft(reversed(elements))


class Shuffled(list[T]):
    def __init__(self, seed: int | None) -> None:
        self._random = random.Random(seed)

    def take(self) -> T:
        index = self._random.randrange(len(self))
        self[index], self[-1] = self[-1], self[index]
        return self.pop()

    def put_back(self, elements: list[T]) -> None:
        self.extend(elements)
