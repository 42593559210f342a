"""Sparse tensors: a leaf that batches, unbatches and slices."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aiodata._checks import require
from aiodata._elements.promotion import promoted
from aiodata.errors import InvalidArgumentError


class SparseTensor:
    """An array that stores only some of its entries: `values[i]` is at `indices[i]`.

    The arguments are kept as attributes, each as a numpy array.

    Args:
        indices: The position of each value, with shape `(number of values, rank)`.
        values: The entries, in one dimension.
        dense_shape: The shape of the whole array.

    Raises:
        InvalidArgumentError: The shapes do not agree, or an index lies outside `dense_shape`.

    Examples:
        >>> ad.SparseTensor([[0, 1], [1, 0]], [7, 8], (2, 2)).to_dense().tolist()
        [[0, 7], [8, 0]]
    """

    __slots__ = ("dense_shape", "indices", "values")

    def __init__(self, indices: ArrayLike, values: ArrayLike, dense_shape: ArrayLike) -> None:
        self.dense_shape: NDArray[np.int64] = np.asarray(dense_shape, np.int64)
        self.indices: NDArray[np.int64] = np.asarray(indices, np.int64)
        self.values: NDArray[Any] = np.asarray(values)
        if self.values.dtype.kind in "SU":
            self.values = np.asarray(values, object)
        if self.values.ndim != 1 or self.dense_shape.ndim != 1:
            raise InvalidArgumentError("values and dense_shape must have one dimension")
        expected = (len(self.values), len(self.dense_shape))
        if self.indices.size == 0 and 0 in expected:
            self.indices = self.indices.reshape(expected)
        if self.indices.shape != expected:
            raise InvalidArgumentError(f"indices need shape {expected}, not {self.indices.shape}")
        # One axis at a time is many times faster. As unsigned, a negative index is too large.
        axes = zip(self.indices.view(np.uint64).T, self.shape, strict=True)
        if len(self.values) and any(int(axis.max()) >= size for axis, size in axes):
            raise InvalidArgumentError(f"an index lies outside the dense shape {self.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        """`dense_shape`, as a tuple."""
        return tuple(self.dense_shape.tolist())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def to_dense(self, default_value: Any = 0) -> NDArray[Any]:
        """The same data as an ordinary numpy array.

        Args:
            default_value: What to put wherever this has no value.
        """
        dense = np.empty(self.shape, self.dtype)
        dense.fill(default_value)
        dense[tuple(self.indices.T)] = self.values
        return dense

    def __iter__(self) -> Iterator[Self]:
        """The slices along the first dimension."""
        require(self.shape, "a sparse scalar has no rows")
        order = np.argsort(self.indices[:, 0], kind="stable")
        bounds = np.searchsorted(self.indices[order, 0], np.arange(self.shape[0] + 1))
        for row in range(self.shape[0]):
            chosen = order[bounds[row] : bounds[row + 1]]
            yield type(self)(self.indices[chosen, 1:], self.values[chosen], self.shape[1:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseTensor) and all(
            np.array_equal(getattr(self, part), getattr(other, part)) for part in self.__slots__
        )

    def __repr__(self) -> str:
        return (
            f"SparseTensor(indices={self.indices!r}, values={self.values!r}, "
            f"dense_shape={self.shape})"
        )


def stack_sparse(rows: Sequence[SparseTensor]) -> SparseTensor:
    """Stack tensors of one rank. Each dimension is the largest among them."""
    numbers = np.repeat(np.arange(len(rows)), [len(row.values) for row in rows])
    filled = [row.values for row in rows if len(row.values)] or [rows[0].values]
    return SparseTensor(
        np.column_stack([numbers, np.concatenate([row.indices for row in rows])]),
        np.concatenate(promoted(filled)),
        [len(rows), *np.max([row.dense_shape for row in rows], axis=0)],
    )
