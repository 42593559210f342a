"""The operators that make batches, or take them apart."""

from __future__ import annotations

from collections.abc import (
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from typing import (
    TYPE_CHECKING,
    Any,
    Unpack,
    overload,
)

from aiodata._checks import check_tunable, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.seeds import Seed
from aiodata._elements.sparse import SparseTensor
from aiodata._operators import building
from aiodata._operators.stages.batch import PaddedBatch, SparseBatch
from aiodata._operators.stages.by_length import BatchByLength
from aiodata._operators.stages.grouped import Buckets, bucket_key, integers
from aiodata._operators.stages.pack import Pack, PackWhole
from aiodata._operators.stages.unbatch import Unbatch
from aiodata._typing import (
    BatchOptions,
    Function,
    MapOptions,
    OfElement,
    T_co,
    U,
)
from aiodata.dataset._elementwise import ElementWise

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class Batching(ElementWise[T_co]):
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
        untyped: ElementWise[Any] = self
        return untyped.map(map_func, calls, name=name, **options).batch(batch_size, drop_remainder)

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
            InvalidArgumentError: When read, if a leaf is larger than its shape or has another rank,
                or for `None` beside lists, or a list of lists of unequal lengths.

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

    def batch_by_length(
        self,
        length_func: OfElement[T_co, object],
        max_padded: int,
        *,
        buffer_size: int = 1000,
        seed: int | None = None,
        padding_values: Any = None,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Padded batches of elements of similar length, in a random order. It needs no buckets.

        Args:
            length_func: Gives an element's length.
            max_padded: The most that a batch's count times its longest length may be. A batch also
                closes before its padding passes a twentieth of this.
            buffer_size: How many elements are sorted together. The more batches they fill, the
                fuller those are.
            seed: Makes the order the same each time that the program runs.
            padding_values: As in `padded_batch`.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, for an element that is longer than `max_padded`.

        Examples:
            >>> rows = Dataset.from_iterable([[1], [2, 2], [3], [4, 4], [5]])
            >>> sorted(batch.tolist() for batch in rows.batch_by_length(len, 4))
            [[[1], [3], [5]], [[2, 2], [4, 4]]]
        """
        length = UserFunction(length_func, "length_func")
        return self._then(
            BatchByLength(
                self._node, length, max_padded, buffer_size, Seed(seed), padding_values, name=name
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
                If none has room, the fullest is padded and delivered.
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

    @overload
    def unbatch(self: Batching[list[U]], name: str | None = None) -> Dataset[U]: ...
    @overload
    def unbatch(self, name: str | None = None) -> Dataset[Any]: ...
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
