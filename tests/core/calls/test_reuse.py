"""Functions and generators that write every result into one buffer."""

import asyncio
import dataclasses
import itertools
import threading
from collections import deque

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata._core.calls.reuse import unshared

COUNT = 40
LARGE = 1 << 16


@dataclasses.dataclass
class Record:
    values: object


def refilling(buffer, wrap=lambda buffer: buffer):
    def fill(i):
        buffer[1] = i
        return wrap(buffer)

    return fill


def rotating(size):
    ring = np.zeros((3, size))
    return lambda i: refilling(ring[i % 3])(i)


def second(values):
    return int(values[1])


BUFFERS = {
    "array": (lambda n: refilling(np.zeros(n)), second),
    "view": (lambda n: refilling(np.zeros(n), lambda b: b[:-1]), second),
    "frombuffer": (lambda n: refilling(bytearray(n), lambda b: np.frombuffer(b, "u1")), second),
    "rotation": (rotating, second),
    "list": (lambda n: refilling([0] * n), second),
    "dict": (lambda n: refilling(dict.fromkeys(range(n), 0)), second),
    "bytearray": (lambda n: refilling(bytearray(n)), second),
    "memoryview": (lambda n: refilling(bytearray(n), memoryview), second),
    "in a new row": (
        lambda n: refilling(np.zeros(n), lambda b: {"new": np.ones(2), "x": (1, b)}),
        lambda element: second(element["x"][1]),
    ),
    "in a wide row": (
        lambda n: refilling(np.zeros(n), lambda b: dict.fromkeys(range(200), 0.5) | {100: b}),
        lambda element: second(element[100]),
    ),
    "among many new arrays": (
        lambda n: refilling(np.zeros(n), lambda b: [b, *(np.ones(2) for _ in range(20))]),
        lambda element: second(element[0]),
    ),
    "a view among many new arrays": (
        lambda n: refilling(
            np.zeros(n), lambda b: {k: np.ones(2) if k else b[:] for k in range(20)}
        ),
        lambda element: second(element[0]),
    ),
    "among many numbers": (
        lambda n: refilling(np.zeros(n), lambda b: [*range(70), b, 0]),
        lambda element: second(element[70]),
    ),
    "deep": (
        lambda n: refilling(np.zeros(n), lambda b: [[[[[[[[[deque([b])]]]]]]]]]),
        lambda element: second(element[0][0][0][0][0][0][0][0][0][0]),
    ),
    "nest": (
        lambda n: refilling(np.zeros(n), lambda b: (0, {"x": [Record(b)]})),
        lambda element: second(element[1]["x"][0].values),
    ),
}


def as_async(fill):
    async def call(i):
        await asyncio.sleep(0)
        return fill(i)

    return call


def from_async_generator(fill):
    async def generate():
        for i in range(COUNT):
            yield fill(i)

    return Dataset.from_generator(generate)


def from_source(fill):
    class Source:
        async def read(self, _):
            for i in range(COUNT):
                yield fill(i), i

    return Dataset.from_source(Source())


def transformed(fill):
    async def stage(elements):
        async for i in elements:
            yield fill(i)

    return NUMBERS.transform(stage)


NUMBERS = Dataset.range(COUNT)
MAKERS = {
    "inline": NUMBERS.map,
    "async": lambda fill: NUMBERS.map(as_async(fill)),
    "task": lambda fill: NUMBERS.map(as_async(fill), 1),
    "thread": lambda fill: NUMBERS.map(fill, 1),
    "retried": lambda fill: NUMBERS.map(fill, 1, retry=ad.Retry(2)),
    "scan": lambda fill: NUMBERS.scan(0, lambda state, i: (state, fill(i))),
    "transform": transformed,
    "generator": lambda fill: Dataset.from_generator(lambda: map(fill, range(COUNT))),
    "async generator": from_async_generator,
    "source": from_source,
}


@pytest.mark.parametrize("buffer", BUFFERS)
@pytest.mark.parametrize("size", [3, 5000])
def test_a_reused_buffer_gives_right_values(buffer, size):
    make, read = BUFFERS[buffer]
    for name, maker in MAKERS.items():
        assert list(map(read, list(maker(make(size))))) == list(range(COUNT)), name


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_reused_buffer_gives_right_values_from_other_processes(size):
    buffer = bytearray(size)

    def fill(i):
        buffer[1] = i
        return np.frombuffer(buffer, "u1")

    for ds in (NUMBERS.map(fill, 2, executor="process"), NUMBERS.map(fill).distribute(2)):
        assert sorted(map(second, list(ds))) == list(range(COUNT))


@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_tensor_over_the_input_is_copied_only_if_that_is_read_only(writable):
    torch = pytest.importorskip("torch")
    row, other = {"x": np.zeros(8)}, np.zeros(8)
    row["x"].flags.writeable = writable
    own, kept = unshared((torch.from_numpy(row["x"][2:]), torch.from_numpy(other)), row)
    assert np.shares_memory(own.numpy(), row["x"]) == writable
    assert not np.shares_memory(kept.numpy(), other)


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_reused_tensor_gives_right_values(size):
    torch = pytest.importorskip("torch")

    def over(storage):
        return torch.empty(0, dtype=torch.uint8).set_(storage)

    for fill in (
        refilling(torch.zeros(size)),
        refilling(torch.zeros(size, dtype=torch.bfloat16), torch.Tensor.detach),
        refilling(torch.zeros(size), torch.Tensor.numpy),
        refilling(np.zeros(size), torch.from_numpy),
        refilling(torch.zeros(size), lambda buffer: buffer[:-1]),
        refilling(torch.zeros(size), lambda buffer: torch.empty(0).set_(buffer)),
        refilling(torch.zeros(size, dtype=torch.uint8).untyped_storage(), over),
    ):
        assert list(map(second, list(NUMBERS.map(fill)))) == list(range(COUNT))


@pytest.mark.parametrize("size", [3, LARGE])
def test_each_thread_may_have_a_buffer_of_its_own(size):
    local = threading.local()

    def fill(i):
        return refilling(vars(local).setdefault("buffer", np.zeros(size)))(i)

    assert list(map(second, list(NUMBERS.map(fill, 4)))) == list(range(COUNT))


@pytest.mark.parametrize(
    "options", [{}, {"on_error": lambda *_: None}, {"retry": ad.Retry(2, backoff=0)}]
)
def test_parallel_calls_that_share_a_buffer_are_refused(options):
    buffer, both = np.zeros(3), threading.Barrier(2)

    def on_thread(i):
        buffer[1] = i
        if i < 2:
            both.wait(30)
        return buffer

    async def as_task(i):
        buffer[1] = i
        await asyncio.sleep(0)
        return buffer

    for fill in (on_thread, as_task):
        with pytest.raises(ad.InvalidArgumentError, match="make a new one for each element"):
            list(NUMBERS.map(fill, 2, **options).ignore_errors())


def test_rows_that_are_loaded_together_may_share_a_buffer():
    buffer = np.zeros((COUNT, 3))

    class Rows:
        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            return self.__getitems__([index])[0]

        def __getitems__(self, indices):
            buffer[: len(indices), 1] = indices
            return list(buffer[: len(indices)])

    assert list(map(second, list(Dataset.from_indexable(Rows())))) == list(range(COUNT))


def test_a_large_buffer_may_change_late_and_in_one_place():
    fill = refilling(np.zeros(LARGE))
    elements = list(NUMBERS.map(lambda i: fill(max(i, 20))))
    assert list(map(second, elements)) == [max(i, 20) for i in range(COUNT)]


@pytest.mark.parametrize("run", [lambda fn: fn, as_async], ids=["threads", "tasks"])
def test_parallel_calls_may_return_constants_and_their_keys_own_state(run):
    table, totals = np.arange(8), [{"count": 0} for _ in range(3)]

    def update(i):
        totals[i % 3]["count"] += 1
        return totals[i % 3], table, table[: i % 2 + 1]

    elements = list(NUMBERS.map(run(update), 4, key=lambda i: i % 3))
    assert [own["count"] for own, _, _ in elements] == [i // 3 + 1 for i in range(COUNT)]


def test_a_shared_result_may_contain_itself():
    record = Record([0])
    record.values.append(record)

    def fill(i):
        record.values[0] = i
        return record

    assert [element.values[0] for element in list(NUMBERS.map(fill))] == list(range(COUNT))


@pytest.mark.parametrize("maker", MAKERS)
def test_no_copy_leaves_an_array_and_its_views_uncopied(maker):
    table, buffer = ad.no_copy({"x": np.ones((COUNT, 3))})["x"], np.zeros(3)
    elements = list(MAKERS[maker](lambda i: (table, table[i], refilling(buffer)(i))))
    for i, (whole, row, filled) in enumerate(elements):
        assert whole is table and np.shares_memory(row, table) and second(filled) == i
    assert not table.flags.writeable


def test_no_copy_takes_tensors():
    table = ad.no_copy(pytest.importorskip("torch").ones(COUNT, 3))
    for row, array in NUMBERS.map(lambda i: (table[i], table[i].numpy())):
        assert np.shares_memory(row.numpy(), table.numpy()) and np.shares_memory(array, row.numpy())


def test_no_copy_refuses_what_it_cannot_mark():
    with pytest.raises(ad.InvalidArgumentError, match="make it an array"):
        ad.no_copy([1, 2])


@pytest.mark.parametrize("calls", [None, 2])
def test_the_rows_of_an_indexed_array_are_not_copied(calls):
    table = np.ones((COUNT, 3))
    rows = Dataset.from_indexable(table, num_parallel_calls=calls).map(lambda row: {"x": row[1:]})
    assert all(np.shares_memory(row["x"], table) for row in rows)


@pytest.mark.parametrize("maker", MAKERS)
def test_a_new_result_is_not_copied(maker):
    made = []

    def fresh(_):
        element = {"x": np.zeros(3), "y": [np.ones(2)]}
        made.append([id(element["x"]), id(element["y"][0])])
        return element

    assert [[id(e["x"]), id(e["y"][0])] for e in list(MAKERS[maker](fresh))] == made


def test_inputs_memory_maps_and_fresh_results_are_never_copied(tmp_path):
    mapped, made = np.memmap(tmp_path / "a", "u1", "w+", shape=(COUNT, 4)), []

    def fresh(_):
        element = {"x": np.zeros(3)[1:], "y": [1]}
        made.append([id(element), id(element["x"]), id(element["y"])])
        return element

    ds = NUMBERS.map(fresh).map(lambda e: e).map(lambda e: (e, e["x"], e["y"]))
    assert [list(map(id, parts)) for parts in list(ds)] == made
    assert all(np.shares_memory(row, mapped) for row in NUMBERS.map(lambda i: mapped[i]))


def test_a_new_tensor_is_not_copied():
    torch, made = pytest.importorskip("torch"), []

    def fresh(i):
        element = {"x": torch.full((3,), i), "y": [torch.zeros(2) + i]}
        made.append([element["x"].data_ptr(), element["y"][0].data_ptr()])
        return element

    assert [[e["x"].data_ptr(), e["y"][0].data_ptr()] for e in list(NUMBERS.map(fresh))] == made


async def test_for_each_may_return_what_it_changes():
    seen, ticks = [], itertools.count()

    async def note(_):
        await asyncio.sleep(0)
        seen.append(next(ticks))
        return seen

    await NUMBERS.for_each(note, num_parallel_calls=4)
    assert len(seen) == COUNT
