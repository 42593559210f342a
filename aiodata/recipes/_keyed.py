"""Records with their keys, `path:index`, from any function that reads one file."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from aiodata._checks import check_integer, require
from aiodata.dataset import Dataset
from aiodata.recipes._queueing import repeated, shuffle_queue

Reader = Callable[..., Dataset[Any]]
Keyed = Dataset[tuple[str, Any]]


def parallel_read(
    data_sources: Any,
    reader: Reader,
    num_epochs: int | None = None,
    num_readers: int = 4,
    reader_kwargs: Mapping[str, Any] | None = None,
    shuffle: bool = True,
    capacity: int = 256,
    min_after_dequeue: int = 128,
) -> Keyed:
    """`(key, value)` from `num_readers` files at once, for `num_epochs` (`None`: for ever).

    Each file is read by `reader(path, **reader_kwargs)`. Up to `capacity` pairs are buffered.
    `shuffle` shuffles the files, and the pairs in a buffer of at least `min_after_dequeue`.
    """
    check_integer("num_readers", num_readers, 1)
    check_integer("capacity", capacity, 1)
    files = _list_files(data_sources, bool(shuffle), reader_kwargs)
    epoch = files.parallel_interleave(_keyed(reader, reader_kwargs), num_readers)
    pairs = repeated(epoch, num_epochs)
    if shuffle:
        return shuffle_queue(pairs, capacity, min_after_dequeue)
    return pairs.prefetch(capacity)


def single_pass_read(
    data_sources: Any, reader: Reader, reader_kwargs: Mapping[str, Any] | None = None
) -> Keyed:
    """`(key, value)` for every record of `reader(path, **reader_kwargs)`, once and in order."""
    return _list_files(data_sources, False, reader_kwargs).flat_map(_keyed(reader, reader_kwargs))


def read_keyed_batch_examples(
    file_pattern: Any,
    batch_size: int,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10_000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Callable[[Any], Any] | None = None,
) -> Dataset[tuple[Any, Any]]:
    """Batches of `(keys, examples)`, for `num_epochs` (`None`: for ever).

    `num_threads` files are read at once, `read_batch_size` records from each in turn, and as many
    calls of `parse_fn(record)` run at once. Without `randomize_input` the files are sorted.
    """
    check_integer("batch_size", batch_size, 1)
    check_integer("queue_capacity", queue_capacity, 1)
    check_integer("num_threads", num_threads, 1)
    check_integer("read_batch_size", read_batch_size, 1)
    require(
        batch_size <= queue_capacity,
        f"batch_size ({batch_size}) is larger than queue_capacity ({queue_capacity})",
    )
    files = Dataset.list_files(file_pattern, bool(randomize_input))
    if not randomize_input:
        files = files.batch(len(files), collate=sorted).unbatch()
    epoch = files.parallel_interleave(_keyed(reader), num_threads, read_batch_size)
    pairs = repeated(epoch, num_epochs)
    kept_back = max(queue_capacity - 3 * batch_size, batch_size) if randomize_input else 0
    if kept_back:
        pairs = pairs.shuffle(kept_back + 1)
    if parse_fn is not None:
        pairs = pairs.map(partial(_parse_value, parse_fn), num_threads, name="parse_fn")
    batches = pairs.batch(batch_size, drop_remainder=num_epochs is None)
    return batches.prefetch(max(1, (queue_capacity - kept_back) // batch_size))


def read_batch_examples(
    file_pattern: Any,
    batch_size: int,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10_000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Callable[[Any], Any] | None = None,
) -> Dataset[Any]:
    """`read_keyed_batch_examples` without the keys."""
    batches = read_keyed_batch_examples(
        file_pattern,
        batch_size,
        reader,
        randomize_input,
        num_epochs,
        queue_capacity,
        num_threads,
        read_batch_size,
        parse_fn,
    )
    return batches.map(lambda keys, examples: examples)


def _list_files(files: Any, shuffle: bool, reader_kwargs: Mapping[str, Any] | None) -> Dataset[str]:
    storage_options = (reader_kwargs or {}).get("storage_options")
    return Dataset.list_files(files, shuffle, storage_options=storage_options)


def _keyed(reader: Reader, kwargs: Mapping[str, Any] | None = None) -> Callable[[str], Keyed]:
    require(callable(reader), f"reader must be a function from a path to a dataset: {reader!r}")

    def read(path: str) -> Keyed:
        records = reader(path, **(kwargs or {}))
        require(isinstance(records, Dataset), f"reader must return a Dataset, not {records!r:.80}")
        return records.enumerate().map(lambda index, value: (f"{path}:{index}", value))

    return read


def _parse_value(parse_fn: Callable[[Any], Any], key: str, value: Any) -> Any:
    parsed = parse_fn(value)
    return _when_parsed(key, parsed) if inspect.isawaitable(parsed) else (key, parsed)


async def _when_parsed(key: str, parsed: Awaitable[Any]) -> tuple[str, Any]:
    return key, await parsed
