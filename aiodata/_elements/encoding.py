"""Elements as JSON, for states and cache files. Decoding imports nothing and runs no user's code.

`None`, booleans, text and most numbers stand for themselves. All else is `[tag, ...]`.
"""

import base64
import math
import sys
import weakref
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from aiodata._elements.columns import objects
from aiodata._elements.nest import children, rebuild
from aiodata._elements.sparse import SparseTensor
from aiodata.errors import InvalidArgumentError

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_EXACT_IN_JSON = 2**53

# A class that was defined inside a function cannot be found by its name.
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def _to_base64(data: bytes) -> Any:
    return base64.b64encode(data).decode()


def encode(value: Any, store: Callable[[bytes], Any] = _to_base64) -> Any:
    """`store` puts bytes away, and returns a JSON value that stands for them."""
    kind = type(value)
    if value is None or kind in (bool, str):
        return value
    if kind is int:
        return value if abs(value) < _EXACT_IN_JSON else ["int", hex(value)]
    if kind is float:  # some stores of JSON would turn a whole one into an integer
        return value if math.isfinite(value) and value % 1 else ["float", repr(value)]
    if kind is complex:
        return ["complex", repr(value)]
    if kind in (np.str_, np.bytes_):
        return encode(value.item(), store)
    if kind is bytes:
        return ["bytes", store(value)]
    if kind in _CONTAINERS.values():
        return [kind.__name__, *(encode(part, store) for part in value)]
    if isinstance(value, dict):
        return ["dict", *(encode(part, store) for pair in value.items() for part in pair)]
    if kind is SparseTensor:
        return ["sparse", encode((value.indices, value.values, value.dense_shape), store)]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return ["objects", list(value.shape), encode(list(value.flat), store)]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcmMSU":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return [tag, value.dtype.str, list(value.shape), store(value.tobytes())]
    if (parts := children(value)) is not None:
        name = f"{kind.__module__}:{kind.__qualname__}"
        _classes[name] = kind
        return ["nest", name, encode(list(parts.values()), store)]
    raise InvalidArgumentError(
        f"a {kind.__name__} cannot be stored: use numbers, text, bytes, arrays and nests of them"
    )


def decode(data: Any, load: Callable[[Any], bytes] = base64.b64decode) -> Any:
    match data:
        case ["int", digits]:
            return int(digits, 16)
        case ["float", digits]:
            return float(digits)
        case ["complex", digits]:
            return complex(digits)
        case ["bytes", stored]:
            return load(stored)
        case ["dict", *parts]:
            values = [decode(part, load) for part in parts]
            return dict(zip(values[::2], values[1::2], strict=True))
        case ["sparse", parts]:
            return SparseTensor(*decode(parts, load))
        case ["objects", shape, parts]:
            return objects(decode(parts, load)).reshape(shape)
        case ["array" | "scalar" as tag, dtype, shape, stored]:
            array = np.frombuffer(bytearray(load(stored)), dtype).reshape(shape)
            return array if tag == "array" else array[()]
        case ["nest", name, parts]:
            return rebuild(_blank(name), decode(parts, load))
        case [tag, *parts]:
            return _CONTAINERS[tag](decode(part, load) for part in parts)
    return data


def _blank(name: str) -> Any:
    """An empty instance of a named tuple or a dataclass that this program has already defined."""
    module, _, path = name.partition(":")
    kind: Any = _classes.get(name) or reduce(_member, path.split("."), sys.modules.get(module))
    if isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind)
    if isinstance(kind, type) and hasattr(kind, "__dataclass_fields__"):
        return object.__new__(kind)
    raise InvalidArgumentError(f"stored data needs the class {name}: import it before reading")


def _member(owner: object, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)
