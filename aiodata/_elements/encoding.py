"""Elements as JSON, for states and cache files. Decoding imports nothing and runs no user's code.

`None`, booleans, text and most numbers stand for themselves. All else is `[tag, ...]`. Types are
matched exactly, since a subclass that came back as its base class would behave differently.
"""

import base64
import math
import sys
import weakref
from collections import Counter, OrderedDict, UserDict, defaultdict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, EnumType
from functools import reduce
from typing import Any
from uuid import UUID

import numpy as np

from aiodata._checks import require
from aiodata._elements.columns import PLAIN_ARRAYS, objects
from aiodata._elements.nest import children, extra_attributes, rebuild
from aiodata._elements.sparse import SparseTensor
from aiodata._elements.tensors import dtype_name, is_plain_tensor, is_tensor, torch
from aiodata.errors import InvalidArgumentError

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_WRAPPERS: dict[str, Any] = {k.__name__: k for k in (OrderedDict, Counter, np.str_, np.bytes_)}
_FACTORIES = {k.__name__: k for k in (bool, int, float, str, bytes, dict, Counter)} | _CONTAINERS
_PARSERS: dict[str, Any] = {"Decimal": Decimal, "UUID": UUID} | {
    kind.__name__: kind.fromisoformat for kind in (date, time, datetime)
}
_FIXED_ZONES = (type(None), timezone)  # ISO 8601 cannot name a zone that has rules
_EXACT_IN_JSON = 2**53

# The classes that have been encoded. One defined inside a function cannot be found by its name.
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
    if kind in (Decimal, UUID):
        return [kind.__name__, str(value)]
    if kind is date or (kind in (time, datetime) and type(value.tzinfo) in _FIXED_ZONES):
        return [kind.__name__, value.isoformat()]
    if kind is timedelta:
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if kind is bytes:
        return ["bytes", store(value)]
    if kind in _CONTAINERS.values():
        return [kind.__name__, *(encode(part, store) for part in value)]
    if kind is dict:
        return ["dict", *(encode(part, store) for pair in value.items() for part in pair)]
    if kind in _WRAPPERS.values():
        plain = dict(value) if isinstance(value, dict) else value.item()
        return [kind.__name__, encode(plain, store)]
    if kind is defaultdict and value.default_factory in (None, *_FACTORIES.values()):
        factory = getattr(value.default_factory, "__name__", None)
        return ["defaultdict", factory, encode(dict(value), store)]
    if kind is SparseTensor:
        return ["sparse", encode((value.indices, value.values, value.dense_shape), store)]
    if kind in PLAIN_ARRAYS and value.dtype == object:
        return ["objects", list(value.shape), encode(list(value.flat), store)]
    is_scalar = isinstance(value, np.generic) and kind is value.dtype.type
    if (is_scalar or kind in PLAIN_ARRAYS) and value.dtype.kind in "biufcmMSU":
        tag = "scalar" if is_scalar else "array"
        return [tag, value.dtype.str, list(value.shape), store(value.tobytes())]
    if is_plain_tensor(value) and value.is_cpu:
        flat = value.new_empty(value.shape).copy_(value).view(-1)
        data = flat.view(torch().uint8).numpy().tobytes()
        return ["tensor", dtype_name(value.dtype), list(value.shape), store(data)]
    if isinstance(value, Enum) and value.name in kind.__members__:
        return ["enum", _name_of(kind), value.name]
    if not isinstance(value, dict) and (parts := children(value)) is not None:
        extra = [encode(found, store)] if (found := extra_attributes(value)) else []
        return ["nest", _name_of(kind), encode(list(parts.values()), store), *extra]
    if value is np.ma.masked:
        return ["masked"]
    if kind is np.ma.MaskedArray:
        return ["masked", encode((value.data, value.mask, value.fill_value, value.hardmask), store)]
    raise InvalidArgumentError(f"a {kind.__name__} cannot be stored: {_advice(value)}")


def _advice(value: Any) -> str:
    if isinstance(value, defaultdict):
        return "convert it with dict(), or use a default_factory such as int, list or set"
    if isinstance(value, dict | UserDict):
        return "convert it with dict()"
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return "use a dict of its fields, {name: x[name] for name in x.dtype.names}"
    if isinstance(value, np.ndarray) and type(value) not in PLAIN_ARRAYS:
        return "convert it with np.asarray()"
    if is_tensor(value):
        return "convert it with .detach().to_dense().cpu().as_subclass(torch.Tensor)"
    return "use plain numbers, text, bytes, arrays and nests of them"


def decode(data: Any, load: Callable[[Any], bytes] = base64.b64decode) -> Any:
    match data:
        case ["int", digits]:
            return int(digits, 16)
        case ["float", digits]:
            return float(digits)
        case ["complex", digits]:
            return complex(digits)
        case [tag, str(text)] if tag in _PARSERS:
            return _PARSERS[tag](text)
        case ["timedelta", *parts]:
            return timedelta(*parts)
        case ["bytes", stored]:
            return load(stored)
        case ["dict", *parts]:
            values = [decode(part, load) for part in parts]
            return dict(zip(values[::2], values[1::2], strict=True))
        case [tag, *parts] if tag in _CONTAINERS:
            return _CONTAINERS[tag](decode(part, load) for part in parts)
        case ["defaultdict", factory, plain]:
            return defaultdict(factory and _FACTORIES[factory], decode(plain, load))
        case ["sparse", parts]:
            return SparseTensor(*decode(parts, load))
        case ["objects", shape, parts]:
            return objects(decode(parts, load)).reshape(shape)
        case ["array" | "scalar" as tag, dtype, shape, stored]:
            array = np.frombuffer(bytearray(load(stored)), dtype).reshape(shape)
            return array if tag == "array" else array[()]
        case ["tensor", dtype, shape, stored]:
            require(torch(), "stored data holds tensors: import torch before reading")
            tensor = torch().empty(shape, dtype=vars(torch())[dtype], device="cpu")
            tensor.view(-1).view(torch().uint8).numpy().data[:] = load(stored)
            return tensor
        case ["masked"]:
            return np.ma.masked
        case ["masked", parts]:
            array, mask, fill_value, hard_mask = decode(parts, load)
            return np.ma.array(array, mask=mask, fill_value=fill_value, hard_mask=hard_mask)
        case ["enum", name, member]:
            kind = _find_class(name)
            require(isinstance(kind, EnumType), f"stored data needs {name} to be an enum")
            require(member in kind.__members__, f"stored data needs {name} to have {member}")
            return kind.__members__[member]
        case ["nest", name, parts, *extra]:
            nest = rebuild(_blank(name), decode(parts, load))
            if extra:
                vars(nest).update(decode(extra[0], load))
            return nest
        case [tag, *parts]:
            return _WRAPPERS[tag](decode(parts[0], load))
    return data


def _name_of(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    _classes[name] = kind
    return name


def _find_class(name: str) -> Any:
    """A class that this program has already defined."""
    module, _, path = name.partition(":")
    kind = _classes.get(name) or reduce(_member, path.split("."), sys.modules.get(module))
    require(isinstance(kind, type), f"stored data needs the class {name}: import it before reading")
    return kind


def _blank(name: str) -> Any:
    """An empty instance of a named tuple or a dataclass."""
    kind = _find_class(name)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind)
    require(
        hasattr(kind, "__dataclass_fields__"),
        f"stored data needs the class {name} to be a named tuple or a dataclass",
    )
    return object.__new__(kind)


def _member(owner: object, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)
