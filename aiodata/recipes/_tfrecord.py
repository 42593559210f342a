"""Batches from TFRecord files."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

from aiodata import AUTOTUNE
from aiodata.checks import FileOptions, check_integer, require
from aiodata.dataset import Dataset
from aiodata.errors import InvalidArgumentError
from aiodata.readers import read_tfrecord


class _TFRecordOptions(FileOptions, total=False):
    deterministic: bool | None
    on_corrupt: Literal["raise", "skip"]
    max_record_bytes: int
    with_keys: bool


def make_tf_record_dataset(
    file_pattern: Any,
    batch_size: int,
    parser_fn: Callable[[bytes], Any] | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10_000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = AUTOTUNE,
    num_parallel_reads: int | None = 24,
    num_parallel_parser_calls: int | None = AUTOTUNE,
    drop_final_batch: bool = False,
    **options: Unpack[_TFRecordOptions],
) -> Dataset[Any]:
    """Shuffled batches of the records of TFRecord files.

    Args:
        file_pattern: A path, a folder, a pattern, a URL or a list of those.
        batch_size: How many records a batch has.
        parser_fn: Makes an example of one record. By default the record is the example.
        num_epochs: How many passes to make, or `None` to go on for ever.
        shuffle: Whether to shuffle the files and the records.
        shuffle_buffer_size, shuffle_seed: As in `Dataset.shuffle`.
        prefetch_buffer_size: How many batches to make ahead, or 0 for none.
        num_parallel_reads: How many files are read at once.
        num_parallel_parser_calls: How many calls of `parser_fn` run at once.
        drop_final_batch: Leave out a last batch that is short.
        **options: Further arguments of `read_tfrecord`.

    Raises:
        DataLossError: When read, for a damaged file.

    Examples:
        >>> import asyncio
        >>> paths = asyncio.run(Dataset.from_iterable([b"1", b"2"]).write_tfrecord("train"))
        >>> list(make_tf_record_dataset("train", 2, parser_fn=int, num_epochs=1, shuffle=False))
        [array([1, 2])]
    """
    storage = options.get("storage_options")
    files = Dataset.list_files(file_pattern, bool(shuffle), shuffle_seed, storage_options=storage)
    records = read_tfrecord(files, num_parallel_reads=num_parallel_reads, **options)
    if shuffle:
        records = records.shuffle(shuffle_buffer_size, shuffle_seed)
    records = records.repeat(num_epochs)
    if parser_fn is not None:
        records = records.map(parser_fn, num_parallel_parser_calls)
    batches = records.batch(batch_size, drop_remainder=drop_final_batch or num_epochs is None)
    return batches if prefetch_buffer_size == 0 else batches.prefetch(prefetch_buffer_size)


def record_input(
    file_pattern: Any,
    batch_size: int,
    buffer_size: int,
    parallelism: int,
    shift_ratio: float = 0,
    seed: int | None = 0,
    batches: int | None = None,
    **options: Unpack[_TFRecordOptions],
) -> Dataset[Any]:
    """Endless shuffled batches of the records of TFRecord files. Each epoch has every one once.

    Args:
        file_pattern: A path, a folder, a pattern, a URL or a list of those.
        batch_size: How many records a batch has.
        buffer_size: The size of the shuffle buffer.
        parallelism: How many files are read at once.
        shift_ratio: Each epoch's shuffled list of files is rotated by this fraction of its length,
            so that trainers with one seed start at different files.
        seed: Makes the order the same each time that the program runs.
        batches: With `k`, an element is a tuple of `k` batches, dealt in turn from `k * batch_size`
            records.
        **options: Further arguments of `read_tfrecord`.

    Raises:
        InvalidArgumentError: When read, if the files hold no record.
        DataLossError: When read, for a damaged file.

    Examples:
        >>> import asyncio
        >>> paths = asyncio.run(Dataset.from_iterable([b"a", b"b"]).write_tfrecord("train"))
        >>> batches = record_input("train", batch_size=2, buffer_size=8, parallelism=1)
        >>> [sorted(batch) for batch in batches.take(2)]
        [[b'a', b'b'], [b'a', b'b']]
    """
    parts = 1 if batches is None else batches
    check_integer("batches", parts, 1)
    check_integer("batch_size", batch_size, 1)
    check_integer("parallelism", parallelism, 1)
    require(0 <= shift_ratio <= 1, f"shift_ratio must be from 0 to 1, not {shift_ratio!r}")

    def rotate(paths: list[str]) -> list[str]:
        shift = int(shift_ratio * len(paths))
        return paths[shift:] + paths[:shift]

    def refuse_empty(_: object) -> bytes:
        raise InvalidArgumentError(f"the files of {file_pattern!r:.200} hold no record")

    storage = options.get("storage_options")
    files = Dataset.list_files(file_pattern, shuffle=True, seed=seed, storage_options=storage)
    files = files.batch(len(files), collate=rotate).unbatch()
    records = read_tfrecord(files, num_parallel_reads=parallelism, **options)
    epoch = records.shuffle(buffer_size, seed)
    # An endless repeat ends only if its input is empty.
    failure = Dataset.range(1).map(refuse_empty, output_signature=epoch.element_spec)
    whole = epoch.repeat().concatenate(failure).batch(parts * batch_size, drop_remainder=True)
    if batches is None:
        return whole.prefetch()
    return whole.map(lambda records: tuple(records[i::parts] for i in range(parts))).prefetch()
