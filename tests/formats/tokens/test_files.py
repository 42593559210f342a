import gzip
import os
import pickle
import platform
import struct

import fsspec
import numpy as np
import pytest

import aiodata as ad

TOKENS = np.random.default_rng(0).zipf(1.2, 1000) * 37 % 50_000


def as_npy(path, tokens):
    np.save(path.with_suffix(".npy"), tokens)
    return path.with_suffix(".npy")


def as_raw(path, tokens):
    tokens.tofile(path.with_suffix(".bin"))
    return path.with_suffix(".bin")


def as_megatron(path, tokens):
    """The layout of `_IndexWriter`, in Megatron-LM's `core/datasets/indexed_dataset.py`."""
    lengths = np.array([len(part) for part in np.array_split(tokens, 3)], "<i4")
    offsets = (lengths.cumsum(dtype="<i8") - lengths) * tokens.itemsize
    code = {"uint16": 8, "int32": 4, "float32": 7}[tokens.dtype.name]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 3, 4)
    tables = lengths.tobytes() + offsets.tobytes() + np.arange(4, dtype="<i8").tobytes()
    path.with_suffix(".idx").write_bytes(header + tables)
    return as_raw(path, tokens)


def as_llm_c(path, tokens):
    header = struct.pack("<iii", 20240520, 1, len(tokens)).ljust(1024, b"\0")
    path.with_suffix(".bin").write_bytes(header + tokens.tobytes())
    return path.with_suffix(".bin")


DESCRIBED = [as_npy, as_megatron, as_llm_c]


@pytest.mark.parametrize("save", [*DESCRIBED, as_raw])
@pytest.mark.parametrize("remote", [False, True])
def test_rows_run_across_files(tmp_path, save, remote):
    for name, part in zip("abcd", np.split(TOKENS.astype("u2"), [300, 300, 305]), strict=True):
        save(tmp_path / name, part)
    folder = f"memory://{tmp_path.name}" if remote else tmp_path
    for path in tmp_path.iterdir() if remote else ():
        fsspec.filesystem("memory").pipe_file(f"{folder}/{path.name}", path.read_bytes())
    rows = ad.TokenFiles(folder, 16, dtype="uint16" if save is as_raw else None)
    expected, order = TOKENS[:992].reshape(62, 16), [61, 18, 0, 18, 19, -1]
    assert np.array_equal(pickle.loads(pickle.dumps(rows))[:], expected)
    assert np.array_equal(rows.__getitems__(order), expected[order])
    assert rows[0].dtype == np.uint16 and rows[0].flags.writeable
    with pytest.raises(IndexError):
        rows[62]
    if remote:
        fsspec.filesystem("memory").rm(folder, recursive=True)


def test_an_array_of_rows_or_of_another_byte_order(tmp_path):
    as_npy(tmp_path / "a", TOKENS[:500].reshape(50, 10).astype(">i4"))
    as_megatron(tmp_path / "b", TOKENS[500:].astype("<i4"))
    rows = ad.TokenFiles([tmp_path / "a.npy", tmp_path / "b.idx"], 8)
    assert np.array_equal(rows[:], TOKENS.reshape(-1, 8))


@pytest.mark.parametrize(
    ("stored", "given", "message"),
    [
        ("u2", None, "pass its dtype"),
        ("u2", "i2", "narrower or unsigned"),
        ("u2", "u4", "narrower"),
        ("u2", "i8", "narrower"),
        ("u4", "u2", "wider"),
        ("i8", "u2", "wider"),
        ("i8", "i4", "wider"),
        ("i4", "i8", "narrower"),
        ("f4", "i4", "no vocabulary"),
        ("f4", "f4", "integer type"),
    ],
)
def test_a_wrong_dtype_for_a_raw_file(tmp_path, stored, given, message):
    path = as_raw(tmp_path / "a", TOKENS.astype(stored))
    with pytest.raises(ad.InvalidArgumentError, match=message):
        ad.TokenFiles(path, 8, dtype=given)
    if stored != "f4":
        assert ad.TokenFiles(path, 1000, dtype=stored)[0].tolist() == TOKENS.tolist()


@pytest.mark.parametrize("save", DESCRIBED)
def test_a_file_that_disagrees_with_its_header(tmp_path, save):
    data = (path := save(tmp_path / "a", TOKENS.astype("u2"))).read_bytes()
    with pytest.raises(ad.InvalidArgumentError, match="holds uint16"):
        ad.TokenFiles(path, 8, dtype=np.int16)
    for content, message in (data[:-2], "truncated"), (data + data[-2:], "bytes after"):
        path.write_bytes(content)
        with pytest.raises(ad.DataLossError, match=message):
            ad.TokenFiles(path, 8)


def test_other_bad_files(tmp_path):
    def refused(path, message, **options):
        with pytest.raises(ad.AiodataError, match=message):
            ad.TokenFiles(path, 8, **options)

    tokens, a, b = TOKENS.astype("u2"), tmp_path / "a", tmp_path / "b"
    refused(as_npy(a, tokens.astype(object)), "tokens are integers")
    refused(as_npy(a, tokens.reshape(10, 100).T), "by column")
    refused(as_npy(a, tokens[:7]), "too few")
    refused([as_npy(a, tokens), as_npy(b, TOKENS)], "one dtype")
    os.truncate(path := as_npy(a, tokens), 20)
    refused(path, "header is damaged")
    os.truncate(path := as_raw(a, tokens), 999)
    refused(path, "truncated", dtype="u2")
    path.write_bytes(gzip.compress(tokens.tobytes()))
    refused(path, "compressed", dtype="u2")
    refused(as_raw(a, tokens).rename(tmp_path / "meta.pkl"), "no .npy or .bin", dtype="u2")
    refused(as_megatron(a, tokens.astype("f4")), "no integer's")
    for size in (5, 60):
        path = as_megatron(a, tokens)
        os.truncate(tmp_path / "a.idx", size)
        refused(path, "a.idx")


def test_a_state_opens_on_moved_files_and_not_on_others(tmp_path):
    def shuffled(paths, length=8):
        return ad.Dataset.from_indexable(ad.TokenFiles(paths, length), shuffle=True, seed=0)

    a, b = as_npy(tmp_path / "a", TOKENS[:500]), as_npy(tmp_path / "b", TOKENS[500:])
    with shuffled([a, b]).open() as stream:
        next(stream)
        state, rest = stream.state(), list(stream)
    a = a.rename(tmp_path / "moved.npy")
    assert np.array_equal(list(shuffled([a, b]).open(state=state)), rest)
    for other in shuffled([b, a]), shuffled([a, b], 4):
        with pytest.raises(ad.StateError):
            other.open(state=state)


@pytest.mark.parametrize("place", [20_000, -1])
def test_a_state_is_refused_after_an_edit_far_from_the_start(tmp_path, place):
    tokens = np.tile(TOKENS, 50)
    path = as_npy(tmp_path / "a", tokens)
    with ad.Dataset.from_indexable(ad.TokenFiles(path, 8)).open() as stream:
        state = stream.state()
    tokens[place] += 1
    with pytest.raises(ad.StateError, match="has changed"):
        ad.Dataset.from_indexable(ad.TokenFiles(as_npy(path, tokens), 8)).open(state=state)


def test_an_edit_fails_the_run_but_another_machines_copy_does_not(tmp_path, monkeypatch):
    rows = ad.TokenFiles(path := as_npy(tmp_path / "a", TOKENS), 8)
    monkeypatch.setattr(platform, "node", lambda: "another machine")
    os.utime(path, (1, 1))
    assert rows[0].tolist() == TOKENS[:8].tolist()
    as_npy(path, np.append(TOKENS[:-1], 0))
    with pytest.raises(ad.DataLossError, match="has changed"):
        list(ad.Dataset.from_indexable(rows).ignore_errors())


@pytest.mark.parametrize("calls", [None, 2])
@pytest.mark.parametrize("kernel", [True, False])
def test_batches_are_the_rows_stacked(tmp_path, monkeypatch, calls, kernel):
    if not kernel:
        monkeypatch.setattr("aiodata._kernel.records", None)
    tokens = np.arange(7_003, dtype=np.uint16)
    for number, part in enumerate(np.split(tokens, [3, 3, 5, 700, 4_001])):
        np.save(tmp_path / f"{number}.npy", part)
    files = ad.TokenFiles(tmp_path, 7)
    rows = ad.Dataset.from_indexable(files, shuffle=True, seed=0, num_parallel_calls=calls)
    singly = list(rows.open(epoch=0))
    assert all(row.base is None for row in singly)  # so that none keeps others in memory
    assert np.array_equal(np.sort(singly, 0).ravel(), tokens[:7_000])
    assert np.array_equal(np.concatenate(list(rows.batch(32).open(epoch=0))), singly)

    os.truncate(tmp_path / "5.npy", 1_000)
    with pytest.raises(ad.DataLossError, match="has changed"):
        list(rows.batch(32).ignore_errors())


def test_a_parallel_load_of_long_rows_keeps_to_whole_batches(tmp_path, monkeypatch):
    """Otherwise batches would be copied together from two groups."""
    np.save(tmp_path / "tokens.npy", np.zeros(2_048 * 8_192, np.uint16))
    sizes, stacked = [], ad.TokenFiles._stacked

    def counted(self, places, target):
        sizes.append(len(places))
        return stacked(self, places, target)

    monkeypatch.setattr(ad.TokenFiles, "_stacked", counted)
    monkeypatch.setattr("aiodata._operators.parallel.dispatcher._JOB_SECONDS", 60)
    rows = ad.Dataset.from_indexable(ad.TokenFiles(tmp_path, 2_048), num_parallel_calls=2)
    assert sum(map(len, rows.batch(32))) == 8_192
    assert max(sizes) == 1_024


def test_a_batch_that_is_kept_is_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr("aiodata._operators.stages.load.LARGEST_LOAN", 1_024)
    tokens = np.arange(40_000, dtype=np.uint16).reshape(-1, 8)
    np.save(tmp_path / "tokens.npy", tokens)
    rows = ad.Dataset.from_indexable(ad.TokenFiles(tmp_path, 8), num_parallel_calls=2)
    kept = [batch[0, 1:] for number, batch in enumerate(rows.batch(10)) if number % 20 == 0]
    assert np.array_equal(kept, tokens[::200, 1:])


@pytest.mark.parametrize("dtype", [None, "uint16"])
@pytest.mark.parametrize(
    ("name", "start"),
    [
        *[("b.npy", b"\x93NUMPY\x01"[:size]) for size in range(8)],
        *[("b.bin", np.array([20240520, 1], "<i4").tobytes()[:size]) for size in range(1, 9)],
    ],
)
def test_a_file_that_is_cut_within_its_header_is_not_taken_for_tokens(tmp_path, name, start, dtype):
    np.save(tmp_path / "a.npy", np.arange(100, dtype=np.uint16))
    (tmp_path / name).write_bytes(start)
    with pytest.raises(ad.DataLossError, match=name):
        ad.TokenFiles(tmp_path, 10, dtype=dtype)


def test_rows_come_from_more_files_than_a_byte_can_count(tmp_path):
    tokens = np.arange(3_000, dtype=np.uint16)
    for number, part in enumerate(np.split(tokens, 300)):
        np.save(tmp_path / f"{number:03}.npy", part)
    order = np.random.default_rng(0).permutation(3_000 // 12)
    rows = ad.TokenFiles(tmp_path, 12).__getitems__(order)
    assert np.array_equal(rows, tokens.reshape(-1, 12)[order])
