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

from aiodata import _building, _consuming, _describing
from aiodata._calls.function import UserFunction
from aiodata._calls.retry import Retry
from aiodata._checks import (
    AUTOTUNE,
    check_integer,
    check_tunable,
    on_by_default,
    require,
)
from aiodata._distribute.data_parallel import DataParallel, check_downstream_of_ranks
from aiodata._distribute.node import Distribute
from aiodata._distribute.workers import Workers
from aiodata._elements.collate import as_tensors
from aiodata._elements.columns import read_only
from aiodata._elements.digest import digest
from aiodata._elements.nest import leaves, map_leaves, zip_leaves
from aiodata._elements.sparse import SparseTensor
from aiodata._elements.tables import as_indexable
from aiodata._formats.io.file import File
from aiodata._formats.io.paths import match_files, shard_paths
from aiodata._parallel.executors import ExecutorChoice
from aiodata._parallel.setup import Setup
from aiodata._plan.node import INFINITE, Node, is_rereadable
from aiodata._plan.seeds import Seed
from aiodata._resume.epochs import Epochs
from aiodata._runtime.context import Scope
from aiodata._runtime.run import Options, Run
from aiodata._sinks.feed import Feed, Job
from aiodata._sinks.follow import FollowFiles
from aiodata._sinks.shards import write_shards
from aiodata._sinks.sink import FileSink, check_sink, checked_folder
from aiodata._sources.external import FromSource, Source
from aiodata._sources.files import Files
from aiodata._sources.iterables import FromGenerator
from aiodata._sources.memory import Constant, Elements, Slices
from aiodata._sources.messages import FromMessages, acks_by_message
from aiodata._sources.numbers import Indices, Random, Range
from aiodata._sources.queue import FromQueue, QueueAdapter
from aiodata._sources.session import Connectable
from aiodata._stages.batch import PaddedBatch, SparseBatch
from aiodata._stages.cache import Cache
from aiodata._stages.filter import Filter, IgnoreErrors, TakeWhile, Unique
from aiodata._stages.grouped import Buckets, KeyedWindows, bucket_key, integers
from aiodata._stages.interleave import DEFAULT_CYCLE_LENGTH, FlatMap, Interleave
from aiodata._stages.load import Load, Loader
from aiodata._stages.map import Map
from aiodata._stages.mixing import Choose, Merge
from aiodata._stages.pacing import Progress, Throttle
from aiodata._stages.pack import Pack, PackWhole
from aiodata._stages.prefetch import Prefetch
from aiodata._stages.random_map import Seeded, with_generators
from aiodata._stages.repeat import Concatenate, Repeat
from aiodata._stages.resample import Resample, distribution
from aiodata._stages.scan import Scan
from aiodata._stages.sharding import Shard, auto_shard, check_cuts, check_shard, checked
from aiodata._stages.shuffle import Shuffle
from aiodata._stages.slicing import Enumerate, Skip, Take, checked_cut
from aiodata._stages.split import split
from aiodata._stages.transform import Transform
from aiodata._stages.unbatch import Unbatch
from aiodata._stages.window import Windows
from aiodata._stages.zip import Zip
from aiodata._typing import Elemental, Function, Inner, MapOptions, OfElement, ProgressOptions
from aiodata.errors import InvalidArgumentError
from aiodata.stream import Stream

__all__ = ["Dataset"]

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
S = TypeVar("S")


class Dataset(Generic[T_co]):
    """A reusable plan for a stream of elements. Building one starts nothing.

    Make one with a source such as `Dataset.range`, or with a reader. Every function that an
    operator takes may be sync or async. A plain tuple is spread over a function that has that many
    parameters. `name` labels a stage in errors and statistics.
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
        """The numbers of Python's `range(*args)`, as ints or as the dtype `output_type`."""
        require(1 <= len(args) <= 3, "range takes a stop, or a start, a stop and perhaps a step")
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        check_integer("stop", stop)
        return Dataset(Range(start, stop, step, output_type, name=name))

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: DTypeLike | None = None, name: str | None = None
    ) -> Dataset[int]:
        """Count from `start` without end."""
        return Dataset(Range(start, None, step, dtype, name=name))

    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset[int]:
        """Endless random integers below 2**32. With a seed, epochs differ only if asked to."""
        return Dataset(Random(_building.stream_seed(seed, rerandomize_each_iteration), name=name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset[Any]:
        """One element. Lists of numbers in it become arrays, and its arrays are read-only."""
        return Dataset(Constant(as_tensors(tensors), name=name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset[Any]:
        """The rows of a nest of arrays or lists, as read-only views. The arrays are not copied."""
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
        """What `generator(*args)` yields, called anew for each pass. A sync one runs off the loop.

        Elements are checked against `output_signature` and take its dtypes. A restore starts the
        generator again and discards what was delivered, so it must yield the same each time.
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

        An iterator is read once and cannot resume. A generator is closed with the run. A table
        gives its rows as dicts, and `set_epoch` is called, as in `from_indexable`.
        """
        return Dataset(_building.from_iterable(iterable, name))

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
        """`obj[i]` for each `i` below `len(obj)`, such as a PyTorch or Hugging Face dataset.

        `shuffle` permutes all indices in constant memory, and a restore reads nothing again.
        `num_parallel_calls` and `executor` are as in `map`. A pandas, polars or Arrow table gives
        its rows as dicts. If `obj` has them, `__getitems__(indices)` loads groups of elements,
        and `set_epoch(epoch)` is called before each pass.
        """
        require(
            hasattr(obj, "__len__")
            and (hasattr(obj, "__getitem__") or hasattr(obj, "__getitems__")),
            f"from_indexable needs an object with __len__ and __getitem__, not {obj!r:.80}",
        )
        indices = Indices(range(len(obj)), Seed(seed) if shuffle else None)
        loader, name = Loader(read_only(as_indexable(obj))), name or "from_indexable"
        return Dataset(Load(indices, loader, num_parallel_calls, executor=executor, name=name))

    @staticmethod
    def from_queue(
        queue: asyncio.Queue[U] | AsyncIterable[U], *, name: str | None = None
    ) -> Dataset[U]:
        """The elements of an aiodata queue, an `asyncio.Queue` or an anyio memory stream.

        It ends when the queue is closed and empty, or after its backlog in a drain. An
        `asyncio.Queue` gets `task_done()` for each element that is finished.
        """
        return Dataset(FromQueue(QueueAdapter.of(queue), name=name))

    @staticmethod
    def from_source(
        source: Source[U] | Connectable[U], *, retry: Retry | None = None, name: str | None = None
    ) -> Dataset[U]:
        """The elements of `source.read(position)`, which yields `(element, position after it)`.

        A position is any JSON value, and `None` at the start. If the source has an
        `async def commit(position)`, that is called in order, once all that came from the
        elements up to there is finished. `retry` reads again from the last position, and
        repeats a commit that fails.

        It also takes a `MessageSource`, an `Inbox`, and the sources of `aiodata.connectors`.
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
        """The paths that match now: shuffled in each epoch, or sorted with `shuffle=False`."""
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
            name: For statistics and errors.

        Raises:
            InvalidArgumentError: While it runs, if the folder has more writers than `writers`.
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
        """Nests of one element from each dataset, until one ends. Pass datasets or one nest."""
        require(not args or datasets is None, "pass the datasets by position or by name, not both")
        nest = args[0] if len(args) == 1 else args or datasets
        nest = tuple(nest) if isinstance(nest, list) else nest
        numbers = iter(range(len(leaves(nest))))
        structure = map_leaves(lambda _: next(numbers), nest)
        return _join(leaves(nest), lambda nodes: Zip(nodes, structure, name=name).checked())

    @staticmethod
    def merge(*datasets: Dataset[U], name: str | None = None) -> Dataset[U]:
        """The elements of all the datasets as they arrive. Those that are ready take turns."""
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
        """Take each element from a dataset drawn by weight. `weights` may be a dataset of lists."""
        chances = weights._node if isinstance(weights, Dataset) else weights
        drawn = _building.stream_seed(seed, rerandomize_each_iteration)
        return _join(
            datasets,
            lambda nodes: _building.sample(nodes, chances, drawn, stop_on_empty_dataset, name),
        )

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset[U]],
        choice_dataset: Dataset[Any],
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset[U]:
        """Take each element from the dataset whose number `choice_dataset` gives."""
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
        """Call `map_func` on each element: on the loop, or `num_parallel_calls` at once.

        Parallel async calls are tasks. Sync ones go to `executor`: `"thread"`, `"process"` or a
        `concurrent.futures.Executor`. Order is kept unless `deterministic=False`. `buffer_size`
        bounds the elements started and not yet passed on. `timeout` is for each attempt of
        `retry`. `on_error(element, error)` takes each element that finally failed, which is then
        skipped. `output_signature` declares the `element_spec`.

        Calls with one `key(element)` run one at a time, in order and through retries. With
        `deterministic=False`, at most `max_overtakes` later elements are delivered before an
        earlier one. `setup(worker_index)` runs once in each worker and lasts across epochs, and
        `map_func` gets its result before the element. Its errors are never skipped.

            ds.map(lambda model, text: model(text), 4, executor="process", setup=load_model)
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
                _building.optional_function(on_error, "on_error"),
                output_signature,
                name=name,
                key=_building.optional_function(key, "key"),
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
        """`map_func(element, rng)`, with a numpy `Generator` of that element's own.

        The draws depend on the seed, the epoch and the element's index alone. `options` are those
        of `map`.
        """
        seeded = self._then(Seeded(self._node, Seed(seed)))
        mapped = seeded.map(map_func, num_parallel_calls, deterministic, **options)
        return self._then(with_generators(mapped._node, name))

    def filter(self, predicate: Function, name: str | None = None) -> Dataset[T_co]:
        """Keep the elements for which `predicate` is true."""
        return self._then(Filter(self._node, UserFunction(predicate, "predicate"), name=name))

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset[tuple[int, T_co]]:
        """Give `(index, element)`."""
        return self._then(Enumerate(self._node, start, name=name))

    def scan(
        self, initial_state: Any, scan_func: Function, name: str | None = None
    ) -> Dataset[Any]:
        """Map with `scan_func(state, element)`, which returns `(next state, result)`.

        To be saved, the state must be made of numbers, text, bytes, arrays, lists, sets and nests.
        """
        function = UserFunction(scan_func, "scan_func")
        return self._then(Scan(self._node, initial_state, function, name=name).checked())

    def unique(self, name: str | None = None) -> Dataset[T_co]:
        """Keep the first of equal elements. It remembers them all."""
        return self._then(Unique(self._node, name=name))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset[T_co]:
        """Drop and count the elements that failed upstream. A source's failure is still final."""
        return self._then(IgnoreErrors(self._node, log_warning, name=name))

    def rejection_resample(
        self,
        class_func: OfElement[T_co, object],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset[tuple[int, T_co]]:
        """Give `(class, element)`, dropping elements until the classes follow `target_dist`.

        Without `initial_dist`, the input's distribution is estimated as it is read.
        """
        function = UserFunction(class_func, "class_func")
        target = distribution("target_dist", target_dist)
        initial = None if initial_dist is None else distribution("initial_dist", initial_dist)
        return self._then(Resample(self._node, function, target, initial, Seed(seed), name=name))

    def transform(
        self, fn: Callable[[AsyncIterator[T_co]], AsyncIterator[U]], *, name: str | None = None
    ) -> Dataset[U]:
        """A stage of your own: `fn` is an async generator function over the elements.

        A restore runs it from the start, and discards what was delivered.
        """
        return self._then(Transform(self._node, fn, name=name))

    def apply(
        self, transformation_func: Callable[[Dataset[T_co]], Dataset[U]], name: str | None = None
    ) -> Dataset[U]:
        """`transformation_func(self)`, for a chain to go on from. `name` is for its last stage."""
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
        """Give elements at random from a buffer of `buffer_size`.

        A restore fills the buffer by reading about ten buffers of input again, so shuffle records
        before decoding them.
        """
        drawn = Seed(seed, each_epoch=on_by_default(reshuffle_each_iteration))
        return self._then(Shuffle(self._node, buffer_size, drawn, name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset[T_co]:
        """Read the input `count` times, or for ever. An empty input ends it."""
        return self._then(Repeat(self._node, INFINITE if count is None else count, name=name))

    def shuffle_and_repeat(
        self,
        buffer_size: int,
        count: int | None = None,
        seed: int | None = None,
        *,
        name: str | None = None,
    ) -> Dataset[T_co]:
        """`shuffle`, then `repeat`."""
        return self.shuffle(buffer_size, seed, name=name).repeat(count)

    def take(self, count: int, name: str | None = None) -> Dataset[T_co]:
        """The first `count` elements, or all for -1."""
        return self._then(checked_cut(Take(self._node, count, name=name)))

    def take_while(
        self, predicate: OfElement[T_co, object], name: str | None = None
    ) -> Dataset[T_co]:
        """End before the first element for which `predicate` is false."""
        return self._then(TakeWhile(self._node, UserFunction(predicate, "predicate"), name=name))

    def skip(self, count: int, name: str | None = None) -> Dataset[T_co]:
        """All but the first `count` elements, or none for -1."""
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

        Raises:
            InvalidArgumentError: For a source that is acknowledged or can be read only once, or
                with no `key` for an input whose order may change.

        Examples:
            >>> train, validation = Dataset.range(100).split([0.9, 0.1])
            >>> len(train), len(validation)
            (90, 10)
        """
        function = _building.optional_function(key, "key")
        parts = split(self._node, fractions, function, seed, name)
        return tuple(Dataset(self._then(part)._node) for part in parts)  # with epochs of their own

    def concatenate(self, dataset: Dataset[U], name: str | None = None) -> Dataset[T_co | U]:
        """These elements, and then those of `dataset`."""
        return _join([self, dataset], partial(Concatenate, name=name))

    def shard(
        self,
        num_shards: int,
        index: int,
        name: str | None = None,
        *,
        remainder: Literal["keep", "drop", "pad"] = "keep",
    ) -> Dataset[T_co]:
        """Every `num_shards`-th element, from `index` on.

        With `"drop"` or `"pad"` all shards are equally long: a last round that is short is left
        out, or is filled up with its own elements again.
        """
        return self._then(checked(Shard(self._node, num_shards, index, remainder, name=name)))

    def auto_shard(self, num_shards: int, index: int, *, name: str | None = None) -> Dataset[T_co]:
        """Shard at the sources, before any shuffle: by file if there are enough, else by element.

        The cut comes after a stage that needs all of its input, such as `take` or `enumerate`.
        Each shard has its own `scan`, `transform` and groups.
        """
        check_shard(num_shards, index)
        sharded = auto_shard(self._node, int(num_shards), int(index), name)
        return self._then(check_cuts(self._node, sharded))

    def cache(
        self, filename: str | os.PathLike[str] = "", name: str | None = None
    ) -> Dataset[T_co]:
        """Keep the first whole pass, in memory or in a file, for later passes to read.

        Cached arrays are read-only. The file appears whole or not at all, and holds numbers, text,
        bytes, arrays, lists, sets and nests. Delete it to fill it again.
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
        """Stack each leaf of `batch_size` elements into an array.

        `collate` makes the batch from a list of elements instead, `num_parallel_calls` at once:
        `collate=list` gives plain lists. A batch also closes `max_wait` seconds after its first
        element, or before the sum of `weight(element)` would pass `max_weight`. `key` keeps one
        open batch for each `key(element)`. With `max_wait=0`, a batch has what is ready when the
        consumer asks, and at least one element.
        """
        check_tunable("num_parallel_calls", num_parallel_calls)
        limits = _building.BatchLimits(max_wait, weight, max_weight, key)
        as_list = collate is not None
        node = _building.batch(self._node, batch_size, drop_remainder, as_list, limits, name)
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
        """A parallel `map` with these `options`, then `batch`. The default is `AUTOTUNE`.

        `num_parallel_batches=k` asks for `k * batch_size` calls, within the machine's means.
        """
        calls = _building.calls_for(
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
        """Batch with each leaf padded to its shape. A `None` there is the batch's largest size."""
        shapes, values = padded_shapes, padding_values
        return self._then(
            PaddedBatch(self._node, batch_size, drop_remainder, shapes, values, name=name)
        )

    def sparse_batch(
        self, batch_size: int, row_shape: Sequence[int | None], name: str | None = None
    ) -> Dataset[SparseTensor]:
        """Batch arrays of different shapes, none larger than `row_shape`, as a `SparseTensor`."""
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
        """Padded batches of elements of like length. Each boundary begins a new bucket."""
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
        """The rows of each element: arrays are cut along their first dimension, and lists split."""
        return self._then(Unbatch(self._node, name=name))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset[Any]:
        """Cut batches into others of `batch_size`, or of each size of a list in turn."""
        if not isinstance(batch_size, Iterable):
            return self.unbatch().batch(batch_size, drop_remainder, name=name)
        sizes = integers("batch_size", batch_size, 1)
        return self._then(_building.rebatch(self.unbatch()._node, sizes, drop_remainder, name))

    # Datasets of datasets

    def flat_map(self, map_func: Function, name: str | None = None) -> Dataset[Any]:
        """The elements of each dataset, list or iterable that `map_func` returns."""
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
        """Take `block_length` elements in turn from `cycle_length` datasets of `map_func`.

        `cycle_length` is 8 by default, on every machine. `num_parallel_calls` reads that many
        ahead at once, and then `deterministic=False` lets those that are ready go first.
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
        """`interleave` that reads all its datasets at once. `sloppy` lets ready ones go first.

        Each reads `buffer_output_elements` ahead, and `prefetch_input_elements` more datasets are
        opened before their turn.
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
        """Windows of `size` elements, `stride` apart, that start every `shift` elements.

        A window is a nest like the elements', with a dataset in place of each leaf.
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
        """The elements of `reduce_func(key, window)`, for each dataset of elements with one key."""
        sizer = _building.optional_function(window_size_func, "window_size_func")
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
        """Make up to `buffer_size` elements ahead of the consumer.

        `on="thread"` runs all that is upstream on a loop of its own, so that it goes on while
        the caller's loop is blocked. Clients bound to the caller's loop cannot go there.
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
        """Run all that is upstream on `num_workers` workers, and merge their elements.

        Each worker runs its `auto_shard`, or with `"dynamic"` takes files from one shared queue.
        `deterministic=False` lets ready workers go first, as `"dynamic"` always does. Each worker
        that dies starts again from its last delivered position, up to `max_restarts` times.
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

        Raises:
            InvalidArgumentError: If a stage upstream needs all of its input, is random and has no
                seed, or is an acknowledged or one-pass source. Only ordered `map`, `filter`, plain
                batches, `take`, `prefetch` and the like may follow.

        Examples:
            >>> list(Dataset.range(8).data_parallel(2, 0, num_partitions=4))
            [0, 1, 4, 5]
        """
        settings = (world_size, rank, num_partitions, num_workers, on)
        return self._then(DataParallel(self._node, *settings, name=name).checked())

    def throttle(self, rate: float, burst: int = 1, *, name: str | None = None) -> Dataset[T_co]:
        """Give at most `rate` elements a second. After a pause, `burst` may pass at once."""
        return self._then(Throttle(self._node, rate, burst, name=name))

    def progress(
        self, *, name: str | None = None, **options: Unpack[ProgressOptions]
    ) -> Dataset[T_co]:
        """Show a tqdm bar, with these `options`, of the elements that pass."""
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
        """Start a run: of the next epoch, of `epoch`, or from a `state` of an earlier stream.

        `memory_limit` bounds the bytes read ahead (by default 2 GiB, or a quarter of the memory
        that the process may use), and `cpu_limit` the cores that a stage with `AUTOTUNE` may fill.
        With `auto_commit=False`, only `Stream.commit` acknowledges a source.

        `allow` names what may differ from the plan that saved `state`: the count of a `"take"`,
        the size of a plain `"batch"`, or the `"weights"` of a mix. Each source goes on where it
        was. Any other difference is a `StateError`.

        After `stall_warning` seconds with work in hand and no progress, it logs once where it is
        stuck, with the stack. `None` turns that off.
        """
        options = Options(memory_limit, cpu_limit, auto_commit, stall_warning).checked()
        start = self._epochs.begin(self._node, state, epoch, allow)
        run = Run(self._node, Scope(start.epoch, start.format_1), start.position, options)
        run.opened_from = state
        return Stream(run)

    def __aiter__(self) -> Stream[T_co]:
        return self.open()

    def __iter__(self) -> Stream[T_co]:
        return self.open()

    def as_numpy_iterator(self) -> Iterator[T_co]:
        """A sync iterator over one run, as `iter(dataset)` gives."""
        return self.open()

    async def to_list(self) -> list[T_co]:
        """All the elements of one run."""
        self._require_finite("to_list")
        async with self.open() as stream:
            return await _consuming.to_list(stream._consumer)

    async def reduce(
        self, initial_state: S, reduce_func: Callable[[S, T_co], Any], name: str | None = None
    ) -> S:
        """The last of `state = reduce_func(state, element)`. `name` is tf.data's, and unused."""
        function = UserFunction(reduce_func, "reduce_func")
        async with self.open() as stream:
            return await _consuming.reduce(stream._consumer, initial_state, function)

    async def get_single_element(self, name: str | None = None) -> T_co:
        """The only element, or an error if there are none or several. `name` is unused."""
        async with self.open() as stream:
            return await _consuming.single(stream._consumer)  # type: ignore[no-any-return]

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
        """Write elements of `bytes`, and return the paths. Files appear whole or not at all.

        Several shards take the records in turn, and are named `path-00000-of-0000N`.
        """
        self._require_finite("write_tfrecord")
        files = [File(name, compression, storage_options) for name in shard_paths(path, num_shards)]
        async with self.open() as stream:
            await Feed(stream._consumer).into(partial(write_shards, files))
        return [file.location for file in files]

    # Description

    @property
    def element_spec(self) -> Any:
        """A nest of `TensorSpec`, or `None` if only running would tell."""
        return self._node.spec()

    async def infer_spec(self) -> Any:
        """`element_spec`, or else the spec of the first element. It does not count as an epoch."""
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
                return _describing.spec_from(self._node, element)
        raise InvalidArgumentError("an empty dataset has no element to infer a spec from")

    def cardinality(self) -> int:
        """The number of elements, `INFINITE` or `UNKNOWN`."""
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
        return f"<Dataset {_describing.show(self._node)}>"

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
    return result._node if isinstance(result, Dataset) else _building.from_result(result)


def _window(rows: list[Any]) -> Any:
    return zip_leaves(lambda values, _: Dataset(Elements(list(values))), rows)
