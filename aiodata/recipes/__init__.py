"""Ready-made pipelines. Each is a short composition of public operators, to use or to adapt."""

from aiodata.recipes._csv import make_csv_dataset
from aiodata.recipes._keyed import (
    parallel_read,
    read_batch_examples,
    read_keyed_batch_examples,
    single_pass_read,
)
from aiodata.recipes._queueing import (
    batch_join,
    shuffle_batch,
    shuffle_batch_join,
    string_input_producer,
)
from aiodata.recipes._streaming import streaming_files_dataset
from aiodata.recipes._tfrecord import make_tf_record_dataset, record_input

__all__ = [
    "batch_join",
    "make_csv_dataset",
    "make_tf_record_dataset",
    "parallel_read",
    "read_batch_examples",
    "read_keyed_batch_examples",
    "record_input",
    "shuffle_batch",
    "shuffle_batch_join",
    "single_pass_read",
    "streaming_files_dataset",
    "string_input_producer",
]
