"""Readers of binary records."""

from typing import Any, Literal, Unpack, overload

from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.fixed_length import FixedLength
from aiodata._formats.lmdb import Lmdb
from aiodata._formats.tar import Tar
from aiodata._formats.tfrecord import TFRecord
from aiodata._typing import ReaderOptions
from aiodata.dataset import Dataset
from aiodata.readers._reading import LARGEST_RECORD, KeyedOptions, Reading


class _TFRecord(ReaderOptions, total=False):
    on_corrupt: Literal["raise", "skip"]
    max_record_bytes: int


class _Records(ReaderOptions, total=False):
    max_record_bytes: int


@overload
def read_tfrecord(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_TFRecord]
) -> Dataset[bytes]: ...
@overload
def read_tfrecord(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_TFRecord]
) -> Dataset[tuple[str, bytes]]: ...
@overload
def read_tfrecord(files: Any, *, with_keys: bool, **options: Unpack[_TFRecord]) -> Dataset[Any]: ...
def read_tfrecord(
    files: Any,
    *,
    on_corrupt: Literal["raise", "skip"] = "raise",
    max_record_bytes: int = LARGEST_RECORD,
    **options: Unpack[KeyedOptions],
) -> Dataset[Any]:
    """Read the records of TFRecord files as `bytes`, and verify their checksums.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        on_corrupt: With `"skip"`, damaged records are skipped and counted.
        max_record_bytes: A larger record counts as damage. The default is 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, after the good records of a damaged file.

    Examples:
        >>> import asyncio
        >>> paths = asyncio.run(Dataset.from_iterable([b"a", b"b"]).write_tfrecord("train.gz"))
        >>> list(ad.read_tfrecord(paths))
        [b'a', b'b']
    """
    codec = TFRecord(on_corrupt, max_record_bytes)
    return Reading("read_tfrecord", files, **options).using(codec, SCALAR_OBJECT)


@overload
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    with_keys: Literal[False] = False,
    **options: Unpack[_Records],
) -> Dataset[bytes]: ...
@overload
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    with_keys: Literal[True],
    **options: Unpack[_Records],
) -> Dataset[tuple[str, bytes]]: ...
@overload
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    with_keys: bool,
    **options: Unpack[_Records],
) -> Dataset[Any]: ...
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    max_record_bytes: int = LARGEST_RECORD,
    **options: Unpack[KeyedOptions],
) -> Dataset[Any]:
    """Read binary files whose records all have one size, and give each as `bytes`.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        record_bytes: The size of a record.
        header_bytes: How many bytes to skip at the start of each file.
        footer_bytes: How many bytes to skip at the end of each file.
        max_record_bytes: The limit on `record_bytes`, by default 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, if a file does not hold a whole number of records.

    Examples:
        >>> with open("records.bin", "w") as file:
        ...     print("#aabb", end="", file=file)
        >>> list(ad.read_fixed_length_records("records.bin", 2, header_bytes=1))
        [b'aa', b'bb']
    """
    codec = FixedLength(record_bytes, header_bytes, footer_bytes, max_record_bytes)
    return Reading("read_fixed_length_records", files, **options).using(codec, SCALAR_OBJECT)


@overload
def read_lmdb(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Records]
) -> Dataset[tuple[bytes, bytes]]: ...
@overload
def read_lmdb(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Records]
) -> Dataset[tuple[str, tuple[bytes, bytes]]]: ...
@overload
def read_lmdb(files: Any, *, with_keys: bool, **options: Unpack[_Records]) -> Dataset[Any]: ...
def read_lmdb(
    files: Any, *, max_record_bytes: int = LARGEST_RECORD, **options: Unpack[KeyedOptions]
) -> Dataset[Any]:
    """Read the `(key, value)` pairs of LMDB databases, in key order. It needs lmdb.

    Args:
        files: Local, uncompressed LMDB folders or files, named as for any reader. Nothing may
            write to them while they are read.
        max_record_bytes: The limit on the size of a record, by default 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        InvalidArgumentError: When read, for a URL, or a database that this program has open.
        DataLossError: When read, for a damaged database or a record over the limit.

    Examples:
        >>> import lmdb
        >>> with lmdb.open("pets") as database, database.begin(write=True) as transaction:
        ...     stored = transaction.put(b"cat", b"meow")
        >>> list(ad.read_lmdb("pets"))
        [(b'cat', b'meow')]
    """
    spec = (SCALAR_OBJECT, SCALAR_OBJECT)
    return Reading("read_lmdb", files, **options).using(Lmdb(max_record_bytes), spec)


@overload
def read_tar(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Records]
) -> Dataset[dict[str, Any]]: ...
@overload
def read_tar(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Records]
) -> Dataset[tuple[str, dict[str, Any]]]: ...
@overload
def read_tar(files: Any, *, with_keys: bool, **options: Unpack[_Records]) -> Dataset[Any]: ...
def read_tar(
    files: Any, *, max_record_bytes: int = LARGEST_RECORD, **options: Unpack[KeyedOptions]
) -> Dataset[Any]:
    """Read tar archives as WebDataset samples.

    Neighbouring files whose names agree up to the first dot make a sample: `a/1.jpg` and `a/1.cls`
    give `{"__key__": "a/1", "jpg": ..., "cls": ...}`, with each file's bytes. Hidden files, files
    with no extension and metadata such as `__meta__/` are skipped. A member's headers may take
    128 KiB.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        max_record_bytes: The limit on the size of a sample, by default 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, after the good samples of a damaged archive. Also if the files of
            one sample lie apart: make the archive with `tar --sort=name`. In a local archive that
            comes before any sample that has one file, or lacks one that the sample before it had.

    Examples:
        >>> import asyncio
        >>> samples = Dataset.from_iterable([{"__key__": "a/1", "cls": b"7"}])
        >>> paths = asyncio.run(samples.write(ad.FileSink("shards", "tar")))
        >>> list(ad.read_tar("shards/*.tar"))
        [{'__key__': 'a/1', 'cls': b'7'}]
    """
    return Reading("read_tar", files, **options).using(Tar(max_record_bytes))
