"""Cutting a plan into one for each worker."""

from dataclasses import replace

from aiodata._checks import require
from aiodata._distribute.mailbox import Claims
from aiodata._plan.node import Node, Stage
from aiodata._rewrites import BARRIERS, auto_shard
from aiodata._stages.cache import Cache
from aiodata._stages.interleave import Interleave
from aiodata._stages.random_map import Seeded
from aiodata._stages.repeat import Repeat


def static_shard(plan: Node, count: int, index: int) -> Node:
    return auto_shard(plan, count, index, seeds_shared=True)


def unsteady_stage(plan: Node, count: int) -> Node | None:
    """A stage that each worker would run whole, and then pick from in an order of its own."""
    shards = [node for node in static_shard(plan, count, 0).walk() if node.name == "auto_shard"]
    return next((above for shard in shards for above in shard.walk() if not above.repeatable), None)


def dealt_files(plan: Node) -> Node:
    """The part of a plan that the parent runs. It also takes over the repeats from below."""
    stages = _from_first_reader(plan)
    files = stages[0].input
    for stage in stages:
        if isinstance(stage, Repeat):
            files = replace(stage, input=files)
    return files


def dynamic_shard(plan: Node, count: int, index: int) -> Node:
    """The rest of the plan, which reads the files that it is dealt."""
    shard: Node = Claims()
    for stage in _from_first_reader(plan):
        if isinstance(stage, Seeded):
            shard = replace(stage, input=shard, shard=stage.shard * count + index)
        elif not isinstance(stage, Repeat):
            shard = replace(stage, input=shard)
    return shard


def _from_first_reader(plan: Node) -> list[Stage]:
    stages: list[Stage] = []
    while isinstance(plan, Stage):
        stages.insert(0, plan)
        plan = plan.input
    while stages and not isinstance(stages[0], Interleave):
        del stages[0]
    require(
        stages,
        "sharding='dynamic' deals out the input of a reader, flat_map or interleave, so it needs "
        "one above it, with no zip, concatenate or other join in between",
    )
    for stage in stages:
        require(
            not isinstance(stage, (*BARRIERS, Cache)) and stage.kind != "distribute",
            f"with sharding='dynamic', {stage.label()} would see only the files of one worker: "
            "put it after distribute",
        )
    return stages
