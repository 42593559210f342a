"""PyTorch's tensors, handled without importing torch: whoever holds a tensor has imported it."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def torch() -> Any:
    """The module, or `None` if the program has not imported it."""
    return sys.modules.get("torch")


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(torch(), "Tensor", ()))


def is_tensor_dtype(dtype: Any) -> bool:
    return isinstance(dtype, getattr(torch(), "dtype", ()))


def is_plain_tensor(value: Any) -> bool:
    """Whether it is a dense tensor of no subclass, with no gradient."""
    if not is_tensor(value) or type(value) is not torch().Tensor:
        return False
    special = value.requires_grad or value.is_quantized or value.is_nested
    return value.layout == torch().strided and not special


def dtype_name(dtype: Any) -> str:
    """The name that numpy and torch share, such as `float32`."""
    return str(dtype).removeprefix("torch.")


def to_tensor(array: Any) -> Any:
    return array if is_tensor(array) else torch().tensor(array)


def to_numpy(value: Any) -> NDArray[Any]:
    """The same numbers as an array. Floats that numpy lacks, such as bfloat16, become float32."""
    if is_tensor(value):
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).numpy(force=True)
    return np.asarray(value)


def stack(arrays: Sequence[Any]) -> Any:
    """A tensor if any of the arrays is one, and a masked array if any has a mask."""
    samples = one_of_each_type(arrays)
    if any(map(is_masked, samples)):
        return np.ma.stack(arrays)
    if any(map(is_tensor, samples)):
        return torch().stack(list(map(to_tensor, arrays)))
    return np.stack(arrays)


def one_of_each_type(values: Sequence[Any]) -> Iterable[Any]:
    return dict(zip(map(type, values), values, strict=True)).values()


def is_masked(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray)
