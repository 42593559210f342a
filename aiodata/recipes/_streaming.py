"""Files that another process or host reads."""

from collections.abc import Callable
from typing import Any, Literal

from aiodata import Dataset, InvalidArgumentError, Workers, read_text_lines, read_tfrecord
from aiodata.checks import check_integer
from aiodata.recipes._queueing import repeated

_READERS: dict[str, Callable[[Any], Dataset[Any]]] = {
    "tfrecord": read_tfrecord,
    "text": read_text_lines,
}


def streaming_files_dataset(
    files: Any,
    filetype: str | Callable[[str], Dataset[Any]] = "tfrecord",
    num_epochs: int | None = None,
    filename_shuffle_buffer_size: int = 4096,
    num_parallel_reads: int = 8,
    batch_transfer_size: int = 256,
    sloppy: bool = True,
    on: Literal["process"] | Workers = "process",
) -> Dataset[Any]:
    r"""The records of files that one worker reads, in another process or on another host.

    Args:
        files: A pattern, a list or a dataset of paths.
        filetype: `"tfrecord"`, `"text"`, or a function from a path to a dataset.
        num_epochs: How many passes to make, or `None` to go on for ever.
        filename_shuffle_buffer_size: The size of the buffer that shuffles the paths, or 0 for none.
        num_parallel_reads: How many files are read at once.
        batch_transfer_size: How many records the worker batches to send them, or 0 for no batching.
        sloppy: Let the files that are ready go first.
        on: Where the worker runs, as in `Dataset.distribute`.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> list(streaming_files_dataset("poem.txt", "text", num_epochs=1))  # doctest: +SKIP
        ['to be', 'or not']
    """
    reader = _READERS.get(filetype) if isinstance(filetype, str) else filetype
    if not callable(reader):
        raise InvalidArgumentError(
            f"filetype must be 'tfrecord', 'text' or a reader, not {filetype!r}"
        )
    check_integer("filename_shuffle_buffer_size", filename_shuffle_buffer_size, 0)
    check_integer("num_parallel_reads", num_parallel_reads, 1)
    check_integer("batch_transfer_size", batch_transfer_size, 0)

    paths = files if isinstance(files, Dataset) else Dataset.list_files(files, shuffle=False)
    if filename_shuffle_buffer_size:
        paths = paths.shuffle(filename_shuffle_buffer_size)
    records = paths.parallel_interleave(reader, num_parallel_reads, sloppy=sloppy)
    records = repeated(records, num_epochs)
    if not batch_transfer_size:
        return records.distribute(1, on=on)
    return records.batch(batch_transfer_size, collate=list).distribute(1, on=on).unbatch()
