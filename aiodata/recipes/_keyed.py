"""Records with their keys, `path:index`, from any function that reads one file."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from aiodata.checks import check_integer, require
from aiodata.dataset import Dataset
from aiodata.recipes._queueing import repeated, shuffle_queue

ReadFunction = Callable[..., Dataset[Any]]
Keyed = Dataset[tuple[str, Any]]


def parallel_read(
    data_sources: Any,
    reader: ReadFunction,
    num_epochs: int | None = None,
    num_readers: int = 4,
    reader_kwargs: Mapping[str, Any] | None = None,
    shuffle: bool = True,
    capacity: int = 256,
    min_after_dequeue: int = 128,
) -> Keyed:
    r"""Read several files at once, and give `(key, record)`, where the key is `path:index`.

    Args:
        data_sources: A path, a folder, a pattern, a URL or a list of those.
        reader: A function from a path to a dataset, such as `read_tfrecord`.
        num_epochs: How many passes to make, or `None` to go on for ever.
        num_readers: How many files are read at once.
        reader_kwargs: Each file is read by `reader(path, **reader_kwargs)`.
        shuffle: Whether to shuffle the files and the pairs.
        capacity: The most pairs that are buffered.
        min_after_dequeue: The least size of the shuffle buffer. It must be below `capacity`.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> sorted(parallel_read("poem.txt", ad.read_text_lines, num_epochs=1))
        [('poem.txt:0', 'to be'), ('poem.txt:1', 'or not')]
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
    data_sources: Any, reader: ReadFunction, reader_kwargs: Mapping[str, Any] | None = None
) -> Keyed:
    r"""Give `(key, record)` for every record, once and in order. The key is `path:index`.

    Args:
        data_sources, reader, reader_kwargs: As in `parallel_read`.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> list(single_pass_read("poem.txt", ad.read_text_lines))
        [('poem.txt:0', 'to be'), ('poem.txt:1', 'or not')]
    """
    return _list_files(data_sources, False, reader_kwargs).flat_map(_keyed(reader, reader_kwargs))


def read_keyed_batch_examples(
    file_pattern: Any,
    batch_size: int,
    reader: ReadFunction,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10_000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Callable[[Any], Any] | None = None,
) -> Dataset[tuple[Any, Any]]:
    r"""Read files into batches of `(keys, examples)`, where a key is `path:index`.

    Args:
        file_pattern: A path, a folder, a pattern, a URL or a list of those.
        batch_size: How many records a batch has. With a `num_epochs`, the last may have fewer.
        reader: A function from a path to a dataset, such as `read_tfrecord`.
        randomize_input: Whether to shuffle the files and the records. Without it the files are
            sorted.
        num_epochs: How many passes to make, or `None` to go on for ever.
        queue_capacity: About how many records are buffered. It must be at least `batch_size`.
        num_threads: How many files are read at once, and how many calls of `parse_fn` run at once.
        read_batch_size: How many records to take from each file in its turn.
        parse_fn: Makes an example of one record. By default the record is the example.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> [(keys, examples)] = read_keyed_batch_examples(
        ...     "poem.txt", 2, ad.read_text_lines, randomize_input=False, num_epochs=1
        ... )
        >>> keys.tolist(), examples.tolist()
        (['poem.txt:0', 'poem.txt:1'], ['to be', 'or not'])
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
    reader: ReadFunction,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10_000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Callable[[Any], Any] | None = None,
) -> Dataset[Any]:
    r"""`read_keyed_batch_examples` without the keys.

    Args:
        file_pattern, batch_size, reader, randomize_input, num_epochs: As in
            `read_keyed_batch_examples`.
        queue_capacity, num_threads, read_batch_size, parse_fn: As in `read_keyed_batch_examples`.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> list(read_batch_examples("poem.txt", 2, ad.read_text_lines, False, num_epochs=1))
        [array(['to be', 'or not'], dtype=object)]
    """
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


def _keyed(reader: ReadFunction, kwargs: Mapping[str, Any] | None = None) -> Callable[[str], Keyed]:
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
