"""The operators that keep state: each is a logic, on the one stage that runs those."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from aiodata._checks import require
from aiodata._core.calls.function import UserFunction
from aiodata._elements.columns import fresh_copy
from aiodata._elements.identity import identity
from aiodata._logics.reducing import Reduction
from aiodata._logics.scan import Scanning
from aiodata._logics.unique import Distinct, FirstOfKey
from aiodata._logics.windows import Sessions, Sliding, Tumbling, Window
from aiodata._operators.building import optional_function
from aiodata._operators.stages.stateful import nodes
from aiodata._operators.stages.stateful.options import DAY
from aiodata._typing import Function, OfElement, S, T_co, U
from aiodata.abc import Logic
from aiodata.dataset._base import Base

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class Stateful(Base[T_co]):
    @overload
    def scan(
        self,
        initial_state: S,
        scan_func: Callable[[S, T_co], Awaitable[tuple[Any, U]]],
        name: str | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        ttl: float | None = None,
        num_parallel_calls: int | None = None,
        per_shard: bool = False,
    ) -> Dataset[U]: ...
    @overload
    def scan(
        self,
        initial_state: S,
        scan_func: Callable[[S, T_co], tuple[Any, U]],
        name: str | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        ttl: float | None = None,
        num_parallel_calls: int | None = None,
        per_shard: bool = False,
    ) -> Dataset[U]: ...
    def scan(
        self,
        initial_state: Any,
        scan_func: Function,
        name: str | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        ttl: float | None = None,
        num_parallel_calls: int | None = None,
        per_shard: bool = False,
    ) -> Dataset[Any]:
        """A `map` that carries a state from each element to the next.

        Args:
            initial_state: The state for the first element. Each key gets a copy.
            scan_func: `scan_func(state, element)` returns `(next state, result)`, and may be async.
                To be saved, the state must be made of numbers, text, bytes, arrays and nests.
            name: The stage's label in errors and statistics.
            key: Keep a state for each `key(element)`.
            ttl: Drop a state that has been unused for this many seconds, by the clock.
            num_parallel_calls: How many keys an async `scan_func` may work on at once. The calls of
                one key run in order, and the results keep the order of the input.
            per_shard: Under `auto_shard`, `distribute` or `data_parallel`, run a copy on each part
                of the data, which changes the result. Otherwise the cut comes after this stage.

        Raises:
            InvalidArgumentError: When read, if `scan_func` returns no pair, or as `stateful` does.

        Examples:
            >>> list(Dataset.range(1, 5).scan(0, lambda total, n: (total + n, total + n)))
            [1, 3, 6, 10]
            >>> list(Dataset.from_iterable("abab").scan(0, lambda n, _: (n + 1, n + 1), key=str))
            [1, 1, 2, 2]
        """
        function = UserFunction(scan_func, "scan_func")
        node = nodes.Scan(
            self._node,
            partial(Scanning, partial(fresh_copy, initial_state), scan_func, ttl),
            initial_state,
            function,
            key=optional_function(key, "key"),
            ttl=ttl,
            num_parallel_calls=num_parallel_calls,
            per_shard=per_shard,
            name=name,
        )
        return self._then(node)

    def unique(
        self,
        name: str | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        within: float | None = None,
        time: OfElement[T_co, float | datetime] | None = None,
        on_late: OfElement[T_co, object] | None = None,
    ) -> Dataset[T_co]:
        """Drop each element whose key has been seen. It keeps those keys in memory.

        Args:
            name: The stage's label in errors and statistics.
            key: What to compare, in place of the whole element.
            within: Forget a key this many seconds after it was last seen.
            time: Count those seconds by the largest `time(element)` so far, and not by the clock.
            on_late: It gets each element whose time is over a day ahead of the clock. Without it,
                such an element is an error.

        Raises:
            InvalidArgumentError: When read, as `stateful` does.

        Examples:
            >>> list(Dataset.from_iterable([3, 1, 3, 2, 1]).unique())
            [3, 1, 2]
            >>> clicks = Dataset.from_iterable([("a", 0), ("a", 5), ("a", 60)])
            >>> list(clicks.unique(key=lambda c: c[0], within=10, time=lambda c: c[1]))
            [('a', 0), ('a', 60)]
        """
        require(within is not None or time is None, "time needs within")
        has_keys = key is not None or within is not None or self._node.has_messages
        node = nodes.Unique(
            self._node,
            partial(FirstOfKey, within) if has_keys else partial(Distinct, identity),
            key=UserFunction(nodes.itself if key is None else key, "key") if has_keys else None,
            within=within,
            time=optional_function(time, "time"),
            on_late=optional_function(on_late, "on_late"),
            name=name,
        )
        return self._then(node)

    def reduce_by_window(
        self,
        initial: S,
        fn: Callable[[S, T_co], Any],
        *,
        window: Tumbling | Sliding | Sessions,
        time: OfElement[T_co, float | datetime],
        on_late: OfElement[T_co, object],
        key: OfElement[T_co, object] | None = None,
        max_delay: float = 0,
        merge: Callable[[S, S], Any] | None = None,
        idle: float | None = None,
        max_ahead: float = DAY,
        partition: OfElement[T_co, object] | None = None,
        name: str | None = None,
    ) -> Dataset[Window[S]]:
        """Combine each key's events by their own times, and give a `Window` when one closes.

        A window closes when the watermark of every partition has reached its end, or when the data
        ends. A drain leaves it open. Any replay gives the same windows.

        Args:
            initial: The value of a window with no events. Each gets a copy.
            fn: `fn(value, event)` gives the next value, and may be async.
            window: `Tumbling`, `Sliding` or `Sessions`.
            on_late: It gets each event that has missed a window, since the watermark of its own
                partition had reached the end of that. For sessions, it gets each event that is
                before that watermark.
            merge: `merge(earlier, later)` joins the values of two sessions, which an event between
                them has made one.
            time, key, max_delay, idle, max_ahead, partition, name: As in `stateful`.

        Raises:
            InvalidArgumentError: When read, as `stateful` does.

        Examples:
            >>> seconds = Dataset.from_iterable([5, 20, 61, 30])
            >>> counts = seconds.reduce_by_window(
            ...     0, lambda n, _: n + 1, window=ad.Tumbling(60), time=int, on_late=print
            ... )
            >>> windows = list(counts)
            30
            >>> [(window.start, window.end, window.value) for window in windows]
            [(0, 60, 2), (60, 120, 1)]
        """
        require(
            isinstance(window, Tumbling | Sliding | Sessions),
            f"window must be Tumbling, Sliding or Sessions, not {window!r:.80}",
        )
        require(
            callable(merge) or not isinstance(window, Sessions),
            "Sessions needs merge(earlier, later), since one event may join two of them",
        )
        timing = UserFunction(time, "time")
        fresh = partial(fresh_copy, initial)
        reduction = Reduction(window, fresh, UserFunction(fn, "fn").fn, merge, timing.direct)
        node = nodes.ReduceByWindow(
            self._node,
            UserFunction(partial(Reduction.make_logic, reduction), "fn", spread=False),
            initial,
            window,
            key=optional_function(key, "key"),
            time=timing,
            on_late=UserFunction(on_late, "on_late"),
            partition=optional_function(partition, "partition"),
            max_delay=max_delay,
            max_ahead=max_ahead,
            idle=idle,
            name=name,
        )
        return self._then(node)

    def stateful(
        self,
        make_logic: Callable[[Any], Logic[T_co, U]],
        *,
        key: OfElement[T_co, object] | None = None,
        time: OfElement[T_co, float | datetime] | None = None,
        on_late: OfElement[T_co, object] | None = None,
        max_delay: float = 0,
        idle: float | None = None,
        max_ahead: float = DAY,
        partition: OfElement[T_co, object] | None = None,
        num_parallel_calls: int | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Run a logic of your own for each key, with a state that is saved and a timer.

        Args:
            make_logic: `make_logic(key)` returns a new `aiodata.abc.Logic`.
            key: Gives an element's key. With none, all have the key `None`.
            time: Gives an element's time, as seconds since 1970 or a `datetime` with a zone.
                Timers then go by the watermark, and not by the clock.
            on_late: It gets each element that is late or too far ahead, and may be async.
            max_delay: A partition's watermark is its largest time, less this many seconds.
            idle: A partition that has had no element and no lag for this many seconds moves on
                with the clock, so that it holds no timer back. A replay may then differ.
            max_ahead: An element whose time is more seconds than this ahead of the clock goes to
                `on_late`, and moves no watermark.
            partition: For a backfill from files: gives the partition that an element was first
                read from, so that the same ones are late. No timer is then called before the end
                of the data. After an acknowledged source it is not used.
            num_parallel_calls: How many keys an async logic may work on at once, with no `time`.
                Timers may then be a second late.
            name: The stage's label in errors and statistics.

        Raises:
            InvalidArgumentError: When read, if a time is missing or has no zone, if a key's
                elements are in several partitions of a consumer group, or if an acknowledged
                source is read with no sink and no `store`.
            StateError: When read, if the state cannot be stored or has passed its limit.

        Examples:
            >>> class Changes(ad.abc.Logic):
            ...     last = None
            ...
            ...     def on_element(self, element, time, watermark):
            ...         before, self.last = self.last, element
            ...         return [element] if element != before else []
            ...
            ...     def snapshot(self):
            ...         return self.last
            ...
            ...     def restore(self, snapshot):
            ...         self.last = snapshot
            >>> list(Dataset.from_iterable("aabba").stateful(lambda key: Changes()))
            ['a', 'b', 'a']
        """
        node = nodes.Stateful(
            self._node,
            UserFunction(make_logic, "make_logic", spread=False),
            key=optional_function(key, "key"),
            time=optional_function(time, "time"),
            on_late=optional_function(on_late, "on_late"),
            partition=optional_function(partition, "partition"),
            max_delay=max_delay,
            max_ahead=max_ahead,
            idle=idle,
            num_parallel_calls=num_parallel_calls,
            name=name,
        )
        return self._then(node)
