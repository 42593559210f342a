"""How `data_parallel` deals files to partitions: every record once, evenly, and read once."""

import csv
import gzip
import io
import itertools
import json
import os
import random
import tarfile
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata._formats.lines import TextLines
from aiodata._formats.tfrecord import frame
from aiodata._io.file import File
from tests.fixtures.format_2 import dealing as format_2
from tests.kit import plain
from tests.readers.files import FORMATS, compress
from tests.readers.test_http import server  # noqa: F401
from tests.scale.ranks import run_ranks

CUT = [name for name in FORMATS if name != "lmdb"]
UNEVEN = range(1000, 1400), range(1400, 1420), range(1420, 1560)


@pytest.fixture
def index_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def shares(rows, partitions=8, epoch=0):
    def build(world_size, rank):
        return rows.data_parallel(world_size, rank, num_partitions=partitions)

    return run_ranks(build, partitions, epoch=epoch)[0]


def joined(parts):
    return in_any_order(itertools.chain(*parts))


def in_any_order(records):
    return sorted(map(plain, records), key=str)


@pytest.mark.parametrize("name", CUT)
def test_three_uneven_files_feed_eight_partitions_evenly(name, tmp_path):
    form = FORMATS[name]
    parts = shares(form.reader(form.shards(tmp_path, *UNEVEN)))
    assert joined(parts) == in_any_order(form.records(range(1000, 1560)))
    assert all(55 <= len(part) <= 85 for part in parts)


@pytest.mark.parametrize("name", ["jsonl", "tar", "parquet"])
@pytest.mark.parametrize("ranges", [True, False])
def test_files_on_a_server_are_cut_if_it_serves_ranges(name, ranges, server, index_folder):  # noqa: F811
    form, server.ranges = FORMATS[name], ranges
    paths = form.shards(server.folder, range(100, 160), range(160, 170))
    rows = form.reader([f"{server.url}/{path.name}" for path in paths])
    first, second = shares(rows, 2)
    assert joined([first, second]) == in_any_order(form.records(range(100, 170)))
    assert len(first) < 50 if ranges else len(first) == 60


@pytest.mark.parametrize("name", CUT)
def test_parts_of_files_resume_on_other_ranks(name, tmp_path):
    form, rng = FORMATS[name], random.Random(name)
    paths = form.shards(tmp_path, range(40), range(40, 42), [], range(42, 60))

    def build(world_size, rank):
        rows = form.reader(Dataset.list_files(paths, seed=0), num_parallel_reads=2)
        return rows.data_parallel(world_size, rank, num_partitions=4)

    seen, state = [], None
    for world_size, steps in [(4, rng.randrange(1, 5)), (2, rng.randrange(1, 20)), (1, None)]:
        outputs, states = run_ranks(build, world_size, steps, state)
        seen, state = seen + joined(outputs), ad.merge_states(states)
    assert sorted(map(str, seen)) == sorted(map(str, form.records(range(60))))


def awkward_text(rng):
    pieces = ["a", "bb", ",", '"', "\n", "\r\n", "\r", "é", " ", "#", "1,x\n"]
    return "".join(rng.choices(pieces, k=rng.choice([0, 1, 5, 30])))


def write_awkward(name, path, rng):
    texts = [awkward_text(rng) for _ in range(rng.choice([1, 3, 60]))]
    if name == "text":
        path.write_bytes(rng.choice([b"", b"\xef\xbb\xbf"]) + "\n".join(texts).encode())
        return ad.read_text_lines(path)
    if name == "csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            file.write("a note,\nabove,the header\n")
            csv.writer(file).writerows([("n", "text"), *enumerate(texts)])
        return ad.read_csv(path, skip_rows=2, column_defaults=[0, ""])
    if name == "tfrecord":
        numbers = b"".join(frame(number.to_bytes(8, "little")) for number in range(40))
        path.write_bytes(
            b"".join(frame(text.encode() + bytes(len(text))) for text in texts) + numbers
        )
        return ad.read_tfrecord(path)
    with tarfile.open(
        path, "w", format=rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
    ) as tar:
        for (number, text), suffix in itertools.product(enumerate(texts), "abc"):
            member = tarfile.TarInfo(f"{'long' * 40 * (number % 3)}{number}.{suffix}")
            member.size = len(data := text.encode() * 20 + bytes(600 * (number % 4)))
            tar.addfile(member, io.BytesIO(data))
    return ad.read_tar(path)


@pytest.mark.parametrize("name", ["text", "csv", "tfrecord", "tar"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
def test_wherever_a_file_is_cut_its_records_stay_whole(name, seed, tmp_path):
    rng = random.Random(seed)
    rows = write_awkward(name, tmp_path / "data", rng)
    assert joined(shares(rows, rng.randrange(2, 14))) == in_any_order(rows)


def test_a_record_that_holds_records_is_never_cut(tmp_path):
    inner = tmp_path / "inner.tar"
    FORMATS["tar"].write(inner, range(30))
    with tarfile.open(tmp_path / "nested.tar", "w") as archive:
        for number in range(3):
            archive.add(inner, f"{number}.tar")
    (tmp_path / "nested").write_bytes(frame(frame(b"inner") * 50) * 3)
    (tmp_path / "table.csv").write_text("a,b\n" + ('1,"' + "2,x\n" * 3000 + '"\n') * 3)
    (tmp_path / "column.csv").write_text("text\n" + ('"' + "a line\n" * 600 + '"\n') * 3)
    (tmp_path / "heights.csv").write_text("n,height\n" + "1,5'11\"\n" * 3)
    for rows in [
        ad.read_tar(tmp_path / "nested.tar"),
        ad.read_tfrecord(tmp_path / "nested"),
        *(ad.read_csv(path) for path in tmp_path.glob("*.csv")),
    ]:
        parts = shares(rows, 4)
        assert joined(parts) == in_any_order(rows) and max(map(len, parts)) == 1


def test_a_damaged_file_gives_its_good_records_and_then_its_error(tmp_path):
    (tmp_path / "cut").write_bytes(b"".join(frame(b"%d" % n) for n in range(50))[:-1])
    seen = []
    with pytest.raises(ad.DataLossError, match="ends inside"):
        seen.extend(ad.read_tfrecord(tmp_path / "cut").data_parallel(1, 0, num_partitions=2))
    assert len(seen) == 49


def test_the_search_for_a_cut_ends_at_the_limit_on_a_line(tmp_path):
    (tmp_path / "long").write_bytes(b"short\n" + b"x" * (4 << 20))
    rows = ad.read_text_lines(tmp_path / "long", max_line_bytes=1000)
    with pytest.raises(ad.DataLossError, match="max_line_bytes"):
        shares(rows, 4)
    file = File(str(tmp_path / "long"))
    with (tmp_path / "long").open("ab") as stream:
        stream.write(b"\nlast\n")
    assert TextLines(max_line_bytes=1000).cut(file, 100, file.size()) is None
    assert TextLines().cut(file, 100, file.size()) == file.size() - 5


def test_a_rank_lists_the_files_once(tmp_path):
    paths, listed = FORMATS["text"].shards(tmp_path, *[range(2)] * 20), []
    files = Dataset.list_files(paths, shuffle=False).map(lambda path: listed.append(path) or path)
    rows = ad.read_text_lines(files).repeat(3).data_parallel(1, 0, num_partitions=8)
    assert len(list(rows)) == 120 and len(listed) == 20


def test_the_index_of_a_large_file_is_kept(tmp_path, index_folder, monkeypatch):
    monkeypatch.setattr("aiodata._formats.cuts._KEPT_INDEX_BYTES", 0)
    rows = FORMATS["csv"].reader(FORMATS["csv"].shards(tmp_path, range(99)))
    first = shares(rows, 3)
    monkeypatch.delattr("aiodata._formats.indexed.index.IndexStore._build")
    assert shares(rows, 3) == first and joined(first) == in_any_order(rows) and all(first)


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="Linux counts the bytes read")
@pytest.mark.parametrize("name", ["jsonl", "csv", "tfrecord", "tar", "parquet"])
def test_all_partitions_together_read_an_input_about_once_after_its_index(name, tmp_path):
    rng, paths = random.Random(0), [tmp_path / str(number) for number in range(3)]
    for path, count in zip(paths, [2000, 100, 700], strict=True):
        texts = [rng.randbytes(500).hex() for _ in range(count)]
        if name == "parquet":
            pq.write_table(
                pa.table({"text": texts}), path, row_group_size=50, write_statistics=False
            )
        elif name == "tfrecord":
            path.write_bytes(b"".join(frame(text.encode()) for text in texts))
        elif name == "tar":
            FORMATS[name].write(path, range(count))
        else:
            path.write_text('"text"\n' + "".join(f'"{text}"\n' for text in texts))
    rows = FORMATS[name].reader(paths)
    count = len(list(rows))  # which also imports what the reader needs
    before = bytes_read()
    assert len(list(rows.data_parallel(1, 0, num_partitions=2))) == count
    passes = 1 if name in ("jsonl", "parquet") else 2  # one of which makes the index
    assert bytes_read() - before < (passes + 0.3) * sum(path.stat().st_size for path in paths)


def test_a_row_group_that_is_larger_than_a_share_is_cut(tmp_path):
    pq.write_table(pa.table({"n": range(80)}), tmp_path / "one")
    parts = shares(ad.read_parquet(tmp_path / "one").map(lambda row: row["n"]))
    assert joined(parts) == in_any_order(range(80)) and min(map(len, parts)) >= 8


def test_compressed_files_go_whole_with_a_warning_if_that_is_uneven(tmp_path):
    form = FORMATS["text"]
    paths = [compress(path, "gzip", ".gz") for path in form.shards(tmp_path, *UNEVEN)]
    with pytest.warns(RuntimeWarning, match="some files cannot be cut"):
        assert sorted(shares(form.reader(paths), 4)) == [[], *map(form.records, UNEVEN)]
    assert shares(form.reader([paths[0]] * 2), 2) == [form.records(UNEVEN[0])] * 2


def test_keys_are_never_miscounted(tmp_path):
    paths = FORMATS["text"].shards(tmp_path, range(10), range(12), range(11), range(10))
    rows = ad.read_text_lines(paths, with_keys=True)
    assert sorted(joined(shares(rows, 2))) == sorted(map(plain, rows))


@pytest.mark.parametrize("count", [5, 70])
def test_shuffled_files_are_dealt_anew_in_each_epoch_and_lap(count, tmp_path):
    form = FORMATS["text"]
    paths = form.shards(tmp_path, *(range(n, n + 4) for n in range(100, 100 + 4 * count, 4)))
    files = Dataset.list_files(paths, seed=0)
    epochs = [shares(form.reader(files), 2, epoch) for epoch in range(3)]
    assert len({frozenset(first) for first, _ in epochs}) > 1
    assert all(sorted(joined(parts)) == list(form.reader(paths)) for parts in epochs)
    laps = shares(form.reader(files.repeat(3)), 2)
    assert set(Counter(joined(laps)).values()) == {3} and len(set(laps[0])) > 2 * count


def test_a_partition_whose_lap_is_empty_goes_on_to_the_next(tmp_path):
    (tmp_path / "line").write_text("one long line\n")
    rows = ad.read_text_lines(Dataset.list_files(tmp_path / "line", seed=0).repeat())
    assert list(rows.data_parallel(2, 1, num_partitions=2).take(3)) == ["one long line"] * 3
    nothing = ad.read_text_lines(tmp_path / "line").filter(lambda _: False).repeat()
    assert list(nothing.auto_shard(2, 1)) == []
    with pytest.raises(ad.InvalidArgumentError, match="no element to repeat"):
        list(nothing.data_parallel(2, 1, num_partitions=2))


def test_endless_paths_that_cannot_be_dealt_are_all_read_with_a_warning(tmp_path):
    paths = FORMATS["text"].shards(tmp_path, range(4))
    rows = ad.read_text_lines(Dataset.from_iterable(paths).repeat().shuffle(2, seed=0))
    with pytest.warns(RuntimeWarning, match="put repeat.. last"):
        batches = rows.data_parallel(1, 0, num_partitions=2).take(4)
        assert list(batches) == FORMATS["text"].records(range(4))


def test_a_file_that_has_grown_is_noticed_though_no_partition_has_it_open(tmp_path):
    paths = FORMATS["text"].shards(tmp_path, range(50), range(10), range(10))

    def build():
        rows = ad.read_text_lines(Dataset.from_iterable(list(map(str, paths))))
        return rows.data_parallel(1, 0, num_partitions=2)

    with build().open() as stream:
        next(stream)
    paths[2].write_text("line\n" * 99)
    with pytest.raises(ad.StateError, match="have changed"):
        list(build().open(state=stream.state()))


def test_a_compressed_file_that_is_replaced_while_it_is_read_is_an_error(tmp_path):
    rng, path = random.Random(0), tmp_path / "data.gz"
    data = gzip.compress("".join(rng.randbytes(500).hex() + "\n" for _ in range(6000)).encode(), 1)
    path.write_bytes(data)
    with ad.read_text_lines(path).data_parallel(1, 0, num_partitions=1).open() as stream:
        next(stream)
        (tmp_path / "new").write_bytes(data)
        (tmp_path / "new").replace(path)
        with pytest.raises(ad.StateError, match="has changed"):
            list(stream)


SAVED = json.loads(format_2.SAVED.read_text())


@pytest.fixture(scope="module")
def dealt_in_format_2(tmp_path_factory):
    return format_2.every_pipeline(tmp_path_factory.mktemp("files"))


@pytest.mark.parametrize("name", SAVED)
def test_a_state_of_format_2_goes_on_with_its_shares(name, dealt_in_format_2):
    state, elements = SAVED[name]["state"], []
    for count in 1, format_2.COMPARED - 1:  # and so does a state that is saved later in its epoch
        with dealt_in_format_2[name].open(state=state) as stream:
            elements += map(plain, itertools.islice(stream, count))
            state = stream.state()
    assert json.loads(json.dumps(elements, default=repr)) == SAVED[name]["rest"]
