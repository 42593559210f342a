"""Datasets of the records in files.

`files` is a path or an fsspec URL, a folder or a glob (read in sorted order), `part-{000..099}`,
`name@N` (the N files `name-00000-of-0000N`), a list of those, or a dataset of paths. Every reader
takes these options:

- `shuffle=True`: read blocks of all files in a random order, anew in each epoch and lap. `seed`
  fixes it. Follow it with `Dataset.shuffle` to mix the records of those blocks.
- `num_parallel_reads`: how many files or blocks are read at once, a record from each in turn. The
  default is 1, or 16 with `shuffle`. `AUTOTUNE` is 8, since the number decides the order.
- `deterministic=False`: files that are ready go first.
- `compression`: `"gzip"`, `"zlib"`, `"zstd"`, `"bz2"`, `"xz"`, `None`, or `"auto"`, which goes by
  the suffix: `.gz`, `.gzip`, `.tgz`, `.zlib`, `.zz`, `.zst`, `.zstd`, `.bz2` or `.xz`. A zstd
  window may have up to 2 GiB.
- `storage_options`: passed to fsspec, for URLs.
- `disk_cache`: a `DiskCache`, which keeps what is fetched from URLs.
- `retry`: a `Retry`. After a failure, the file is opened again where it stopped, with no gap or
  repeat. Progress resets the count of attempts.
- `with_keys=True`: give `(key, record)`, where the key is `path:index`.
- `name`: the stage's label in errors and statistics.

Files are looked up when the reader is called, and a pattern that matches nothing is an
`InvalidArgumentError`.
"""

from aiodata.readers._files import read_files
from aiodata.readers._lines import read_jsonl, read_text_lines
from aiodata.readers._records import read_fixed_length_records, read_lmdb, read_tar, read_tfrecord
from aiodata.readers._tables import read_csv, read_parquet

__all__ = [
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
