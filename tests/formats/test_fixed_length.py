import gzip

import pytest

from aiodata._formats.fixed_length import FixedLength
from aiodata._io.file import File
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import read, read_every_way, read_until_error, saved


@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize(("header", "footer"), [(b"", b""), (b"H", b"F"), (b"HEADER", b"FOOTERS")])
@pytest.mark.parametrize("records", [[], [b"aaa", b"b\0\0", b"ccc"]])
def test_records(tmp_path, name, header, footer, records):
    file = saved(tmp_path / name, b"".join([header, *records, footer]))
    assert read_every_way(FixedLength(3, len(header), len(footer)), file) == records


@pytest.mark.parametrize(
    ("codec", "good", "message"),
    [
        (FixedLength(3), [b"aaa", b"bbb"], "offset 6: 2 bytes are left after 2 records"),
        (FixedLength(3, header_bytes=9), [], "for the header"),
        (FixedLength(3, footer_bytes=9), [], "footer_bytes=9"),
    ],
)
def test_size_that_does_not_fit(tmp_path, codec, good, message):
    assert (
        read_until_error(codec, saved(tmp_path / "a", b"aaabbbcc"), DataLossError, message) == good
    )


def test_compressed_file_read_as_plain(tmp_path):
    stored = gzip.compress(b"aaa")
    file = saved(tmp_path / "a", stored)
    assert read_until_error(FixedLength(1), file, DataLossError, "compression='gzip'") == []
    assert b"".join(read(FixedLength(1), File(file.path, compression=None))) == stored


@pytest.mark.parametrize("arguments", [(0,), (1.5,), (1, -1), (1, 0, -1), (1 << 40,)])
def test_arguments(arguments):
    with pytest.raises(InvalidArgumentError, match="_bytes"):
        FixedLength(*arguments)
