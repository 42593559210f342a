# What type checkers read in place of dataset.py: its signatures, with overloads for the operators
# whose result depends on the form of a function. `make lint` keeps the two files in step.

import asyncio
import os
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import (
    Any,
    Generic,
    Literal,
    Never,
    TypeAlias,
    TypeGuard,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from numpy.random import Generator
from numpy.typing import DTypeLike

from aiodata._checks import AUTOTUNE
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.node import Node
from aiodata._core.resume.epochs import Epochs
from aiodata._elements.sparse import SparseTensor
from aiodata._operators.sources.external import Source
from aiodata._operators.sources.session import Connectable
from aiodata._scale.workers import Workers
from aiodata._sinks.sink import FileSink
from aiodata._typing import (
    AfterSetup,
    BatchOptions,
    Elemental,
    Function,
    Indexable,
    IndexableOptions,
    Inner,
    MapOptions,
    OfElement,
    PlainMapOptions,
    ProgressOptions,
    Table,
)
from aiodata.stream import Stream

__all__ = ["Dataset"]

T_co = TypeVar("T_co", covariant=True)
_Ts = TypeVarTuple("_Ts")  # the parts of a tuple, which a function may take one by one
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")
S = TypeVar("S")
U = TypeVar("U")

# Only a `Dataset[Any]` fits this. Its elements may be tuples, so it takes any function.
_Untyped: TypeAlias = Dataset[Never]

class Dataset(Generic[T_co]):
    _node: Node
    def __init__(self, _node: Node, _epochs: Epochs | None = None) -> None: ...
    def _then(self, node: Node) -> Dataset[Any]: ...
    @staticmethod
    def range(
        *args: int, output_type: DTypeLike | None = None, name: str | None = None
    ) -> Dataset[int]: ...
    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: DTypeLike | None = None, name: str | None = None
    ) -> Dataset[int]: ...
    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset[int]: ...
    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset[Any]: ...
    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset[Any]: ...
    @staticmethod
    def from_generator(
        generator: Callable[..., Elemental[U]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset[U]: ...
    @overload
    @staticmethod
    def from_iterable(iterable: Table, *, name: str | None = None) -> Dataset[dict[str, Any]]: ...
    @overload
    @staticmethod
    def from_iterable(iterable: Elemental[U], *, name: str | None = None) -> Dataset[U]: ...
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
    def from_queue(
        queue: asyncio.Queue[U] | AsyncIterable[U], *, name: str | None = None
    ) -> Dataset[U]: ...
    @staticmethod
    def from_source(
        source: Source[U] | Connectable[U], *, retry: Retry | None = None, name: str | None = None
    ) -> Dataset[U]: ...
    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset[str]: ...
    @staticmethod
    def follow_files(
        folder: str | os.PathLike[str],
        *,
        writers: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Dataset[str]: ...
    @overload
    @staticmethod
    def zip(
        a: Dataset[_A], b: Dataset[_B], /, *, name: str | None = None
    ) -> Dataset[tuple[_A, _B]]: ...
    @overload
    @staticmethod
    def zip(
        a: Dataset[_A], b: Dataset[_B], c: Dataset[_C], /, *, name: str | None = None
    ) -> Dataset[tuple[_A, _B, _C]]: ...
    @overload
    @staticmethod
    def zip(
        nest: tuple[Dataset[_A], Dataset[_B]], /, *, name: str | None = None
    ) -> Dataset[tuple[_A, _B]]: ...
    @overload
    @staticmethod
    def zip(
        nest: tuple[Dataset[_A], Dataset[_B], Dataset[_C]], /, *, name: str | None = None
    ) -> Dataset[tuple[_A, _B, _C]]: ...
    @overload
    @staticmethod
    def zip(
        nest: Mapping[_A, Dataset[_B]], /, *, name: str | None = None
    ) -> Dataset[dict[_A, _B]]: ...
    @overload
    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset[Any]: ...
    @staticmethod
    def merge(*datasets: Dataset[U], name: str | None = None) -> Dataset[U]: ...
    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset[U]],
        weights: Sequence[float] | Dataset[Any] | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset[U]: ...
    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset[U]],
        choice_dataset: Dataset[Any],
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset[U]: ...
    @overload
    def map(
        self: _Untyped,
        map_func: Callable[..., Awaitable[U]],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[MapOptions[Any]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self: _Untyped,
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
        self: Dataset[tuple[*_Ts]],
        map_func: Callable[[*_Ts], Awaitable[U]],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        name: str | None = None,
        **options: Unpack[PlainMapOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def map(
        self: Dataset[tuple[*_Ts]],
        map_func: Callable[[*_Ts], U],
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
    @overload
    def filter(
        self: _Untyped, predicate: Callable[..., object], name: str | None = None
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
        self: Dataset[tuple[*_Ts]], predicate: Callable[[*_Ts], object], name: str | None = None
    ) -> Dataset[T_co]: ...
    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset[tuple[int, T_co]]: ...
    @overload
    def scan(
        self,
        initial_state: S,
        scan_func: Callable[[S, T_co], Awaitable[tuple[Any, U]]],
        name: str | None = None,
    ) -> Dataset[U]: ...
    @overload
    def scan(
        self,
        initial_state: S,
        scan_func: Callable[[S, T_co], tuple[Any, U]],
        name: str | None = None,
    ) -> Dataset[U]: ...
    def unique(self, name: str | None = None) -> Dataset[T_co]: ...
    def ignore_errors(
        self, log_warning: bool = False, name: str | None = None
    ) -> Dataset[T_co]: ...
    def rejection_resample(
        self,
        class_func: OfElement[T_co, object],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset[tuple[int, T_co]]: ...
    def transform(
        self, fn: Callable[[AsyncIterator[T_co]], AsyncIterator[U]], *, name: str | None = None
    ) -> Dataset[U]: ...
    def apply(
        self, transformation_func: Callable[[Dataset[T_co]], Dataset[U]], name: str | None = None
    ) -> Dataset[U]: ...
    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset[T_co]: ...
    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset[T_co]: ...
    def shuffle_and_repeat(
        self,
        buffer_size: int,
        count: int | None = None,
        seed: int | None = None,
        *,
        name: str | None = None,
    ) -> Dataset[T_co]: ...
    def take(self, count: int, name: str | None = None) -> Dataset[T_co]: ...
    def take_while(
        self, predicate: OfElement[T_co, object], name: str | None = None
    ) -> Dataset[T_co]: ...
    def skip(self, count: int, name: str | None = None) -> Dataset[T_co]: ...
    def split(
        self,
        fractions: Iterable[float],
        *,
        key: OfElement[T_co, object] | None = None,
        seed: int = 0,
        name: str | None = None,
    ) -> tuple[Dataset[T_co], ...]: ...
    def concatenate(self, dataset: Dataset[U], name: str | None = None) -> Dataset[T_co | U]: ...
    def shard(
        self,
        num_shards: int,
        index: int,
        name: str | None = None,
        *,
        remainder: Literal["keep", "drop", "pad"] = "keep",
    ) -> Dataset[T_co]: ...
    def auto_shard(
        self, num_shards: int, index: int, *, name: str | None = None
    ) -> Dataset[T_co]: ...
    def cache(
        self, filename: str | os.PathLike[str] = "", name: str | None = None
    ) -> Dataset[T_co]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate: type[list[Any]],
        **limits: Unpack[BatchOptions[T_co]],
    ) -> Dataset[list[T_co]]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate: Callable[[list[T_co]], Awaitable[U]],
        **limits: Unpack[BatchOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate: Callable[[list[T_co]], U],
        **limits: Unpack[BatchOptions[T_co]],
    ) -> Dataset[U]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate: None = None,
        **limits: Unpack[BatchOptions[T_co]],
    ) -> Dataset[Any]: ...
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
    ) -> Dataset[Any]: ...
    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset[Any]: ...
    def sparse_batch(
        self, batch_size: int, row_shape: Sequence[int | None], name: str | None = None
    ) -> Dataset[SparseTensor]: ...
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
    ) -> Dataset[Any]: ...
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
    ) -> Dataset[dict[str, Any]]: ...
    @overload
    def unbatch(self: Dataset[list[U]], name: str | None = None) -> Dataset[U]: ...
    @overload
    def unbatch(self, name: str | None = None) -> Dataset[Any]: ...
    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset[Any]: ...
    @overload
    def flat_map(
        self: _Untyped, map_func: Callable[..., Inner[U]], name: str | None = None
    ) -> Dataset[U]: ...
    @overload
    def flat_map(
        self, map_func: Callable[[T_co], Inner[U]], name: str | None = None
    ) -> Dataset[U]: ...
    @overload
    def flat_map(
        self: Dataset[tuple[*_Ts]], map_func: Callable[[*_Ts], Inner[U]], name: str | None = None
    ) -> Dataset[U]: ...
    def interleave(
        self,
        map_func: OfElement[T_co, Inner[U]],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset[U]: ...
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
    ) -> Dataset[U]: ...
    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset[Any]: ...
    def group_by_window(
        self,
        key_func: OfElement[T_co, object],
        reduce_func: Callable[[Any, Dataset[T_co]], Inner[U]],
        window_size: int | None = None,
        window_size_func: Function | None = None,
        name: str | None = None,
    ) -> Dataset[U]: ...
    def prefetch(
        self,
        buffer_size: int | None = AUTOTUNE,
        name: str | None = None,
        *,
        on: Literal["task", "thread"] = "task",
    ) -> Dataset[T_co]: ...
    def distribute(
        self,
        num_workers: int,
        *,
        on: Literal["process"] | Workers = "process",
        deterministic: bool = True,
        sharding: Literal["static", "dynamic"] = "static",
        max_restarts: int = 3,
        name: str | None = None,
    ) -> Dataset[T_co]: ...
    def data_parallel(
        self,
        world_size: int,
        rank: int,
        *,
        num_partitions: int,
        num_workers: int = 0,
        on: Literal["process"] | Workers = "process",
        name: str | None = None,
    ) -> Dataset[T_co]: ...
    def throttle(
        self, rate: float, burst: int = 1, *, name: str | None = None
    ) -> Dataset[T_co]: ...
    def progress(
        self, *, name: str | None = None, **options: Unpack[ProgressOptions]
    ) -> Dataset[T_co]: ...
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
    ) -> Stream[T_co]: ...
    def __aiter__(self) -> Stream[T_co]: ...
    def __iter__(self) -> Stream[T_co]: ...
    def as_numpy_iterator(self) -> Iterator[T_co]: ...
    async def to_list(self) -> list[T_co]: ...
    async def reduce(
        self, initial_state: S, reduce_func: Callable[[S, T_co], Any], name: str | None = None
    ) -> S: ...
    async def get_single_element(self, name: str | None = None) -> T_co: ...
    async def for_each(
        self,
        fn: OfElement[T_co, object],
        num_parallel_calls: int | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        retry: Retry | None = None,
    ) -> None: ...
    async def write(self, sink: FileSink) -> list[str]: ...
    async def write_tfrecord(
        self,
        path: str | os.PathLike[str],
        *,
        num_shards: int = 1,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
    ) -> list[str]: ...
    @property
    def element_spec(self) -> Any: ...
    async def infer_spec(self) -> Any: ...
    def cardinality(self) -> int: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
