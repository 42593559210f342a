"""How far a run has written, as a sink keeps it: a whole state, or a checkpoint by partition."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from aiodata._core.plan.chunk import LazyState, State, constant
from aiodata._core.plan.node import INFINITE
from aiodata._core.protocols.sink import Part, SinkSession
from aiodata._core.resume.checkpointer import (
    PIPELINE,
    Changed,
    Checkpointer,
    as_state,
    as_text,
    parts_in,
)
from aiodata._core.resume.identity import identity_later
from aiodata._core.resume.state import Inexact, SourcePosition, from_json
from aiodata._core.resume.stored import unpack
from aiodata._core.runtime.run import Run
from aiodata.errors import StateError

_PATIENCE = 50  # commits in a row that find no exact position


class WholeProgress:
    """With no acknowledged source, any exact `Stream.state` will do as a checkpoint."""

    def __init__(self, run: Run, resumes: bool) -> None:
        self._run, self._resumes = run, resumes
        self._identity: asyncio.Future[str] | None = None  # of the plan, as it was before it ran
        self._saved: str | None = None
        self._misses = 0

    async def restore(self, session: SinkSession[Any, Any]) -> bool:
        """Start the run where the sink's rows end. False if it has them all."""
        stored = await session.load(PIPELINE)
        self._start_from(stored)  # first, so that a run which is refused fences no other
        if "finished" not in stored:
            await session.claim([PIPELINE])
            self._start_from(stored := await session.load(PIPELINE))
        if "finished" in stored:
            await self._check_finished(stored["finished"])
            return False
        plan, on_thread = self._run.plan, self._run.resources.threads.run
        if self._resumes and plan.cardinality() != INFINITE and not self._run.one_pass_source():
            self._identity = on_thread(await on_thread(identity_later, plan))
        return True

    def needs_no_barrier(self, reached: LazyState) -> bool:
        return True

    async def changes(self, position: State, has_rows: bool, finished: bool) -> Changed | None:
        """`None` if there is to be no commit here. With no changes, there is nothing to store."""
        run = self._run
        # A queue or an iterator has no position, so a restart takes whatever it then gives.
        resumes = run.one_pass_source() is None
        state = run.pack(constant(position if resumes else Inexact(None)))
        if resumes and not (state["exact"] or finished or "repeats" in run.allow):
            self._note_miss()
            return None
        self._misses, text = 0, as_text(state)
        if finished:
            writer = await self._identity if self._identity else ""
            return {PIPELINE: {"state": text, "finished": writer}}
        has_moved = state["position"] is not None and text != self._saved
        return {PIPELINE: {"state": text}} if has_rows or has_moved else {}

    def committed(self, changes: Changed) -> None:
        self._saved = changes[PIPELINE]["state"]

    def _start_from(self, stored: Part) -> None:
        run = self._run
        if "plan" in stored or parts_in(run.opened_from):
            raise StateError("the checkpoint is of an acknowledged source: use another sink")
        if (saved := stored.get("state")) and saved != self._saved:
            self._saved, state = saved, json.loads(saved)
            if run.opened_from not in (None, state) and run.resources.commits.restarts == 0:
                raise StateError(
                    "the sink has rows, and this stream does not start where they end: open it "
                    "with no state"
                )
            run.start_from(unpack(state, run.plan, run.allow))

    async def _check_finished(self, writer: str) -> None:
        """`writer` is the identity of the pipeline that finished, or empty if none was stored."""
        if node := self._run.one_pass_source():
            raise StateError(
                f"the sink has finished, so nothing of {node.label()} would be read: use another "
                "sink or writer"
            )
        if not writer or "functions" in self._run.allow:
            return
        if writer != await self._run.resources.threads.run(
            lambda: identity_later(self._run.plan)()
        ):
            raise StateError(
                "the sink was finished by a pipeline with other functions or data, or on another "
                "version of Python: write to another, or accept its rows with "
                "open(allow=['functions'])"
            )

    def _note_miss(self) -> None:
        self._misses += 1
        problem = (
            "the sink cannot commit, since a restore would repeat rows that a stage has reordered "
            "by timing"
        )
        remedy = (
            "shuffle before deterministic=False, or accept repeats with open(allow=['repeats'])"
        )
        if self._misses == _PATIENCE and self._run.plan.cardinality() == INFINITE:
            raise StateError(f"{problem}: {remedy}")
        if self._misses == _PATIENCE:
            self._run.plan.warn(f"{problem}, so a kill would waste all work since: {remedy}")


class PartitionProgress:
    """After an acknowledged source, a checkpoint is taken at a barrier."""

    def __init__(self, run: Run, checkpointer: Checkpointer) -> None:
        self._run, self._checkpointer = run, checkpointer

    async def restore(self, session: SinkSession[Any, Any]) -> bool:
        run, checkpointer = self._run, self._checkpointer
        if checkpointer.has_own_state:
            await session.claim([PIPELINE])
        stored = await session.load(PIPELINE)
        if stored.keys().isdisjoint(("plan", "state")) and run.opened_from is not None:
            parts = parts_in(run.opened_from)
            parts = parts or {PIPELINE: {"state": as_text(run.opened_from)}}
            await session.commit(parts, False)
            stored = parts[PIPELINE]
        checkpointer.begin(stored, run.allow)
        run.start_position = None
        if "state" in stored and "plan" not in stored:
            self._start_from_whole_state(json.loads(stored["state"]))
        return True

    def needs_no_barrier(self, reached: LazyState) -> bool:
        """So it is where the stages add nothing to the position of their source."""
        return not self._checkpointer.keepers and isinstance(reached(), SourcePosition)

    async def changes(self, position: State, has_rows: bool, finished: bool) -> Changed | None:
        changes = self._checkpointer.changes(position)
        if changes is None and has_rows:
            raise StateError(
                "the sink cannot commit here without repeating rows later, since a stage has "
                "passed on only a part of a message, or later ones before it: put take and "
                "take_while straight after the source, and join it only with ordered datasets"
            )
        if changes is None or not (changes or has_rows or finished):
            return changes
        # The sink fences by the parts that are named, and an empty mapping would mean no commit.
        return {PIPELINE: {}} | changes

    def committed(self, changes: Changed) -> None:
        self._checkpointer.committed(changes)

    def _start_from_whole_state(self, state: Mapping[str, Any]) -> None:
        """The sources find their positions in it by themselves. Stages need the whole of it."""
        position = from_json(state["position"])
        if position is not None and not isinstance(position, SourcePosition):
            self._run.start_from(unpack(state, self._run.plan, self._run.allow))


Progress = WholeProgress | PartitionProgress


def state_of(parts: Mapping[str, Part]) -> dict[str, Any] | None:
    """A sink's checkpoint as a state, with which `Dataset.open` goes on into another sink.

    Args:
        parts: All parts of the checkpoint, by name.

    Examples:
        >>> print(ad.abc.state_of({}))
        None
    """
    own = parts.get(PIPELINE, {})
    if "plan" in own:
        return as_state(parts)
    return json.loads(own["state"]) if "state" in own else None
