"""Batches from CSV files."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from aiodata import AUTOTUNE
from aiodata.checks import FileOptions, require
from aiodata.dataset import Dataset
from aiodata.readers import read_csv


class _CsvOptions(FileOptions, total=False):
    skip_rows: int
    decimal: str
    thousands: str | None
    trim_spaces: bool | None
    max_record_bytes: int


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | Mapping[str, Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[str | int] | None = None,
    field_delim: str | None = None,
    use_quote_delim: bool = True,
    na_value: str | Sequence[str] = "",
    header: bool | None = None,
    *,
    comment: str | None = None,
    encoding: str = "utf-8",
    compression_type: str | None = None,
    ignore_errors: bool = False,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10_000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = AUTOTUNE,
    num_parallel_reads: int | None = 1,
    num_parallel_parser_calls: int = AUTOTUNE,
    sloppy: bool = False,
    default_float_type: DTypeLike = np.float32,
    num_rows_for_inference: int | None = 50_000,
    **options: Unpack[_CsvOptions],
) -> Dataset[Any]:
    r"""Shuffled batches from CSV files, each a dict of columns.

    Names come from the header and types from the first rows, as in `read_csv`. As in tf.data,
    floats are float32 and an empty cell is 0 or `""`. A column of floats is float64 if float32
    would round a whole number in it.

    Args:
        file_pattern: A path, a folder, a pattern, a URL or a list of those.
        batch_size: How many rows a batch has. With a `num_epochs`, the last may have fewer.
        label_name: Give `(features, label)`, with this column as the label.
        select_columns: The columns to read, by name or index.
        column_names, column_defaults, field_delim, use_quote_delim, na_value: As in `read_csv`.
        header, comment, encoding, ignore_errors: As in `read_csv`.
        default_float_type, num_rows_for_inference, num_parallel_parser_calls: As in `read_csv`.
        compression_type: A reader's `compression`. By default the file's suffix decides.
        num_epochs: How many passes to make, or `None` to go on for ever.
        shuffle: Whether to shuffle the files and the rows.
        shuffle_buffer_size, shuffle_seed: As in `Dataset.shuffle`.
        prefetch_buffer_size: How many batches to make ahead on a thread, or 0 for none.
        num_parallel_reads: How many files are read at once.
        sloppy: Let the files that are ready go first.
        **options: Further arguments of `read_csv`, such as `skip_rows`.

    Raises:
        InvalidArgumentError: `label_name` is not a column that is read. Other errors are those of
            `read_csv`.

    Examples:
        >>> with open("train.csv", "w") as file:
        ...     print("width,label", "15,0", "25,1", sep="\n", file=file)
        >>> list(make_csv_dataset("train.csv", 2, label_name="label", num_epochs=1, shuffle=False))
        [({'width': array([15, 25])}, array([0, 1]))]
    """
    if compression_type is not None:
        options["compression"] = compression_type
    files = Dataset.list_files(
        file_pattern, bool(shuffle), shuffle_seed, storage_options=options.get("storage_options")
    )
    rows = read_csv(
        files,
        columns=select_columns,
        column_names=column_names,
        column_defaults=column_defaults,
        field_delim=field_delim,
        use_quote_delim=use_quote_delim,
        na_value=na_value,
        header=header,
        comment=comment,
        encoding=encoding,
        ignore_errors=ignore_errors,
        default_float_type=default_float_type,
        num_rows_for_inference=num_rows_for_inference,
        num_parallel_parser_calls=num_parallel_parser_calls,
        num_parallel_reads=num_parallel_reads,
        deterministic=not sloppy,
        missing_as_zero=True,
        with_keys=False,
        **options,
    )
    if shuffle:
        rows = rows.shuffle(shuffle_buffer_size, shuffle_seed)
    batches = rows.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
    if label_name is not None:
        names = list(rows.element_spec)
        require(label_name in names, f"label_name {label_name!r} is not one of {names}")
        split = partial(_split_label, label_name)
        batches = batches.map(split, output_signature=split(batches.element_spec))
    if prefetch_buffer_size == 0:
        return batches
    # Shuffling wide rows is work that the caller's loop should not have to do.
    return batches.prefetch(prefetch_buffer_size, on="thread")


def _split_label(label_name: str, columns: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    features = dict(columns)
    return features, features.pop(label_name)
