"""Choosing the nodes for an operator whose arguments leave a choice."""

import itertools
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple

from aiodata._checks import AUTOTUNE, check_integer, check_tunable, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.concurrency.machine import usable_cpus
from aiodata._core.plan.node import Node, Shards, frozen
from aiodata._core.plan.seeds import Seed
from aiodata._elements.collate import collate
from aiodata._elements.columns import read_only
from aiodata._elements.tables import Table, as_indexable
from aiodata._operators.parallel.tuner import MOST_TASKS
from aiodata._operators.sources.iterables import FromIterable
from aiodata._operators.sources.memory import Elements, TableRows
from aiodata._operators.sources.numbers import Random
from aiodata._operators.stages.batch import Batch, ListBatch
from aiodata._operators.stages.grouped import FlexibleBatch
from aiodata._operators.stages.map import Map
from aiodata._operators.stages.mixing import (
    Sample,
    WeightedChoices,
    checked_weights,
    choose_by_weight,
)
from aiodata._operators.stages.named_mix import NamedChoices, NamedSample
from aiodata._operators.stages.unbatch import Unbatch
from aiodata._operators.stages.zip import Zip

_THREADS_PER_CPU = 8


class BatchLimits(NamedTuple):
    max_wait: float | None
    weight: Callable[..., Any] | None
    max_weight: float | None
    key: Callable[..., Any] | None


def optional_function(fn: Callable[..., Any] | None, argument: str) -> UserFunction | None:
    return None if fn is None else UserFunction(fn, argument)


def stream_seed(seed: int | None, each_epoch: bool | None) -> Seed:
    """As in tf.data, a seeded stream of draws is the same in every epoch unless asked."""
    return Seed(seed, seed is None if each_epoch is None else each_epoch)


def from_iterable(iterable: Any, name: str | None = None) -> Node:
    if type(iterable) in (list, tuple, range):
        return Elements(iterable, name=name)
    if isinstance(table := as_indexable(iterable), Table):
        return TableRows(table, name=name)
    return FromIterable.of(read_only(iterable), name)


def from_result(result: Any) -> Node:
    """The inner dataset for what a function returned."""
    if isinstance(table := as_indexable(result), Table):
        return TableRows(table)
    if not isinstance(result, Iterable | AsyncIterable) or isinstance(
        result, str | bytes | Mapping
    ):
        require(
            False, f"the function must return a Dataset, a list or an iterator, not {result!r:.80}"
        )
    return from_iterable(list(result) if hasattr(result, "__array__") else result)


def batch(
    node: Node,
    size: int,
    drop_remainder: bool,
    as_list: bool,
    limits: BatchLimits,
    name: str | None,
) -> Node:
    if all(limit is None for limit in limits):
        return (ListBatch if as_list else Batch)(node, size, drop_remainder, name=name)
    return FlexibleBatch(
        node,
        size,
        as_list,
        key=optional_function(limits.key, "key"),
        drop_remainder=drop_remainder,
        weight=optional_function(limits.weight, "weight"),
        max_weight=limits.max_weight,
        max_wait=limits.max_wait,
        name=name or "batch",
    )


def rebatch(rows: Node, sizes: list[int], drop_remainder: bool, name: str | None) -> Node:
    rounds = ListBatch(rows, sum(sizes), False)
    cut = UserFunction(partial(_cut_rows, sizes, drop_remainder), "collate")
    batches = _CutRows(rounds, cut, sizes=sizes, drop_remainder=drop_remainder, name="collate")
    return Unbatch(batches, name=name)


@frozen
class _CutRows(Map):
    sizes: list[int] = field(kw_only=True)
    drop_remainder: bool = field(kw_only=True)


def _cut_rows(sizes: list[int], drop_remainder: bool, rows: list[Any]) -> list[Any]:
    """Batches of these sizes in turn, as far as the rows go."""
    remaining = iter(rows)
    parts = [(size, list(itertools.islice(remaining, size))) for size in sizes]
    return [collate(part) for size, part in parts if len(part) >= (size if drop_remainder else 1)]


def calls_for(
    fn: Any, batch_size: int, batches: int | None, calls: int | None, options: Mapping[str, Any]
) -> int:
    """The parallelism of `map_and_batch`."""
    check_integer("batch_size", batch_size, 1)
    check_tunable("num_parallel_batches", batches)
    if batches is None:
        return AUTOTUNE if calls is None else calls
    require(calls is None, "give num_parallel_calls or num_parallel_batches, not both")
    if UserFunction(fn, "map_func").is_async:
        means = MOST_TASKS
    else:
        means = usable_cpus() * (1 if options.get("executor") == "process" else _THREADS_PER_CPU)
    return AUTOTUNE if batches == AUTOTUNE else min(batches * batch_size, means)


def sample(
    branches: tuple[Node, ...],
    weights: Any,
    seed: Seed,
    stop_on_empty: bool,
    name: str | None,
    names: tuple[str, ...] = (),
) -> Node:
    count = len(branches)
    require(count, "sample_from_datasets needs at least one dataset")
    for key in names:
        is_name = isinstance(key, str) and key and "/" not in key
        require(is_name, f"the name of a dataset must be text with no slash, not {key!r:.80}")

    def choose(row: Any, bits: int) -> Any:
        return choose_by_weight(checked_weights(row, count, names), bits / 2**32)

    chooser: Node
    shards: Shards = frozenset().union(*(branch.shards for branch in branches))
    if isinstance(weights, Node):
        chooser = Map(
            Zip((weights, Random(seed, for_shards=shards)), (0, 1)), UserFunction(choose, "weights")
        )
    else:
        chances = checked_weights([1] * count if weights is None else weights, count, names)
        choices = partial(NamedChoices, names=names) if names else WeightedChoices
        chooser = choices(seed, chances, for_shards=shards)
    if names:
        return NamedSample((*branches, chooser), stop_on_empty, names=names, name=name)
    return Sample((*branches, chooser), stop_on_empty, name=name)
