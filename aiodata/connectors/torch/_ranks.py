"""What a loader's ranks tell each other. Without `torch.distributed`, there is one rank."""

import json
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from aiodata import StateError, merge_states
from aiodata.connectors.torch._tensors import import_torch

T = TypeVar("T")
State = dict[str, Any]

_groups: WeakKeyDictionary[Any, dict[float, Any]] = WeakKeyDictionary()  # by world and timeout


class Ranks:
    """They talk on a gloo group, which neither waits for a GPU nor mixes with the model's calls."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    @property
    def distributed(self) -> bool:
        distributed = import_torch().distributed
        return bool(distributed.is_available() and distributed.is_initialized())

    def gather(self, value: T) -> list[T]:
        if not self.distributed:
            return [value]
        distributed = import_torch().distributed
        values = [value] * distributed.get_world_size()
        distributed.all_gather_object(values, value, self._group())
        return values

    def extremes(self, count: int) -> tuple[int, int]:
        """The least and the most of the ranks' counts."""
        if not self.distributed:
            return count, count
        torch = import_torch()
        both = torch.tensor([count, -count], device="cpu")
        torch.distributed.all_reduce(both, torch.distributed.ReduceOp.MIN, self._group())
        return int(both[0]), -int(both[1])

    def joint_state(self, own: State) -> State:
        """One state for all ranks, since a checkpoint may be written by one of them alone.

        What changes its shape is text: `torch.distributed.checkpoint` loads only the nested keys
        that a new loader's state has too.
        """
        states = self.gather(own)
        if self.distributed and any(entry["stage"] == "data_parallel" for entry in own["plan"]):
            # With tensor or pipeline parallelism, several processes are one rank of the plan.
            states = [merge_states({str(state["plan"]): state for state in states}.values())]
        if len(states) > 1:
            return {"epoch": own["epoch"], "ranks": json.dumps(states)}
        return {**states[0], "position": json.dumps(states[0]["position"])}

    def own_state(self, joint: State) -> State:
        if not isinstance(joint, dict) or "ranks" not in joint:
            return joint
        states: list[State] = json.loads(joint["ranks"])
        distributed = import_torch().distributed
        if len(states) != (size := distributed.get_world_size() if self.distributed else 1):
            raise StateError(
                f"the state was saved on {len(states)} ranks, and there are now {size}: only a "
                "pipeline with data_parallel resumes on another number of ranks"
            )
        return states[int(distributed.get_rank())]

    def _group(self) -> Any:
        distributed = import_torch().distributed
        groups = _groups.setdefault(distributed.group.WORLD, {})
        if self._timeout not in groups:
            limit = timedelta(seconds=self._timeout)
            groups[self._timeout] = distributed.new_group(timeout=limit, backend="gloo")
        return groups[self._timeout]
