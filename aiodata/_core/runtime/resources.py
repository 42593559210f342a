"""What a stage gets from its run, and from the stages downstream of it."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from aiodata._core.concurrency.host import LoopThread
from aiodata._core.concurrency.interrupt import Interrupt
from aiodata._core.concurrency.threads import Threads
from aiodata._core.monitor.meter import Meter
from aiodata._core.monitor.monitor import Monitor
from aiodata._core.plan.chunk import Origin
from aiodata._core.plan.node import (
    Node,
    Shards,
)
from aiodata._core.plan.seeds import Seed
from aiodata._core.resume.checkpointer import Checkpointer
from aiodata._core.resume.commits import Commits
from aiodata._core.resume.exclusion import Exclusion
from aiodata._core.resume.stored import FORMAT
from aiodata._core.runtime.memory import MemoryBudget

T = TypeVar("T")


@dataclass
class RunResources:
    """What all stages of a run share."""

    seeds: dict[Seed, int]
    commits: Commits
    monitor: Monitor
    memory: MemoryBudget
    cpus: int
    report: Callable[[BaseException], None]  # takes errors that have no place among the elements
    local_reads: threading.Semaphore  # more threads than CPUs would only fight for the GIL
    drain: Interrupt = field(default_factory=Interrupt)
    threads: Threads = field(default_factory=Threads)
    loop_threads: dict[Meter, LoopThread] = field(default_factory=dict)
    inner_nodes: dict[object, Node] = field(default_factory=dict)  # see `add_inner_node`
    state_limit: int | None = None  # bytes, for each stage that keeps keys
    may_lose: bool = False  # such a stage may follow messages though no sink stores its state
    checkpointer: Checkpointer | None = None  # while messages are written to a sink
    column_types: dict[str, Any] = field(default_factory=dict)  # of the blocks read, for a sink


class Site:
    """A stage's place in the running plan, which each lap, inner dataset or partition opens."""

    def __init__(self) -> None:
        self.inputs: dict[tuple[int, str], Site] = defaultdict(Site)
        self._kept: dict[type, Any] = {}

    def kept(self, kind: type[T], *arguments: Any) -> T:
        """The one object of this class that the openings share. The first to ask makes it."""
        if kind not in self._kept:
            self._kept[kind] = kind(*arguments)
        return self._kept[kind]  # type: ignore[no-any-return]

    def forget(self, kind: type) -> None:
        del self._kept[kind]


class Scope(NamedTuple):
    """What a stage inherits from those downstream of it."""

    epoch: int
    began_in: int = FORMAT  # the epoch began in a state of this format, and ends as it would have
    laps: tuple[int, ...] = ()  # of each enclosing `repeat`, and the element of each `flat_map`
    repeats: tuple[tuple[int, int], ...] = ()  # the lap and the count of each enclosing `repeat`
    inner: tuple[Node, int] | None = None  # the plan that a function built, and a seed for it
    origin: Origin | None = None  # that of the element that this inner plan came from
    shards: Shards = frozenset()  # those taken of the element that this inner plan came from
    skips_errors: bool = False  # there is an `ignore_errors` downstream
    paired: bool = False  # a `zip` downstream pairs the output with that of other stages
    finishes: bool = False  # this is the rest of an accepted message, which a drain lets through
    turns: int = 1  # how many inputs are read in turn, of which this is one
    parallel_copies: int = 1  # how many copies of the stage run at once
    partitions: int = 1  # how many partitions of `data_parallel` run here, of which this is one
    changed: tuple[str, ...] = ()  # the kinds of stage that had other arguments in the saved state
    may_repeat: bool = False  # the user allows a restore from an exact state to repeat elements
    source: str | None = None  # if elements are traced to their records: see `Shelf.source`
    excluded: Exclusion | None = None

    @property
    def source_epoch(self) -> int:
        """For a source's `set_epoch`, to which each lap of a `repeat` is an epoch too."""
        epoch = self.epoch
        for lap, count in self.repeats:
            epoch = epoch * max(count, 1) + lap
        return epoch
