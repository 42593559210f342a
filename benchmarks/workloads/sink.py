"""The table of `csv`, written to Parquet."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.fixtures import table
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

ROWS_PER_FILE = 100_000
FILES = table.CSV
REPEATING = table.INTS[:16]  # the columns of under 20,000 values
JOB = Job(size=200_000, step=ROWS_PER_FILE, digest=table.digest, checksum=FILES.checksum)

workload = Workload(
    "200,000 rows of 13 floats and 27 ints into two Parquet files with Snappy, from numpy arrays "
    "and from CSV files. Bare pyarrow syncs nothing, and writes no checksums and no manifest. "
    "Tuned, it is told which columns to give a dictionary, which aiodata finds by itself.",
    [
        Target("aiodata", ["ParquetWriter"], at_least=0.8),
        Target("aiodata from CSV", ["ParquetWriter from CSV"], at_least=0.8),
    ],
    jobs=[JOB],
    files=[FILES],
    imports=("pyarrow.compute", "pyarrow.csv", "pyarrow.parquet"),
)


def batches_of(path: str):
    from pyarrow import csv

    types = dict.fromkeys(table.FLOATS, "float32") | dict.fromkeys(table.INTS, "int64")
    return csv.open_csv(path, convert_options=csv.ConvertOptions(column_types=types))


def as_arrays(rows) -> dict[str, np.ndarray]:
    return {name: rows[name].to_numpy() for name in rows.column_names}


def load(size: int) -> dict[str, np.ndarray]:
    import pyarrow as pa

    return as_arrays(pa.concat_tables(batches_of(path).read_all() for path in FILES.files(size)))


@contextmanager
def timed_folder(trial: Trial) -> Iterator[Path]:
    """Times the block, and then checks the files that it wrote."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pa.array([0])  # which imports pandas, if that is installed
    with tempfile.TemporaryDirectory() as folder:
        trial.start()
        yield Path(folder)
        trial.figure = trial.size / (time.perf_counter() - trial.started)
        for path in Path(folder).glob("*.parquet"):
            trial.add(as_arrays(pq.read_table(path)))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    arrays = load(trial.size)
    with timed_folder(trial) as folder:
        sink = ad.FileSink(folder, "parquet", rows_per_file=ROWS_PER_FILE)
        await ad.Dataset.from_tensor_slices(arrays).write(sink)


def parquet_writer(trial: Trial, **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays = load(trial.size)
    with timed_folder(trial) as folder:
        rows = pa.table(arrays)
        for start in range(0, trial.size, ROWS_PER_FILE):
            with pq.ParquetWriter(folder / f"{start}.parquet", rows.schema, **options) as writer:
                writer.write_table(rows.slice(start, ROWS_PER_FILE))


workload.contestant("ParquetWriter", "reference")(parquet_writer)
workload.contestant("ParquetWriter, tuned", "reference")(
    partial(parquet_writer, use_dictionary=REPEATING)
)


@workload.contestant("aiodata from CSV", "aiodata")
async def aiodata_from_csv(trial: Trial):
    import aiodata as ad

    with timed_folder(trial) as folder:
        sink = ad.FileSink(folder, "parquet", rows_per_file=ROWS_PER_FILE)
        await ad.read_csv(FILES.files(trial.size), default_float_type=np.float32).write(sink)


@workload.contestant("ParquetWriter from CSV", "reference")
def parquet_writer_from_csv(trial: Trial):
    import pyarrow as pa
    import pyarrow.parquet as pq

    paths, step = FILES.files(trial.size), ROWS_PER_FILE // FILES.length
    with timed_folder(trial) as folder:
        for start in range(0, len(paths), step):
            # One row group for each file, which is faster than one for each batch.
            rows = pa.concat_tables(batches_of(p).read_all() for p in paths[start : start + step])
            with pq.ParquetWriter(folder / f"{start}.parquet", rows.schema) as writer:
                writer.write_table(rows)
