"""The position of a plan with `data_parallel`, and one rank's share of a merged one.

It is a list with an entry for each of the rank's partitions: the state of its `input`, how many
elements to `skip` from there, and the `count` that it has given. Each `take` downstream wraps the
list with its own count. The other stages that may be downstream add nothing. If the plan has
changed since, an entry with a `skip` says how it `was`: see `_scale/partitions.py`.

A merged state has the entries of all partitions, and its fingerprint names no rank. Where the
ranks had different counts for a `take`, it has a list of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from aiodata._core.plan.chunk import State, resume_count
from aiodata._core.plan.fingerprint import Entry
from aiodata.errors import StateError

KIND = "data_parallel"
START: State = {"input": None, "skip": 0, "count": 0}


def partitions_of(rank: int, world_size: int, num_partitions: int) -> range:
    """They are consecutive, so the ranks' parts of a round, end to end, are always in one order."""
    each = num_partitions // world_size
    return range(rank * each, (rank + 1) * each)


class Layout(NamedTuple):
    """What a fingerprint says of its `data_parallel`."""

    place: int  # among the entries. All that come later are downstream.
    world_size: int
    rank: int | None  # `None` in a merged state
    num_partitions: int
    takes: int  # how many are downstream

    @classmethod
    def of(cls, plan: Sequence[Entry]) -> Self | None:
        kinds = [entry["stage"] for entry in plan]
        if KIND not in kinds:
            return None
        entry = plan[place := kinds.index(KIND)]
        rank = int(entry["rank"]) if "rank" in entry else None
        takes = kinds[place:].count("take")
        return cls(place, int(entry["world_size"]), rank, int(entry["num_partitions"]), takes)

    def split(self, position: State) -> tuple[list[State], list[Any]]:
        """The entries of the partitions, and the count of each `take`."""
        counts = []
        for _ in range(self.takes):
            position, count = resume_count(position)
            counts.append(count)
        return position or [START] * (self.num_partitions // self.world_size), counts


def joined(partitions: list[State], counts: list[Any]) -> State:
    """The reverse of `Layout.split`."""
    position: State = partitions
    for count in reversed(counts):
        position = {"input": position, "count": count}
    return position


def share(position: State, saved: Layout, now: Layout) -> State:
    """The part of a saved position that a rank goes on from."""
    assert now.rank is not None
    if saved.rank is not None and saved.world_size > 1:
        if (saved.rank, saved.world_size) != (now.rank, now.world_size):
            raise StateError(
                f"the state is that of rank {saved.rank} of {saved.world_size}, and this is rank "
                f"{now.rank} of {now.world_size}: open merge_states of the states of all ranks"
            )
        return position
    partitions, counts = saved.split(position)
    if saved.world_size != now.world_size and any(isinstance(count, list) for count in counts):
        raise StateError(
            f"the ranks had got differently far in a take ({counts}), so the state opens only "
            f"with world_size={saved.world_size}: save all ranks at the same step"
        )
    own = partitions_of(now.rank, now.world_size, now.num_partitions)
    counts = [count[now.rank] if isinstance(count, list) else count for count in counts]
    return joined(partitions[own.start : own.stop], counts)
