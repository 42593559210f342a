"""The types of users' functions, and of the options that several signatures share."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import (
    IO,
    Any,
    Concatenate,
    Generic,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    TypeVarTuple,
)

from aiodata._core.calls.retry import Retry
from aiodata._io.cache.disk_cache import DiskCache
from aiodata._operators.parallel.executors import ExecutorChoice

T = TypeVar("T")
R = TypeVar("R")
U = TypeVar("U")
S = TypeVar("S")  # the state of a `scan` or a `reduce`
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")  # the parts of a tuple, which a function may take one by one

Function: TypeAlias = Callable[..., Any]
# A function of an element. It may take a tuple's parts as two or more arguments instead.
OfElement: TypeAlias = Callable[[T], R] | Callable[Concatenate[Any, Any, ...], R]
# The same, with the result of `setup` before the element.
AfterSetup: TypeAlias = Callable[[Any, T], R] | Callable[Concatenate[Any, Any, Any, ...], R]
Elemental: TypeAlias = Iterable[T] | AsyncIterable[T]
Inner: TypeAlias = Elemental[T] | Awaitable[Elemental[T]]  # what `flat_map` takes from a function


class Indexable(Protocol[T_co]):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> T_co: ...


class Table(Protocol):
    """A pandas or polars frame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


class PlainMapOptions(TypedDict, Generic[T], total=False):
    executor: ExecutorChoice
    buffer_size: int | None
    retry: Retry | None
    timeout: float | None
    on_error: Callable[[T, Exception], object] | None
    output_signature: Any
    key: OfElement[T, object] | None
    max_overtakes: int | None


class MapOptions(PlainMapOptions[T], total=False):
    setup: Callable[[int], object] | None


class BatchOptions(TypedDict, Generic[T], total=False):
    max_wait: float | None
    weight: OfElement[T, object] | None
    max_weight: float | None
    key: OfElement[T, object] | None


class IndexableOptions(TypedDict, total=False):
    shuffle: bool
    seed: int | None
    num_parallel_calls: int | None
    executor: ExecutorChoice
    name: str | None


class FileOptions(TypedDict, total=False):
    """The options of every reader that say how to get at a file, to type a function's `**options`.

    Examples:
        >>> FileOptions(compression="gzip")
        {'compression': 'gzip'}
    """

    compression: str | None
    storage_options: Mapping[str, Any] | None
    disk_cache: DiskCache | None
    retry: Retry | None
    name: str | None


class ReaderOptions(FileOptions, total=False):
    shuffle: bool
    seed: int | None
    num_parallel_reads: int | None
    deterministic: bool | None


class ProgressOptions(TypedDict, total=False):
    """tqdm's own."""

    ascii: bool | str | None
    bar_format: str | None
    colour: str | None
    delay: float
    desc: str | None
    disable: bool | None
    dynamic_ncols: bool
    file: IO[str] | None
    initial: float
    leave: bool | None
    maxinterval: float
    mininterval: float
    miniters: float | None
    ncols: int | None
    nrows: int | None
    position: int | None
    postfix: Mapping[str, object] | str | None
    smoothing: float
    total: float | None
    unit: str
    unit_divisor: float
    unit_scale: bool | float
