import gzip
import io
import tarfile

import pytest

import aiodata as ad
from aiodata._formats.format import Place
from aiodata._formats.tar import Tar
from aiodata._io.file import File
from aiodata.errors import DataLossError
from tests.formats.reading import read, read_every_way, read_until_error, saved

THREE = [(f"{n}.{extension}", b"x" * 512) for n in range(3) for extension in ("jpg", "cls")]
SAMPLE_BYTES = 2048


def archive(members, format=tarfile.GNU_FORMAT):
    stored = io.BytesIO()
    with tarfile.open(fileobj=stored, mode="w", format=format) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            else:
                member.type = tarfile.DIRTYPE if content is None else tarfile.SYMTYPE
                tar.addfile(member)
    return stored.getvalue()


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_samples(tmp_path, name, format):
    long = "é" * 200
    members = [
        ("v1.0", None),
        ("v1.0/a.JPG", b"image"),
        ("v1.0/._a.jpg", b"resource fork"),
        ("v1.0/a.seg.png", b""),
        ("README", b"words"),
        ("__meta__/info.json", b"{}"),
        ("./__index.json__", b"{}"),
        (f"{long}.txt", b"x" * 10_000),
        ("b.txt", b"last"),
    ]
    assert read_every_way(Tar(), saved(tmp_path / name, archive(members, format))) == [
        {"__key__": "v1.0/a", "jpg": b"image", "seg.png": b""},
        {"__key__": long, "txt": b"x" * 10_000},
        {"__key__": "b", "txt": b"last"},
    ]


@pytest.mark.parametrize("stray", [0, 1500])
def test_scattered_samples_are_refused(tmp_path, stray):
    members = [*((f"{n}.jpg", b"") for n in range(stray + 2)), (f"{stray}.cls", b"")]
    with pytest.raises(DataLossError, match=f"the files of '{stray}'.*--sort=name"):
        read(Tar(), saved(tmp_path / "a.tar", archive(members)))


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
@pytest.mark.parametrize("whole", [0, 3])
@pytest.mark.parametrize("together", [["jpg"], ["jpg", "txt"]])
def test_no_half_sample_comes_before_that_error(tmp_path, name, whole, together):
    whole += len(together) > 1  # with no whole one before it, a pair looks like a sample
    names = [f"w{n}.{extension}" for n in range(whole) for extension in [*together, "cls"]]
    names += [f"{n}.{extension}" for n in range(4) for extension in together] + ["0.cls"]
    file, keys = saved(tmp_path / name, archive((name, b"") for name in names)), []
    with pytest.raises(DataLossError, match="--sort=name"):
        for block in Tar().read(file, Place()):
            keys += [sample["__key__"] for sample in block.records]
    assert keys == [f"w{n}" for n in range(whole)]


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
@pytest.mark.parametrize("folder", ["memory://halves", "local"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"retry": ad.Retry(2)}])
@pytest.mark.parametrize("partitioned", [False, True])
def test_nor_from_any_other_way_of_reading(tmp_path, name, folder, options, partitioned):
    path = f"{tmp_path if folder == 'local' else folder}/{name}"
    with File(path).create() as stream:
        stream.write(archive((f"{n}.{kind}", b"") for kind in ("jpg", "cls") for n in range(4)))
    samples = []
    with pytest.raises(DataLossError, match="--sort=name"):
        dataset = ad.read_tar(path, **options, **{"seed": 0} if "shuffle" in options else {})
        samples.extend(dataset.data_parallel(1, 0, num_partitions=1) if partitioned else dataset)
    assert samples == []


def header(name="b.txt", format=tarfile.GNU_FORMAT, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(format)


def pax(**fields):
    return header(format=tarfile.PAX_FORMAT, pax_headers=fields)


def with_holes(map, size="10"):
    return pax(**{"GNU.sparse.map": map, "GNU.sparse.size": size})


HEADERS = {
    "negative size": header("README", size=-512),
    "slightly negative size": header(size=-1),
    "negative pax size": pax(size="-1536"),
    "endless size": header("README", size=1 << 80),
    "negative name": header(type=tarfile.GNUTYPE_LONGNAME, size=-512),
    "long name": header("n" * (1 << 18) + ".txt"),
    "long link": header("README", linkname="n" * (1 << 18)),
    "long pax": pax(comment="n" * (1 << 18)),
    "chain of names": header("n" * 200)[:1024] * 2000 + header(),
    "global pax": b"".join(
        tarfile.TarInfo.create_pax_global_header({f"k{n}": "v" * 50_000}) + header("README")
        for n in range(3)
    ),
    "map of words": with_holes("a,b"),
    "negative hole": with_holes("5,-3"),
    "map past the end": with_holes("8,5"),
    "large hole": with_holes("0,0", size=str(1 << 40)),
}


@pytest.mark.parametrize("name", HEADERS)
def test_no_header_is_trusted(tmp_path, name):
    file = saved(tmp_path / "a.tar", header("a.txt") + HEADERS[name] + bytes(2048))
    with pytest.raises(DataLossError):
        read(Tar(), file)


def test_a_sparse_file_has_zeros_in_its_holes(tmp_path):
    holes = {"GNU.sparse.map": "4,2,10,0", "GNU.sparse.size": "10"}
    content = header(format=tarfile.PAX_FORMAT, size=2, pax_headers=holes) + b"ab" + bytes(1534)
    [sample] = read(Tar(), saved(tmp_path / "a.tar", content))
    assert sample["txt"] == bytes(4) + b"ab" + bytes(4)


@pytest.mark.filterwarnings("error")
def test_a_key_that_is_used_again_is_not_scattered(tmp_path):
    assert len(read(Tar(), saved(tmp_path / "a.tar", archive(THREE * 2)))) == 6


@pytest.mark.parametrize("content", [b"", archive([])], ids=["no bytes", "no members"])
def test_empty(tmp_path, content):
    assert read(Tar(), saved(tmp_path / "a.tar", content)) == []


@pytest.mark.parametrize("into_third", [600, 1024, 1100, 1800, 2048])
def test_truncation_gives_no_half_sample(tmp_path, into_third):
    file = saved(tmp_path / "a.tar", archive(THREE)[: 2 * SAMPLE_BYTES + into_third])
    good = read_until_error(Tar(), file, DataLossError, "offset 4096.*truncated")
    assert [sample["__key__"] for sample in good] == ["0", "1"]


@pytest.mark.parametrize(
    ("content", "good", "message"),
    [
        (archive(THREE).replace(b"2.cls", b"2.CLS"), 2, "damaged"),
        (archive(THREE) * 2, 3, "data follows the end"),
        (archive([*THREE, ("2.cls", b"")]), 2, "2.cls is in its sample twice"),
        (archive([*THREE, ("3.jpg", "link")]), 3, "--dereference"),
        (archive([*THREE, ("3.jpg", bytes(2000))]), 3, "max_record_bytes=1024"),
        (gzip.compress(archive(THREE)), 0, "compression='gzip'"),
        (b"text " * 500, 0, "not a tar archive"),
    ],
    ids=["header", "joined", "twice", "link", "large", "gzip", "text"],
)
def test_bad_archives(tmp_path, content, good, message):
    file = saved(tmp_path / "a.tar", content)
    assert len(read_until_error(Tar(max_record_bytes=1024), file, DataLossError, message)) == good
