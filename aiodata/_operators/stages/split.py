"""`split`: disjoint parts of a dataset, by each element's key or by its index."""

import bisect
import hashlib
import math
from collections.abc import Iterable
from dataclasses import field, replace
from functools import cached_property
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._core.calls.function import UserFunction, then
from aiodata._core.plan.chunk import Chunks, State, resume_count
from aiodata._core.plan.node import (
    UNKNOWN,
    Node,
    Partition,
    Places,
    Stage,
    frozen,
    is_indexed,
    is_one_pass,
)
from aiodata._core.plan.shares import SMALLEST_FRACTION, Integers, Share
from aiodata._core.plan.traits import SELECTS
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.columns import Items
from aiodata._operators.sources.numbers import Indices
from aiodata._operators.stages.sharding import Shard
from aiodata._operators.stages.slicing import Selection, keep_places
from aiodata.errors import InvalidArgumentError

_ADVICE = "split before it, or pass key="


def split(
    plan: Node,
    fractions: Iterable[float],
    key: UserFunction | None,
    seed: int,
    level: int | None,
    name: str | None,
) -> list[Node]:
    check_integer("seed", seed)
    for node in plan.walk():
        require(
            not node.traits.acknowledged,
            "one part of an acknowledged source would commit the other parts' messages",
        )
        require(
            not is_one_pass(node),
            f"each part of a split reads all of the input, but {node.label()} can be read only "
            "once: use from_generator with a function that makes the iterator",
        )
    checked = _checked_fractions(fractions)
    shares = [Share(checked, number, int(seed)) for number in range(len(checked))]
    if key is not None:
        level = _level_after(plan) if level is None else level
        check_integer("level", level, 0)
        return [KeyedPart(plan, share, key, level, name=name) for share in shares]
    require(level is None, "level is for a split by key")
    return [_of_shuffled_indices(plan, share) or Part.of(plan, share, name) for share in shares]


@frozen
class KeyedPart(Stage):
    """The elements whose key hashes into one part. The hash is a stored format."""

    kind = "split"
    traits = SELECTS._replace(shardable=True, filters=True, stateless=True)
    free = ("level",)

    share: Share
    key: UserFunction
    level: int  # with the same hash, a second split would find all of its input at one end

    def settings(self) -> dict[str, Any]:
        return {"by": "key", "level": None if self.level == _count(self.input) else self.level}

    def check_upstream(self, node: Node) -> None:
        require(
            not isinstance(node, KeyedPart)
            or (node.share.seed, node.level) != (self.share.seed, self.level),
            f"{self.label()} hashes keys as {node.label()} does in an inner dataset, so it could "
            "find them all in one part: pass it level=1, or another seed",
        )

    async def run(self, ctx: Context, state: State) -> Chunks:
        salt = f"{self.share.seed} {self.level} ".encode()
        borders = list(accumulate(self.share.fractions[:-1]))

        def is_ours(key: object) -> bool:
            bits = hashlib.blake2b(salt + _as_bytes(key), digest_size=8).digest()
            return bisect.bisect(borders, int.from_bytes(bits) / 2**64) == self.share.number

        test = UserFunction(lambda element: then(self.key(element), is_ours), "key", spread=False)
        async for chunk, verdicts in calls(ctx, ctx.open(self.input, state), test):
            yield chunk.select([index for index, keep in enumerate(verdicts) if keep])


def _count(plan: Node) -> int:
    return sum(isinstance(node, KeyedPart) for node in plan.walk())


def _level_after(plan: Node) -> int:
    """The number of splits by key that every element has been through."""
    for node in plan.walk():
        require(
            len(node.inputs) < 2 or not _count(node),
            f"{node.label()} joins parts of an earlier split by key, so one more input would move "
            "keys between the parts of this one: pass level= to fix them. This plan has had "
            f"level={_count(plan)}",
        )
    return _count(plan)


@frozen
class Part(Selection):
    """The elements whose index is in one part. That of element n is `first + n * step`."""

    kind = "split"

    share: Share
    first: int = 0
    step: int = 1

    @classmethod
    def of(cls, plan: Node, share: Share, name: str | None) -> "Part":
        order, first, step = plan, 0, 1
        while isinstance(order, Stage):  # find the stage that decides the order
            if isinstance(order, Shard) and order.remainder != "pad":
                first, step = order.index + first * order.num_shards, step * order.num_shards
            elif not order.traits.keeps_places:
                break
            order = order.input
        part = cls(plan, share, first, step, name=name)
        for node in order.walk():
            _check_order(node)
            require(
                not (node.own_shards or node.has_ranks),
                f"{node.label()} hides the index that an element had before sharding: {_ADVICE}",
            )
        return part

    def check_upstream(self, node: Node) -> None:
        if not node.traits.keeps_places:
            _check_order(node)

    def input_places(self, places: Integers) -> Integers:
        return self.share.indices(places)

    def picked(self, places: Places, count: int) -> Node | None:
        return super().picked(places, count) if self.step == 1 else None

    def partitioned(self, part: Partition) -> Node:
        require(
            not part.elastic or is_indexed(self),
            "to split by index, each partition of data_parallel would have to read all of the "
            "input: pass key=, or split straight after from_indexable",
        )
        return super().partitioned(part)

    async def select(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        ahead = np.empty(0, bool)  # for each of the next elements, whether it is ours
        async for chunk in ctx.open(self.input, position):
            if len(ahead) < chunk.places:
                places = np.arange(seen, seen + max(chunk.places, CHUNK_ELEMENTS // 4))
                ahead = self.share.contains(self.first + places * self.step)
            ours, ahead = np.flatnonzero(ahead[: chunk.places]).tolist(), ahead[chunk.places :]
            yield keep_places(chunk, seen, ours)
            seen += chunk.places

    def cardinality(self) -> int:
        return self._size

    @cached_property
    def _size(self) -> int:
        return self.cardinality_through(self.share.size) if self.step == 1 else UNKNOWN


@frozen
class _PartIndices(Indices):
    """Shuffled indices of one part. `numbers` are places in the part, which `shares` lead to."""

    shares: tuple[Share, ...] = field(kw_only=True)

    def items_at(self, ctx: Context, indices: Integers) -> Items:
        places = np.asarray(super().items_at(ctx, indices), np.int64)
        for share in reversed(self.shares):
            places = share.indices(places)
        return places.tolist()  # type: ignore[no-any-return]


def _of_shuffled_indices(plan: Node, share: Share) -> Node | None:
    """A shuffled `from_indexable` is split before it is shuffled, so its order does not matter."""
    if isinstance(plan, Stage) and plan.traits.skippable:
        part = _of_shuffled_indices(plan.input, share)
        return part and replace(plan, input=part)
    if not isinstance(plan, Indices) or plan.seed is None or plan.own_shards:
        return None
    shares = (*plan.shares, share) if isinstance(plan, _PartIndices) else (share,)
    numbers = range(share.size(len(plan.numbers)))
    return _PartIndices(numbers, plan.seed, shares=shares, built_at=plan.built_at)


def _check_order(node: Node) -> None:
    # The seed of a stage that opens datasets is for them, and they are checked as they open.
    seed = None if node.traits.opens_datasets else node.own_seed
    drawn_anew = (seed.given is None or seed.each_epoch) if seed else node.traits.permutes
    if drawn_anew or not node.traits.repeatable:
        advice = _ADVICE
        if isinstance(node, Indices):
            advice = "split straight after the shuffled from_indexable, or pass key="
        raise InvalidArgumentError(
            f"{node.label()} may give other elements or another order in each pass, so the parts "
            f"of a split by index would overlap: {advice}"
        )
    require(
        not node.traits.repeats_input,
        f"{node.label()} would put copies of an element in several parts of a split: {_ADVICE}",
    )


def _checked_fractions(fractions: Any) -> tuple[float, ...]:
    values = list(fractions) if isinstance(fractions, Iterable) else []
    require(
        all(isinstance(value, Real) and float(value) >= SMALLEST_FRACTION for value in values)
        and math.isclose(sum(values), 1, abs_tol=1e-6),
        f"fractions must be numbers above zero that add up to 1, as [0.9, 0.1], not {fractions!r}",
    )
    return tuple(map(float, values))


def _as_bytes(key: object) -> bytes:
    """7, "7" and b"7" are one key, so that a part does not depend on the format of a file."""
    if isinstance(key, bytes):
        return key
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    if isinstance(key, int | np.integer):
        return b"%d" % int(key)
    raise InvalidArgumentError(f"split's key must be text, bytes or an integer, not {key!r:.80}")
