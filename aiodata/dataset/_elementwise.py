"""The operators that take elements one by one."""

from __future__ import annotations

from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Sequence,
)
from typing import (
    TYPE_CHECKING,
    Any,
    Never,
    TypeGuard,
    Unpack,
    overload,
)

from numpy.random import Generator

from aiodata._checks import on_by_default
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.seeds import Seed
from aiodata._operators import building
from aiodata._operators.parallel.executors import ExecutorChoice
from aiodata._operators.parallel.setup import Setup
from aiodata._operators.stages.filter import Filter, IgnoreErrors
from aiodata._operators.stages.map import Map
from aiodata._operators.stages.random_map import Seeded, with_generators
from aiodata._operators.stages.resample import Resample, distribution
from aiodata._operators.stages.slicing import Enumerate
from aiodata._operators.stages.transform import Transform
from aiodata._typing import (
    AfterSetup,
    Function,
    MapOptions,
    OfElement,
    PlainMapOptions,
    T_co,
    Ts,
    U,
)
from aiodata.dataset._base import Base

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class ElementWise(Base[T_co]):
    # Only a `Dataset[Any]` fits `[Never]`. Its elements may be tuples, so it takes any function.
    @overload
    def map(
        self: ElementWise[Never],
        map_func: Callable[..., Awaitable[U]],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[MapOptions[Any]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self: ElementWise[Never],
        map_func: Callable[..., U],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[MapOptions[Any]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self,
        map_func: Callable[[T_co], Awaitable[U]],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self,
        map_func: Callable[[T_co], U],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self: ElementWise[tuple[*Ts]],
        map_func: Callable[[*Ts], Awaitable[U]],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self: ElementWise[tuple[*Ts]],
        map_func: Callable[[*Ts], U],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self,
        map_func: AfterSetup[T_co, Awaitable[U]],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        setup: Callable[[int], object],
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self,
        map_func: AfterSetup[T_co, U],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        setup: Callable[[int], object],
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    def map(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        executor: ExecutorChoice = None,
        buffer_size: int | None = None,
        retry: Retry | None = None,
        timeout: float | None = None,
        on_error: Callable[[T_co, Exception], object] | None = None,
        output_signature: Any = None,
        name: str | None = None,
        key: Function | None = None,
        max_overtakes: int | None = None,
        setup: Callable[[int], object] | None = None,
    ) -> Dataset[Any]:
        """Replace each element with the result of a function.

        Args:
            map_func: A function of an element, sync or async.
            num_parallel_calls: How many calls run at once, or `AUTOTUNE`. Parallel async calls are
                tasks, and sync ones go to `executor`. By default the calls run one at a time, on
                the event loop.
            deterministic: Order is kept unless this is `False`, which delivers results as they
                finish.
            executor: Where a sync function runs: `"thread"`, which is the default for parallel
                calls and with `timeout`, `"process"` or a `concurrent.futures.Executor`. With the
                last two, `num_parallel_calls` defaults to `AUTOTUNE`.
            buffer_size: The most elements that are started and not yet passed on.
            retry: When to make a failed call again.
            timeout: The seconds that each attempt may take.
            on_error: `on_error(element, error)` takes each element that finally failed, which is
                then skipped. Without it, the error ends the run.
            output_signature: A nest of `TensorSpec`, which declares the `element_spec`.
            name: The stage's label in errors and statistics.
            key: Calls with the same `key(element)` run one at a time, in order, through retries.
            max_overtakes: With `deterministic=False`, at most this many later elements are
                delivered before an earlier one.
            setup: `setup(worker_index)` runs once in each worker, to load a model for example. Its
                result lasts across epochs, and `map_func` gets it before the element. Its errors
                are never skipped.

        Raises:
            InvalidArgumentError: An async function has an `executor`, or a function that runs on
                threads has both `key` and `timeout`.
            TimeoutError: When read, if the last attempt of a call passes `timeout`.
            WorkerError: When read, if a worker process dies or cannot send back its result.

        Examples:
            >>> list(Dataset.range(4).map(lambda n: n * n, num_parallel_calls=2))
            [0, 1, 4, 9]
            >>> list(Dataset.range(3).map(lambda table, n: table[n], 2, setup=lambda _: "abc"))
            ['a', 'b', 'c']
        """
        return self._then(
            Map(
                self._node,
                UserFunction(map_func, "map_func"),
                num_parallel_calls,
                on_by_default(deterministic),
                executor,
                buffer_size,
                retry,
                timeout,
                building.optional_function(on_error, "on_error"),
                output_signature,
                name=name,
                key=building.optional_function(key, "key"),
                max_overtakes=max_overtakes,
                setup=None if setup is None else Setup(UserFunction(setup, "setup")),
            )
        )

    @overload
    def random_map(
        self,
        map_func: Callable[[T_co, Generator], Awaitable[U]],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def random_map(
        self,
        map_func: Callable[[T_co, Generator], U],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def random_map(
        self,
        map_func: Callable[[Any, T_co, Generator], Awaitable[U]],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        setup: Callable[[int], object],
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def random_map(
        self,
        map_func: Callable[[Any, T_co, Generator], U],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        setup: Callable[[int], object],
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    def random_map(
        self,
        map_func: Function,
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[MapOptions[Any]],
    ) -> Dataset[Any]:
        """A `map` for random augmentation, which gives the same results at any parallelism.

        The draws depend on the seed, the epoch and the element's index alone.

        Args:
            map_func: Called as `map_func(element, rng)`, with a numpy `Generator` of that element's
                own.
            seed: Makes the draws the same each time that the program runs.
            num_parallel_calls, deterministic: As in `map`.
            name: The stage's label in errors and statistics.
            **options: The other arguments of `map`.

        Examples:
            >>> list(Dataset.range(3).random_map(lambda n, rng: round(n + rng.random(), 1), seed=0))
            [0.8, 1.1, 2.1]
        """
        seeded = self._then(Seeded(self._node, Seed(seed)))
        mapped = seeded.map(map_func, num_parallel_calls, deterministic, **options)
        return self._then(with_generators(mapped._node, name))

    @overload
    def filter(
        self: ElementWise[Never], predicate: Callable[..., object], name: str | None = None
    ) -> Dataset[Any]: ...
    @overload
    def filter(
        self, predicate: Callable[[T_co], TypeGuard[U]], name: str | None = None
    ) -> Dataset[U]: ...
    @overload
    def filter(
        self, predicate: Callable[[T_co], object], name: str | None = None
    ) -> Dataset[T_co]: ...
    @overload
    def filter(
        self: ElementWise[tuple[*Ts]], predicate: Callable[[*Ts], object], name: str | None = None
    ) -> Dataset[T_co]: ...
    def filter(self, predicate: Function, name: str | None = None) -> Dataset[Any]:
        """Keep only the elements that pass a test.

        Args:
            predicate: A function of an element, which is true for those to keep.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(5).filter(lambda n: n % 2 == 0))
            [0, 2, 4]
        """
        return self._then(Filter(self._node, UserFunction(predicate, "predicate"), name=name))

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset[tuple[int, T_co]]:
        """Number the elements, giving `(index, element)`.

        Args:
            start: The first index.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.from_iterable(["a", "b"]).enumerate(1))
            [(1, 'a'), (2, 'b')]
        """
        return self._then(Enumerate(self._node, start, name=name))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset[T_co]:
        """Drop the elements that failed upstream, and count them in `Stream.stats`.

        The failure of a source still ends the run.

        Args:
            log_warning: Whether to log each error as a warning.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.from_iterable(["1", "two", "3"]).map(int).ignore_errors())
            [1, 3]
        """
        return self._then(IgnoreErrors(self._node, log_warning, name=name))

    def rejection_resample(
        self,
        class_func: OfElement[T_co, object],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset[tuple[int, T_co]]:
        """Balance classes by dropping elements at random, and give `(class, element)`.

        Args:
            class_func: Gives an element's class, as an index into `target_dist`.
            target_dist: The share that each class should have. They add up to 1.
            initial_dist: The share of each class in the input. By default it is estimated as the
                input is read.
            seed: Makes the draws the same each time that the program runs.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, for a class that is no index of `target_dist`.

        Examples:
            >>> labels = Dataset.from_iterable([0, 0, 1]).repeat(100)
            >>> even = labels.rejection_resample(int, [1 / 2, 1 / 2], [2 / 3, 1 / 3], seed=0)
            >>> np.bincount([label for label, element in even])
            array([103, 100])
        """
        function = UserFunction(class_func, "class_func")
        target = distribution("target_dist", target_dist)
        initial = None if initial_dist is None else distribution("initial_dist", initial_dist)
        return self._then(Resample(self._node, function, target, initial, Seed(seed), name=name))

    def transform(
        self,
        fn: Callable[[AsyncIterator[T_co]], AsyncIterator[U]],
        *,
        per_shard: bool = False,
        name: str | None = None,
    ) -> Dataset[U]:
        """Add a stage of your own, written as an async generator.

        A restore runs it from the start, and discards what was delivered.

        Args:
            fn: An async generator function, which takes an async iterator of the elements.
            per_shard: Under `auto_shard`, `distribute` or `data_parallel`, run a copy on each part
                of the data, which changes the result. Otherwise the cut comes after this stage.
            name: The stage's label in errors and statistics.

        Examples:
            >>> async def twice(elements):
            ...     async for element in elements:
            ...         yield element
            ...         yield element
            >>> list(Dataset.range(2).transform(twice))
            [0, 0, 1, 1]
        """
        return self._then(Transform(self._node, fn, per_shard=per_shard, name=name))
