"""A dataset for code that wants a `DataLoader`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from aiodata import Dataset, InvalidArgumentError, StateError, Stream
from aiodata.connectors.torch._arguments import check_count, check_dataset
from aiodata.connectors.torch._epoch import as_stored
from aiodata.connectors.torch._tensors import import_torch
from aiodata.connectors.torch._trainer import follow_trainer

_MAX_LOADER_WORKERS = 256


def as_iterable_dataset(dataset: Dataset[Any], *, num_workers: int = 0) -> Any:
    """A `torch.utils.data.IterableDataset`. Each worker of a `DataLoader` reads its `auto_shard`.

    Each pass is the next epoch, from 0 or from the one given to its `set_epoch(epoch)`. It has a
    length if the dataset has one. With its `state_dict` and `load_state_dict`, torchdata's
    `StatefulDataLoader` resumes exactly.

    Args:
        dataset: Of single examples, or of batches for a `DataLoader` with `batch_size=None`.
        num_workers: Those of the `DataLoader`, for the length of a dataset of batches: each worker
            may end in a short one.

    Raises:
        InvalidArgumentError: If `dataset` is not a `Dataset`. When read, if the workers would give
            more elements than its `len()` has said.

    Examples:
        >>> examples = as_iterable_dataset(Dataset.range(100))  # doctest: +SKIP
        >>> loader = DataLoader(examples, batch_size=8, num_workers=2)  # doctest: +SKIP
    """
    check_dataset(dataset)
    check_count("num_workers", num_workers)
    torch = import_torch()
    slots = _slot(_MAX_LOADER_WORKERS + 1, 0)
    epochs = torch.zeros(slots, dtype=torch.int64, device="cpu").share_memory_()
    return _made(dataset, epochs, _length(dataset, num_workers or 1))


class _Iterable:
    """A loader's workers get copies of this, so each counts its passes in shared memory."""

    _stream: Stream[Any] | None = None
    _saved: dict[str, Any] | None = None
    _length_was_asked = False
    _convert: Callable[[Any], Any] | None = None

    def __init__(self, dataset: Dataset[Any], epochs: Any, length: int | None) -> None:
        self._dataset, self._epochs, self._length = dataset, epochs, length

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. It also reaches persistent workers."""
        epoch, self._convert = follow_trainer(self, self._dataset, epoch)
        self._epochs.fill_(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The state of the pass that this process is in."""
        if self._saved is not None:
            return self._saved
        if self._stream is not None:
            return as_stored(self._stream.state())
        if (self._epochs != self._epochs[0]).any():
            raise StateError(
                "the workers of a DataLoader have read this dataset, and only they have its state: "
                "use torchdata's StatefulDataLoader, and save the state of that"
            )
        with self._dataset.open(epoch=int(self._epochs[0])) as stream:
            return as_stored(stream.state())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from `state`."""
        self._saved = state

    def __iter__(self) -> Iterator[Any]:
        worker = import_torch().utils.data.get_worker_info()
        count, index = (1, 0) if worker is None else (worker.num_workers, worker.id)
        if count > _MAX_LOADER_WORKERS:
            raise InvalidArgumentError(f"a loader may have {_MAX_LOADER_WORKERS} workers at most")
        if self._length_was_asked and not index:
            self._check_length(count)
        state, self._saved = self._saved, None
        epoch = None if state else int(self._epochs[_slot(count, index)])
        self._stream = _shard(self._dataset, count, index).open(state=state, epoch=epoch)
        self._epochs[_slot(count, index)] = self._stream.epoch + 1
        return _closed_when_dropped(self._stream, self._convert)

    def _check_length(self, workers: int) -> None:
        length = _length(self._dataset, workers) or 0
        if length > (self._length or 0):
            raise InvalidArgumentError(
                f"{workers} workers give {length} elements, but the length is {self._length}, so "
                f"a trainer would stop early: pass num_workers={workers} to as_iterable_dataset"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """For workers that are spawned, whose pickler does not take lambdas."""
        arguments = cloudpickle.dumps(self._dataset), self._epochs, self._length
        kept = {name: getattr(self, name) for name in ("_saved", "_length_was_asked", "_convert")}
        return _unpickled, arguments, kept


class _Sized(_Iterable):
    def __len__(self) -> int:
        self._length_was_asked = True
        return self._length or 0


def _made(dataset: Dataset[Any], epochs: Any, length: int | None) -> Any:
    return _torch_class(_Iterable if length is None else _Sized)(dataset, epochs, length)


def _unpickled(dataset: bytes, epochs: Any, length: int | None) -> Any:
    return _made(cloudpickle.loads(dataset), epochs, length)


@functools.cache
def _torch_class(base: type) -> type:
    return type("IterableDataset", (base, import_torch().utils.data.IterableDataset), {})


def _shard(dataset: Dataset[Any], count: int, index: int) -> Dataset[Any]:
    return dataset.auto_shard(count, index, seeds_shared=True)


def _length(dataset: Dataset[Any], workers: int) -> int | None:
    sizes = [_shard(dataset, workers, index).cardinality() for index in range(workers)]
    return sum(sizes) if min(sizes) >= 0 else None


def _slot(count: int, index: int) -> int:
    """The index of a worker's epoch counter. Loaders with other worker counts use other ones."""
    return count * (count - 1) // 2 + index


def _closed_when_dropped(
    stream: Stream[Any], convert: Callable[[Any], Any] | None
) -> Iterator[Any]:
    with stream:
        yield from map(convert, stream) if convert else stream
