"""Turning the arrays in an element into tensors on a device."""

import copy
import dataclasses
import functools
import hashlib
import importlib
from collections import UserDict
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from aiodata import Dataset, InvalidArgumentError, SparseTensor, no_copy

_TENSOR_TYPES = frozenset("?bBhHiIlLqQefdFD")  # numpy's codes for the types that torch has


def to_device(device: Any) -> Callable[[Dataset[Any]], Dataset[Any]]:
    """Make a function for `Dataset.apply` that turns arrays into tensors on a device.

    It also moves the tensors that an element has already. On the CPU a tensor shares the memory of
    its array, unless that is read-only. For a GPU it is pinned, and copied ahead on a separate CUDA
    stream. Text and other objects stay as they are.

    Args:
        device: What `torch.device` takes. `"cuda"` is the GPU that is current at `apply`.

    Raises:
        InvalidArgumentError: It is not a device, or it needs CUDA and that is not available. When
            read, for an array with masked values.

    Examples:
        >>> list(Dataset.range(4).batch(2).apply(to_device("cpu")))  # doctest: +SKIP
        [tensor([0, 1]), tensor([2, 3])]
    """
    target = checked_device(device)
    return lambda dataset: dataset.map(mover(target), executor="thread", name="to_device")


def checked_device(device: Any) -> Any:
    torch = import_torch()
    try:
        target = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidArgumentError(f"{device!r} is not a device: {error}") from None
    if target.type == "cuda" and not torch.cuda.is_available():
        raise InvalidArgumentError(f"{device!r} needs CUDA, which is not available")
    return target


def mover(device: Any) -> Callable[[Any], Any]:
    """A function that puts an element's tensors on a device, or with `None` leaves them there.

    Each thread has a current GPU and stream of its own. The result, which any thread may call,
    keeps to those of this one.
    """
    if device is None:
        return functools.partial(_map_tensors, lambda tensor: tensor)
    if device.type != "cuda":
        return functools.partial(_map_tensors, lambda tensor: tensor.to(device))
    torch = import_torch()
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    streams = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    return functools.partial(_copy_to_gpu, device, *streams)


def _copy_to_gpu(device: Any, side_stream: Any, model_stream: Any, element: Any) -> Any:
    torch = import_torch()

    def copied(tensor: Any) -> Any:
        if tensor.is_cuda or tensor.is_sparse:
            with torch.cuda.stream(model_stream):
                return tensor.to(device)
        # `pin_memory()` keeps the strides. So it fails on a broadcast tensor, and from one with
        # gaps the copy would go through memory that is not pinned. `empty_like` has neither.
        pinned = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        with torch.cuda.stream(side_stream):
            result = pinned.to(device, non_blocking=True)
        # Or the next copy could reuse its memory while the model's kernels still read it.
        result.record_stream(model_stream)
        return result

    with torch.cuda.device(device):
        element = _map_tensors(copied, element)
    side_stream.synchronize()
    return element


def digest(element: Any) -> bytes | None:
    """The same for equal elements in different processes. `None` for one that does not pickle."""

    def contents(tensor: Any) -> bytes:  # a tensor's own pickle has its address
        flat = tensor.detach().cpu().to_dense().flatten().contiguous()
        return bytes(flat.view(import_torch().uint8).numpy())

    try:
        return hashlib.sha256(cloudpickle.dumps(_map_tensors(contents, element))).digest()
    except Exception:
        return None


def _map_tensors(fn: Callable[[Any], Any], value: Any) -> Any:
    """Apply `fn` to all that is a tensor or can be one, through nests and lists."""
    torch, inside = import_torch(), functools.partial(_map_tensors, fn)
    if isinstance(value, torch.Tensor):
        return fn(value)
    if isinstance(value, np.ndarray | np.generic):
        return fn(_from_numpy(value)) if value.dtype.char in _TENSOR_TYPES else value
    if isinstance(value, SparseTensor):
        return fn(_from_sparse(value)) if value.values.dtype.char in _TENSOR_TYPES else value
    if type(value) in (tuple, list):
        return type(value)(map(inside, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(inside, value))
    if isinstance(value, dict | UserDict):
        value = copy.copy(value)
        for key, part in value.items():
            value[key] = inside(part)
    elif hasattr(type(value), "__dataclass_fields__"):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, inside(getattr(value, field.name)))
    return value


def _from_numpy(value: Any) -> Any:
    if np.ma.is_masked(value):
        raise InvalidArgumentError("a tensor has no mask: call the array's filled() first")
    array = np.asarray(value)
    strides_fit = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (array.flags.writeable and array.dtype.isnative and strides_fit):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return no_copy(import_torch().from_numpy(array))  # `map` would take it for a reused buffer


def _from_sparse(sparse: SparseTensor) -> Any:
    indices, values = _from_numpy(sparse.indices.T), _from_numpy(sparse.values)
    shape = [int(size) for size in sparse.dense_shape]
    torch = import_torch()
    return torch.sparse_coo_tensor(indices, values, shape, device="cpu", check_invariants=False)


@functools.cache
def import_torch() -> Any:
    return importlib.import_module("torch")
