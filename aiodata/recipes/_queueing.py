"""TensorFlow's input queues, as buffers in a dataset."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from aiodata._checks import check_integer, require
from aiodata.dataset import Dataset

T = TypeVar("T")


def string_input_producer(
    string_tensor: Iterable[T],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
) -> Dataset[T]:
    """Each string once an epoch, for `num_epochs` (`None`: for ever)."""
    several = isinstance(string_tensor, Iterable) and not isinstance(string_tensor, str | bytes)
    require(several, f"string_tensor must be a list of strings, not {string_tensor!r:.80}")
    strings = Dataset.from_iterable(list(string_tensor))
    require(len(strings), "string_tensor is empty")
    return repeated(strings.shuffle(len(strings), seed) if shuffle else strings, num_epochs)


def batch_join(
    datasets: Sequence[Dataset[Any]],
    batch_size: int,
    capacity: int = 32,
    enqueue_many: bool = False,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
) -> Dataset[Any]:
    """Read all the datasets at once, up to `capacity` elements ahead, into one stream of batches.

    With `enqueue_many`, each element holds several along its first dimension. `dynamic_pad` pads
    each batch to its largest shape.
    """
    check_integer("capacity", capacity, 1)
    elements = _joined(datasets, enqueue_many).prefetch(capacity)
    if dynamic_pad:
        return elements.padded_batch(batch_size, drop_remainder=not allow_smaller_final_batch)
    return elements.batch(batch_size, drop_remainder=not allow_smaller_final_batch)


def shuffle_batch_join(
    datasets: Sequence[Dataset[Any]],
    batch_size: int,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    allow_smaller_final_batch: bool = False,
) -> Dataset[Any]:
    """`batch_join` in a random order, from a shuffle buffer of at least `min_after_dequeue`."""
    elements = shuffle_queue(_joined(datasets, enqueue_many), capacity, min_after_dequeue, seed)
    return elements.batch(batch_size, drop_remainder=not allow_smaller_final_batch)


def shuffle_batch(
    dataset: Dataset[Any],
    batch_size: int,
    capacity: int,
    min_after_dequeue: int,
    seed: int | None = None,
    enqueue_many: bool = False,
    allow_smaller_final_batch: bool = False,
) -> Dataset[Any]:
    """`shuffle_batch_join` of one dataset."""
    return shuffle_batch_join(
        [dataset],
        batch_size,
        capacity,
        min_after_dequeue,
        seed,
        enqueue_many,
        allow_smaller_final_batch,
    )


def repeated(dataset: Dataset[T], num_epochs: int | None) -> Dataset[T]:
    if num_epochs is not None:
        check_integer("num_epochs", num_epochs, 1)
    return dataset.repeat(num_epochs)


def shuffle_queue(
    dataset: Dataset[T], capacity: int, min_after_dequeue: int, seed: int | None = None
) -> Dataset[T]:
    """What a `RandomShuffleQueue` does, in stages that can resume."""
    check_integer("capacity", capacity, 1)
    check_integer("min_after_dequeue", min_after_dequeue, 0)
    require(
        min_after_dequeue < capacity,
        f"min_after_dequeue ({min_after_dequeue}) must be below capacity ({capacity})",
    )
    return dataset.shuffle(min_after_dequeue + 1, seed).prefetch(capacity - min_after_dequeue)


def _joined(datasets: Sequence[Dataset[Any]], enqueue_many: bool) -> Dataset[Any]:
    listed = isinstance(datasets, Sequence) and all(isinstance(d, Dataset) for d in datasets)
    require(listed and datasets, f"expected a list of one dataset or more, not {datasets!r:.80}")
    inputs = [dataset.unbatch() if enqueue_many else dataset for dataset in datasets]
    # A merge's order depends on timing, so a shuffle after it could not resume exactly.
    return inputs[0] if len(inputs) == 1 else Dataset.merge(*inputs)
