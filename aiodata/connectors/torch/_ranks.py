"""What a loader's ranks tell each other. Without `torch.distributed`, there is one rank."""

import json
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from aiodata import InvalidArgumentError, StateError, merge_states
from aiodata.connectors.torch._epoch import State, as_stored
from aiodata.connectors.torch._tensors import import_torch

T = TypeVar("T")

_groups: WeakKeyDictionary[Any, dict[float, Any]] = WeakKeyDictionary()  # by world and timeout


class Ranks:
    """Those of a process group, or of the whole job.

    The latter talk on a gloo group, which neither waits for a GPU nor mixes with the model's calls.
    """

    def __init__(self, group: Any, timeout: float) -> None:
        process_group = getattr(import_torch().distributed, "ProcessGroup", ())
        if not (group in (None, "alone") or isinstance(group, process_group)):
            raise InvalidArgumentError(
                f'group must be a process group that this rank is in, or "alone", not {group!r}'
            )
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidArgumentError(f"timeout must be a number above zero, not {timeout!r}")
        self._given, self._timeout = group, timeout

    @property
    def size(self) -> int:
        distributed = import_torch().distributed
        has_others = distributed.is_available() and distributed.is_initialized()
        if self._given == "alone" or not has_others:
            return 1
        return int(distributed.get_world_size(self._given))

    @property
    def rank(self) -> int:
        return int(import_torch().distributed.get_rank(self._given)) if self.size > 1 else 0

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if len(values) > 1:
            import_torch().distributed.all_gather_object(values, value, self._group())
        return values

    def extremes(self, count: int) -> tuple[int, int]:
        """The least and the most of the ranks' counts."""
        if self.size == 1:
            return count, count
        torch, group = import_torch(), self._group()
        device = "cuda" if torch.distributed.get_backend(group) == "nccl" else "cpu"
        both = torch.tensor([count, -count], device=device)
        torch.distributed.all_reduce(both, torch.distributed.ReduceOp.MIN, group)
        return int(both[0]), -int(both[1])

    def joint_state(self, own: State) -> State:
        """One state for all ranks, since a checkpoint may be written by one of them alone."""
        states = self.gather(own)
        if len(states) > 1 and any(entry["stage"] == "data_parallel" for entry in own["plan"]):
            states = [merge_states(states)]
        if len(states) > 1:
            return {"epoch": own["epoch"], "ranks": json.dumps(states)}
        return as_stored(states[0])

    def own_state(self, joint: State) -> State:
        if not isinstance(joint, dict) or "ranks" not in joint:
            return joint
        states: list[State] = json.loads(joint["ranks"])
        if len(states) == self.size:
            return states[self.rank]
        if len(states) == (world := Ranks(None, self._timeout)).size:
            return states[world.rank]  # it was saved by a loader with no `group`
        raise StateError(
            f"the state was saved on {len(states)} ranks, and there are now {self.size}: only a "
            "pipeline with data_parallel resumes on another number of ranks"
        )

    def _group(self) -> Any:
        if self._given is not None:
            return self._given
        distributed = import_torch().distributed
        groups = _groups.setdefault(distributed.group.WORLD, {})
        if self._timeout not in groups:
            limit = timedelta(seconds=self._timeout)
            groups[self._timeout] = distributed.new_group(timeout=limit, backend="gloo")
        return groups[self._timeout]
