"""The operators that make a dataset of each element, or of each window of elements."""

from __future__ import annotations

from collections.abc import (
    Callable,
)
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Never,
    overload,
)

from aiodata._checks import AUTOTUNE, on_by_default
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.node import Node
from aiodata._elements.nest import zip_leaves
from aiodata._operators import building
from aiodata._operators.sources.memory import Elements
from aiodata._operators.stages.grouped import KeyedWindows
from aiodata._operators.stages.interleave import DEFAULT_CYCLE_LENGTH, FlatMap, Interleave
from aiodata._operators.stages.window import Windows
from aiodata._typing import (
    Function,
    Inner,
    OfElement,
    T_co,
    Ts,
    U,
)
from aiodata.dataset._base import Base

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class Nesting(Base[T_co]):
    # Only a `Dataset[Any]` fits `[Never]`. Its elements may be tuples, so it takes any function.
    @overload
    def flat_map(
        self: Nesting[Never], map_func: Callable[..., Inner[U]], name: str | None = None
    ) -> Dataset[U]: ...
    @overload
    def flat_map(
        self, map_func: Callable[[T_co], Inner[U]], name: str | None = None
    ) -> Dataset[U]: ...
    @overload
    def flat_map(
        self: Nesting[tuple[*Ts]], map_func: Callable[[*Ts], Inner[U]], name: str | None = None
    ) -> Dataset[U]: ...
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
        make = partial(_window, self._of)
        return self._then(Windows(self._node, size, shift, stride, drop_remainder, make, name=name))

    def group_by_window(
        self,
        key_func: OfElement[T_co, object],
        reduce_func: Callable[[Any, Dataset[T_co]], Inner[U]],
        window_size: int | None = None,
        window_size_func: Function | None = None,
        name: str | None = None,
        *,
        per_shard: bool = False,
    ) -> Dataset[U]:
        """Collect elements with the same key into windows, and apply a function to each window.

        Args:
            key_func: Gives an element's key.
            reduce_func: `reduce_func(key, window)` gets each window as a dataset, once it is full
                or the input ends. It returns a dataset or an iterable of the elements to give.
            window_size: How many elements fill a window.
            window_size_func: Gives that number for a key, in place of `window_size`.
            name: The stage's label in errors and statistics.
            per_shard: Under `auto_shard`, `distribute` or `data_parallel`, run a copy on each part
                of the data, which changes the result. Otherwise the cut comes after this stage.

        Examples:
            >>> numbers = Dataset.range(6)
            >>> list(numbers.group_by_window(lambda n: n % 2, lambda key, ds: ds.batch(3), 3))
            [array([0, 2, 4]), array([1, 3, 5])]
        """
        sizer = building.optional_function(window_size_func, "window_size_func")
        key, reduce = UserFunction(key_func, "key_func"), UserFunction(reduce_func, "reduce_func")
        windows = self._then(
            KeyedWindows(self._node, window_size, sizer, key=key, per_shard=per_shard, name=name)
        )
        as_dataset = self._of
        return windows.flat_map(
            lambda key, rows: reduce.fn(key, as_dataset(Elements(rows))), name="reduce_func"
        )


def _inner_plan(result: Any) -> Node:
    return result._node if isinstance(result, Base) else building.from_result(result)


def _window(as_dataset: Callable[[Node], Dataset[Any]], rows: list[Any]) -> Any:
    return zip_leaves(lambda values, _: as_dataset(Elements(list(values))), rows)
