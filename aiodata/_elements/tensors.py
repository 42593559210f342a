"""PyTorch's tensors, handled without importing torch: whoever holds a tensor has imported it."""

import sys
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata import _kernel
from aiodata._elements.promotion import promoted
from aiodata.errors import InvalidArgumentError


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
        return np.ma.stack(promoted([to_numpy(a) if is_tensor(a) else a for a in arrays]))
    if any(map(is_tensor, samples)):
        return torch().stack(promoted_tensors(arrays))
    if _kernel.records:
        batch = np.empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
        if _kernel.records.stack_into(batch, tuple(arrays)):
            return batch
    return np.stack(promoted(arrays))


def promoted_tensors(arrays: Sequence[Any]) -> list[Any]:
    """Tensors of one dtype. Beside floats, torch by itself rounds integers as small as 257."""
    tensors = list(map(to_tensor, arrays))
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) == 1:
        return tensors
    usual = reduce(torch().promote_types, dtypes)
    integers = [t for t in tensors if not (t.is_floating_point() or t.is_complex())]
    for dtype in (usual, torch().promote_types(usual, torch().float64)):
        if all(tensor.to(dtype).real.to(tensor.dtype).equal(tensor) for tensor in integers):
            return [tensor.to(dtype) for tensor in tensors]
    raise InvalidArgumentError(
        "cannot batch long integers with floats in one tensor, which would round them: "
        "give them one dtype first, or pass collate=list"
    )


def one_of_each_type(values: Sequence[Any]) -> Iterable[Any]:
    return dict(zip(map(type, values), values, strict=True)).values()


def is_masked(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray)
