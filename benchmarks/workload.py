"""A workload: its jobs, the contestants that do them, and the targets they are held to."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.fixtures.shards import Shards
from benchmarks.targets import Target
from benchmarks.trial import Job

Role = Literal["aiodata", "peer", "reference"]


@dataclass(frozen=True)
class Contestant:
    name: str
    role: Role
    run: Callable  # sync or async; takes a Trial, and its job's params as keywords
    jobs: Sequence[Job]  # done one after another in one process
    share: float = 1  # the part of each job that a contestant far behind the leaders does
    tolerance: float = 0  # the relative error allowed in the checksum, for another decoder
    isolated: bool = False  # it may contact cloud metadata addresses, so it runs on request


@dataclass
class Workload:
    summary: str
    targets: Sequence[Target]
    jobs: Sequence[Job] = ()
    files: Sequence[Shards] = ()
    unit: str = "elements/s"
    imports: Sequence[str] = ()  # slow ones that every contestant needs, to import only once
    service: Callable[[float], AbstractContextManager] = nullcontext  # a server, given the scale
    once: bool = False  # too long to repeat, and steady enough not to need it
    weighs_memory: bool = False  # so each run imports what it needs by itself
    free_threaded: bool = False  # runs only on a Python that has no GIL
    contestants: dict[str, Contestant] = field(default_factory=dict)

    def contestant(self, name: str, role: Role, *, job: Job | None = None, **options) -> Callable:
        """A decorator that enters a function, to do the workload's jobs or else one of its own."""

        def enter(run: Callable) -> Callable:
            jobs = self.jobs if job is None else [job]
            self.contestants[name] = Contestant(name, role, run, jobs, **options)
            return run

        return enter
