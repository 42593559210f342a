"""`check_format` passes every built-in format, and fails those that break the protocol."""

import struct
from dataclasses import dataclass

import pytest

import aiodata as ad
from aiodata.abc import Block, Format, Place
from aiodata.testing import check_format
from tests.readers.files import FORMATS


@pytest.mark.parametrize("name", FORMATS)
async def test_a_built_in_format(name, tmp_path):
    form = FORMATS[name]
    [path] = form.shards(tmp_path, range(6))
    await check_format(form.reader(path)._node.codec, path, form.records(range(6)))


@dataclass(frozen=True)
class Framed(Format):
    """A mark, a length, and that many bytes."""

    mark: bytes = b"#"
    suffixes = ("framed",)

    def read(self, file, start):
        with file.open(start.offset) as stream:
            offset, count = start
            while header := stream.read(2):
                yield Block(Place(offset, count), [stream.read(header[1])])
                offset, count = offset + 2 + header[1], count + 1

    def index(self, file):
        return ([block.start.offset] for block in self.read(file, Place()))

    def encoder(self):
        return lambda record: self.mark + struct.pack("B", len(record)) + bytes(record)


class Guessing(Framed):
    def cut(self, file, start, stop):
        with file.open(start) as stream:
            found = stream.read(stop - start).find(self.mark)
        return None if found < 0 else start + found


class Forgetful(Framed):
    def read(self, file, start):
        return (
            block._replace(start=start._replace(offset=0)) for block in super().read(file, start)
        )


class Misnumbered(Framed):
    def index(self, file):
        return list(super().index(file))[1:]


RECORDS = [b"%d#\x01x#\x01y" % n for n in range(6)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(b"".join(map(Framed().encoder(), RECORDS)))
    return tmp_path / "data"


async def test_a_format_from_outside(path):
    await check_format(Framed(), path, RECORDS)


@pytest.mark.parametrize(
    ("format", "way"),
    [(Guessing(), "cutting"), (Forgetful(), "Block.start"), (Misnumbered(), "index and decode")],
)
async def test_a_faulty_format_is_caught(format, way, path):
    with pytest.raises(AssertionError, match=way):
        await check_format(format, path)


def test_a_state_is_refused_by_another_format_or_other_settings(path):
    with ad.read_files(path, Framed()).open() as stream:
        state = stream.state()
    for other in Guessing(), Framed(b"!"):
        with pytest.raises(ad.StateError, match="another pipeline"):
            ad.read_files(path, other).open(state=state)


async def test_what_a_format_lacks_is_refused(path, tmp_path):
    class Bare(Format):
        read = Framed.read

    with pytest.raises(ad.InvalidArgumentError, match="an instance of"):
        ad.read_files(path, Bare)
    with pytest.raises(ad.InvalidArgumentError, match="no index"):
        ad.IndexedFiles(path, Bare())
    with pytest.raises(ad.InvalidArgumentError, match="needs an encoder"):
        ad.FileSink(tmp_path / "new", Bare())
    with pytest.raises(ad.InvalidArgumentError, match="element 1 cannot be stored"):
        await ad.Dataset.from_iterable([b"", 5]).write(ad.FileSink(tmp_path / "new", Framed()))
