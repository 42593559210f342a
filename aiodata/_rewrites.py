"""Functions from plan to plan: fusion and sharding."""

from dataclasses import replace
from functools import partial

from aiodata._checks import require
from aiodata._plan.node import INFINITE, Node, OneToOne, Stage
from aiodata._sources.memory import Constant
from aiodata._sources.numbers import Indices
from aiodata._stages.batch import Batch, EvenShard
from aiodata._stages.cache import Cache
from aiodata._stages.filter import TakeWhile, Unique
from aiodata._stages.interleave import Interleave
from aiodata._stages.map import Map
from aiodata._stages.mixing import Merge, Sample, WeightedChoices
from aiodata._stages.random_map import Seeded
from aiodata._stages.repeat import Concatenate, Repeat
from aiodata._stages.shuffle import Shuffle
from aiodata._stages.slicing import Enumerate, Shard, Skip, Take
from aiodata._stages.window import Windows
from aiodata._stages.zip import Zip

# What these give depends on all of their input, so a shard cannot be taken above them.
BARRIERS = (Enumerate, EvenShard, Shard, Skip, Take, TakeWhile, Unique, Windows)
# How many elements these give depends only on how many they get, or on the files.
_REGULAR = (Batch, Concatenate, Interleave, Map, OneToOne, Repeat, Zip)


def fuse(node: Node) -> Node:
    """Merge a new node with its input, where the two do better as one."""
    match node:
        case Repeat(input=Constant(count=1) as above):
            return replace(above, count=node.count, name=node.name or above.name)
        case Concatenate(branches=(Concatenate(name=None) as above, last)):
            return replace(node, branches=(*above.branches, last))
    return node


def auto_shard(
    node: Node, count: int, index: int, name: str | None = None, seeds_shared: bool = False
) -> Node:
    """The plan for one of `count` shards, which is cut as near to the sources as it can be.

    `seeds_shared` says that all shards run with the same drawn seeds.
    """
    shard = partial(auto_shard, count=count, index=index, name=name, seeds_shared=seeds_shared)
    match node:
        case _ if count == 1:
            return node
        case Indices():
            return replace(node, numbers=node.numbers[index::count])
        case Interleave() if _too_few(node.input, count):
            return replace(node, as_node=lambda result: shard(node.as_node(result)))
        case Take() if node.count >= 0 and node.input.cardinality() == INFINITE:
            share = len(range(index, node.count, count))
            return replace(node, input=shard(node.input), count=share)
        case Cache() if node.path:
            path = f"{node.path}-{index:05d}-of-{count:05d}"
            return replace(node, input=shard(node.input), path=path)
        case Seeded():
            return replace(node, input=shard(node.input), shard=node.shard * count + index)
        case Stage() if not isinstance(node, BARRIERS) and not _too_few_laps(node, count):
            return replace(node, input=shard(node.input))
        case Sample(branches=(*branches, WeightedChoices() as chooser)):
            return replace(node, branches=(*map(shard, branches), chooser))
        case Concatenate() | Merge():
            return replace(node, branches=tuple(map(shard, node.branches)))
        case Zip() if _in_step(node):
            return replace(node, branches=tuple(map(shard, node.branches)))
    cut = Shard(node, count, index, name=name or "auto_shard")
    return cut if seeds_shared else checked_shard(cut)


def checked_shard(node: Stage) -> Node:
    """Warn of a shard that would overlap with those of other processes."""
    require(
        not any(above.acknowledged for above in node.walk()),
        "a shard of an acknowledged source would commit the other shards' messages",
    )
    for above in node.input.walk():
        seed = above.own_seed()
        if isinstance(above, Shuffle | Indices | WeightedChoices) and seed and seed.given is None:
            node.warn(
                f"{above.label()} has no seed, so each process draws its own order and their "
                "shards overlap: give it a seed, or shard before it"
            )
            break
    return node


def _too_few(plan: Node, count: int) -> bool:
    """Whether some shard would get none of the elements of this plan's sources."""
    if isinstance(plan, Interleave):
        return False
    if isinstance(plan, Take) and 0 <= plan.count < count:
        return True
    if plan.inputs:
        return all(_too_few(above, count) for above in plan.inputs)
    return 0 <= plan.cardinality() < count


def _too_few_laps(node: Stage, count: int) -> bool:
    return isinstance(node, Repeat) and node.count == INFINITE and _too_few(node.input, count)


def _in_step(node: Zip) -> bool:
    """Whether the branches keep their pairs when each is sharded by itself."""

    def shape(branch: Node) -> list[object]:
        return [
            (
                above.describe() if isinstance(above, Batch | Shuffle) else above.kind,
                above.cardinality(),
            )
            if above.inputs
            else above.cardinality()
            for above in branch.walk()
            if above.fingerprint() and not isinstance(above, Map | Cache | Seeded)
        ]

    regular = all(isinstance(above, _REGULAR) or not above.inputs for above in node.walk())
    steady = all(above.repeatable for above in node.walk())
    shapes = list(map(shape, node.branches))
    return regular and steady and shapes.count(shapes[0]) == len(shapes)
