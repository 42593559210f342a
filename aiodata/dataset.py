"""`Dataset`: a lazy plan, and every operator that extends one."""

from __future__ import annotations

import asyncio
import os
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar, Unpack

from numpy.typing import DTypeLike

from aiodata._checks import (
    AUTOTUNE,
    check_integer,
    check_tunable,
    on_by_default,
    require,
)
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.node import INFINITE, Node, is_rereadable
from aiodata._core.plan.seeds import Seed
from aiodata._core.resume.epochs import Epochs
from aiodata._core.runtime.context import Scope
from aiodata._core.runtime.run import Options, Run
from aiodata._elements.collate import as_tensors
from aiodata._elements.columns import read_only
from aiodata._elements.digest import digest
from aiodata._elements.nest import leaves, map_leaves, zip_leaves
from aiodata._elements.sparse import SparseTensor
from aiodata._elements.tables import as_indexable
from aiodata._io.file import File
from aiodata._io.paths import match_files, shard_paths
from aiodata._operators import building, consuming, describing
from aiodata._operators.parallel.executors import ExecutorChoice
from aiodata._operators.parallel.setup import Setup
from aiodata._operators.sources.external import FromSource, Source
from aiodata._operators.sources.files import Files
from aiodata._operators.sources.iterables import FromGenerator
from aiodata._operators.sources.memory import Constant, Elements, Slices
from aiodata._operators.sources.messages import FromMessages, acks_by_message
from aiodata._operators.sources.numbers import Indices, Random, Range
from aiodata._operators.sources.queue import FromQueue, QueueAdapter
from aiodata._operators.sources.session import Connectable
from aiodata._operators.stages.batch import PaddedBatch, SparseBatch
from aiodata._operators.stages.cache import Cache
from aiodata._operators.stages.filter import Filter, IgnoreErrors, TakeWhile, Unique
from aiodata._operators.stages.grouped import Buckets, KeyedWindows, bucket_key, integers
from aiodata._operators.stages.interleave import DEFAULT_CYCLE_LENGTH, FlatMap, Interleave
from aiodata._operators.stages.load import Load, Loader
from aiodata._operators.stages.map import Map
from aiodata._operators.stages.mixing import Choose, Merge
from aiodata._operators.stages.pacing import Progress, Throttle
from aiodata._operators.stages.pack import Pack, PackWhole
from aiodata._operators.stages.prefetch import Prefetch
from aiodata._operators.stages.random_map import Seeded, with_generators
from aiodata._operators.stages.repeat import Concatenate, Repeat
from aiodata._operators.stages.resample import Resample, distribution
from aiodata._operators.stages.scan import Scan
from aiodata._operators.stages.sharding import Shard, auto_shard, check_cuts, check_shard, checked
from aiodata._operators.stages.shuffle import Shuffle
from aiodata._operators.stages.slicing import Enumerate, Skip, Take, checked_cut
from aiodata._operators.stages.split import split
from aiodata._operators.stages.transform import Transform
from aiodata._operators.stages.unbatch import Unbatch
from aiodata._operators.stages.window import Windows
from aiodata._operators.stages.zip import Zip
from aiodata._scale.data_parallel import DataParallel, check_downstream_of_ranks
from aiodata._scale.node import Distribute
from aiodata._scale.workers import Workers
from aiodata._sinks.feed import Feed, Job
from aiodata._sinks.follow import FollowFiles
from aiodata._sinks.shards import write_shards
from aiodata._sinks.sink import FileSink, check_sink, checked_folder
from aiodata._typing import Elemental, Function, Inner, MapOptions, OfElement, ProgressOptions
from aiodata.errors import InvalidArgumentError
from aiodata.stream import Stream

__all__ = ["Dataset"]

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
S = TypeVar("S")


class Dataset(Generic[T_co]):
    """A reusable plan for a stream of elements. Building one starts nothing.

    Make one with a source such as `Dataset.range`, or with a reader. Each operator returns a new
    dataset, and raises `InvalidArgumentError` at once for a wrong argument. Iterate with
    `async for` or with `for`: each run is the next epoch.

    Every function that an operator takes may be sync or async. A plain tuple is spread over a
    function that has that many parameters. A *nest* is a value, or tuples and dicts of values at
    any depth, and each of those values is a *leaf*.

    Examples:
        >>> squares = Dataset.range(5).map(lambda n: n * n).batch(2)
        >>> list(squares)
        [array([0, 1]), array([4, 9]), array([16])]
    """

    def __init__(self, _node: Node, _epochs: Epochs | None = None) -> None:
        require(isinstance(_node, Node), "make a dataset with a source, such as from_iterable")
        self._node = _node
        self._epochs = _epochs or Epochs()

    def _then(self, node: Node) -> Dataset[Any]:
        node = node.simplified()
        node.check_depth()
        check_downstream_of_ranks(node)
        return Dataset(node, self._epochs)

    # Sources

    @staticmethod
    def range(
        *args: int, output_type: DTypeLike | None = None, name: str | None = None
    ) -> Dataset[int]:
        """The numbers of Python's `range(*args)`.

        Args:
            *args: A stop, or a start, a stop and perhaps a step.
            output_type: A numpy dtype for the numbers. By default they are Python's ints.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(2, 10, 3))
            [2, 5, 8]
        """
        require(1 <= len(args) <= 3, "range takes a stop, or a start, a stop and perhaps a step")
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        check_integer("stop", stop)
        return Dataset(Range(start, stop, step, output_type, name=name))

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: DTypeLike | None = None, name: str | None = None
    ) -> Dataset[int]:
        """Count without end.

        Args:
            start: The first number.
            step: What is added each time. It must not be 0.
            dtype: A numpy dtype for the numbers. By default they are Python's ints.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.counter(10, 5).take(3))
            [10, 15, 20]
        """
        return Dataset(Range(start, None, step, dtype, name=name))

    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset[int]:
        """Endless random integers below 2**32.

        Args:
            seed: Makes the numbers the same each time that the program runs.
            rerandomize_each_iteration: Whether each epoch has other numbers. By default it does
                only if there is no seed.
            name: The stage's label in errors and statistics.

        Examples:
            >>> numbers = Dataset.random(seed=7).take(3)
            >>> list(numbers) == list(numbers)
            True
        """
        return Dataset(Random(building.stream_seed(seed, rerandomize_each_iteration), name=name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset[Any]:
        """A dataset of one element.

        Args:
            tensors: The element. Lists of numbers in it become arrays, and its arrays are
                read-only.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.from_tensors({"x": [1, 2]}))
            [{'x': array([1, 2])}]
        """
        return Dataset(Constant(as_tensors(tensors), name=name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset[Any]:
        """The rows of arrays, as read-only views. The arrays are not copied.

        Args:
            tensors: An array or a list, or a nest of them. Each element is a nest like it.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: A leaf is a scalar, or the first dimensions differ.

        Examples:
            >>> list(Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "label": ["a", "b"]}))
            [{'x': array([1, 2]), 'label': 'a'}, {'x': array([3, 4]), 'label': 'b'}]
        """
        return Dataset(Slices.of(tensors, name))

    @staticmethod
    def from_generator(
        generator: Callable[..., Elemental[U]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """The elements that `generator(*args)` yields. It is called anew for each pass.

        A restore starts the generator again and discards what was delivered, so it must yield the
        same elements each time.

        Args:
            generator: A generator function, sync or async. A sync one runs off the event loop.
            output_types, output_shapes: Refused. Pass `output_signature` in their place.
            args: The arguments for `generator`.
            output_signature: A nest of `TensorSpec`. Elements are checked against it, and take its
                dtypes.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if an element does not fit `output_signature`.
            StateError: When read after a restore, if the generator is seen to give other elements.

        Examples:
            >>> def words(text):
            ...     yield from text.split()
            >>> list(Dataset.from_generator(words, args=["to be"]))
            ['to', 'be']
        """
        require(
            output_types is None and output_shapes is None,
            "in place of output_types and output_shapes, pass output_signature or nothing",
        )
        start = partial(generator, *args) if args and callable(generator) else generator
        return Dataset(
            FromGenerator(
                start,
                output_signature,
                digest(args, skip_mutable=True) if args else None,
                name=name,
            )
        )

    @staticmethod
    def from_iterable(iterable: Elemental[U], *, name: str | None = None) -> Dataset[U]:
        """The elements of a sync or async iterable.

        Args:
            iterable: An iterator is read once and cannot resume. A generator is closed with the
                run. A table gives its rows as dicts, and `set_epoch` is called, as in
                `from_indexable`.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.from_iterable(["a", "b"]))
            ['a', 'b']
        """
        return Dataset(building.from_iterable(iterable, name))

    @staticmethod
    def from_indexable(
        obj: Any,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        executor: ExecutorChoice = None,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Load `obj[i]` for each `i` below `len(obj)`. A restore reads nothing again.

        Args:
            obj: A sequence, such as a PyTorch or Hugging Face dataset. A pandas, polars or Arrow
                table gives its rows as dicts. If `obj` has them, `__getitems__(indices)` loads
                groups of elements, and `set_epoch(epoch)` is called before each pass.
            shuffle: Whether to permute all indices in each epoch, which takes constant memory.
            seed: Makes the shuffle the same each time that the program runs.
            num_parallel_calls, executor: How many loads run at once, and where, as in `map`.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: `obj` has no length or cannot be indexed. When read, if
                `set_epoch` changes its length.

        Examples:
            >>> list(Dataset.from_indexable(["a", "b", "c", "d"], shuffle=True, seed=1))
            ['c', 'd', 'b', 'a']
        """
        obj = as_indexable(obj)
        require(
            hasattr(obj, "__len__")
            and (hasattr(obj, "__getitem__") or hasattr(obj, "__getitems__")),
            f"from_indexable needs an object with __len__ and __getitem__, not {obj!r:.80}",
        )
        indices = Indices(range(len(obj)), Seed(seed) if shuffle else None)
        loader, name = Loader(read_only(obj)), name or "from_indexable"
        return Dataset(Load(indices, loader, num_parallel_calls, executor=executor, name=name))

    @staticmethod
    def from_queue(
        queue: asyncio.Queue[U] | AsyncIterable[U], *, name: str | None = None
    ) -> Dataset[U]:
        """The elements of a queue, until it is closed and empty.

        In a drain it ends after the elements that the queue holds.

        Args:
            queue: An aiodata queue, an `asyncio.Queue` or an anyio memory stream. An
                `asyncio.Queue` gets `task_done()` for each element that is finished.
            name: The stage's label in errors and statistics.

        Examples:
            >>> import asyncio
            >>> queue = ad.queues.FIFOQueue(8)
            >>> queue.enqueue_nowait("job")
            >>> queue.close()
            >>> asyncio.run(Dataset.from_queue(queue).to_list())
            ['job']
        """
        return Dataset(FromQueue(QueueAdapter.of(queue), name=name))

    @staticmethod
    def from_source(
        source: Source[U] | Connectable[U], *, retry: Retry | None = None, name: str | None = None
    ) -> Dataset[U]:
        """The elements of a message broker, or of a source that you write.

        Args:
            source: A `Source`, whose `read(position)` yields `(element, position after it)`. A
                position is any JSON value, and `None` at the start. If the source has an
                `async def commit(position)`, that is called in order, once all that came from the
                elements up to there is finished. It may also be a `MessageSource`, an `Inbox` or a
                source of `aiodata.connectors`.
            retry: When to read again from the last position, and to repeat a commit that fails.
            name: The stage's label in errors and statistics.

        Examples:
            >>> class Pages:
            ...     async def read(self, position):
            ...         for number in range(position or 0, 2):
            ...             yield f"page {number}", number + 1
            >>> list(Dataset.from_source(Pages()))
            ['page 0', 'page 1']
        """
        if acks_by_message(source):
            return Dataset(FromMessages(source, retry, name=name))
        return Dataset(FromSource(source, retry, name=name))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset[str]:
        """The paths of the files that match. They are listed once, when this is called.

        Args:
            file_pattern: A path, a URL, a folder, a pattern or a list of those, as for a reader.
            shuffle: By default the paths are shuffled in each epoch. With `False`, the matches of
                each pattern are sorted.
            seed: Makes the shuffle the same each time that the program runs.
            name: The stage's label in errors and statistics.
            storage_options: For fsspec. A reader needs them too.

        Raises:
            InvalidArgumentError: A pattern matches nothing.

        Examples:
            >>> from pathlib import Path
            >>> for name in ("b.txt", "a.txt"):
            ...     Path(name).touch()
            >>> list(Dataset.list_files("*.txt", shuffle=False))
            ['a.txt', 'b.txt']
        """
        paths = match_files(file_pattern, storage_options)
        files: Dataset[str] = Dataset(Files.of(paths, name))
        return files.shuffle(len(paths), seed) if on_by_default(shuffle) else files

    @staticmethod
    def follow_files(
        folder: str | os.PathLike[str],
        *,
        writers: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Dataset[str]:
        """The paths that sinks publish in a folder, as they do, in each writer's order.

        Args:
            folder: That of a `FileSink`. It need not exist yet.
            writers: It ends when this many have finished, and by default never. With 1 the order
                is fixed, so a reader downstream resumes at the very row.
            storage_options: For fsspec. A reader needs them too.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if the folder has more writers than `writers`.
            DataLossError: A manifest is damaged or missing.
            StateError: The folder was written anew since the state was saved.

        Examples:
            >>> import asyncio
            >>> _ = asyncio.run(Dataset.range(3).write(ad.FileSink("growing", "jsonl")))
            >>> list(ad.read_jsonl(Dataset.follow_files("growing", writers=1)))
            [0, 1, 2]
        """
        return Dataset(FollowFiles(checked_folder(folder), writers, storage_options, name=name))

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset[Any]:
        """Combine one element from each dataset, until one of them ends.

        Args:
            *args: Datasets, which give tuples, or one nest of datasets, which gives nests like it.
            datasets: Such a nest, in place of `args`.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.zip(Dataset.range(5), Dataset.from_iterable(["a", "b"])))
            [(0, 'a'), (1, 'b')]
        """
        require(not args or datasets is None, "pass the datasets by position or by name, not both")
        nest = args[0] if len(args) == 1 else args or datasets
        nest = tuple(nest) if isinstance(nest, list) else nest
        numbers = iter(range(len(leaves(nest))))
        structure = map_leaves(lambda _: next(numbers), nest)
        return _join(leaves(nest), lambda nodes: Zip(nodes, structure, name=name).checked())

    @staticmethod
    def merge(*datasets: Dataset[U], name: str | None = None) -> Dataset[U]:
        """The elements of all the datasets as they arrive. Those that are ready take turns.

        Args:
            *datasets: The inputs, which are all read at once.
            name: The stage's label in errors and statistics.

        Examples:
            >>> sorted(Dataset.merge(Dataset.range(2), Dataset.range(10, 12)))
            [0, 1, 10, 11]
        """
        return _join(datasets, partial(Merge, name=name))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset[U]],
        weights: Sequence[float] | Dataset[Any] | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Mix datasets, by taking each element from one that is drawn at random.

        Args:
            datasets: The inputs.
            weights: The relative chance of each input, by default equal. It may also be a dataset
                of such lists, one for each draw.
            seed: Makes the draws the same each time that the program runs.
            stop_on_empty_dataset: End when an input that has run out is drawn. By default the
                others go on.
            rerandomize_each_iteration: Whether each epoch has other draws. By default it does only
                if there is no seed.
            name: The stage's label in errors and statistics.

        Examples:
            >>> web, code = Dataset.from_iterable(["web"]), Dataset.from_iterable(["code"])
            >>> mix = Dataset.sample_from_datasets([web.repeat(), code.repeat()], [3, 1], seed=0)
            >>> list(mix.take(4))
            ['web', 'web', 'web', 'code']
        """
        chances = weights._node if isinstance(weights, Dataset) else weights
        drawn = building.stream_seed(seed, rerandomize_each_iteration)
        return _join(
            datasets,
            lambda nodes: building.sample(nodes, chances, drawn, stop_on_empty_dataset, name),
        )

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset[U]],
        choice_dataset: Dataset[Any],
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset[U]:
        """Mix datasets, by taking each element from the one that `choice_dataset` names.

        Args:
            datasets: The inputs.
            choice_dataset: Indices into `datasets`. The result ends when it does.
            stop_on_empty_dataset: End when an input that has run out is chosen. With `False`, such
                a choice is skipped.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, for a choice that is no index of `datasets`.

        Examples:
            >>> inputs = [Dataset.range(5), Dataset.range(10, 15)]
            >>> list(Dataset.choose_from_datasets(inputs, Dataset.from_iterable([1, 1, 0])))
            [10, 11, 0]
        """
        choose = partial(Choose, stop_on_empty_dataset=stop_on_empty_dataset, name=name)
        return _join([*datasets, choice_dataset], choose)

    # Element by element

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

    def filter(self, predicate: Function, name: str | None = None) -> Dataset[T_co]:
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

    def scan(
        self, initial_state: Any, scan_func: Function, name: str | None = None
    ) -> Dataset[Any]:
        """A `map` that carries a state from each element to the next.

        Args:
            initial_state: The state for the first element.
            scan_func: `scan_func(state, element)` returns `(next state, result)`. To be saved, the
                state must be made of numbers, text, bytes, arrays, lists, sets and nests.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if `scan_func` returns no pair.

        Examples:
            >>> list(Dataset.range(1, 5).scan(0, lambda total, n: (total + n, total + n)))
            [1, 3, 6, 10]
        """
        function = UserFunction(scan_func, "scan_func")
        return self._then(Scan(self._node, initial_state, function, name=name).checked())

    def unique(self, name: str | None = None) -> Dataset[T_co]:
        """Drop each element that equals an earlier one. It keeps all distinct ones in memory.

        Args:
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.from_iterable([3, 1, 3, 2, 1]).unique())
            [3, 1, 2]
        """
        return self._then(Unique(self._node, name=name))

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
        self, fn: Callable[[AsyncIterator[T_co]], AsyncIterator[U]], *, name: str | None = None
    ) -> Dataset[U]:
        """Add a stage of your own, written as an async generator.

        A restore runs it from the start, and discards what was delivered.

        Args:
            fn: An async generator function, which takes an async iterator of the elements.
            name: The stage's label in errors and statistics.

        Examples:
            >>> async def twice(elements):
            ...     async for element in elements:
            ...         yield element
            ...         yield element
            >>> list(Dataset.range(2).transform(twice))
            [0, 0, 1, 1]
        """
        return self._then(Transform(self._node, fn, name=name))

    def apply(
        self, transformation_func: Callable[[Dataset[T_co]], Dataset[U]], name: str | None = None
    ) -> Dataset[U]:
        """Return `transformation_func(self)`, so that your own function fits in a chain of calls.

        Args:
            transformation_func: A sync function from a dataset to a dataset.
            name: The label of the result's last stage in errors and statistics.

        Examples:
            >>> list(Dataset.range(9).apply(lambda ds: ds.skip(2).take(3)))
            [2, 3, 4]
        """
        result = transformation_func(self)
        require(isinstance(result, Dataset), f"apply needs a Dataset back, not {result!r:.80}")
        return result if name is None else result._then(replace(result._node, name=name))

    # Order and extent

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

    def take(self, count: int, name: str | None = None) -> Dataset[T_co]:
        """Keep only the first elements.

        Args:
            count: How many to keep at most, or -1 for all.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(10).take(3))
            [0, 1, 2]
        """
        return self._then(checked_cut(Take(self._node, count, name=name)))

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

    def skip(self, count: int, name: str | None = None) -> Dataset[T_co]:
        """Leave out the first elements.

        Args:
            count: How many to leave out, or -1 for all.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(5).skip(3))
            [3, 4]
        """
        return self._then(checked_cut(Skip(self._node, count, name=name)))

    def split(
        self,
        fractions: Iterable[float],
        *,
        key: OfElement[T_co, object] | None = None,
        seed: int = 0,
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
        parts = split(self._node, fractions, function, seed, name)
        return tuple(Dataset(self._then(part)._node) for part in parts)  # with epochs of their own

    def concatenate(self, dataset: Dataset[U], name: str | None = None) -> Dataset[T_co | U]:
        """Give these elements, and then those of another dataset.

        Args:
            dataset: The one that comes second.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(2).concatenate(Dataset.range(10, 12)))
            [0, 1, 10, 11]
        """
        return _join([self, dataset], partial(Concatenate, name=name))

    def shard(
        self,
        num_shards: int,
        index: int,
        name: str | None = None,
        *,
        remainder: Literal["keep", "drop", "pad"] = "keep",
    ) -> Dataset[T_co]:
        """Keep every `num_shards`-th element, from `index` on.

        Args:
            num_shards: The number of disjoint parts.
            index: The part to keep, from 0.
            name: The stage's label in errors and statistics.
            remainder: What to do with the last elements, if there are too few for each shard to get
                one. `"keep"` leaves some shards shorter. `"drop"` leaves those elements out, and
                `"pad"` repeats them, so that all shards are equally long.

        Raises:
            InvalidArgumentError: The source is acknowledged.

        Examples:
            >>> list(Dataset.range(7).shard(3, 1))
            [1, 4]
            >>> list(Dataset.range(7).shard(3, 1, remainder="pad"))
            [1, 4, 6]
        """
        return self._then(checked(Shard(self._node, num_shards, index, remainder, name=name)))

    def auto_shard(self, num_shards: int, index: int, *, name: str | None = None) -> Dataset[T_co]:
        """Shard at the sources, before any shuffle, so that each shard does only its own work.

        It shards by file if there are enough files, and else by element. The cut comes after a
        stage that needs all of its input, such as `take` or `enumerate`. Each shard has its own
        `scan`, `transform` and groups.

        Args:
            num_shards: The number of disjoint parts.
            index: The part to keep, from 0.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: The source is acknowledged.

        Examples:
            >>> list(Dataset.range(8).batch(2).auto_shard(2, 0))
            [array([0, 2]), array([4, 6])]
        """
        check_shard(num_shards, index)
        sharded = auto_shard(self._node, int(num_shards), int(index), name)
        return self._then(check_cuts(self._node, sharded))

    def cache(
        self, filename: str | os.PathLike[str] = "", name: str | None = None
    ) -> Dataset[T_co]:
        """Store the first whole pass, so that later passes do not run the stages upstream.

        Cached arrays are read-only.

        Args:
            filename: A file to keep it in, or `""` for memory. The file appears whole or not at
                all, and holds numbers, text, bytes, arrays, lists, sets and nests. Delete it to
                fill it again.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, for an element that the file cannot hold.
            DataLossError: When read, if the file is damaged.

        Examples:
            >>> calls = []
            >>> cached = Dataset.range(2).map(calls.append).cache()
            >>> len(list(cached.repeat(3))), calls
            (6, [0, 1])
        """
        require(isinstance(filename, str | os.PathLike), f"filename must be a path: {filename!r}")
        return self._then(Cache(self._node, os.fspath(filename), name=name))

    # Batches

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate: Function | None = None,
        max_wait: float | None = None,
        weight: Function | None = None,
        max_weight: float | None = None,
        key: Function | None = None,
    ) -> Dataset[Any]:
        """Group elements into batches, with each leaf stacked into an array.

        Args:
            batch_size: The most elements in a batch.
            drop_remainder: Leave out a last batch that is short. It cannot go with `max_wait` or
                `max_weight`.
            num_parallel_calls, deterministic: For the calls of `collate`, as in `map`.
            name: The stage's label in errors and statistics.
            collate: Makes the batch from a list of elements, in place of stacking. `collate=list`
                gives plain lists.
            max_wait: Also close a batch this many seconds after its first element. With 0, a batch
                has what is ready when the consumer asks, and at least one element.
            weight: Gives an element's weight, such as its size in bytes. It goes with `max_weight`.
            max_weight: Also close a batch before the sum of its weights would pass this.
            key: Keep one open batch for each `key(element)`.

        Raises:
            InvalidArgumentError: When read, if the elements of a batch differ in structure or
                shape.

        Examples:
            >>> list(Dataset.range(5).batch(2))
            [array([0, 1]), array([2, 3]), array([4])]
            >>> list(Dataset.range(4).batch(2, collate=list, key=lambda n: n % 2))
            [[0, 2], [1, 3]]
        """
        check_tunable("num_parallel_calls", num_parallel_calls)
        limits = building.BatchLimits(max_wait, weight, max_weight, key)
        as_list = collate is not None
        node = building.batch(self._node, batch_size, drop_remainder, as_list, limits, name)
        if collate is None or collate is list:
            return self._then(node)
        return self._then(node).map(collate, num_parallel_calls, deterministic, name="collate")

    def map_and_batch(
        self,
        map_func: OfElement[T_co, object],
        batch_size: int,
        num_parallel_batches: int | None = None,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        *,
        name: str | None = None,
        **options: Unpack[MapOptions[T_co]],
    ) -> Dataset[Any]:
        """A parallel `map`, then `batch`.

        Args:
            map_func: As in `map`.
            batch_size, drop_remainder: As in `batch`.
            num_parallel_batches: Asks for this many times `batch_size` calls at once, up to a limit
                that suits the machine.
            num_parallel_calls: How many calls run at once, in place of `num_parallel_batches`. With
                neither, it is `AUTOTUNE`.
            name: The stage's label in errors and statistics.
            **options: The other arguments of `map`.

        Examples:
            >>> list(Dataset.range(4).map_and_batch(lambda n: n * n, 2))
            [array([0, 1]), array([4, 9])]
        """
        calls = building.calls_for(
            map_func, batch_size, num_parallel_batches, num_parallel_calls, options
        )
        return self.map(map_func, calls, name=name, **options).batch(batch_size, drop_remainder)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Batch arrays of different shapes, by padding each at its end.

        Args:
            batch_size, drop_remainder: As in `batch`.
            padded_shapes: The shape to pad to, or a nest with one for each leaf. A size of `None`,
                which is the default, is the largest in the batch.
            padding_values: The padding, or a nest with one for each leaf. By default it is 0, or
                empty text.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if a leaf is larger than its shape or has another rank.

        Examples:
            >>> [batch.tolist() for batch in Dataset.from_iterable([[1], [2, 3]]).padded_batch(2)]
            [[[1, 0], [2, 3]]]
        """
        shapes, values = padded_shapes, padding_values
        return self._then(
            PaddedBatch(self._node, batch_size, drop_remainder, shapes, values, name=name)
        )

    def sparse_batch(
        self, batch_size: int, row_shape: Sequence[int | None], name: str | None = None
    ) -> Dataset[SparseTensor]:
        """Batch arrays of different shapes as a `SparseTensor`.

        Args:
            batch_size: The most elements in a batch.
            row_shape: The dense shape of each row. A size of `None` is the largest in the batch.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if an array is larger than `row_shape` or has another
                rank.

        Examples:
            >>> [batch] = Dataset.from_iterable([[1], [2, 3]]).sparse_batch(2, [3])
            >>> batch.to_dense().tolist()
            [[1, 0, 0], [2, 3, 0]]
        """
        return self._then(SparseBatch(self._node, batch_size, False, row_shape, name=name))

    def bucket_by_sequence_length(
        self,
        element_length_func: OfElement[T_co, object],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Batch elements of similar length together, so that they need little padding.

        Args:
            element_length_func: Gives an element's length.
            bucket_boundaries: Rising lengths. Each begins a new bucket.
            bucket_batch_sizes: The batch size of each bucket, so one more than there are
                boundaries.
            padded_shapes, padding_values: As in `padded_batch`.
            pad_to_bucket_boundary: Pad to the greatest length that the bucket takes, and not to the
                greatest in the batch.
            no_padding: Stack the elements as `batch` does.
            drop_remainder: Leave out each bucket's last batch if it is short.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read with `pad_to_bucket_boundary`, for a length that is not
                below the last boundary.

        Examples:
            >>> rows = Dataset.from_iterable([[1], [2, 2, 2], [3, 3], [4, 4, 4]])
            >>> [batch.tolist() for batch in rows.bucket_by_sequence_length(len, [3], [2, 2])]
            [[[1, 0], [3, 3]], [[2, 2, 2], [4, 4, 4]]]
        """
        boundaries = integers("bucket_boundaries", bucket_boundaries, 0)
        return self._then(
            Buckets(
                self._node,
                boundaries,
                integers("bucket_batch_sizes", bucket_batch_sizes, 1),
                padded_shapes,
                padding_values,
                pad_to_bucket_boundary,
                no_padding,
                key=bucket_key(
                    UserFunction(element_length_func, "element_length_func"), boundaries
                ),
                drop_remainder=drop_remainder,
                name=name,
            )
        )

    def pack(
        self,
        length: int,
        *,
        keep_whole: bool = False,
        num_bins: int = 64,
        truncate: bool = False,
        pad_value: float | Mapping[str, float] = 0,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset[dict[str, Any]]:
        """Rows of exactly `length`, made by joining documents and cutting where a row is full.

        A document is a dict of equally long 1-D sequences of numbers. A bare sequence counts as
        `{"input_ids": ...}`, and an empty one is left out. A row has the same keys, and two more
        of int32: `segment_ids` numbers its documents from 1, and `positions` counts from 0 in each.
        Both are 0 in padding.

        Args:
            length: The length of every row.
            keep_whole: Cut no document. Each goes to the fullest open row that has room for it.
            num_bins: With `keep_whole`, how many rows are open. More of them leave less padding.
            truncate: With `keep_whole`, keep the start of a document that is longer than a row.
            pad_value: The padding: a number, or a dict by key, where a missing key gets 0.
            drop_remainder: Leave out the last row if it is not full.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, for an element that is no such document, or that is
                too long for `keep_whole` without `truncate`.

        Examples:
            >>> for row in Dataset.from_iterable([[7, 8], [4, 5, 6]]).pack(4):
            ...     print(row["input_ids"], row["segment_ids"], row["positions"])
            [7 8 4 5] [1 1 2 2] [0 1 0 1]
            [6 0 0 0] [1 0 0 0] [0 0 0 0]
        """
        require(keep_whole or not truncate, "truncate goes with keep_whole=True")
        shared = (self._node, length, pad_value, drop_remainder)
        if keep_whole:
            return self._then(PackWhole(*shared, num_bins, truncate, name=name))
        return self._then(Pack(*shared, name=name))

    def unbatch(self, name: str | None = None) -> Dataset[Any]:
        """Split each batch into rows: arrays along their first dimension, and lists by item.

        Args:
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if a leaf is a scalar, or the first dimensions differ.

        Examples:
            >>> list(Dataset.from_iterable([["a", "b"], ["c"]]).unbatch())
            ['a', 'b', 'c']
        """
        return self._then(Unbatch(self._node, name=name))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset[Any]:
        """Cut batches into batches of another size.

        Args:
            batch_size: The new size, or a list of sizes to use in turn.
            drop_remainder: Leave out a last batch that is short.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.range(6).batch(2).rebatch(3))
            [array([0, 1, 2]), array([3, 4, 5])]
        """
        if not isinstance(batch_size, Iterable):
            return self.unbatch().batch(batch_size, drop_remainder, name=name)
        sizes = integers("batch_size", batch_size, 1)
        return self._then(building.rebatch(self.unbatch()._node, sizes, drop_remainder, name))

    # Datasets of datasets

    def flat_map(self, map_func: Function, name: str | None = None) -> Dataset[Any]:
        """Replace each element with any number of elements, in order.

        Args:
            map_func: A function of an element, which returns a dataset, a list or another iterable.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if it returns text, bytes, a dict or no iterable.

        Examples:
            >>> list(Dataset.from_iterable(["to be", "or not"]).flat_map(str.split))
            ['to', 'be', 'or', 'not']
        """
        function = UserFunction(map_func, "map_func")
        return self._then(FlatMap(self._node, function, _inner_plan, name=name))

    def interleave(
        self,
        map_func: OfElement[T_co, Inner[U]],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Make a dataset of each element, and take from several of those in turn.

        Args:
            map_func: A function of an element, which returns what that of `flat_map` does.
            cycle_length: How many datasets are open at once. It is 8 by default, on every machine.
            block_length: How many elements to take from each in its turn, by default 1.
            num_parallel_calls: How many of the datasets read ahead at once, or `AUTOTUNE`.
            deterministic: With `num_parallel_calls`, `False` lets those that are ready go first.
            name: The stage's label in errors and statistics.

        Examples:
            >>> letters = Dataset.from_iterable(["a", "b"])
            >>> list(letters.interleave(lambda x: [x] * 3, block_length=2))
            ['a', 'a', 'b', 'b', 'a', 'b']
        """
        return self._then(
            Interleave(
                self._node,
                UserFunction(map_func, "map_func"),
                _inner_plan,
                DEFAULT_CYCLE_LENGTH if cycle_length in (None, AUTOTUNE) else cycle_length,
                1 if block_length is None else block_length,
                num_parallel_calls,
                not on_by_default(deterministic),
                name=name,
            )
        )

    def parallel_interleave(
        self,
        map_func: OfElement[T_co, Inner[U]],
        cycle_length: int,
        block_length: int = 1,
        sloppy: bool = False,
        buffer_output_elements: int | None = None,
        prefetch_input_elements: int | None = None,
        *,
        name: str | None = None,
    ) -> Dataset[U]:
        """An `interleave` that reads all its open datasets at once.

        Args:
            map_func, cycle_length, block_length: As in `interleave`.
            sloppy: Let the datasets that are ready go first.
            buffer_output_elements: How many elements each dataset reads ahead.
            prefetch_input_elements: How many more datasets are opened before their turn.
            name: The stage's label in errors and statistics.

        Examples:
            >>> list(Dataset.from_iterable(["a", "b"]).parallel_interleave(lambda x: [x] * 2, 2))
            ['a', 'b', 'a', 'b']
        """
        return self._then(
            Interleave(
                self._node,
                UserFunction(map_func, "map_func"),
                _inner_plan,
                cycle_length,
                block_length,
                AUTOTUNE,
                bool(sloppy),
                buffer_output_elements,
                prefetch_input_elements,
                name=name,
            )
        )

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Group elements into sliding windows, each of which is a dataset.

        If the elements are nests, a window is a nest like them, with a dataset in place of each
        leaf.

        Args:
            size: How many elements a window has.
            shift: How far each window starts after the one before, by default `size`.
            stride: How far apart a window's elements are in the input.
            drop_remainder: Leave out the last windows if they are short.
            name: The stage's label in errors and statistics.

        Examples:
            >>> windows = Dataset.range(4).window(3, shift=1, drop_remainder=True)
            >>> [list(window) for window in windows]
            [[0, 1, 2], [1, 2, 3]]
        """
        shift = size if shift is None else shift
        return self._then(
            Windows(self._node, size, shift, stride, drop_remainder, _window, name=name)
        )

    def group_by_window(
        self,
        key_func: OfElement[T_co, object],
        reduce_func: Callable[[Any, Dataset[T_co]], Inner[U]],
        window_size: int | None = None,
        window_size_func: Function | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Collect elements with the same key into windows, and apply a function to each window.

        Args:
            key_func: Gives an element's key.
            reduce_func: `reduce_func(key, window)` gets each window as a dataset, once it is full
                or the input ends. It returns a dataset or an iterable of the elements to give.
            window_size: How many elements fill a window.
            window_size_func: Gives that number for a key, in place of `window_size`.
            name: The stage's label in errors and statistics.

        Examples:
            >>> numbers = Dataset.range(6)
            >>> list(numbers.group_by_window(lambda n: n % 2, lambda key, ds: ds.batch(3), 3))
            [array([0, 2, 4]), array([1, 3, 5])]
        """
        sizer = building.optional_function(window_size_func, "window_size_func")
        key, reduce = UserFunction(key_func, "key_func"), UserFunction(reduce_func, "reduce_func")
        windows = self._then(KeyedWindows(self._node, window_size, sizer, key=key, name=name))
        return windows.flat_map(
            lambda key, rows: reduce.fn(key, Dataset(Elements(rows))), name="reduce_func"
        )

    # Pace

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

    # Running

    def open(
        self,
        *,
        state: dict[str, Any] | None = None,
        epoch: int | None = None,
        memory_limit: int | None = None,
        cpu_limit: int | None = None,
        auto_commit: bool = True,
        allow: Collection[Literal["take", "batch", "weights"]] = (),
        stall_warning: float | None = 60,
    ) -> Stream[T_co]:
        """Start a run, and return its `Stream`, which has the run's state and statistics.

        Args:
            state: Go on from this result of `Stream.state`.
            epoch: The epoch to run, which decides the random order. By default it is the next one.
            memory_limit: The most bytes to read ahead. By default it is 2 GiB, or a quarter of the
                memory that the process may use if that is less.
            cpu_limit: The most cores that a stage with `AUTOTUNE` may fill.
            auto_commit: With `False`, only `Stream.commit` acknowledges a source.
            allow: What may differ from the plan that saved `state`: the count of a `"take"`, the
                size of a plain `"batch"`, or the `"weights"` of a mix. Each source goes on where it
                was.
            stall_warning: After this many seconds with work to do and no progress, the run logs
                once where it is stuck, with the stack. `None` turns that off.

        Raises:
            StateError: `state` is damaged, or its plan differs in a way that `allow` does not name.

        Examples:
            >>> numbers = Dataset.range(4)
            >>> with numbers.open() as stream:
            ...     first, state = next(stream), stream.state()
            >>> list(numbers.open(state=state))
            [1, 2, 3]
        """
        options = Options(memory_limit, cpu_limit, auto_commit, stall_warning).checked()
        start = self._epochs.begin(self._node, state, epoch, allow)
        run = Run(self._node, Scope(start.epoch, start.began_in), start.position, options)
        run.opened_from = state
        return Stream(run)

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

    async def write(self, sink: FileSink) -> list[str]:
        """Write the elements to a sink, and return the paths of all its writer's files.

        After a kill, the same call goes on from the last published file. Once the data has ended,
        it does nothing. To drain the run or to set its limits, use `Stream.write`.

        Args:
            sink: The folder, the format and when to start a new file.

        Raises:
            StateError: The sink's files are of another pipeline or format.
            InvalidArgumentError: An element does not fit the format or the schema.
            DataLossError: The writer's last manifest is damaged or missing.
            AiodataError: Another writer of the same name is at work.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(3).write(ad.FileSink("numbers", "jsonl")))
            ['numbers/part-0-00000000.jsonl']
        """
        check_sink(sink)
        return await self.open(state=await Job(sink.state).result()).write(sink)

    async def write_tfrecord(
        self,
        path: str | os.PathLike[str],
        *,
        num_shards: int = 1,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Write elements of `bytes` as TFRecord files, and return the paths.

        Each file appears whole or not at all.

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
        async with self.open() as stream:
            await Feed(stream._consumer).into(partial(write_shards, files))
        return [file.location for file in files]

    # Description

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
        run = Run(first, Scope(self._epochs.next), None, Options(auto_commit=False))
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

    def __repr__(self) -> str:
        return f"<Dataset {describing.show(self._node)}>"

    def _require_finite(self, operation: str) -> None:
        finite = self.cardinality() != INFINITE
        require(finite, f"{operation} would never end on an infinite dataset: take(n) first")


def _join(datasets: Iterable[Any], make: Callable[[tuple[Node, ...]], Node]) -> Dataset[Any]:
    """A dataset of several, with the epochs of the first."""
    parts: list[Dataset[Any]] = list(datasets)
    for part in parts:
        require(isinstance(part, Dataset), f"expected a Dataset, not {part!r:.80}")
    node = make(tuple(part._node for part in parts))
    return parts[0]._then(node)


def _inner_plan(result: Any) -> Node:
    return result._node if isinstance(result, Dataset) else building.from_result(result)


def _window(rows: list[Any]) -> Any:
    return zip_leaves(lambda values, _: Dataset(Elements(list(values))), rows)
