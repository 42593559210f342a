"""What `stream.stats()` returns."""

import dataclasses
from collections import Counter
from dataclasses import dataclass

from aiodata import _kernel
from aiodata._monitor.meter import Meter


@dataclass(frozen=True)
class StageStats:
    """One stage's figures since the stream was opened.

    `elements` counts its output, `skipped` what it lost to errors, and `in_flight` what it has
    started or buffered. `busy_seconds` is the time of its own work, summed over its parallel calls.
    `waiting_seconds` is the rest of the time that the next stage downstream waited for it.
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


@dataclass(frozen=True)
class Stats:
    """Each stage, upstream first; the name of the slowest, or `"consumer"`; and what to try.

    `notes` says what plain Python does in this process because the compiled kernel is missing.
    """

    stages: tuple[StageStats, ...]
    bottleneck: str
    advice: str
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        rows = [[field.name for field in dataclasses.fields(StageStats)]]
        for stage in self.stages:
            cells = dataclasses.astuple(stage)
            rows.append([f"{cell:.3f}" if type(cell) is float else str(cell) for cell in cells])
        first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in rows]
        return "\n".join([*lines, *self.notes, f"bottleneck: {self.bottleneck}; {self.advice}"])


def summarise(root: Meter, elapsed: float, waited: float, blocked: float) -> Stats:
    """In `elapsed` seconds, the consumer `waited` for elements and `blocked` the stages' loop."""
    meters = list(root.upstream())
    counters = [field.name for field in dataclasses.fields(StageStats)[1:]]
    seen: Counter[str] = Counter()
    stages = []
    for meter in meters:
        seen[meter.name] += 1
        name = meter.name if seen[meter.name] == 1 else f"{meter.name}_{seen[meter.name]}"
        stages.append(StageStats(name, *(getattr(meter, counter) for counter in counters)))

    slowest = max(meters, key=lambda meter: meter.saturated_seconds)
    prefetches = any(kind == "prefetch" for _, kind in root.inputs)
    if blocked > elapsed / 2:
        bottleneck = "consumer"
        advice = 'it blocks the loop, so loading stops too: end with prefetch(on="thread")'
    elif waited <= elapsed / 10:
        bottleneck, advice = "consumer", "the pipeline keeps up"
    elif elapsed - waited >= slowest.saturated_seconds and not prefetches:
        bottleneck, advice = "consumer", "load while it works: end with prefetch()"
    else:
        bottleneck, advice = stages[meters.index(slowest)].name, slowest.remedy
    return Stats(tuple(stages), bottleneck, advice, notes=tuple(_kernel.notes))
