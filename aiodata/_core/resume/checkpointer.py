"""Checkpoints: what a position at a barrier says of the sources, and of the stages that keep state.

It names no other stage, so those may change between runs. The sink stores it as text by key, in
one part for each source partition and one for the pipeline:

    kafka/events/0   position         where that partition goes on
                     keys/...         in a group: the state of each key in that partition
    pipeline         format, plan     the version; the sources, and the stages that keep state
                     stage/take 1     the state of such a stage
                     keys/...         with no group: the state of each key
                     state, finished  with no acknowledged source: the whole of `Stream.state`
                     state/1          only loaded: such a state, which another writer has left
"""

import json
import zlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from aiodata._checks import require
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import State
from aiodata._core.plan.fingerprint import as_call, entry_of, fingerprint
from aiodata._core.plan.node import Node, is_rereadable
from aiodata._core.protocols.sink import Part
from aiodata._core.resume.state import (
    Carried,
    Deferred,
    Inexact,
    Kept,
    Outdated,
    Reread,
    SourcePosition,
    Tally,
    from_json,
    sources_in,
)
from aiodata.errors import StateError

FORMAT = 1
PIPELINE = "pipeline"  # the part that belongs to no partition
_KEYS = "keys/"

Changed = dict[str, dict[str, str | None]]


def part_name(source: int, partition: str) -> str:
    return partition or f"source/{source}"


def as_text(value: Any) -> str:
    try:
        return json.dumps(value, sort_keys=True, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise StateError(f"a position of from_source must be a JSON value: {error}") from None


def as_state(parts: Mapping[str, Part]) -> dict[str, Any]:
    """A checkpoint in the place of a state, for `Dataset.open`."""
    return {"checkpoint": {name: dict(part) for name, part in parts.items()}}


def parts_in(state: Any) -> Any:
    """The reverse of `as_state`, or `None` for any other state."""
    return state.get("checkpoint") if isinstance(state, dict) and "format" not in state else None


class Checkpointer:
    """One run's barriers, and its view of the stored checkpoint."""

    def __init__(self, plan: Node) -> None:
        self.sources: list[Any] = [node for node in plan.walk() if node.traits.acknowledged]
        self.rebalances = any(node.traits.rebalances for node in self.sources)
        self.keepers = dict(self._name_keepers(plan))
        self._keyed = dict(self._name_keyed(plan))
        # A stage that is built in another way has other names, and so never gets these entries.
        self.prefixes = {
            node: f"{_KEYS}{name}/{zlib.crc32(self._describe(node).encode()):08x}/"
            for node, name in self._keyed.items()
        }
        self.on_commit: list[Callable[[], object]] = []  # for the changes that were last collected
        self.due: dict[Node, deque[Barrier]] = {node: deque() for node in self.sources}
        self.requested = Signal()
        self._stored: Changed = {PIPELINE: {}}  # the keys that `changes` compares
        self._unsaved: Changed = {}
        self._keys: dict[tuple[str, str], dict[str, str]] = {}  # loaded, by part and prefix
        self._owners: dict[str, object] = {}  # the source of each part
        self._allow: Collection[str] = ()
        self._earlier: dict[str, Any] = {}  # by part, the positions in a whole state

    @property
    def has_own_state(self) -> bool:
        """Whether the pipeline's part has the state of a stage. If not, a group may share it."""
        return bool(self.keepers or (self.prefixes and not self.rebalances))

    def request(
        self, assigned: Sequence[str] = (), revoked: Sequence[str] = (), source: object = None
    ) -> Barrier:
        """Have every source send a new barrier."""
        for part in assigned:
            require(
                self._owners.setdefault(part, source) is source,
                f"two sources have a partition named {part!r}, and would overwrite each other's "
                "checkpoint: read it once, or give the sources different names",
            )
        barrier = Barrier(True, assigned, revoked, source)
        for due in self.due.values():
            due.append(barrier)
        self.requested.notify()
        return barrier

    # Restoring

    def begin(self, stored: Part, allow: Collection[str]) -> None:
        """Take the pipeline's part, and refuse it unless it fits the plan."""
        if int(stored.get("format", FORMAT)) > FORMAT:
            raise StateError(
                f"the checkpoint has format {stored['format']}, which is newer than this "
                f"release's {FORMAT}"
            )
        self._allow = allow
        self._stored[PIPELINE] = {k: v for k, v in stored.items() if not k.startswith(_KEYS)}
        plan = {
            "sources": [node.source_name for node in self.sources],
            "stages": {name: self._describe(n) for n, name in (self.keepers | self._keyed).items()},
        }
        self._unsaved = {PIPELINE: {"format": str(FORMAT), "plan": as_text(plan)}}
        if "plan" in stored:
            self._compare(json.loads(stored["plan"]), plan, allow)
        self._sort_keys(PIPELINE, stored)
        self._earlier = self._positions_in_whole_states(stored)

    def load(self, part: str, stored: Part) -> None:
        """Take a partition's part, which the run has just claimed."""
        self._stored[part] = {"position": stored.get("position")}
        self._sort_keys(part, stored)

    def take_keys(self, stage: Node, part: str) -> dict[str, str]:
        """The entries of a stage that keeps keys, in a part that has been loaded."""
        return self._keys.pop((part, self.prefixes[stage]), {})

    def position(self, source: Node, partition: str) -> Any:
        part = part_name(self.sources.index(source), partition)
        text = self._stored[part]["position"]
        return self._earlier.get(part) if text is None else json.loads(text)

    def saved(self, keeper: Node) -> Any:
        """What a stage kept in the checkpoint, or `None`."""
        key = f"stage/{self.keepers[keeper]}"
        text = None if key in self._unsaved.get(PIPELINE, ()) else self._stored[PIPELINE].get(key)
        return text and json.loads(text)

    # Saving

    def keep(self, keeper: Node, value: Any) -> Changed:
        """The changes by which a stage keeps this JSON value."""
        return {PIPELINE: {f"stage/{self.keepers[keeper]}": as_text(value)}}

    def changes(self, position: State) -> Changed | None:
        """What has changed since the last commit. `None` if the position is not exact."""
        found: Changed = {part: dict(values) for part, values in self._unsaved.items()}
        self.on_commit.clear()
        if not _collect(position, found):
            return None
        changes: Changed = {}
        for part, values in found.items():
            stored = self._stored.get(part, {})
            if new := {k: v for k, v in values.items() if k not in stored or stored[k] != v}:
                changes[part] = new
        return changes

    def committed(self, changes: Changed) -> None:
        self._unsaved = {}
        for part, values in changes.items():
            stored = self._stored[part]
            stored |= {k: v for k, v in values.items() if not k.startswith(_KEYS)}
        for callback in self.on_commit:
            callback()

    def _sort_keys(self, part: str, stored: Part) -> None:
        """Keep each entry for its stage to take. Delete the others, if that is allowed."""
        entries = {name: text for name, text in stored.items() if name.startswith(_KEYS)}
        for prefix in self.prefixes.values():
            own = {name: entries.pop(name) for name in list(entries) if name.startswith(prefix)}
            self._keys[part, prefix] = own
        if entries and "stages" not in self._allow:
            raise StateError(
                f"the checkpoint of {part} has the state of a {min(entries).split('/')[1]!r} that "
                "this pipeline lacks: with open(allow=['stages']) that state is deleted"
            )
        if entries:
            self._unsaved.setdefault(part, {}).update(dict.fromkeys(entries))

    def _positions_in_whole_states(self, stored: Part) -> dict[str, Any]:
        """By part. An exact state of its own decides, and otherwise the furthest offset of any."""
        positions: dict[str, Any] = {}
        decided: dict[str, Any] = {}
        for key in sorted(key for key in stored if key.partition("/")[0] == "state"):
            state = json.loads(stored[key])
            for found in sources_in(from_json(state["position"])):
                if isinstance(found.source, int) and 0 <= found.source < len(self.sources):
                    for name, at in self.sources[found.source].positions_in(found).items():
                        part = part_name(found.source, name)
                        if positions.get(part) is None or (at or 0) > positions[part]:
                            positions[part] = at
            if key == "state" and state["exact"]:
                decided = {part: at for part, at in positions.items() if at is not None}
        return positions | decided

    def _compare(self, old: dict[str, Any], new: dict[str, Any], allow: Collection[str]) -> None:
        if old["sources"] != new["sources"] and "sources" not in allow:
            raise StateError(
                f"the checkpoint is of the sources {old['sources']}, and this pipeline reads "
                f"{new['sources']}: with open(allow=['sources']), each partition that it knows "
                "goes on where it was"
            )
        for name in sorted(old["stages"].keys() | new["stages"].keys()):
            before, now = (plan["stages"].get(name, "nothing") for plan in (old, new))
            if before == now:
                continue
            if "stages" not in allow:
                raise StateError(
                    f"the checkpoint has the state of {before} where this pipeline has {now}: with "
                    "open(allow=['stages']) that stage starts with no state, and the sources go on "
                    "where they were"
                )
            self._unsaved[PIPELINE][f"stage/{name}"] = None

    def _name_keyed(self, plan: Node) -> Iterator[tuple[Node, str]]:
        seen: Counter[str] = Counter()
        for node in plan.walk(stop=lambda node: not node.has_messages):
            if node.traits.keeps_keys:
                seen[node.kind] += 1
                yield node, f"{node.kind} {seen[node.kind]} by key"

    def _describe(self, node: Node) -> str:
        if not node.has_messages:
            return " -> ".join(map(as_call, fingerprint(node)))
        entry = entry_of(node)
        if node.traits.keeps_keys:  # its other arguments may change, and the state still holds
            entry = {k: entry[k] for k in entry if k in ("stage", "key", "time", *node.settings())}
            entry |= {"state": "by partition"} if self.rebalances else {}
        return as_call(entry)

    def _name_keepers(self, plan: Node) -> Iterator[tuple[Node, str]]:
        """The stages that keep state, and the inputs that join the messages from elsewhere."""
        seen: Counter[str] = Counter()
        for node in plan.walk(stop=lambda node: not node.has_messages):
            senders = [branch for branch in node.inputs if branch.has_messages]
            require(
                len(senders) < 2 or node.traits.aligns_barriers,
                f"{node.label()} has several acknowledged inputs, which no checkpoint can cut at "
                "one moment: join them with Dataset.merge",
            )
            others = [b for b in node.inputs if not b.has_messages and is_rereadable(b.walk())]
            for keeper in [*others, node] if node.traits.keeps_state else others:
                if self.rebalances and keeper.has_messages and keeper.traits.may_forget:
                    continue
                require(
                    not self.rebalances,
                    f"the state of {keeper.label()} belongs to no partition, so it cannot move "
                    "between the consumers of a group: leave it out, or read all partitions in one "
                    "process with no group",
                )
                seen[keeper.kind] += 1
                yield keeper, f"{keeper.kind} {seen[keeper.kind]}"


def _collect(state: State, found: Changed) -> bool:
    """Add what a position says to `found`. False if it is not exact."""
    match state:
        case SourcePosition(int(source), _, dict(positions), str()) if source >= 0:
            for name, at in positions.items():
                if at is not None:
                    found.setdefault(part_name(source, name), {})["position"] = as_text(at)
        case Kept(part, changes):
            if not _collect(part, found):
                return False
            for name, values in changes().items():
                found.setdefault(name, {}).update(values)
        case Carried(part) | Tally(part) | Reread(part):
            return _collect(part, found)
        case Deferred(make):
            return _collect(make(), found)
        case Inexact() | Outdated():
            return False
        case Mapping() | list():
            parts = state.values() if isinstance(state, Mapping) else state
            return all(_collect(part, found) for part in parts)
    return True
