"""A user's program, for the type checkers alone. Each line marked `wrong` must be an error."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeGuard, assert_type

import numpy as np

import aiodata as ad
from aiodata import Dataset, recipes
from aiodata.connectors.ray import RayWorkers


def half(number: int) -> float:
    return number / 2


async def fetch(number: int) -> bytes:
    return bytes(number)


def label(number: int, text: str) -> str:
    return text * number


async def send(number: int, text: str) -> bool:
    return True


def jitter(number: int, rng: np.random.Generator) -> float:
    return number + rng.random()


def words(text: str) -> Iterator[str]:
    yield from text.split()


async def pages(number: int) -> AsyncIterator[bytes]:
    yield b""


async def listing(number: int) -> list[str]:
    return []


def is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str)


def running_sum(total: int, number: int) -> tuple[int, str]:
    return total + number, str(total)


def load_model(worker: int) -> dict[int, str]:
    return {}


def predict(model: dict[int, str], number: int) -> str:
    return model[number]


numbers = Dataset.range(10)
texts = Dataset.from_iterable(["a b", "c"])
pairs = Dataset.zip(numbers, texts)
unknown: Dataset[Any] = ad.read_jsonl("a.jsonl")


def sources(queue: asyncio.Queue[float]) -> None:
    assert_type(numbers, Dataset[int])
    assert_type(texts, Dataset[str])
    assert_type(Dataset.from_generator(words, args=["a b"]), Dataset[str])
    assert_type(Dataset.from_indexable(["a"], shuffle=True), Dataset[str])
    assert_type(Dataset.from_queue(queue), Dataset[float])
    assert_type(Dataset.from_queue(ad.queues.FIFOQueue[str](4)), Dataset[str])
    assert_type(pairs, Dataset[tuple[int, str]])
    assert_type(Dataset.zip((numbers, texts, numbers)), Dataset[tuple[int, str, int]])
    assert_type(Dataset.zip({"a": numbers, "b": numbers}), Dataset[dict[str, int]])
    Dataset.zip({"a": numbers, "b": (texts, numbers)})
    Dataset.zip({"a": numbers, "b": texts})


def readers(with_keys: bool) -> None:
    assert_type(ad.read_tfrecord("a", num_parallel_reads=2), Dataset[bytes])
    assert_type(ad.read_tfrecord("a", with_keys=True), Dataset[tuple[str, bytes]])
    assert_type(ad.read_text_lines("a"), Dataset[str])
    assert_type(ad.read_fixed_length_records("a", 4), Dataset[bytes])
    assert_type(ad.read_csv("a", skip_rows=1), Dataset[dict[str, Any]])
    assert_type(ad.read_parquet("a", columns=["b"]), Dataset[dict[str, Any]])
    assert_type(ad.read_tar("a"), Dataset[dict[str, Any]])
    assert_type(ad.read_lmdb("a"), Dataset[tuple[bytes, bytes]])
    ad.read_text_lines("a", with_keys=with_keys)


def maps() -> None:
    assert_type(numbers.map(half), Dataset[float])
    assert_type(numbers.map(fetch, 8, retry=ad.Retry(3)), Dataset[bytes])
    assert_type(numbers.map(str), Dataset[str])
    assert_type(numbers.map(lambda number: [number + 1]), Dataset[list[int]])
    assert_type(pairs.map(label), Dataset[str])
    assert_type(pairs.map(send, 4), Dataset[bool])
    assert_type(pairs.map(lambda number, text: (text, number)), Dataset[tuple[str, int]])
    assert_type(pairs.map(lambda pair: pair[1], 4, key=lambda number, text: text), Dataset[str])
    assert_type(numbers.map(predict, 2, setup=load_model), Dataset[str])
    assert_type(numbers.random_map(jitter, seed=0, executor="process"), Dataset[float])
    assert_type(numbers.random_map(lambda number, rng: number > rng.random()), Dataset[bool])
    assert_type(numbers.scan(0, running_sum), Dataset[str])
    assert_type(texts.scan(0, lambda n, text: (n + 1, [text])), Dataset[list[str]])
    lengths = texts.reduce_by_window(
        0, lambda n, text: n + len(text), window=ad.Tumbling(60), time=float, on_late=print
    )
    assert_type(lengths, Dataset[ad.Window[int]])
    numbers.map(lambda number: fetch(number), 4).map(len)


def elements_of_unknown_type() -> None:
    assert_type(unknown.map(label), Dataset[str])
    assert_type(unknown.map(half), Dataset[float])
    unknown.map(send).map(lambda x: x)
    unknown.map(lambda a, b, c: a).filter(lambda a, b: a).flat_map(lambda a, b: [a]).unbatch()
    pairs.batch(2).map(lambda numbers, texts: numbers.sum())


def filters_and_batches(mixed: Dataset[int | str]) -> None:
    assert_type(numbers.filter(lambda number: number > 1).shuffle(4).repeat(), Dataset[int])
    assert_type(pairs.filter(lambda number, text: text), Dataset[tuple[int, str]])
    assert_type(pairs.filter(send).take_while(lambda n, text: n), Dataset[tuple[int, str]])
    assert_type(mixed.filter(is_text), Dataset[str])
    assert_type(pairs.batch(2, collate=list, max_wait=1), Dataset[list[tuple[int, str]]])
    assert_type(texts.batch(2, collate=list).unbatch(), Dataset[str])
    assert_type(texts.batch(2, collate=lambda rows: len(rows)), Dataset[int])
    assert_type(numbers.enumerate().prefetch(), Dataset[tuple[int, int]])


def inner_datasets() -> None:
    assert_type(texts.flat_map(words), Dataset[str])
    assert_type(numbers.flat_map(pages), Dataset[bytes])
    assert_type(numbers.flat_map(listing), Dataset[str])
    assert_type(numbers.flat_map(lambda number: Dataset.range(number)), Dataset[int])
    assert_type(pairs.flat_map(lambda number, text: [text] * number), Dataset[str])
    assert_type(texts.interleave(words, 2), Dataset[str])
    pairs.interleave(lambda number, text: [text])


async def consumers() -> None:
    assert_type(await texts.to_list(), list[str])
    assert_type(next(pairs.open()), tuple[int, str])
    async for text in texts:
        assert_type(text, str)
    await pairs.for_each(send, 4)
    await pairs.open().for_each(lambda number, text: print(text))


async def mistakes() -> None:
    texts.map(half)  # wrong
    texts.map(fetch, 4)  # wrong
    numbers.map(label)  # wrong
    numbers.map(lambda number: number.upper())  # wrong
    Dataset.zip(texts, numbers).map(label)  # wrong
    numbers.map(fetch).map(half)  # wrong
    texts.random_map(jitter)  # wrong
    texts.filter(half)  # wrong
    numbers.flat_map(words)  # wrong
    numbers.flat_map(half)  # wrong
    texts.scan(0, running_sum)  # wrong
    ad.read_tfrecord("a").flat_map(words)  # wrong
    await texts.for_each(fetch)  # wrong
    await texts.open().for_each(fetch)  # wrong
    numbers.map(half, buffer=4)  # wrong
    numbers.map(half, executor="processes")  # wrong
    numbers.random_map(jitter, exector="process")  # wrong
    numbers.map_and_batch(half, 4, timout=1)  # wrong
    numbers.progress(description="epoch")  # wrong
    ad.read_csv("a", delimiter=";")  # wrong
    ad.read_jsonl("a", parallel_reads=2)  # wrong
    recipes.make_csv_dataset("a", 4, skiprows=1)  # wrong
    recipes.make_tf_record_dataset("a", 4, on_corupt="skip")  # wrong
    RayWorkers(num_cpu=1)  # wrong
