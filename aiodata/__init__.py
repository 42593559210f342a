"""tf.data's input pipelines, native to asyncio."""

from aiodata import queues
from aiodata._checks import AUTOTUNE
from aiodata._core.calls.buffers import no_copy
from aiodata._core.calls.retry import Retry
from aiodata._core.monitor.stats import SourceStats, StageStats, StateStats, Stats
from aiodata._core.plan.node import INFINITE, UNKNOWN
from aiodata._core.resume.merging import merge_states
from aiodata._elements.sparse import SparseTensor
from aiodata._elements.spec import SparseTensorSpec, TensorSpec
from aiodata._formats.csv.decode import decode_csv
from aiodata._formats.example.encode import encode_example, encode_sequence_example
from aiodata._formats.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from aiodata._formats.example.parse import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from aiodata._formats.indexed.files import IndexedFiles
from aiodata._formats.tokens.files import TokenFiles
from aiodata._io.cache.disk_cache import DiskCache
from aiodata._logics.windows import Sessions, Sliding, Tumbling, Window
from aiodata._operators.sources.generators import Source
from aiodata._operators.sources.inbox import Inbox
from aiodata._operators.sources.messages import MessageSource
from aiodata._scale.workers import Workers
from aiodata.dataset import Dataset
from aiodata.errors import (
    AbortedError,
    AiodataError,
    DataLossError,
    FencedError,
    InvalidArgumentError,
    OutOfRangeError,
    QueueClosedError,
    StateError,
    WorkerError,
)
from aiodata.readers import (
    read_csv,
    read_files,
    read_fixed_length_records,
    read_jsonl,
    read_lmdb,
    read_parquet,
    read_tar,
    read_text_lines,
    read_tfrecord,
)
from aiodata.sinks import FileSink, Tee
from aiodata.stream import Stream

__all__ = [
    "AUTOTUNE",
    "INFINITE",
    "UNKNOWN",
    "AbortedError",
    "AiodataError",
    "DataLossError",
    "Dataset",
    "DiskCache",
    "FencedError",
    "FileSink",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "Inbox",
    "IndexedFiles",
    "InvalidArgumentError",
    "MessageSource",
    "OutOfRangeError",
    "QueueClosedError",
    "Retry",
    "Sessions",
    "Sliding",
    "Source",
    "SourceStats",
    "SparseTensor",
    "SparseTensorSpec",
    "StageStats",
    "StateError",
    "StateStats",
    "Stats",
    "Stream",
    "Tee",
    "TensorSpec",
    "TokenFiles",
    "Tumbling",
    "VarLenFeature",
    "Window",
    "WorkerError",
    "Workers",
    "decode_csv",
    "encode_example",
    "encode_sequence_example",
    "merge_states",
    "no_copy",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "queues",
    "read_csv",
    "read_files",
    "read_fixed_length_records",
    "read_jsonl",
    "read_lmdb",
    "read_parquet",
    "read_tar",
    "read_text_lines",
    "read_tfrecord",
]
