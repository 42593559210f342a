"""The methods that run a dataset, or say what a run would give."""

from __future__ import annotations

import os
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from functools import partial
from typing import (
    Any,
    Literal,
    TypeVar,
)

from aiodata._checks import require
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.node import INFINITE, is_rereadable
from aiodata._core.plan.records import check_traceable, parse
from aiodata._core.protocols.sink import Sink
from aiodata._core.resume.checkpointer import parts_in
from aiodata._core.resume.exclusion import Finder
from aiodata._core.runtime.resources import Scope
from aiodata._core.runtime.run import Run, RunOptions
from aiodata._io.file import File
from aiodata._io.paths import shard_paths
from aiodata._operators import consuming, describing, storing
from aiodata._operators.stages.slicing import Take
from aiodata._operators.tfrecord_shards import Shards
from aiodata._typing import (
    OfElement,
    S,
    T_co,
)
from aiodata.dataset._base import Base
from aiodata.errors import InvalidArgumentError
from aiodata.stream import Stream

R = TypeVar("R")


class Running(Base[T_co]):
    def open(
        self,
        *,
        state: dict[str, Any] | None = None,
        epoch: int | None = None,
        memory_limit: int | None = None,
        cpu_limit: int | None = None,
        auto_commit: bool = True,
        allow: Collection[
            Literal[
                "take",
                "batch",
                "weights",
                "pack",
                "functions",
                "repeats",
                "sources",
                "stages",
                "state_loss",
            ]
        ] = (),
        stall_warning: float | None = 60,
        store: str | os.PathLike[str] | Sink[Any, Any] | None = None,
        state_limit: int | None = None,
        trace: bool = False,
        exclude: Iterable[Mapping[str, Any]] = (),
    ) -> Stream[T_co]:
        """Start a run, and return its `Stream`, which has the run's state and statistics.

        Args:
            state: Go on from this result of `Stream.state`.
            epoch: The epoch to run, which decides the random order. By default it is the next one.
                Pass the same one on every rank.
            memory_limit: The most bytes to read ahead. By default it is 2 GiB, or a quarter of the
                memory that the process may use if that is less.
            cpu_limit: The most cores that a stage with `AUTOTUNE` may fill.
            auto_commit: With `False`, only `Stream.commit` acknowledges a source.
            allow: What may differ from the plan that saved `state`: the count of a `"take"`, the
                size of a plain `"batch"`, the `"weights"` of a mix, the `"sources"` of a named
                one, the length of a `"pack"`, or what your `"functions"` keep. Each source goes on
                where it was. `"repeats"` lets a stage that buffers give elements again after such
                a change. `"state_loss"` lets a stage keep state after an acknowledged source with
                no sink and no store, and so start anew in each run.
            stall_warning: After this many seconds with work to do and no progress, the run logs
                once where it is stuck, with the stack. `None` turns that off.
            store: For `for_each` and `async for`: a SQLite file in which to keep a checkpoint each
                second, and from which to go on. The state of stages is then exact, and the elements
                since the last checkpoint come again after a crash. The consumers of a group need
                the same file, or else a sink, such as a table of PostgreSQL, which gets no rows.
            state_limit: The most bytes of state for each stage that keeps keys. By default it is
                half of the memory that the process may use.
            trace: Follow each element back to its source records, for `Stream.records`. It changes
                no output, so it can be turned on at a restore.
            exclude: Records to leave out from here on, also in later epochs and after later
                restores. Pass the same ones on every rank.

        Raises:
            InvalidArgumentError: There is no `epoch`, and after a peek ranks may disagree on it.
                Or a stage cannot trace or exclude records, or no source has one of them.
            StateError: `state` is damaged, or its plan differs in a way that `allow` does not name.

        Examples:
            >>> numbers = Dataset.range(4)
            >>> with numbers.open() as stream:
            ...     first, state = next(stream), stream.state()
            >>> list(numbers.open(state=state))
            [1, 2, 3]
        """
        options = RunOptions(
            memory_limit, cpu_limit, auto_commit, stall_warning, state_limit
        ).checked()
        if trace:
            check_traceable(self._node)
        counter = self._epochs.of(self._node)
        start = counter.begin(self._node, None if parts_in(state) else state, epoch, allow, exclude)
        scope = Scope(start.epoch, start.began_in, may_repeat="repeats" in allow)
        if trace or start.excluded:
            scope = scope._replace(source="", excluded=start.excluded)
        options = options._replace(allows_state_loss="state_loss" in allow)
        run = Run(self._node, scope, start.position, options)
        run.on_end = partial(counter.end, start.epoch)
        counter.inner_nodes = run.resources.inner_nodes
        run.opened_from, run.allow = state, allow
        if store is not None:
            require(auto_commit, "a store commits by itself, so it needs auto_commit")
            storing.use_store(run, store if isinstance(store, Sink) else _in_sqlite(store))
        return Stream(run)

    def look_up(self, record: Mapping[str, Any]) -> Any:
        """Read a record again, as its source gave it. It blocks, as a `for` loop does.

        Args:
            record: One of those from `Stream.records`.

        Raises:
            InvalidArgumentError: No source of this dataset has it.

        Examples:
            >>> words = Dataset.from_iterable(["a", "b"]).map(str.upper)
            >>> with words.open(trace=True) as stream:
            ...     next(stream), words.look_up(stream.records()[0])
            ('A', 'a')
        """
        shelf, place = parse(record)
        finder = Finder(self._node)
        shelf = finder.checked(shelf, place)[0]
        source = finder.sources.get(shelf.source)
        if (plan := source and source.one_record(shelf, place)) is None:
            raise InvalidArgumentError(
                f"{shelf.file} is read by an inner dataset: call look_up on a reader of that file"
            )
        with Stream[Any](Run(Take(plan, 1), Scope(0), None, RunOptions())) as stream:
            for element in stream:
                return element
        raise InvalidArgumentError(f"{shelf.file} has no record at place {place}")

    def __aiter__(self) -> Stream[T_co]:
        return self.open()

    def __iter__(self) -> Stream[T_co]:
        return self.open()

    def as_numpy_iterator(self) -> Iterator[T_co]:
        """A sync iterator over one run, as `iter(dataset)` gives.

        Examples:
            >>> list(Dataset.range(3).as_numpy_iterator())
            [0, 1, 2]
        """
        return self.open()

    async def to_list(self) -> list[T_co]:
        """Run the dataset, and return all its elements.

        Raises:
            InvalidArgumentError: The dataset is known to be infinite.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(3).to_list())
            [0, 1, 2]
        """
        self._require_finite("to_list")
        async with self.open() as stream:
            return await consuming.to_list(stream._consumer)

    async def reduce(
        self, initial_state: S, reduce_func: Callable[[S, T_co], Any], name: str | None = None
    ) -> S:
        """Run the dataset, and combine all its elements into one value.

        Args:
            initial_state: The state for the first element.
            reduce_func: `reduce_func(state, element)` gives the next state. The last is the result.
            name: Unused. It is accepted because tf.data has it.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(5).reduce(0, lambda total, n: total + n))
            10
        """
        function = UserFunction(reduce_func, "reduce_func")
        async with self.open() as stream:
            return await consuming.reduce(stream._consumer, initial_state, function)

    async def get_single_element(self, name: str | None = None) -> T_co:
        """Run a dataset of exactly one element, and return that.

        Args:
            name: Unused. It is accepted because tf.data has it.

        Raises:
            InvalidArgumentError: There is no element, or there are several.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(3).batch(3).get_single_element())
            array([0, 1, 2])
        """
        async with self.open() as stream:
            return await consuming.single(stream._consumer)  # type: ignore[no-any-return]

    async def for_each(
        self,
        fn: OfElement[T_co, object],
        num_parallel_calls: int | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        retry: Retry | None = None,
    ) -> None:
        """Call `fn` on every element of one run. An element is finished when its call returns.

        Args:
            fn: A function of an element, sync or async.
            num_parallel_calls: How many calls run at once.
            key: Calls with the same `key(element)` run one at a time, in order, through retries.
            retry: When to call `fn` again. A call that still fails ends the run with its error,
                and leaves its element uncommitted.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(2).for_each(print))
            0
            1
        """
        await self.open().for_each(fn, num_parallel_calls, key=key, retry=retry)

    async def write(self, sink: Sink[T_co, R]) -> R:
        """Write the elements to a sink, and return its result, such as the paths of its files.

        After a kill, the same call goes on from the last commit. Once the data has ended, it does
        nothing. To drain the run or to set its limits, use `Stream.write`.

        Args:
            sink: Such as a `FileSink`.

        Raises:
            StateError: The sink's rows are of another pipeline.
            InvalidArgumentError: An element does not fit the sink.
            FencedError: Another run has taken over the sink.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(3).write(ad.FileSink("numbers", "jsonl")))
            ['numbers/part-0-00000000.jsonl']
        """
        return await self.open().write(sink)

    async def write_tfrecord(
        self,
        path: str | os.PathLike[str],
        *,
        num_shards: int = 1,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Write elements of `bytes` as TFRecord files, and return the paths.

        Each file is written under a hidden name, and they are renamed one after another at the end.
        Local shards hold no file open between writes, so they may outnumber `ulimit -n`. But each
        has its own compressor, of about 0.1 MiB for gzip, 0.8 MiB for zstd and 16 MiB for xz.

        Args:
            path: A local path or an fsspec URL.
            num_shards: The number of files. Several take the records in turn, and are named
                `path-00000-of-0000N`.
            compression: As for a reader. By default the suffix of `path` decides.
            storage_options: For fsspec.

        Raises:
            InvalidArgumentError: An element is not `bytes`, or the dataset is known to be infinite.

        Examples:
            >>> import asyncio
            >>> records = Dataset.from_iterable([b"a", b"b"])
            >>> asyncio.run(records.write_tfrecord("train", num_shards=2))
            ['train-00000-of-00002', 'train-00001-of-00002']
        """
        self._require_finite("write_tfrecord")
        files = [File(name, compression, storage_options) for name in shard_paths(path, num_shards)]
        return await self.write(Shards(files))

    @property
    def element_spec(self) -> Any:
        """The shapes and dtypes of an element, as a nest of `TensorSpec`.

        It is `None` if only running would tell. Then use `infer_spec`.

        Examples:
            >>> Dataset.range(5).batch(2).element_spec
            TensorSpec(shape=(None,), dtype=int64)
        """
        return self._node.spec()

    async def infer_spec(self) -> Any:
        """Return `element_spec`, or if that is unknown, the spec of the first element.

        Reading that element does not count as an epoch.

        Raises:
            InvalidArgumentError: It needs an element, and the dataset is empty or can be read only
                once.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(5).map(lambda n: n / 2).infer_spec())
            TensorSpec(shape=(), dtype=float64)
        """
        if (spec := self.element_spec) is not None:
            return spec
        require(
            is_rereadable(self._node.walk()),
            "infer_spec would use up an element of a one-pass source",
        )
        first = Take(self._node, 1)
        run = Run(
            first, Scope(self._epochs.of(self._node).next), None, RunOptions(auto_commit=False)
        )
        async with Stream[Any](run) as stream:
            async for element in stream:
                return describing.spec_from(self._node, element)
        raise InvalidArgumentError("an empty dataset has no element to infer a spec from")

    def cardinality(self) -> int:
        """The number of elements, or `INFINITE` or `UNKNOWN`. It runs nothing.

        `len(dataset)` gives the same number, and raises `TypeError` in those two cases.

        Examples:
            >>> Dataset.range(5).batch(2).cardinality()
            3
            >>> Dataset.range(5).filter(bool).cardinality() == ad.UNKNOWN
            True
        """
        return self._node.cardinality()

    def __len__(self) -> int:
        count = self.cardinality()
        if count < 0:
            raise TypeError(
                f"the dataset's length is {'infinite' if count == INFINITE else 'unknown'}"
            )
        return count

    def __bool__(self) -> bool:
        return True

    def _require_finite(self, operation: str) -> None:
        finite = self.cardinality() != INFINITE
        require(finite, f"{operation} would never end on an infinite dataset: take(n) first")


def _in_sqlite(path: str | os.PathLike[str]) -> Sink[Any, Any]:
    from aiodata.connectors.sqlite import TableSink  # which is built on this package's public names

    require(
        isinstance(path, str | os.PathLike), f"store must be a path or a sink, not {path!r:.80}"
    )
    return TableSink(path, "store")
