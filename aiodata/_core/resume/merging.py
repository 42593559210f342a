"""`merge_states`: one state from those of all ranks."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from aiodata._core.plan.fingerprint import Entry
from aiodata._core.resume import ranks
from aiodata._core.resume.changes import check_same
from aiodata._core.resume.stored import checked, sealed
from aiodata.errors import StateError


def merge_states(states: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """One state of a `data_parallel` plan, which opens on any rank of any `world_size`.

    It loses and repeats nothing, even if the ranks stopped in mid-round or at different steps.

    Args:
        states: What `stream.state()` gave on each rank, in any order.

    Raises:
        StateError: If a rank is missing or is there twice, if the epochs or the plans differ, or
            if the plan has no `data_parallel`.

    Examples:
        >>> rows = Dataset.range(4)
        >>> ranks = [rows.data_parallel(2, r, num_partitions=2).open(epoch=0) for r in (0, 1)]
        >>> [next(stream) for stream in ranks]
        [0, 1]
        >>> state = ad.merge_states([stream.state() for stream in ranks])
        >>> list(rows.data_parallel(1, 0, num_partitions=2).open(state=state))
        [2, 3]
    """
    if isinstance(states, Mapping) or not (states := list(map(checked, states))):
        raise StateError("merge_states needs a list, with the state of each rank")
    layouts = list(map(_layout, states))
    first, layout = states[0], layouts[0]
    plan = _without_rank(first["plan"], layout)
    for state, other in zip(states, layouts, strict=True):
        check_same(_without_rank(state["plan"], other), plan)
        if state["epoch"] != first["epoch"]:
            raise StateError(
                f"rank {layout.rank} is in epoch {first['epoch']} and rank {other.rank} in epoch "
                f"{state['epoch']}: pass the same epoch= to open on every rank"
            )
        if state.get("excluded") != first.get("excluded"):
            raise StateError(
                f"ranks {layout.rank} and {other.rank} exclude different records: gather those of "
                "all ranks, and pass them to open on every rank"
            )
    _check_each_once([layout.rank for layout in layouts], layout.world_size)
    positions = {other.rank: s["position"] for s, other in zip(states, layouts, strict=True)}
    parts, takes = zip(*(layout.split(positions[rank]) for rank in range(len(states))), strict=True)
    counts = [each[0] if len(set(each)) == 1 else list(each) for each in zip(*takes, strict=True)]
    position = ranks.joined([entry for part in parts for entry in part], counts)
    exact = all(state["exact"] for state in states)
    # No seed that a rank drew reaches a partition, so those of any rank will do.
    seeds = next(s["seeds"] for s, other in zip(states, layouts, strict=True) if other.rank == 0)
    common = {"format": first["format"], "epoch": first["epoch"], "seeds": seeds}
    common |= {key: first[key] for key in ("began_in_format", "excluded") if key in first}
    return sealed({**common, "plan": plan, "exact": exact, "position": position})


def _layout(state: dict[str, Any]) -> ranks.Layout:
    layout = None if state["format"] == 1 else ranks.Layout.of(state["plan"])
    if layout is None:
        raise StateError(
            "only the states of a plan with data_parallel can be merged: that of a shard or an "
            "auto_shard opens on the same shard alone"
        )
    if layout.rank is None:
        raise StateError("this state has been merged already: open it as it is")
    return layout


def _without_rank(plan: list[Entry], layout: ranks.Layout) -> list[Entry]:
    entry = {name: text for name, text in plan[layout.place].items() if name != "rank"}
    return [*plan[: layout.place], entry, *plan[layout.place + 1 :]]


def _check_each_once(found: list[int | None], world_size: int) -> None:
    times = Counter(found)
    for rank in range(world_size):
        if times[rank] != 1:
            problem = f"is there {times[rank]} times" if times[rank] else "is missing"
            raise StateError(f"the state of rank {rank} of {world_size} {problem}")
