"""Files that another process or host reads."""

from collections.abc import Callable
from typing import Any, Literal

from aiodata import Dataset, InvalidArgumentError, Workers, read_text_lines, read_tfrecord
from aiodata._checks import check_integer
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
    """The records of `files`, read by one worker, which sends them over in batches.

    `files` is a pattern, a list or a dataset of paths, and `filetype` is `"tfrecord"`, `"text"` or
    a reader. `num_epochs=None` is for ever. A shuffle or transfer size of 0 turns that step off.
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
