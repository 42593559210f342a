"""What moves a watermark besides an element: partitions that come and go, and the clock."""

from collections.abc import Sequence
from math import inf

from aiodata._core.plan.barrier import Barrier
from aiodata._core.runtime.context import Context
from aiodata._operators.stages.stateful.keys import KeyGroup
from aiodata._operators.stages.stateful.logics import Logics
from aiodata._operators.stages.stateful.options import WithLogic
from aiodata._operators.stages.stateful.partitions import WHOLE

_LOOKS_PER_IDLE = 4


class Watermarks:
    def __init__(self, node: WithLogic, ctx: Context, logics: Logics) -> None:
        self._node, self._ctx, self._logics = node, ctx, logics
        self._sources = {source for source in node.walk() if source.traits.acknowledged}
        self._silent = self._sources.copy()  # those that have yet to name their partitions
        self._source_of: dict[str, object] = {}  # by partition
        self._at_barriers = bool(node.has_messages and ctx.resources.checkpointer)
        self._looked = logics.now
        timed = [
            stage
            for stage in node.input.walk()
            if isinstance(stage, WithLogic) and stage.time and not stage.is_one_for_one
        ]
        # The timers of a stage upstream give their outputs in the order of time, as one partition.
        # What a logic gives for an element stays in that element's partition. Any of those may
        # then get no output at all, so barriers bring the watermark from upstream.
        self._inherits = self._at_barriers and not all(stage.gives_by_timer for stage in timed)
        is_sorted = bool(timed) and not self._inherits
        self._goes_by_origin = bool(node.time and node.has_messages and not is_sorted)
        if self._goes_by_origin or logics.by_partition:
            logics.only_partition = None
        elif node.has_messages or not node.partition:  # or more partitions may yet turn up
            logics.whole.feeding = {WHOLE}

    def moved(self, barrier: Barrier) -> tuple[Sequence[str], Sequence[str]]:
        """The partitions that it assigns and revokes, if they feed this stage."""
        return (barrier.assigned, barrier.revoked) if barrier.source in self._sources else ((), ())

    def note(self, barrier: Barrier) -> None:
        logics, (assigned, revoked) = self._logics, self.moved(barrier)
        self._silent.discard(barrier.source)
        for part in revoked:
            self._source_of.pop(part, None)
        self._source_of |= dict.fromkeys(assigned, barrier.source)
        logics.heard |= dict.fromkeys(assigned, logics.clock())
        if self._goes_by_origin and not logics.by_partition and not self._silent:
            feeding = logics.whole.feeding = set(self._source_of)
            if self._inherits:
                feeding.add(WHOLE)
                self._inherit(barrier.watermark)
            logics.only_partition = min(feeding) if len(feeding) == 1 else None
            logics.whole.move_watermark(self._node.max_delay)
        if self._node.time:
            barrier.watermark = min(barrier.watermark, logics.whole.watermark)

    def follows_clock(self) -> bool:
        return bool(self._node.idle) if self._node.time else self._next_timer() < inf

    def deadline(self) -> float:
        """When the clock may next make a timer due."""
        if not self._node.time:
            return self._next_timer()
        if self._node.idle and not self._at_barriers and self._next_timer() < inf:
            return self._looked + self._node.idle / _LOOKS_PER_IDLE
        return inf

    def due(self, barrier: Barrier | None) -> list[KeyGroup]:
        """Bring the watermarks up to the clock. Returns the groups that have timers to call."""
        groups = self._logics.groups.values()
        if not self._node.time:
            for group in groups:
                group.watermark = self._logics.clock()
        elif self._node.idle and (barrier or not self._at_barriers):
            # All that was read before a barrier has come, however slow the stages upstream are.
            self._move_idle(barrier.time if barrier else self._logics.clock(), self._node.idle)
        return [group for group in groups if group.next_timer <= group.watermark]

    def _inherit(self, upstream: float) -> None:
        """Never past the times that have come, since outputs may be dated behind their timers."""
        whole = self._logics.whole
        reached = min(upstream, max(whole.largest.values(), default=-inf))
        for part in whole.feeding:
            if reached > whole.largest.get(part, -inf):
                whole.largest[part] = reached

    def _move_idle(self, now: float, idle: float) -> None:
        heard, self._looked = self._logics.heard, now
        for group in self._logics.groups.values():
            for part in group.feeding:
                if part not in heard or self._has_lag(part):
                    heard[part] = now
                elif now - heard[part] >= idle:
                    group.largest[part] = max(group.largest.get(part, -inf), now - idle)
            group.move_watermark(self._node.max_delay)

    def _has_lag(self, part: str) -> bool:
        return any(
            account.meter.has_lag(part)
            for source, account in self._ctx.resources.commits.accounts()
            if source is self._source_of.get(part) or (part == WHOLE and source in self._sources)
        )

    def _next_timer(self) -> float:
        return min([group.next_timer for group in self._logics.groups.values()], default=inf)
