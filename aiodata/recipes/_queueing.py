"""TensorFlow's input queues, as buffers in a dataset."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from aiodata.checks import check_integer, require
from aiodata.dataset import Dataset

T = TypeVar("T")


def string_input_producer(
    string_tensor: Iterable[T],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
) -> Dataset[T]:
    """Give each of some strings, such as paths, once in each pass.

    Args:
        string_tensor: A list of strings, which must not be empty.
        num_epochs: How many passes to make, or `None` to go on for ever.
        shuffle: Whether each pass has a random order.
        seed: Makes the order the same each time that the program runs.

    Examples:
        >>> list(string_input_producer(["a", "b"], num_epochs=2, shuffle=False))
        ['a', 'b', 'a', 'b']
    """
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
    """Read several datasets at once, and batch their elements as they arrive.

    Args:
        datasets: A list of one dataset or more.
        batch_size: How many elements a batch has.
        capacity: The most elements to read ahead.
        enqueue_many: Whether each input element holds several along its first dimension.
        dynamic_pad: Pad each batch to its largest shape.
        allow_smaller_final_batch: Keep a last batch that is short.

    Examples:
        >>> [batch] = batch_join([Dataset.range(2), Dataset.range(10, 12)], 4)
        >>> np.sort(batch)
        array([ 0,  1, 10, 11])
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
    """Read several datasets at once, and batch their elements in a random order.

    Args:
        datasets, batch_size, enqueue_many, allow_smaller_final_batch: As in `batch_join`.
        capacity: The most elements that are buffered.
        min_after_dequeue: The least size of the shuffle buffer. It must be below `capacity`.
        seed: The seed of the shuffle. With several datasets, the order also depends on timing.

    Examples:
        >>> [batch] = shuffle_batch_join([Dataset.range(2), Dataset.range(10, 12)], 4, 16, 8)
        >>> np.sort(batch)
        array([ 0,  1, 10, 11])
    """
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
    """Batch the elements of one dataset in a random order.

    Args:
        dataset: The input.
        batch_size, enqueue_many, allow_smaller_final_batch: As in `batch_join`.
        capacity, min_after_dequeue, seed: As in `shuffle_batch_join`.

    Examples:
        >>> list(shuffle_batch(Dataset.range(4), 2, capacity=16, min_after_dequeue=8, seed=1))
        [array([0, 3]), array([2, 1])]
    """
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
