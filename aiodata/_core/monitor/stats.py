"""What `stream.stats()` returns."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StageStats:
    """One stage's figures since the stream was opened.

    Attributes:
        name: The stage's `name`, or its operator. A second of one name ends in `_2`.
        elements: How many it has given.
        skipped: How many it has lost to errors.
        retries: How many attempts it has made again.
        in_flight: How many elements it has started or buffered.
        parallelism: How many of its calls may run at once.
        busy_seconds: The time of its own work, summed over its parallel calls.
        waiting_seconds: The rest of the time that the next stage downstream waited for it.
        buffered_bytes: The size of the results that it holds.
        p50_seconds: The median time of its latest calls, about a thousand. It is 0 for a stage
            that calls no function. Quick calls are timed in groups, and count as the group's mean.
        p99_seconds: The 99th percentile of the same calls.
        oldest_seconds: The age of its oldest call that still runs, or 0.

    Examples:
        >>> stream = Dataset.range(3).map(str, name="text").open()
        >>> list(stream)
        ['0', '1', '2']
        >>> {stage.name: stage.elements for stage in stream.stats().stages}
        {'range': 3, 'text': 3}
    """

    name: str
    elements: int
    skipped: int
    retries: int
    in_flight: int
    parallelism: int
    busy_seconds: float
    waiting_seconds: float
    buffered_bytes: int
    p50_seconds: float = 0.0
    p99_seconds: float = 0.0
    oldest_seconds: float = 0.0


@dataclass(frozen=True)
class SourceStats:
    """The messages of one acknowledged source, since the stream was opened.

    Attributes:
        name: That of the source's stage.
        read: How many the pipeline has taken.
        finished: How many of those have been acknowledged.
        lag: How many wait at the broker, as of about a second ago. `None` if it has not said.
        commit_seconds: The age of the commit or acknowledgement that is under way, or 0.

    Examples:
        >>> class Log:
        ...     async def read(self, position):
        ...         yield "first line", 1
        ...
        ...     async def commit(self, position): ...
        >>> with Dataset.from_source(Log(), name="log").open() as stream:
        ...     lines = list(stream)
        >>> stream.stats().sources
        (SourceStats(name='log', read=1, finished=1, lag=None, commit_seconds=0.0),)
    """

    name: str
    read: int
    finished: int
    lag: int | None
    commit_seconds: float = 0.0


@dataclass(frozen=True)
class StateStats:
    """What a `scan`, `unique`, `reduce_by_window` or `stateful` keeps.

    Attributes:
        name: That of the stage.
        keys: How many have a state.
        bytes: The size of those states, estimated from a sample.
        late: How many elements it has given to `on_late`.
        delays: For each partition, the seconds by which its watermark is behind the clock. That is
            infinite before its first element. It is empty for a stage with no `time`.
        held_by: The partition that is furthest behind, and so holds windows open, or `None`.

    Examples:
        >>> stream = Dataset.from_iterable("aba").unique(key=str).open()
        >>> list(stream), stream.stats().states[0].keys
        (['a', 'b'], 2)
    """

    name: str
    keys: int
    bytes: int
    late: int
    delays: Mapping[str, float]
    held_by: str | None


@dataclass(frozen=True)
class Stats:
    """The figures of a run, and what holds it back. It prints as a table.

    Attributes:
        stages: Each stage, upstream first.
        bottleneck: The name of the stage that is stuck, failing or slowest. It may also be
            `"consumer"` or `"commit"`.
        advice: What is wrong there, and what to try.
        notes: What plain Python does in this process because the compiled kernel is missing.
        consumer: The figures of `for_each`, of a sink or of the loop's body. Its `elements` are
            those that it has finished.
        sources: Each acknowledged source.
        states: Each stage that keeps state by key.
        checkpoint_seconds: The age of the last checkpoint in a sink or a store, or `None`.

    Examples:
        >>> stream = Dataset.range(3).map(lambda n: 1 / 0, on_error=lambda n, error: None).open()
        >>> list(stream)
        []
        >>> stream.stats().advice
        'it skipped 3 elements in a row, the last for ZeroDivisionError: division by zero'
    """

    stages: tuple[StageStats, ...]
    bottleneck: str
    advice: str
    notes: tuple[str, ...] = ()
    consumer: StageStats | None = None
    sources: tuple[SourceStats, ...] = ()
    states: tuple[StateStats, ...] = ()
    checkpoint_seconds: float | None = None

    def __str__(self) -> str:
        stages = [*self.stages, *filter(None, [self.consumer])]
        verdict = f"bottleneck: {self.bottleneck}; {self.advice}"
        tables = [*_table(stages), *_table(self.sources), *_table(self.states)]
        return "\n".join([*tables, *self.notes, verdict])


def _text(cell: Any) -> str:
    if isinstance(cell, Mapping):
        return f"up to {max(cell.values()):.3f}" if cell else "None"
    return f"{cell:.3f}" if type(cell) is float else str(cell)


def _table(records: Sequence[Any]) -> list[str]:
    if not records:
        return []
    rows = [[field.name.replace("_seconds", "_s") for field in dataclasses.fields(records[0])]]
    for cells in map(dataclasses.astuple, records):
        rows.append(list(map(_text, cells)))
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in rows]
