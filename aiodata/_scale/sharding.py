"""Cutting a plan into one for each worker."""

from dataclasses import replace

from aiodata._checks import require
from aiodata._core.plan.node import Node, Partition, Stage, per_shard_advice
from aiodata._operators.stages.repeat import Repeat
from aiodata._operators.stages.sharding import auto_shard
from aiodata._scale.mailbox import Claims


def static_shard(plan: Node, count: int, index: int) -> Node:
    return auto_shard(plan, count, index, seeds_shared=True)


def dealt_files(plan: Node) -> Node:
    """The part of a plan that the parent runs. It also takes over the repeats downstream."""
    stages = _from_first_reader(plan)
    files = stages[0].input
    for stage in stages:
        if isinstance(stage, Repeat):
            files = stage.of(files)
    return files


def dynamic_shard(plan: Node, count: int, index: int) -> Node:
    """The rest of the plan, which reads the files that it is dealt."""
    reader, *stages = _from_first_reader(plan)
    shard: Node = replace(reader, input=Claims(count, index))

    def upstream(*_: object) -> Node:
        return shard

    for stage in stages:
        if not stage.traits.repeats_input:
            shard = stage.partitioned(Partition(count, index, upstream, upstream))
    return shard


def _from_first_reader(plan: Node) -> list[Stage]:
    stages: list[Stage] = []
    while isinstance(plan, Stage):
        stages.insert(0, plan)
        plan = plan.input
    while stages and not stages[0].traits.opens_datasets:
        del stages[0]
    require(
        stages,
        "sharding='dynamic' deals out the input of a reader, flat_map or interleave, so it needs "
        "one upstream, with no zip, concatenate or other join in between",
    )
    for stage in stages:
        require(
            stage.traits.shardable and not stage.traits.stores_pass and stage.kind != "distribute",
            f"with sharding='dynamic', {stage.label()} would see only the files of one worker: "
            f"put it after distribute{per_shard_advice(stage)}",
        )
    return stages
