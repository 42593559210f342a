"""Every reader's `shuffle`: blocks of all files, in a drawn order."""

import itertools
import json
import random
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata import Dataset
from tests.kit import plain, through_json
from tests.readers.files import FORMATS, compress
from tests.readers.test_http import Handler, server  # noqa: F401
from tests.scale.ranks import ThreadWorkers, global_batches, run_ranks

QUICK = "text", "tar", "parquet"  # one for each way of cutting
PARTS = range(30), range(30, 33), [], range(33, 60)


def epoch(rows, number):
    with rows.open(epoch=number) as stream:
        return list(map(plain, stream))


def in_any_order(records):
    return sorted(map(plain, records), key=str)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in FORMATS]
)
def test_each_epoch_has_every_record_in_an_order_of_its_own_and_resumes(name, tmp_path):
    form = FORMATS[name]
    paths = form.shards(tmp_path, *PARTS)
    rows = form.reader(paths, shuffle=True)
    with rows.open(epoch=1) as stream:
        head = list(itertools.islice(stream, 25))
        state, rest = through_json(stream.state()), list(map(plain, stream))
    assert in_any_order(head + rest) == in_any_order(form.records(range(60)))
    assert list(map(plain, form.reader(paths, shuffle=True).open(state=state))) == rest
    seeded = form.reader(paths, shuffle=True, seed=0)
    assert epoch(seeded, 0) != epoch(seeded, 1)


def test_a_seed_fixes_the_order_and_each_lap_has_another(tmp_path):
    paths = FORMATS["text"].shards(tmp_path, range(100))
    first, again = (
        epoch(ad.read_text_lines(paths, shuffle=True, seed=1).repeat(2), 0) for _ in "ab"
    )
    assert first == again and first[:100] != first[100:]
    with ad.read_text_lines(paths, shuffle=True, seed=1).open() as stream:
        state = stream.state()
    for other in {"shuffle": True, "seed": 2}, {}:
        with pytest.raises(ad.StateError, match="another pipeline"):
            ad.read_text_lines(paths, **other).open(state=state)


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet", "fixed_length"])
def test_keys_are_those_of_the_unshuffled_files(name, tmp_path):
    form = FORMATS[name]
    paths = form.shards(tmp_path, range(40))
    shuffled = epoch(form.reader(paths, with_keys=True, shuffle=True, seed=0), 0)
    in_order = epoch(form.reader(paths, with_keys=True), 0)
    assert shuffled != in_order and in_any_order(shuffled) == in_any_order(in_order)


def test_global_batches_are_the_same_on_any_number_of_ranks(tmp_path):
    paths = FORMATS["parquet"].shards(tmp_path, *PARTS)

    def build(world_size, rank):
        rows = ad.read_parquet(paths, shuffle=True, seed=0).map(lambda row: row["n"])
        rows = rows.shuffle(4, seed=0).repeat().data_parallel(world_size, rank, num_partitions=4)
        return rows.batch(4 // world_size)

    whole = global_batches(run_ranks(build, 1, 24)[0])
    before, states = run_ranks(build, 4, 9)
    after, _ = run_ranks(build, 2, 15, ad.merge_states(states))
    assert global_batches(before) + global_batches(after) == whole


def test_shards_need_no_seed(tmp_path):
    paths = FORMATS["text"].shards(tmp_path, *PARTS)

    def rows():
        return ad.read_text_lines(Dataset.list_files(paths), shuffle=True)

    first = rows().auto_shard(2, 0).distribute(2, on=ThreadWorkers())
    assert sorted([*first, *rows().auto_shard(2, 1)]) == sorted(ad.read_text_lines(paths))
    with pytest.raises(ad.InvalidArgumentError, match="no seed"):
        ad.read_text_lines(Dataset.list_files(paths).take(2), shuffle=True).auto_shard(2, 0)


def test_what_cannot_be_shuffled_is_refused(tmp_path):
    path = tmp_path / "large"
    path.write_text(random.Random(0).randbytes(1_200_000).hex("\n", 50))
    with pytest.raises(ad.InvalidArgumentError, match="decompress it"):
        next(iter(ad.read_text_lines(compress(path, "zstd", ".zst"), shuffle=True)))
    assert next(iter(ad.read_text_lines(path, shuffle=True)))
    with pytest.raises(ad.InvalidArgumentError, match="after the reader"):
        ad.read_text_lines(Dataset.list_files(path).repeat(), shuffle=True)
    with pytest.raises(ad.InvalidArgumentError, match="without shuffle=True"):
        ad.read_text_lines(path, seed=0)


@pytest.mark.parametrize("name", ["jsonl", "parquet"])
def test_a_remote_file_is_fetched_about_once(name, server, monkeypatch):  # noqa: F811
    rng, path = random.Random(0), server.folder / "data"
    rows = [{"n": n, "text": rng.randbytes(500).hex()} for n in range(2000)]
    if name == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=20)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    sent, respond = [], Handler.respond
    monkeypatch.setattr(
        Handler, "respond", lambda *args: sent.append(len(args[2])) or respond(*args)
    )
    shuffled = FORMATS[name].reader(f"{server.url}/data", shuffle=True, seed=0)
    numbers = [row["n"] for row in shuffled]
    assert sorted(numbers) == list(range(2000)) and max(numbers[:20]) > 1500
    assert sum(sent) < 1.1 * path.stat().st_size


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_chunk_of_several_requests_is_fetched_once(shuffle, server, monkeypatch):  # noqa: F811
    rng, path = random.Random(0), server.folder / "data"
    table = pa.table({name: [rng.randbytes(1000) for _ in range(9000)] for name in "ab"})
    pq.write_table(table, path, row_group_size=4500)
    sent, respond = [], Handler.respond
    monkeypatch.setattr(
        Handler, "respond", lambda *args: sent.append(len(args[2])) or respond(*args)
    )
    rows = ad.read_parquet(f"{server.url}/data", shuffle=shuffle, seed=0 if shuffle else None)
    assert sorted(row["b"] for row in rows) == sorted(table["b"].to_pylist())
    assert sum(sent) < 1.01 * path.stat().st_size


def test_damage_in_a_remote_row_group_is_an_error(server):  # noqa: F811
    path = server.folder / "data"
    table = pa.table({"text": [f"row {n:04}" for n in range(400)]})
    pq.write_table(table, path, row_group_size=100, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"row 0250", b"row 9999"))
    with pytest.raises(ad.DataLossError, match="row 201, column 'text'"):
        list(ad.read_parquet(f"{server.url}/data", shuffle=True, seed=0))
    assert not [thread for thread in threading.enumerate() if "aiodata-parse" in thread.name]


def test_a_remote_file_that_is_replaced_between_two_blocks_is_an_error(server):  # noqa: F811
    (server.folder / "data").write_text("a\n" * 500)
    rows = ad.read_text_lines(f"{server.url}/data", shuffle=True, num_parallel_reads=1)
    with pytest.raises(ad.StateError, match="changed"), rows.open() as stream:
        next(stream)
        (server.folder / "data").write_text("b\n" * 600)
        list(stream)


def test_workers_claim_blocks_as_they_claim_files(tmp_path):
    paths = FORMATS["parquet"].shards(tmp_path, range(12))
    rows = ad.read_parquet(paths, shuffle=True, num_parallel_reads=1).map(lambda row: row["n"])
    spread = rows.distribute(2, on=ThreadWorkers(), sharding="dynamic")
    assert sorted(spread) == list(range(12))
