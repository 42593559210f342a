"""Nodes: the frozen parts of a plan."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.seeds import Seed
from aiodata._core.plan.traits import Traits

INFINITE = -1
UNKNOWN = -2

_PACKAGE = str(Path(__file__).parents[2]) + os.sep
_FRAMES_PER_STAGE = 3  # of Python's stack, while a stage waits for its input
_SPARE_FRAMES = 100

T = TypeVar("T")
Shards = frozenset[tuple[int, int]]  # each as (count, index)
Places = Callable[[NDArray[np.int64]], NDArray[np.int64]]


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """The decorator of every node class. Nodes compare by identity.

    A numpy integer in a field for an `int` becomes one, since states are JSON.
    """
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    counts = [field.name for field in fields(made) if field.type in (int, int | None)]
    initialise = made.__init__

    def __init__(self: T, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        for name in counts:
            if isinstance(value := getattr(self, name), np.integer):
                object.__setattr__(self, name, int(value))

    if counts:
        made.__init__ = __init__
    return cls


def _calling_line() -> tuple[str, int]:
    frame = sys._getframe(2)  # the caller of the `__init__` that dataclasses generate
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class Partition(NamedTuple):
    """Part `number` of `total`. Its functions make the plan for a part of another plan."""

    total: int
    number: int
    of_number: Callable[[Node, int], Node]  # for any part, cut as near to the sources as it can be
    of_output: Callable[[Node], Node]  # runs the whole plan, and keeps every `total`-th element
    seeds_shared: bool = False  # all parts run with the same drawn seeds
    # For `data_parallel`: parts may move between machines, and none may do another's work.
    elastic: bool = False

    def of(self, plan: Node) -> Node:
        return self.of_number(plan, self.number)


@frozen
class Node:
    """One operator with its arguments. `run` is its only code that runs with the data."""

    kind: ClassVar[str]  # stored in states, as are the names and defaults of fields
    traits: ClassVar[Traits] = Traits()
    free: ClassVar[tuple[str, ...]] = ()  # the fields that may change before a restore
    optional: ClassVar[bool] = False  # the whole node may be added or removed before a restore

    name: str | None = field(default=None, kw_only=True)
    built_at: tuple[str, int] = field(default_factory=_calling_line, kw_only=True)

    def run(self, ctx: Any, state: State) -> Chunks:
        """Give the output from `state` on. `ctx` is a `Context` of the layer that runs plans."""
        raise NotImplementedError

    def abandon(self) -> None:
        """For an acknowledged source: a run has ended without reading it."""

    def cardinality(self) -> int:
        return UNKNOWN

    def spec(self) -> Any:
        return None

    def settings(self) -> dict[str, Any]:
        """What the fingerprint records besides the fields, or in place of one."""
        return {}

    def amend_traits(self, **traits: bool) -> None:
        """For `__post_init__`, to declare the traits that depend on an argument."""
        object.__setattr__(self, "traits", self.traits._replace(**traits))

    # Rewrites. The defaults go by the traits.

    def simplified(self) -> Node:
        """This node merged with its input, where the two do better as one."""
        return self

    def partitioned(self, part: Partition) -> Node:
        """The plan for one part of the output."""
        return part.of_output(self)

    def has_fewer_than(self, count: int) -> bool:
        """Whether some of `count` partitions would get no element from the sources."""
        if self.inputs:
            return all(node.has_fewer_than(count) for node in self.inputs)
        return 0 <= self.cardinality() < count

    def picked(self, places: Places, count: int) -> Node | None:
        """A plan that makes only the elements at `places(arange(count))`, if there is one."""
        return None

    def one_record(self, shelf: Any, place: int) -> Node | None:
        """With `has_records`: a plan that reads just this one, unless it is surely not there."""
        return None

    @property
    def file_names(self) -> Collection[str]:
        """For a reader: its files as records name them, if that shows without running it."""
        return ()

    def check_upstream(self, node: Node) -> None:
        """Refuse a node upstream. Those of inner datasets come here when they are opened."""

    # What is upstream

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def steering(self) -> tuple[Node, ...]:
        """The inputs whose values may decide which element has which place in the output."""
        traits = self.traits
        is_blind = traits.keeps_places or traits.permutes or traits.seeks or traits.stateless
        return () if is_blind and not traits.filters else self.inputs

    @property
    def one_part(self) -> Node | None:
        """For a stage that cuts its input into parts when it runs: the plan of one of them."""
        return None

    @property
    def own_seed(self) -> Seed | None:
        return getattr(self, "seed", None)

    @property
    def own_shards(self) -> Shards:
        """The shards that this node takes."""
        return frozenset()

    @property
    def consumes(self) -> object:
        """The iterator or the queue that reading this source uses up."""
        return None

    @cached_property
    def shards(self) -> Shards:
        """The shards taken here and upstream. Each has random draws of its own."""
        return frozenset().union(*(node.own_shards for node in self.walk()))

    @cached_property
    def has_ranks(self) -> bool:
        """Whether this node is a `data_parallel`, or is downstream of one."""
        return any(node.has_ranks for node in self.inputs)

    @cached_property
    def has_messages(self) -> bool:
        """Whether this node is an acknowledged source, or is downstream of one."""
        return self.traits.acknowledged or any(node.has_messages for node in self.inputs)

    def check_barriers(self) -> None:
        for node in self.walk(stop=lambda node: not node.has_messages):
            require(
                node.traits.passes_barriers or not node.inputs,
                f"{node.kind} cannot follow an acknowledged source: it would hold commits back "
                "without bound",
            )

    @cached_property
    def depth(self) -> int:
        return 1 + max((node.depth for node in self.inputs), default=0)

    def check_depth(self) -> None:
        most = (sys.getrecursionlimit() - _SPARE_FRAMES) // _FRAMES_PER_STAGE
        require(
            self.depth <= most,
            f"a chain of over {most} stages would overflow Python's stack: join functions into "
            "fewer stages, or raise sys.setrecursionlimit",
        )

    def walk(self, stop: Callable[[Node], bool] | None = None) -> Iterator[Node]:
        """This node and all upstream of it, sources first. It leaves out what `stop` is true of."""
        nodes, pending = [], [self]
        while pending:
            node = pending.pop()
            if not (stop and stop(node)):
                nodes.append(node)
                pending += node.inputs
        return reversed(nodes)

    def walk_each_pass(self) -> Iterator[Node]:
        """The nodes that every pass runs, which are not those whose output is cached."""
        return self.walk(stop=lambda node: node.traits.stores_pass)

    def label(self) -> str:
        return f"stage {self.name or self.kind!r} (built at {self.built_at[0]}:{self.built_at[1]})"

    def warn(self, message: str) -> None:
        """Warn at the line that built this node."""
        warnings.warn_explicit(
            f"{self.name or self.kind}: {message}", RuntimeWarning, *self.built_at
        )


@frozen
class Stage(Node):
    """A node with one input."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def cardinality(self) -> int:
        return self.input.cardinality() if self.traits.keeps_places else UNKNOWN

    def cardinality_through(self, change: Callable[[int], int]) -> int:
        """The input's cardinality, changed if it is a count."""
        count = self.input.cardinality()
        return count if count < 0 else change(count)

    def spec(self) -> Any:
        return self.input.spec() if self.traits.keeps_elements else None

    def partitioned(self, part: Partition) -> Node:
        if self.traits.shardable:
            return replace(self, input=part.of(self.input))
        return part.of_output(self)

    def picked(self, places: Places, count: int) -> Node | None:
        picked = self.input.picked(places, count) if self.traits.skippable else None
        return picked and replace(self, input=picked)

    def refuse_acknowledged(self, reason: str) -> None:
        require(
            not self.has_messages, f"{self.kind} cannot follow an acknowledged source: {reason}"
        )

    def refuse_awaited(self) -> None:
        """For a stage that keeps elements until more of them come."""
        require(
            not any(node.traits.awaited for node in self.walk()),
            f"{self.kind} would wait for more elements of an Inbox, whose senders wait for it: "
            "use batch(n, max_wait=...)",
        )


@frozen
class Accumulating(Stage):
    """A stage whose results depend on earlier elements, so that they change if it is sharded."""

    per_shard: bool = field(default=False, kw_only=True)  # the user wants that; it must be `free`

    def __post_init__(self) -> None:
        self.amend_traits(shardable=self.per_shard)


def per_shard_advice(node: Node) -> str:
    advice = "; or pass it per_shard=True, to have a copy for each part of the data"
    return advice if isinstance(node, Accumulating) else ""


@frozen
class Junction(Node):
    """A node with several inputs."""

    shares_queues: ClassVar[bool] = True  # its inputs may compete for the elements of one queue

    branches: tuple[Node, ...]

    def __post_init__(self) -> None:
        require(self.branches, f"{self.kind} needs at least one dataset")
        used: set[int] = set()
        for branch in self.branches:
            sources = {
                id(node.consumes): node
                for node in branch.walk_each_pass()
                if is_one_pass(node) and node.consumes is not None
                if not (node.traits.shared and self.shares_queues)
            }
            for key in used & sources.keys():
                require(
                    False,
                    f"{sources[key].label()} can be read only once, so two inputs of {self.kind} "
                    "would each get some of its elements: make both parts in one map, or use "
                    "from_generator with a function that makes the iterator",
                )
            used |= sources.keys()

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.branches

    @property
    def input_names(self) -> tuple[str, ...]:
        """Those of the first branches, whose elements come out. Any others only steer."""
        return tuple(map(str, range(len(self.branches))))

    def settings(self) -> dict[str, Any]:
        return {"inputs": len(self.branches)}

    def partitioned(self, part: Partition) -> Node:
        if self.traits.shardable:
            return replace(self, branches=tuple(map(part.of, self.branches)))
        return part.of_output(self)


@frozen
class Outline(Node):
    """What the checks on a plan need to know of a node, without the data that it may hold."""

    kind = "outline"

    seed: Seed | None

    @classmethod
    def of(cls, node: Node) -> Outline:
        outline = cls(node.own_seed, name=node.name or node.kind, built_at=node.built_at)
        outline.amend_traits(**node.traits._asdict() | {"rereadable": not is_one_pass(node)})
        return outline


def is_one_pass(node: Node) -> bool:
    return not node.inputs and not node.traits.rereadable


def is_indexed(plan: Node) -> bool:
    """Whether it can make any of its elements without making the others."""
    size = plan.cardinality()
    return size >= 0 and plan.picked(lambda places: places, size) is not None


def is_rereadable(nodes: Iterable[Node]) -> bool:
    return not any(map(is_one_pass, nodes))


def is_repeatable(nodes: Iterable[Node]) -> bool:
    return all(node.traits.repeatable for node in nodes)


def is_acknowledged(nodes: Iterable[Node]) -> bool:
    return any(node.traits.acknowledged for node in nodes)


def numbers_messages(plan: Node) -> bool:
    """Whether its elements have origins, for a source that hears which are finished."""
    return any(node.traits.acknowledged or node.traits.shared for node in plan.walk())


def is_live(nodes: Iterable[Node]) -> bool:
    """Whether they take in messages, which a drain must see through to the consumer."""
    return any(node.traits.acknowledged or is_one_pass(node) for node in nodes)


def seeds_to_draw(plan: Node) -> list[Seed]:
    """The seeds of a plan that the user left open, in a fixed order."""
    seeds = (node.own_seed for node in plan.walk())
    return [seed for seed in seeds if seed is not None and seed.given is None]
