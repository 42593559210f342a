"""The one adapter through which users' functions are called."""

import copy
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from time import perf_counter, thread_time
from typing import Any, Self

import numpy as np

from aiodata._checks import awaits
from aiodata._core.calls.failures import as_error, stop_in
from aiodata._core.calls.races import ReusedBufferError
from aiodata._core.calls.reuse import ReuseGuard, ends_in_new_row
from aiodata._core.concurrency.bridge import on_caller
from aiodata._core.monitor.meter import Timing
from aiodata._core.processes import portable
from aiodata._elements.columns import Items
from aiodata._elements.size import nbytes
from aiodata._elements.snapshot import PLAIN
from aiodata.errors import InvalidArgumentError

_LONGEST_STRIDE = 256  # calls between two looks at the clock and at the size of a result
_LONGEST_TEXT_STRIDE, _LONGEST_OBJECT_STRIDE = 64, 8  # for results that may be large
_LONGEST_ROW_STRIDE = 32
_QUICK_STRIDE = 100e-6  # seconds


@dataclass(slots=True)
class Outcome:
    """What came of calling a function on a group of elements: results for the first few.

    If the next element raised or gave an awaitable, that is in `error` or `pending`.
    """

    results: list[Any]
    error: BaseException | None = None
    pending: Awaitable[Any] | None = None
    seconds: float = 0.0
    slow_calls: Sequence[Timing] = ()  # quick ones are timed only as a whole
    cpu_seconds: float = 0.0
    fatal: bool = False  # the error is that of the whole stage, so nothing may skip it

    def portable(self) -> Self:
        """Make it fit to be sent from a worker process."""
        if self.pending is not None:
            discard(self.pending)
            raise InvalidArgumentError(
                "a function that runs in a process cannot return an awaitable"
            )
        if self.error is not None:
            self.error = portable(stop_in(self.error) or self.error)
        return self


class UserFunction:
    """A function of one element, sync or async, that may take a tuple's parts as arguments."""

    least_group = 0  # elements to ask for at once, where a group costs little more than one
    largest_group = sys.maxsize  # elements, for one job of a parallel map
    group_growth = 4  # how many times larger than the last such a job may be

    def __init__(self, fn: Callable[..., Any], argument: str, spread: bool = True) -> None:
        if not callable(fn):
            raise InvalidArgumentError(f"{argument} must be callable, not {fn!r:.80}")
        self.fn = fn
        self._spread_sizes = _spread_sizes(fn) if spread else range(0)
        self.guard = ReuseGuard()
        self.most_bytes = sys.maxsize  # of results, at which `call_each` stops
        self.parallel = False

    def for_stage(self, most_bytes: int, parallel: bool = False) -> Self:
        """A copy for one opening of a stage. With `parallel`, threads may call it at once."""
        function = copy.copy(self)
        function.guard = ReuseGuard(self.guard.enabled)
        function.most_bytes, function.parallel = most_bytes, parallel
        return function

    def bound_to(self, first: Any) -> Self:
        """A copy that passes `first` before each element."""
        function = copy.copy(self)
        function.fn = functools.partial(self.fn, first)
        function._spread_sizes = self._spread_sizes[:-1]
        return function

    @property
    def is_async(self) -> bool:
        """Whether it is declared so. Any other function may still return an awaitable."""
        target = _unwrap(self.fn)
        return any(map(inspect.iscoroutinefunction, (target, type(target).__call__)))

    @property
    def direct(self) -> Callable[[Any], Any]:
        """The same as calling this object, but quicker."""
        return self.__call__ if self._spread_sizes else self.fn

    def __call__(self, element: Any) -> Any:
        if type(element) is tuple and len(element) in self._spread_sizes:
            return self.fn(*element)
        return self.fn(element)

    async def call(self, element: Any) -> Any:
        return await resolved(self(element))

    def call_each(self, items: Items, seconds: float) -> Outcome:
        """Call on each element in turn, up to an error, an awaitable, `seconds` or `most_bytes`."""
        results: list[Any] = []
        slow_calls: list[Timing] = []
        outcome, plain = Outcome(results, slow_calls=slow_calls), None
        fn, remaining, stride, expected = self.direct, iter(items), 1, 0
        longest, room = _LONGEST_STRIDE, self.most_bytes
        unshared, append = self.guard.unshared, results.append
        started = now = perf_counter()
        began = started if self.parallel else None
        try:
            while len(results) == expected and now <= started + seconds and room >= 0:
                for element in islice(remaining, stride):
                    append(result := fn(element))
                    if (kind := type(result)) is plain:
                        continue
                    del result  # or it would seem to have another owner
                    if kind is dict and (ends_in_new_row(results, PLAIN) or results[-1] is element):
                        if longest > _LONGEST_ROW_STRIDE:  # quicker than `min`
                            longest = _LONGEST_ROW_STRIDE
                        continue
                    if awaits(kind):
                        outcome.pending = results.pop()
                        break
                    if kind in PLAIN:
                        plain = kind
                        if issubclass(kind, str | bytes):
                            longest = min(longest, _LONGEST_TEXT_STRIDE)
                    else:
                        append(unshared(results.pop(), element, began))
                        began = began and perf_counter()
                        longest = _LONGEST_OBJECT_STRIDE
                if results and type(results[-1]) is not int:
                    room -= stride * nbytes(results[-1])
                # Reading the clock costs as much as a quick call, so those go in strides.
                expected, before, now = expected + stride, now, perf_counter()
                if now - before < _QUICK_STRIDE:
                    stride = min(2 * stride, longest)
                    continue
                if len(results) == expected:
                    slow_calls.append(((now - before) / stride, stride))
                stride = 1
        except ReusedBufferError:
            raise
        except BaseException as error:  # even `SystemExit` comes after the results before it
            outcome.error = as_error(error)
        outcome.seconds = perf_counter() - started
        return outcome

    def call_timed(self, items: Items, seconds: float) -> Outcome:
        """`call_each`, with the CPU time that it took."""
        started = thread_time()
        outcome = self.call_each(items, seconds)
        outcome.cpu_seconds = thread_time() - started
        return outcome


async def resolved(result: Any) -> Any:
    return await on_caller(result) if hasattr(type(result), "__await__") else result


def then(result: Any, after: Callable[[Any], Any]) -> Any:
    """`after(result)`, or an awaitable of that if the result must be awaited first."""

    async def later() -> Any:
        return after(await result)

    return later() if hasattr(type(result), "__await__") else after(result)


def discard(pending: Awaitable[Any] | None) -> None:
    """Drop an awaitable that nobody will await, without Python's warning."""
    if inspect.iscoroutine(pending):
        pending.close()


def _unwrap(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def _spread_sizes(fn: Callable[..., Any]) -> range:
    """The sizes of the tuples that are spread over the parameters of `fn`."""
    if inspect.isfunction(fn) and not hasattr(fn, "__wrapped__"):  # `signature` is slow
        takes_any = fn.__code__.co_flags & inspect.CO_VARARGS
        return range(2, sys.maxsize if takes_any else fn.__code__.co_argcount + 1)
    if isinstance(fn, np.ufunc):
        return range(max(2, fn.nin), fn.nin + 1)
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):  # a builtin with several forms, such as `max`
        return range(0)
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in positional)
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    most = sys.maxsize - 1 if takes_any else len(positional)
    return range(2, most + 1) if required > 1 or _is_python(_unwrap(fn)) else range(0)


def _is_python(fn: Any) -> bool:
    if isinstance(fn, type):
        return any(inspect.isfunction(getattr(fn, name)) for name in ("__init__", "__new__"))
    if isinstance(fn, functools._lru_cache_wrapper):
        return True
    return any(map(inspect.isfunction, (getattr(fn, "__func__", fn), type(fn).__call__)))
