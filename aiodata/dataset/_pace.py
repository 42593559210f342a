"""The operators that decide when and where elements are made."""

from __future__ import annotations

from typing import (
    TYPE_CHECKING,
    Literal,
    Unpack,
)

from aiodata._checks import AUTOTUNE
from aiodata._operators.stages.pacing import Progress, Throttle
from aiodata._operators.stages.prefetch import Prefetch
from aiodata._scale.data_parallel import DataParallel
from aiodata._scale.node import Distribute
from aiodata._scale.workers import Workers
from aiodata._typing import (
    ProgressOptions,
    T_co,
)
from aiodata.dataset._base import Base

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class Pace(Base[T_co]):
    def prefetch(
        self,
        buffer_size: int | None = AUTOTUNE,
        name: str | None = None,
        *,
        on: Literal["task", "thread"] = "task",
    ) -> Dataset[T_co]:
        """Make elements ahead of the consumer, so that loading overlaps with its work.

        Args:
            buffer_size: The most elements to make ahead, or `AUTOTUNE`.
            name: The stage's label in errors and statistics.
            on: `"task"` stays on the caller's event loop. `"thread"` runs all that is upstream on a
                loop of its own, so that it goes on while the caller's loop is blocked. Clients
                bound to the caller's loop cannot go there.

        Raises:
            InvalidArgumentError: A queue is upstream of `on="thread"`.

        Examples:
            >>> list(Dataset.range(3).prefetch(2))
            [0, 1, 2]
        """
        size = AUTOTUNE if buffer_size is None else buffer_size
        return self._then(Prefetch(self._node, size, on, name=name))

    def distribute(
        self,
        num_workers: int,
        *,
        on: Literal["process"] | Workers = "process",
        deterministic: bool = True,
        sharding: Literal["static", "dynamic"] = "static",
        max_restarts: int = 3,
        name: str | None = None,
    ) -> Dataset[T_co]:
        """Run all that is upstream on several workers, and merge their elements.

        Args:
            num_workers: How many workers there are.
            on: `"process"` for local processes, or a `Workers` such as `RayWorkers`.
            deterministic: `False` lets ready workers go first, as dynamic sharding always does.
            sharding: With `"static"`, each worker runs its `auto_shard`. With `"dynamic"`, it takes
                files from one shared queue.
            max_restarts: How many times each worker that dies starts again, from its last delivered
                position.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: A source is acknowledged, or can be read only once.
            WorkerError: When read, if a worker dies more often than `max_restarts` allows.

        Examples:
            >>> list(Dataset.range(4).map(lambda n: n * n).distribute(2))  # doctest: +SKIP
            [0, 1, 4, 9]
        """
        settings = (num_workers, on, deterministic, sharding, max_restarts)
        return self._then(Distribute(self._node, *settings, name=name).checked())

    def data_parallel(
        self,
        world_size: int,
        rank: int,
        *,
        num_partitions: int,
        num_workers: int = 0,
        on: Literal["process"] | Workers = "process",
        name: str | None = None,
    ) -> Dataset[T_co]:
        """One rank's part of the data, in an order that does not depend on the number of ranks.

        All that is upstream is cut into `num_partitions` independent partitions. A *round* is the
        next element of each partition that has one, and a rank yields its own partitions' part of
        each round. `merge_states` makes one state of those of all ranks, which opens on any
        `world_size`.

        Args:
            world_size: The number of ranks. It must divide `num_partitions`.
            rank: The number of this rank, from 0.
            num_partitions: Fixed for the whole of a training run.
            num_workers: Runs the rank's partitions on that many workers, as `distribute` does, and
                with 0 in this process. It may change at a restore.
            on: Where those workers run.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: If a stage upstream needs all of its input, is random and has no
                seed, or is an acknowledged or one-pass source. Only ordered `map`, `filter`, plain
                batches, `take`, `prefetch` and the like may follow.

        Examples:
            >>> [list(Dataset.range(8).data_parallel(2, rank, num_partitions=4)) for rank in (0, 1)]
            [[0, 1, 4, 5], [2, 3, 6, 7]]
        """
        settings = (world_size, rank, num_partitions, num_workers, on)
        return self._then(DataParallel(self._node, *settings, name=name).checked())

    def throttle(self, rate: float, burst: int = 1, *, name: str | None = None) -> Dataset[T_co]:
        """Limit how fast elements pass.

        Args:
            rate: The most elements in a second.
            burst: How many may pass at once after a pause.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(3).throttle(100))  # 10 ms apart
            [0, 1, 2]
        """
        return self._then(Throttle(self._node, rate, burst, name=name))

    def progress(
        self, *, name: str | None = None, **options: Unpack[ProgressOptions]
    ) -> Dataset[T_co]:
        """Show a progress bar of the elements that pass. It needs tqdm.

        Args:
            name: The stage's label in errors and statistics.
            **options: Those of `tqdm`, such as `desc` and `unit`.

        Examples:
            >>> list(Dataset.range(3).progress(desc="loading"))  # the bar goes to stderr
            [0, 1, 2]
        """
        return self._then(Progress(self._node, options, name=name))
