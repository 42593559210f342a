"""The operators that decide which elements come, and in what order."""

from __future__ import annotations

import os
from collections.abc import (
    Iterable,
)
from functools import partial
from typing import (
    TYPE_CHECKING,
    Literal,
)

from aiodata._checks import on_by_default, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.node import INFINITE
from aiodata._core.plan.seeds import Seed
from aiodata._operators import building
from aiodata._operators.stages.cache import Cache
from aiodata._operators.stages.filter import TakeWhile
from aiodata._operators.stages.repeat import Concatenate, Repeat
from aiodata._operators.stages.sharding import Shard, auto_shard, check_cuts, check_shard, checked
from aiodata._operators.stages.shuffle import Shuffle
from aiodata._operators.stages.slicing import Skip, Take
from aiodata._operators.stages.split import split
from aiodata._typing import (
    OfElement,
    T_co,
    U,
)
from aiodata.dataset._base import Base, join

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class Order(Base[T_co]):
    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset[T_co]:
        """Give the elements in random order, by drawing each from a buffer.

        A restore fills the buffer by reading about ten buffers of input again, so shuffle records
        before decoding them.

        Args:
            buffer_size: How many elements the buffer holds. The shuffle is complete if all fit.
            seed: Makes the order the same each time that the program runs.
            reshuffle_each_iteration: Whether each epoch has another order.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(5).shuffle(5, seed=1))
            [4, 0, 3, 2, 1]
        """
        drawn = Seed(seed, each_epoch=on_by_default(reshuffle_each_iteration))
        return self._then(Shuffle(self._node, buffer_size, drawn, name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset[T_co]:
        """Read the input several times. An empty input ends it.

        Args:
            count: How many times. `None` or -1 is for ever.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: The source is acknowledged, or can be read only once.

        Examples:
            >>> list(Dataset.range(2).repeat(3))
            [0, 1, 0, 1, 0, 1]
        """
        return self._then(Repeat(self._node, INFINITE if count is None else count, name=name))

    def shuffle_and_repeat(
        self,
        buffer_size: int,
        count: int | None = None,
        seed: int | None = None,
        *,
        name: str | None = None,
    ) -> Dataset[T_co]:
        """`shuffle`, then `repeat`. Each pass has every element once, in a new order.

        Args:
            buffer_size, seed: As in `shuffle`.
            count: As in `repeat`.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(3).shuffle_and_repeat(3, count=2, seed=0))
            [1, 2, 0, 1, 0, 2]
        """
        return self.shuffle(buffer_size, seed, name=name).repeat(count)

    def take(
        self, count: int, name: str | None = None, *, may_overlap: bool = False
    ) -> Dataset[T_co]:
        """Keep only the first elements.

        Args:
            count: How many to keep at most, or -1 for all.
            name: The stage's label in errors and statistics.
            may_overlap: Accept both a `take` and a `skip` of an order that changes between passes.

        Raises:
            InvalidArgumentError: There are both, so their sets would overlap. Use `split`.

        Examples:
            >>> list(Dataset.range(10).take(3))
            [0, 1, 2]
        """
        return self._then(Take(self._node, count, may_overlap, name=name).checked())

    def take_while(
        self, predicate: OfElement[T_co, object], name: str | None = None
    ) -> Dataset[T_co]:
        """End before the first element that fails a test.

        Args:
            predicate: A function of an element, which is true to go on.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.counter().take_while(lambda n: n * n < 10))
            [0, 1, 2, 3]
        """
        return self._then(TakeWhile(self._node, UserFunction(predicate, "predicate"), name=name))

    def skip(
        self, count: int, name: str | None = None, *, may_overlap: bool = False
    ) -> Dataset[T_co]:
        """Leave out the first elements.

        Args:
            count: How many to leave out, or -1 for all.
            name: The stage's label in errors and statistics.
            may_overlap: Accept both a `take` and a `skip` of an order that changes between passes.

        Raises:
            InvalidArgumentError: There are both, so their sets would overlap. Use `split`.

        Examples:
            >>> list(Dataset.range(5).skip(3))
            [3, 4]
        """
        return self._then(Skip(self._node, count, may_overlap, name=name).checked())

    def split(
        self,
        fractions: Iterable[float],
        *,
        key: OfElement[T_co, object] | None = None,
        seed: int = 0,
        level: int | None = None,
        name: str | None = None,
    ) -> tuple[Dataset[T_co], ...]:
        """Disjoint datasets that together hold every element, one for each of `fractions`.

        The parts are the same in each epoch and on each machine, and each counts its own epochs.

        Args:
            fractions: The size of each part. They add up to 1.
            key: Gives text, bytes or an integer. Elements with one key stay together, whatever
                their order, and also when the data grows. Without it, an element's index before
                any sharding decides. A part of an indexed source then loads only its own
                elements, and one of a shuffled `from_indexable` is shuffled by itself.
            seed: Another seed gives other parts.
            level: Hashed with each key, so that a part can be split again. It defaults to the
                number of splits by key upstream. Give it to keep the parts when that changes.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: For a source that is acknowledged or can be read only once, or
                with no `key` for an input whose order may change.

        Examples:
            >>> train, validation = Dataset.range(100).split([0.9, 0.1])
            >>> len(train), len(validation)
            (90, 10)
        """
        function = building.optional_function(key, "key")
        parts = split(self._node, fractions, function, seed, level, name)
        return tuple(self._of(self._then(part)._node) for part in parts)

    def concatenate(self, dataset: Dataset[U], name: str | None = None) -> Dataset[T_co | U]:
        """Give these elements, and then those of another dataset.

        Args:
            dataset: The one that comes second.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(2).concatenate(Dataset.range(10, 12)))
            [0, 1, 10, 11]
        """
        return join([self, dataset], partial(Concatenate, name=name))

    def shard(
        self,
        num_shards: int,
        index: int,
        name: str | None = None,
        *,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        may_overlap: bool = False,
    ) -> Dataset[T_co]:
        """Keep every `num_shards`-th element, from `index` on.

        Args:
            num_shards: The number of disjoint parts.
            index: The part to keep, from 0.
            name: The stage's label in errors and statistics.
            remainder: What to do with the last elements, if there are too few for each shard to get
                one. `"keep"` leaves some shards shorter. `"drop"` leaves those elements out, and
                `"pad"` repeats them, so that all shards are equally long.
            may_overlap: Accept an order that differs between the processes of the shards.

        Raises:
            InvalidArgumentError: The source is acknowledged, or the order at the cut is left to
                chance, as by a shuffle with no seed.

        Examples:
            >>> list(Dataset.range(7).shard(3, 1))
            [1, 4]
            >>> list(Dataset.range(7).shard(3, 1, remainder="pad"))
            [1, 4, 6]
        """
        shard = Shard(self._node, num_shards, index, remainder, may_overlap=may_overlap, name=name)
        return self._then(checked(shard))

    def auto_shard(
        self,
        num_shards: int,
        index: int,
        *,
        seeds_shared: bool = False,
        may_overlap: bool = False,
        name: str | None = None,
    ) -> Dataset[T_co]:
        """Shard at the sources, before any shuffle, so that each shard does only its own work.

        It shards by file if there are enough files, and else by element. The cut comes after a
        stage that needs all of its input, such as `take`, `enumerate` or `scan`.

        Args:
            num_shards: The number of disjoint parts.
            index: The part to keep, from 0.
            seeds_shared: All shards are made of copies of this one dataset, so it needs no seeds.
            may_overlap: Accept an order that differs between the processes of the shards.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: The source is acknowledged, or the order at the cut is left to
                chance, as by a shuffle with no seed.

        Examples:
            >>> list(Dataset.range(8).batch(2).auto_shard(2, 0))
            [array([0, 2]), array([4, 6])]
        """
        check_shard(num_shards, index)
        sharded = auto_shard(
            self._node, int(num_shards), int(index), name, seeds_shared, may_overlap
        )
        return self._then(check_cuts(self._node, sharded))

    def cache(
        self,
        filename: str | os.PathLike[str] = "",
        name: str | None = None,
        *,
        trust: bool = False,
        per_shard: bool = False,
    ) -> Dataset[T_co]:
        """Store the first whole pass, so that later passes do not run the stages upstream.

        Cached arrays are read-only.

        Args:
            filename: A file to keep it in, or `""` for memory. The file appears whole or not at
                all, and holds numbers, text, bytes, arrays, lists, sets and nests. Delete it to
                fill it again.
            name: The stage's label in errors and statistics.
            trust: Read the file even if another pipeline, function or data filled it.
            per_shard: Under a `repeat` that is sharded, keep one share in every lap. That saves
                memory, but the records of a small share are seen more often than the others.

        Raises:
            InvalidArgumentError: When read, for an element that the file cannot hold.
            StateError: When read, if something else filled the file.
            DataLossError: When read, if the file is damaged.

        Examples:
            >>> calls = []
            >>> cached = Dataset.range(2).map(calls.append).cache()
            >>> len(list(cached.repeat(3))), calls
            (6, [0, 1])
        """
        require(isinstance(filename, str | os.PathLike), f"filename must be a path: {filename!r}")
        return self._then(Cache(self._node, os.fspath(filename), trust, per_shard, name=name))
