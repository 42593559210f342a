"""Feeding PyTorch: tensors on a device, and a dataset for code that wants a `DataLoader`."""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np

from aiodata import Dataset, InvalidArgumentError, SparseTensor
from aiodata._checks import import_extra, require

__all__ = ["as_iterable_dataset", "to_device"]

_MAX_LOADER_WORKERS = 256
_TENSOR_TYPES = frozenset("?bBhHiIlLqQefdFD")  # numpy's codes for the types that torch has


def to_device(device: Any) -> Callable[[Dataset[Any]], Dataset[Any]]:
    """For `Dataset.apply`: the arrays and tensors in each element become tensors on `device`.

    On the CPU a tensor shares the memory of its array, unless that is read-only. For a GPU it is
    pinned, and copied ahead on a separate CUDA stream. Text and other objects stay as they are.
    """
    torch = _torch()
    try:
        target = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidArgumentError(f"{device!r} is not a device: {error}") from None
    if target.type == "cuda":
        if not torch.cuda.is_available():
            raise InvalidArgumentError(f"{device!r} needs CUDA, which is not available")
        if target.index is None:  # the thread that copies has a current device of its own
            target = torch.device("cuda", torch.cuda.current_device())
        move = functools.partial(_copy_to_gpu, target, torch.cuda.Stream(target))
    else:
        move = functools.partial(_map_tensors, lambda tensor: tensor.to(target))
    return lambda dataset: dataset.map(move, executor="thread", name="to_device")


def as_iterable_dataset(dataset: Dataset[Any]) -> Any:
    """A `torch.utils.data.IterableDataset`. Each worker of a `DataLoader` reads its `auto_shard`.

    Each pass is the next epoch, from 0 or from the one given to its `set_epoch(epoch)`.
    """
    if not isinstance(dataset, Dataset):
        raise InvalidArgumentError(f"expected a Dataset, not {dataset!r:.80}")
    torch = _torch()
    slots = _slot(_MAX_LOADER_WORKERS + 1, 0)
    return _iterable_class()(dataset, torch.zeros(slots, dtype=torch.int64).share_memory_())


class _Iterable:
    """A loader's workers get copies of this, so each counts its passes in shared memory."""

    def __init__(self, dataset: Dataset[Any], epochs: Any) -> None:
        self._dataset, self._epochs = dataset, epochs

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. It also reaches persistent workers."""
        self._epochs.fill_(epoch)

    def __iter__(self) -> Iterator[Any]:
        worker = _torch().utils.data.get_worker_info()
        count, index = (1, 0) if worker is None else (worker.num_workers, worker.id)
        if count > _MAX_LOADER_WORKERS:
            raise InvalidArgumentError(f"a loader may have {_MAX_LOADER_WORKERS} workers at most")
        epoch = int(self._epochs[_slot(count, index)])
        self._epochs[_slot(count, index)] = epoch + 1
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* has no seed")  # all workers share the drawn seeds
            shard = self._dataset.auto_shard(count, index)
        return shard.open(epoch=epoch)

    def __reduce__(self) -> tuple[Any, ...]:
        """For workers that are spawned, whose pickler does not take lambdas."""
        return _unpickled, (cloudpickle.dumps(self._dataset), self._epochs)


def _unpickled(dataset: bytes, epochs: Any) -> Any:
    return _iterable_class()(cloudpickle.loads(dataset), epochs)


@functools.cache
def _iterable_class() -> type:
    return type("IterableDataset", (_Iterable, _torch().utils.data.IterableDataset), {})


def _slot(count: int, index: int) -> int:
    """The index of a worker's epoch counter. Loaders with other worker counts use other ones."""
    return count * (count - 1) // 2 + index


def _copy_to_gpu(device: Any, side_stream: Any, element: Any) -> Any:
    torch = _torch()

    def copied(tensor: Any) -> Any:
        if tensor.is_cuda or tensor.is_sparse:
            return tensor.to(device)
        pinned = tensor.pin_memory()
        with torch.cuda.stream(side_stream):
            result = pinned.to(device, non_blocking=True)
        # Or the next copy could reuse its memory while the model's kernels still read it.
        result.record_stream(torch.cuda.default_stream(device))
        return result

    with torch.cuda.device(device):
        element = _map_tensors(copied, element)
    side_stream.synchronize()
    return element


def _map_tensors(fn: Callable[[Any], Any], value: Any) -> Any:
    """Apply `fn` to all that is a tensor or can be one, through nests and lists."""
    torch, inside = _torch(), functools.partial(_map_tensors, fn)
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
    if isinstance(value, dict):
        value = copy.copy(value)
        for key, part in value.items():
            value[key] = inside(part)
    elif hasattr(type(value), "__dataclass_fields__"):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, inside(getattr(value, field.name)))
    return value


def _from_numpy(value: Any) -> Any:
    require(not np.ma.is_masked(value), "a tensor has no mask: call the array's filled() first")
    array = np.asarray(value)
    strides_fit = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (array.flags.writeable and array.dtype.isnative and strides_fit):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return _torch().from_numpy(array)


def _from_sparse(sparse: SparseTensor) -> Any:
    indices, values = _from_numpy(sparse.indices.T), _from_numpy(sparse.values)
    shape = [int(size) for size in sparse.dense_shape]
    return _torch().sparse_coo_tensor(indices, values, shape, check_invariants=False)


@functools.cache
def _torch() -> Any:
    return import_extra("torch", "aiodata.connectors.torch")
