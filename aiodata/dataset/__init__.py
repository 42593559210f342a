"""`Dataset` and its sources. It inherits each family of operators from a file of this folder."""

from __future__ import annotations

import asyncio
import os
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Mapping,
    Sequence,
)
from dataclasses import replace
from functools import partial
from typing import (
    Any,
    Unpack,
    overload,
)

from numpy.typing import DTypeLike

from aiodata._checks import check_integer, on_by_default, require
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.seeds import Seed
from aiodata._core.protocols.source import PartitionedSource
from aiodata._elements.collate import as_tensors
from aiodata._elements.columns import read_only
from aiodata._elements.digest import digest
from aiodata._elements.nest import leaves, map_leaves
from aiodata._elements.tables import as_indexable
from aiodata._io.paths import match_files
from aiodata._io.store import Store
from aiodata._operators import building
from aiodata._operators.parallel.executors import ExecutorChoice
from aiodata._operators.sources.external import FromSource
from aiodata._operators.sources.files import Files
from aiodata._operators.sources.follow import FollowFiles
from aiodata._operators.sources.generators import Source
from aiodata._operators.sources.iterables import FromGenerator
from aiodata._operators.sources.memory import Constant, Slices
from aiodata._operators.sources.messages import MessageSource
from aiodata._operators.sources.numbers import Indices, Random, Range
from aiodata._operators.sources.queue import FromQueue, QueueAdapter
from aiodata._operators.stages.load import Load, Loader
from aiodata._operators.stages.mixing import Choose, Merge
from aiodata._operators.stages.zip import Zip, check_pairs
from aiodata._typing import (
    A,
    B,
    C,
    Elemental,
    Indexable,
    IndexableOptions,
    T_co,
    Table,
    U,
)
from aiodata.dataset._base import join
from aiodata.dataset._batching import Batching
from aiodata.dataset._nesting import Nesting
from aiodata.dataset._order import Order
from aiodata.dataset._pace import Pace
from aiodata.dataset._running import Running
from aiodata.dataset._stateful import Stateful
from aiodata.sinks._follower import Follower

__all__ = ["Dataset"]


class Dataset(
    Order[T_co], Batching[T_co], Nesting[T_co], Pace[T_co], Stateful[T_co], Running[T_co]
):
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

    @overload
    @staticmethod
    def from_iterable(iterable: Table, *, name: str | None = None) -> Dataset[dict[str, Any]]: ...
    @overload
    @staticmethod
    def from_iterable(iterable: Elemental[U], *, name: str | None = None) -> Dataset[U]: ...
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

    @overload
    @staticmethod
    def from_indexable(
        obj: Table, **options: Unpack[IndexableOptions]
    ) -> Dataset[dict[str, Any]]: ...
    @overload
    @staticmethod
    def from_indexable(
        obj: Indexable[Awaitable[U]], **options: Unpack[IndexableOptions]
    ) -> Dataset[U]: ...
    @overload
    @staticmethod
    def from_indexable(obj: Indexable[U], **options: Unpack[IndexableOptions]) -> Dataset[U]: ...
    @overload
    @staticmethod
    def from_indexable(
        obj: Indexable[Any], **options: Unpack[IndexableOptions]
    ) -> Dataset[Any]: ...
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
                groups of elements, and `set_epoch(epoch)` is called before each pass: under
                `repeat(3)`, epoch 1 passes 3, 4 and 5. Passes that read one object on threads at
                the same time share its epoch.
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
            f"from_indexable needs an object with __len__ and __getitem__, not {type(obj)}",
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
        source: Source[U] | MessageSource[U] | PartitionedSource[U],
        *,
        retry: Retry | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """The elements of a message broker, or of a source that you write.

        Args:
            source: A `Source`, whose `read(position)` yields `(element, position after it)`. A
                position is any JSON value, and `None` at the start. If the source has an
                `async def commit(position)`, that is called in order, once all that came from the
                elements up to there is finished. It may also be a `MessageSource`, an `Inbox`, a
                source of `aiodata.connectors` or another `abc.PartitionedSource`.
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

        Files that have been deleted are passed over.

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
        store = Store.at(folder, storage_options)
        return Dataset(FollowFiles(store.location, writers, storage_options, Follower, name=name))

    @overload
    @staticmethod
    def zip(
        a: Dataset[A], b: Dataset[B], /, *, name: str | None = None
    ) -> Dataset[tuple[A, B]]: ...
    @overload
    @staticmethod
    def zip(
        a: Dataset[A], b: Dataset[B], c: Dataset[C], /, *, name: str | None = None
    ) -> Dataset[tuple[A, B, C]]: ...
    @overload
    @staticmethod
    def zip(
        nest: tuple[Dataset[A], Dataset[B]], /, *, name: str | None = None
    ) -> Dataset[tuple[A, B]]: ...
    @overload
    @staticmethod
    def zip(
        nest: tuple[Dataset[A], Dataset[B], Dataset[C]], /, *, name: str | None = None
    ) -> Dataset[tuple[A, B, C]]: ...
    @overload
    @staticmethod
    def zip(nest: Mapping[A, Dataset[B]], /, *, name: str | None = None) -> Dataset[dict[A, B]]: ...
    @overload
    @staticmethod
    def zip(
        *args: Any, datasets: Any = None, paired: bool = True, name: str | None = None
    ) -> Dataset[Any]: ...
    @staticmethod
    def zip(
        *args: Any, datasets: Any = None, paired: bool = True, name: str | None = None
    ) -> Dataset[Any]:
        """Combine one element from each dataset, until one of them ends.

        Args:
            *args: Datasets, which give tuples, or one nest of datasets, which gives nests like it.
            datasets: Such a nest, in place of `args`.
            paired: `False` says that the inputs are unrelated, so their orders need not agree.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: Inputs share a seed or a stage, and yet their orders would differ.

        Examples:
            >>> list(Dataset.zip(Dataset.range(5), Dataset.from_iterable(["a", "b"])))
            [(0, 'a'), (1, 'b')]
        """
        require(not args or datasets is None, "pass the datasets by position or by name, not both")
        nest = args[0] if len(args) == 1 else args or datasets
        nest = tuple(nest) if isinstance(nest, list) else nest
        numbers = iter(range(len(leaves(nest))))
        structure = map_leaves(lambda _: next(numbers), nest)
        pairs = join(leaves(nest), lambda nodes: Zip(nodes, structure, name=name))
        if paired:
            check_pairs(pairs._node.inputs)
        return pairs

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
        return join(datasets, partial(Merge, name=name))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset[U]] | Mapping[str, Dataset[U]],
        weights: Sequence[float] | Mapping[str, float] | Dataset[Any] | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Mix datasets, by taking each element from one that is drawn at random.

        Args:
            datasets: The inputs. Give them names, in a dict, and they may come and go at a restore.
            weights: The relative chance of each input, as a list or by name. By default they are
                equal. It may also be a dataset of such weights, with an element for each draw.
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
        names = tuple(datasets) if isinstance(datasets, Mapping) else ()
        return join(
            datasets.values() if isinstance(datasets, Mapping) else datasets,
            lambda nodes: building.sample(
                nodes, chances, drawn, stop_on_empty_dataset, name, names
            ),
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
        return join([*datasets, choice_dataset], choose)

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
