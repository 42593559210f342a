"""The memory of arrays and tensors: whose it is, and who else can write to it."""

import sys
from functools import cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from aiodata._checks import require
from aiodata._elements.columns import read_only
from aiodata._elements.nest import map_leaves
from aiodata._elements.tensors import is_plain_tensor, torch

T = TypeVar("T")

VIEWS = (np.ndarray, memoryview)
ONE_OWNER = 2  # `getrefcount(container[key])` counts the container and its own argument
_NEVER_REUSED = (bytes, np.memmap)

NOT_COPIED: WeakValueDictionary[int, Any] = WeakValueDictionary()  # owners, by `memory_id`


def no_copy(arrays: T) -> T:
    """Promise that nothing will overwrite these arrays, so that they and their views go uncopied.

    aiodata copies a result that the function which made it can still reach, in case the next call
    fills the same buffer. That is wasted on a large constant, or on rows of a table in memory.

    Args:
        arrays: An array or a tensor, or a nest of them.

    Returns:
        The same, with a read-only view in place of each numpy array.

    Examples:
        >>> images = ad.no_copy(np.zeros((10, 256, 256)))
        >>> [image] = Dataset.range(1).map(lambda index: images[index])
        >>> np.shares_memory(image, images)
        True
    """
    return map_leaves(_mark, arrays)  # type: ignore[no-any-return]


def _mark(leaf: Any) -> Any:
    require(
        isinstance(leaf, np.ndarray) or is_plain_tensor(leaf),
        f"no_copy takes arrays and tensors, not a {type(leaf).__name__}: make it an array, or "
        "keep it in an object of your own class, which is never copied",
    )
    NOT_COPIED[memory_id(leaf)] = _owner(leaf)
    return read_only(leaf)


def memory_id(value: Any) -> int:
    """Like `id`, but the same for all views of one array or tensor."""
    owner = _owner(value)
    if type(owner) is np.ndarray or not is_plain_tensor(owner):
        return id(owner)
    return int(owner.untyped_storage()._cdata)


def _owner(value: Any) -> Any:
    """The array or tensor that a view keeps alive."""
    while isinstance(value, np.ndarray):
        base = value.base
        if base is None or not (isinstance(base, np.ndarray) or is_plain_tensor(base)):
            return value
        value = base
    return value._base if is_plain_tensor(value) and value._base is not None else value


def view_may_change(view: Any, shared: bool) -> bool:
    """Whether other code can write to the memory of an array or a memoryview."""
    while isinstance(view, VIEWS) and not isinstance(view, np.memmap):
        if isinstance(view, memoryview):
            shared, view = True, view.obj  # all views of it share one reference to the owner
        elif view.base is None:
            return shared and view.flags.writeable
        else:
            shared = shared or sys.getrefcount(view.base) > ONE_OWNER
            view = view.base
    return not isinstance(view, _NEVER_REUSED)


def lies_in(tensor: Any, array: Any) -> bool:
    """Whether all of a tensor's memory is that of a writable array, as after `torch.from_numpy`."""
    if type(array) is not np.ndarray or not (array.flags.writeable and array.flags.forc):
        return False
    storage = tensor.untyped_storage()
    return bool(0 <= storage.data_ptr() - array.ctypes.data <= array.nbytes - storage.nbytes())


def owns_its_memory(tensor: Any) -> bool:
    """Whether no other tensor or array can reach it. PyTorch has only private ways to tell."""
    try:
        return _holders(tensor) == _holders_when_new()
    except (AttributeError, RuntimeError):  # another release of PyTorch, or a sparse tensor
        return False


def _holders(tensor: Any) -> tuple[int, ...]:
    """Counts of references to a tensor's memory. What numpy can reach is not resizable."""
    storage = tensor.untyped_storage()
    tensors = torch()._C._storage_Use_Count(storage._cdata)
    return tensor._use_count(), tensors, sys.getrefcount(storage), storage.resizable()


@cache
def _holders_when_new() -> tuple[int, ...]:
    return _holders(torch().empty(1, device="cpu"))
