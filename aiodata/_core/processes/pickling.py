"""Pickling with cloudpickle, and special cases for arrays, tensors, exceptions and classes."""

import builtins
import contextlib
import copy
import functools
import io
import itertools
import math
import pickle
import weakref
from typing import Any

import cloudpickle
import numpy as np

from aiodata._core.processes.memmaps import References
from aiodata._core.processes.pipe import Message
from aiodata._elements.columns import PLAIN_ARRAYS
from aiodata._elements.tensors import is_plain_tensor
from aiodata.errors import InvalidArgumentError

# A smaller buffer is cheaper to copy into the pickle than to pass with system calls of its own.
_OUT_OF_BAND_BYTES = 16 * 1024
_LARGE_ELEMENT_BYTES = 1 << 20  # a smaller part of a `memmap` is cheaper to copy than to map

# A class that cannot be imported, such as a script's, goes to a worker by value, with a number,
# and comes back as that number. Were it to come back by value, cloudpickle would overwrite its
# attributes in the parent with the worker's, and cut its methods off from the script's globals.
_class_numbers = itertools.count()
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
_numbers_of_sent_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


def pack(function: object) -> bytes:
    """Pickle a callable for `WorkerProcess.load`.

    Keep the callable alive while workers run it: their results refer to the classes it holds.
    """
    try:
        return _RequestPickler(out_of_band=False).encode(function).pickled
    except Exception as error:
        raise InvalidArgumentError(
            f"the function cannot be pickled for a worker process ({describe(error)}). Create "
            "locks, connections and open files in map(setup=) or the function, or use threads"
        ) from error


def encode_request(request: object) -> Message:
    return _RequestPickler(least_mapped_bytes=_LARGE_ELEMENT_BYTES).encode(request)


def encode_plan(plan: object, is_local: bool) -> Message:
    """Like `encode_request`, but read-only arrays stay read-only, which protects a source.

    A worker on another machine may not have this one's files, so it gets a copy of a `memmap`.
    """
    return _PlanPickler(least_mapped_bytes=0 if is_local else math.inf).encode(plan)


def decode_request(message: Message) -> Any:
    request, classes = pickle.loads(message.pickled, buffers=message.buffers)
    if classes:
        _received_classes.update(classes)
    return request


def encode_reply(reply: object, *, out_of_band: bool = True) -> Message:
    return _ReplyPickler(out_of_band).encode(reply)


def decode_reply(message: Message) -> Any:
    return pickle.loads(message.pickled, buffers=message.buffers)


def describe(error: BaseException) -> str:
    """The type and message of an exception, even if its `__str__` is broken."""
    with contextlib.suppress(Exception):
        return f"{type(error).__qualname__}: {error}"
    return type(error).__qualname__


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Makes one message. Large buffers go beside the pickle ("out of band"), with no copy."""

    def __init__(self, out_of_band: bool = True) -> None:
        buffers: list[memoryview] = []

        # A bound method would make a cycle, and keep the arrays alive until the next collection.
        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if not out_of_band or len(view) < _OUT_OF_BAND_BYTES:
                return True
            buffers.append(view)
            return False

        self._buffers = buffers
        self._file = io.BytesIO()
        super().__init__(self._file, protocol=5, buffer_callback=stays_in_band)

    def encode(self, obj: object) -> Message:
        self.dump(obj)
        return Message(self._file.getvalue(), self._buffers)

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in PLAIN_ARRAYS:
            obj = np.asarray(obj)
            # A read-only array would arrive read-only, and a strided one would stay in band.
            usable = obj.flags.writeable and obj.flags.forc
            return (obj if usable else obj.copy("A")).__reduce_ex__(5)
        if is_plain_tensor(obj) and obj.untyped_storage().nbytes() > obj.nbytes:
            return obj.clone().__reduce_ex__(5)  # or a row would take its whole batch along
        if isinstance(obj, BaseException) and _init_breaks_copies(obj):
            return _reduce_without_init(obj)
        if isinstance(obj, functools._lru_cache_wrapper) and not _is_importable(obj):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


class _RequestPickler(_Pickler):
    keeps_read_only = False

    def __init__(self, out_of_band: bool = True, least_mapped_bytes: float = 0) -> None:
        super().__init__(out_of_band)
        self._least_mapped_bytes, self._references = least_mapped_bytes, References()

    def encode(self, obj: object) -> Message:
        # Pickling `obj` fills the dict, so the dict must come second in the pair.
        self._classes: dict[type, int] = {}
        return super().encode((obj, self._classes))

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) in PLAIN_ARRAYS:
            writable = obj.flags.writeable or not self.keeps_read_only
            is_large = obj.nbytes >= self._least_mapped_bytes
            if is_large and (reference := self._references.reduce(obj, writable)):
                return reference
            if not writable and obj.flags.forc:
                return np.asarray(obj).__reduce_ex__(5)
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type):
            number = _numbers_of_sent_classes.setdefault(obj, next(_class_numbers))
            _sent_classes[number] = obj
            self._classes[obj] = number
        return reduced


class _PlanPickler(_RequestPickler):
    keeps_read_only = True


class _ReplyPickler(_Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj in _received_classes:
            return _sent_class, (_received_classes[obj],)
        return super().reducer_override(obj)


def _is_importable(function: Any) -> bool:
    """Pickle sends a cached function by its name, which a worker cannot find in a script."""
    return function.__module__ != "__main__" and "<" not in getattr(function, "__qualname__", "<")


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _sent_class(number: int) -> type:
    return _sent_classes[number]


def _init_breaks_copies(error: BaseException) -> bool:
    """By default pickle and copy call `type(error)(*error.args)`, which `__init__` may refuse."""
    if type(error).__reduce__ is not _builtin_base(type(error)).__reduce__:
        return False
    try:
        return describe(copy.copy(error)) != describe(error)
    except Exception:
        return True


def _builtin_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if vars(builtins).get(base.__name__) is base)


def _reduce_without_init(error: BaseException) -> tuple[Any, ...]:
    _, args, *_ = _builtin_base(type(error)).__reduce__(error)
    return _create_without_init, (type(error), args), vars(error)


def _create_without_init(cls: type, args: tuple[object, ...]) -> Any:
    base = _builtin_base(cls)
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    return error
