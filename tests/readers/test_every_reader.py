"""The options that all readers share, for each format."""

import itertools
import shutil

import fsspec
import pytest

import aiodata as ad
from tests.kit import nothing_left, read, read_with_states
from tests.readers.files import FORMATS, SUFFIXES, compress, read_across_resumes

PARTS = [range(4), [], range(10, 12), range(20, 23)]
IN_ORDER = list(itertools.chain(*PARTS))
STREAMED = [name for name, form in FORMATS.items() if form.compressible]


@pytest.fixture(params=FORMATS)
def form(request):
    return FORMATS[request.param]


@pytest.fixture
def paths(form, tmp_path):
    return form.shards(tmp_path, *PARTS)


async def test_ways_to_name_files(form, paths, tmp_path):
    for files in (
        paths,
        tmp_path / "part-*",
        f"{tmp_path}/part@4",
        ad.Dataset.from_iterable(paths),
    ):
        assert await read(form.reader(files)) == form.records(IN_ORDER)
    assert await read(form.reader(paths[0])) == form.records(PARTS[0])
    assert await read(form.reader([paths[2], str(paths[0])])) == form.records([10, 11, *range(4)])


def test_missing_files_fail_when_the_dataset_is_built(form, paths, tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match=r"no file matches .*other-\*"):
        form.reader(tmp_path / "other-*")
    paths[2].unlink()
    with pytest.raises(ad.InvalidArgumentError, match="part-00002-of-00004 is missing"):
        form.reader(tmp_path / "part@4")


@pytest.mark.parametrize(
    "options", [{"num_parallel_reads": 0}, {"compression": "rar"}, {"retry": 3}], ids=str
)
def test_bad_options_fail_when_the_dataset_is_built(form, paths, options):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(options))):
        form.reader(paths, **options)


def test_unknown_option(form, paths):
    with pytest.raises(TypeError, match="unexpected keyword argument 'buffer_size'"):
        form.reader(paths, buffer_size=1)


async def test_keys_across_resumes(form, paths):
    pairs = await read_across_resumes(lambda: form.reader(paths, with_keys=True))
    assert pairs == [
        [f"{path}:{index}", form.record(number)]
        for path, part in zip(paths, PARTS, strict=True)
        for index, number in enumerate(part)
    ]


async def test_parallel_reads_take_turns_across_resumes(form, paths):
    records = await read_across_resumes(lambda: form.reader(paths, num_parallel_reads=4))
    assert records == form.records([0, 10, 20, 1, 11, 21, 2, 22, 3])


async def test_sloppy_reads_lose_nothing(form, paths):
    records = await read(form.reader(paths, num_parallel_reads=ad.AUTOTUNE, deterministic=False))
    assert sorted(records, key=str) == sorted(form.records(IN_ORDER), key=str)


@pytest.mark.parametrize("form", STREAMED, indirect=True)
@pytest.mark.parametrize("method", SUFFIXES)
async def test_compression_by_suffix_across_resumes(form, paths, method):
    stored = compress(paths[0], method, SUFFIXES[method])
    assert await read_across_resumes(lambda: form.reader(stored)) == form.records(PARTS[0])


@pytest.mark.parametrize("form", STREAMED, indirect=True)
async def test_gzip_read_as_plain_says_so(form, paths):
    stored = compress(paths[0], "gzip")
    with pytest.raises(ad.DataLossError, match="pass compression='gzip'"):
        await read(form.reader(stored))
    assert await read(form.reader(stored, compression="GZIP")) == form.records(PARTS[0])


@pytest.mark.parametrize("form", [name for name in FORMATS if name != "lmdb"], indirect=True)
async def test_fsspec_urls(form, paths, tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for path in paths:
        memory.pipe(f"{folder}/{path.name}", path.read_bytes())
    try:
        assert await read(form.reader(f"{folder}/part-*")) == form.records(IN_ORDER)
    finally:
        memory.rm(folder, recursive=True)


async def test_a_restore_refuses_other_files(form, paths, tmp_path):
    _, states = await read_with_states(form.reader(tmp_path / "part-*"))
    paths[3].unlink()
    with pytest.raises(ad.StateError, match=r"4 files.*3 files"):
        await read(form.reader(tmp_path / "part-*"), states[1])


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "dataset of paths"])
async def test_a_restore_refuses_a_rewritten_file(form, paths, listed):
    files = paths if listed else ad.Dataset.from_iterable(paths)
    _, states = await read_with_states(form.reader(files))
    form.write(paths[0], range(4, 8))
    with pytest.raises(ad.StateError, match=r"has changed|names and sizes"):
        await read(form.reader(files), states[1])


async def test_a_restore_refuses_another_order(form, paths):
    _, states = await read_with_states(form.reader(paths))
    with pytest.raises(ad.StateError, match="num_parallel_reads=2"):
        await read(form.reader(paths, num_parallel_reads=2), states[1])


async def test_files_may_move_between_save_and_restore(form, tmp_path):
    (tmp_path / "here").mkdir()
    records, states = await read_with_states(form.reader(form.shards(tmp_path / "here", *PARTS)))
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert await read(form.reader(tmp_path / "there" / "*"), states[2]) == records[2:]


async def test_size_limit_names_its_argument(form, paths):
    with pytest.raises((ad.DataLossError, ad.InvalidArgumentError), match=f"{form.limit}=3"):
        await read(form.reader(paths, **{form.limit: 3}))


async def test_an_early_close_leaves_nothing(form, paths):
    async with nothing_left(), form.reader(paths, num_parallel_reads=3).open() as stream:
        await anext(stream)


async def test_an_endless_repeat_of_an_empty_file_ends(form, paths):
    assert await read(form.reader(paths[1]).repeat()) == []


@pytest.mark.parametrize("form", ["tfrecord", "text", "jsonl", "fixed_length"], indirect=True)
async def test_resumes_deep_in_a_large_file(form, tmp_path):
    [path] = form.shards(tmp_path, range(60_000))
    dataset = form.reader(path, with_keys=True).skip(59_000)
    async with dataset.open() as stream:
        await anext(stream)
    rest = await read(dataset, stream.state())
    assert rest == [[f"{path}:{n}", form.record(n)] for n in range(59_001, 60_000)]


async def test_a_dataset_of_other_things_than_paths():
    with pytest.raises(ad.InvalidArgumentError, match="must give paths, not 0"):
        await read(ad.read_text_lines(ad.Dataset.range(1)))
