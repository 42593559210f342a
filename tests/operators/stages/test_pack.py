import asyncio
import itertools
from collections import UserDict

import numpy as np
import pytest

from aiodata import INFINITE, Dataset, InvalidArgumentError, StateError
from tests.kit import numbers, plain, through_json

BOTH_WAYS = pytest.mark.parametrize("keep_whole", [False, True])


def pack(documents, length, **options):
    return list(Dataset.from_iterable(documents).pack(length, **options))


def tokens(rows):
    return [row["input_ids"].tolist() for row in rows]


def test_it_joins_and_cuts():
    assert plain(pack([[7, 8], [], (1, 2, 3, 4, 5, 6, 7), range(9, 10)], 4, pad_value=-1)) == [
        {"input_ids": [7, 8, 1, 2], "segment_ids": [1, 1, 2, 2], "positions": [0, 1, 0, 1]},
        {"input_ids": [3, 4, 5, 6], "segment_ids": [1, 1, 1, 1], "positions": [0, 1, 2, 3]},
        {"input_ids": [7, 9, -1, -1], "segment_ids": [1, 2, 0, 0], "positions": [0, 0, 0, 0]},
    ]


def test_a_whole_document_goes_to_the_fullest_row_that_has_room():
    documents = [[1] * 3, [2] * 4, [3], [4] * 5, [5] * 2]
    assert tokens(pack(documents, 6, keep_whole=True, num_bins=2)) == [
        [2, 2, 2, 2, 3, 0],
        [1, 1, 1, 5, 5, 0],
        [4, 4, 4, 4, 4, 0],
    ]


@BOTH_WAYS
def test_every_key_is_packed_with_its_own_dtype_and_padding(keep_whole):
    document = UserDict(ids=np.array([1, 2], np.uint16), labels=[3, 4], weights=[0.5, 1])
    [row] = pack([document], 3, keep_whole=keep_whole, pad_value={"labels": -100})
    assert plain(list(row.values())) == [[1, 2, 0], [3, 4, -100], [0.5, 1, 0], [1, 1, 0], [0, 1, 0]]
    assert [part.dtype for part in row.values()] == ["uint16", "int64", "float64", "int32", "int32"]


@BOTH_WAYS
@pytest.mark.parametrize("chunking", [(1,), (3, 0, 7), (50,)])
def test_a_row_has_the_dtype_of_its_own_documents_wherever_chunks_are_cut(keep_whole, chunking):
    dtypes = ["uint8"] * 5 + ["int32"] * 3 + ["float32"] * 2
    documents = numbers(len(dtypes), chunking).map(lambda x: np.ones(2, dtypes[x]))
    found = [row["input_ids"].dtype for row in documents.pack(4, keep_whole=keep_whole)]
    assert found == ["uint8", "uint8", "int32", "int32", "float32"]


@BOTH_WAYS
def test_the_rows_before_a_bad_document_are_delivered(keep_whole):
    documents = numbers(4, (4,)).map(lambda x: [x, x] if x < 3 else "text")
    with documents.pack(2, keep_whole=keep_whole).open() as stream:
        assert tokens(itertools.islice(stream, 3)) == [[0, 0], [1, 1], [2, 2]]
        with pytest.raises(InvalidArgumentError, match="tokenize text"):
            next(stream)


@BOTH_WAYS
def test_drop_remainder_drops_only_the_last_row(keep_whole):
    options = {"keep_whole": keep_whole, "drop_remainder": True}
    assert len(pack([[1, 2], [3, 4], [5, 6], [7, 8]], 3, **options)) == 2 + keep_whole
    assert tokens(pack([[1, 2], [3]], 3, **options)) == [[1, 2, 3]]


@BOTH_WAYS
def test_tensors_stay_tensors(keep_whole):
    torch = pytest.importorskip("torch")
    [row] = pack([torch.tensor([1, 2]), [3]], 4, keep_whole=keep_whole)
    assert all(isinstance(part, torch.Tensor) for part in row.values())
    assert row["input_ids"].tolist() == [1, 2, 3, 0]


def test_a_long_document_is_an_error_unless_it_is_truncated():
    with pytest.raises(InvalidArgumentError, match=r"of 4 does not fit a row of 3.*truncate=True"):
        pack([[1, 2, 3, 4]], 3, keep_whole=True)
    assert tokens(pack([[1, 2, 3, 4]], 3, keep_whole=True, truncate=True)) == [[1, 2, 3]]


@BOTH_WAYS
@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("text", "tokenize text"),
        (np.array(["a"]), "tokenize text"),
        ([[1, 2]], "1-D sequence.*put unbatch"),
        (np.ma.array([1, 2], mask=[0, 1]), "no mask"),
        ({"input_ids": [1], "id": 3}, "'id' must be a 1-D sequence"),
        ({"input_ids": [1], "labels": [1, 2]}, "of one length"),
        ({}, "of one length"),
        ({"positions": [1]}, "pack adds 'positions'"),
    ],
)
def test_a_bad_document_is_an_error_that_can_be_ignored(element, message, keep_whole):
    rows = Dataset.from_iterable([[1], element, [2]]).pack(3, keep_whole=keep_whole)
    with pytest.raises(InvalidArgumentError, match=message):
        list(rows)
    assert tokens(rows.ignore_errors()) == [[1, 2, 0]]


def test_documents_need_the_same_keys():
    with pytest.raises(InvalidArgumentError, match="the same keys"):
        pack([{"a": [1]}, {"a": [1], "b": [2]}], 4)


@pytest.mark.parametrize(
    ("pad_value", "message"), [(-1, "cannot be padded with -1"), ({"label": 1}, "pad_value has")]
)
@pytest.mark.parametrize("at_once", [1, 64])
def test_wrong_padding_shows_at_the_first_row(pad_value, message, at_once):
    documents = Dataset.from_tensors(np.ones((at_once, 4), np.uint16)).repeat().unbatch()
    endless = documents.pack(4, pad_value=pad_value)
    assert endless.cardinality() == INFINITE
    with pytest.raises(InvalidArgumentError, match=message), endless.open() as stream:
        next(stream)


@pytest.mark.parametrize(
    "options",
    [{"length": 0}, {"truncate": True}, {"pad_value": None}, {"keep_whole": True, "num_bins": 0}],
)
def test_bad_arguments(options):
    with pytest.raises(InvalidArgumentError):
        Dataset.range(1).pack(**{"length": 4, **options})


@BOTH_WAYS
@pytest.mark.parametrize("seed", range(4))
def test_a_restore_gives_the_same_rows_from_anywhere(seed, keep_whole):
    rng = np.random.default_rng(seed)
    # With few short documents, some rows wait for so long that they have to leave.
    sizes = np.where(rng.random(100) < 0.3 * seed + 0.1, rng.integers(0, 9, 100), 8)

    def build(chunking):
        documents = numbers(len(sizes), chunking).map(lambda x: 10 * x + np.arange(sizes[x]))
        return documents.pack(8, keep_whole=keep_whole, num_bins=2 + seed)

    with build((7, 0, 1)).open() as stream:
        rows, states = zip(*((plain(row), stream.state()) for row in stream), strict=True)
    kept = [np.compress(row["segment_ids"], row["input_ids"]) for row in rows]
    everything = [10 * x + i for x, size in enumerate(sizes) for i in range(size)]
    assert sorted(np.concatenate(kept)) == everything
    for count, state in list(enumerate(states, 1))[seed::4]:
        assert state["exact"]
        assert plain(list(build((50,)).open(state=through_json(state)))) == list(rows[count:])


@pytest.mark.parametrize(("keep_whole", "most"), [(False, 4), (True, 16 * 4)])
def test_a_restore_reads_little_again_even_if_nothing_fits_an_open_row(keep_whole, most):
    read = []

    def document(x):
        read.append(x)
        return [x] * (7 if x else 3)

    rows = numbers(1000, (1,)).map(document).pack(8, keep_whole=keep_whole, num_bins=4)
    with rows.open() as stream:
        list(itertools.islice(stream, 300))
        state, reached = stream.state(), read[-1]
    read.clear()
    with rows.open(state=state) as stream:
        next(stream)
    assert reached - read[0] <= most


def test_a_restore_notices_a_document_that_has_shrunk():
    with Dataset.range(1).map(lambda _: [1] * 5).pack(3).open() as stream:
        next(stream)
        state = stream.state()
    with pytest.raises(StateError, match="past the end"):
        list(Dataset.range(1).map(lambda _: [1] * 2).pack(3).open(state=state))


@BOTH_WAYS
async def test_a_drain_delivers_the_open_rows_of_a_queue(keep_whole):
    queue = asyncio.Queue()
    for document in ([1, 2, 3], [4]):
        queue.put_nowait(document)
    async with Dataset.from_queue(queue).pack(3, keep_whole=keep_whole).open() as stream:
        first = await anext(stream)
        stream.drain()
        assert tokens([first] + [row async for row in stream]) == [[1, 2, 3], [4, 0, 0]]
    await queue.join()


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_chunk_that_is_cut_at_once_gives_the_rows_and_states_of_single_documents(as_dict):
    rng = np.random.default_rng(0)
    documents = [
        rng.integers(99, size=n, dtype="uint16") for n in rng.choice([0, 1, 4, 8, 21], 200)
    ]
    documents[150] = np.ones(3, "int32")
    if as_dict:
        documents = [{"ids": ids, "weights": ids / 2} for ids in documents]

    def rows(chunking, state=None):
        packed = numbers(len(documents), chunking).map(lambda n: documents[n]).pack(8)
        with packed.open(state=state) as stream:
            return [
                (plain(row), [part.dtype for part in row.values()], stream.state())
                for row in stream
            ]

    alone, at_once = rows((1,)), rows((40,))
    assert [found[:2] for found in at_once] == [found[:2] for found in alone]
    for count in range(1, len(alone), 7):
        resumed = rows((40,), at_once[count - 1][2])
        assert [found[:2] for found in resumed] == [found[:2] for found in alone[count:]]


@BOTH_WAYS
def test_no_function_can_change_the_list_that_is_packed(keep_whole):
    def spoil(row):
        row["input_ids"][:] = 0
        return row

    source = [{"input_ids": np.full(8, n)} for n in range(1, 100)]
    documents = Dataset.from_indexable(source)
    list(documents.map(spoil).pack(8, keep_whole=keep_whole))
    list(documents.pack(8, keep_whole=keep_whole).map(spoil))
    rows = documents.pack(8, keep_whole=keep_whole)
    assert [row["input_ids"].tolist() for row in rows] == [[n] * 8 for n in range(1, 100)]
