"""A stage's keys in a checkpoint. Each is one entry, in the part of its key group:

keys/scan 1/5c1e08aa/"ada"   [state, timer]
keys/scan 1/5c1e08aa/#9f…    [state, timer, key]   for a key that is too long to be a name
keys/scan 1/5c1e08aa/        the watermarks
"""

import json
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from hashlib import blake2b

from aiodata._core.concurrency.host import Host
from aiodata._core.plan.chunk import State
from aiodata._core.resume.checkpointer import Changed, Checkpointer
from aiodata._core.resume.state import Kept
from aiodata._elements.encoding import encode
from aiodata._operators.stages.stateful.keys import KeyGroup, as_json
from aiodata._operators.stages.stateful.options import WithLogic
from aiodata.errors import InvalidArgumentError, StateError

_LONGEST_NAME = 200  # a database limits what it indexes
_KEYS_PER_TURN = 256


class Stored:
    def __init__(self, node: WithLogic, checkpointer: Checkpointer) -> None:
        self._node, self._checkpointer = node, checkpointer
        self._prefix = checkpointer.prefixes[node]
        self._names: dict[str, dict[Hashable, str]] = {}  # by part, of the keys that are stored
        self._progress: dict[str, str] = {}  # by part
        self._uncommitted: list[Changed] = []  # the commit of a barrier may be left out

    async def load(self, group: KeyGroup, host: Host) -> None:
        names = self._names[group.part] = {}
        self._progress[group.part] = "{}"
        entries = self._checkpointer.take_keys(self._node, group.part)
        nan_last = sorted(entries.items(), key=lambda entry: '"nan"' in entry[0])
        for count, (name, text) in enumerate(nan_last, 1):
            saved, label = json.loads(text), name.removeprefix(self._prefix)
            if not label:
                group.restore_progress(saved)
                self._progress[group.part] = text
                continue
            label = saved[2] if len(saved) > 2 else json.loads(label)
            names[group.restore(self._node.make_logic, [label, *saved[:2]])] = name
            if count % _KEYS_PER_TURN == 0:
                await host.give_way()

    def drop(self, part: str) -> None:
        del self._names[part], self._progress[part]
        for changes in self._uncommitted:
            changes.pop(part, None)

    def collect(self, groups: Iterable[KeyGroup]) -> list[Changed]:
        """All that has changed since the last commit."""
        changes = {group.part: found for group in groups if (found := self._changes(group))}
        self._uncommitted = list(filter(None, [*self._uncommitted, changes]))
        return self._uncommitted

    def kept(self, changes: list[Changed], upstream: State) -> State:
        return Kept({"input": upstream}, partial(self._joined, changes))

    def _joined(self, uncommitted: list[Changed]) -> Mapping[str, Mapping[str, str | None]]:
        joined: Changed = {}
        for changes in uncommitted:
            self._checkpointer.on_commit.append(changes.clear)
            for part, entries in changes.items():
                joined.setdefault(part, {}).update(entries)
        return joined

    def _changes(self, group: KeyGroup) -> dict[str, str | None]:
        names = self._names[group.part]
        changes: dict[str, str | None] = {}
        for key in group.changed:
            if (logic := group.logics.get(key)) is None:
                if key in names:
                    changes.setdefault(names.pop(key), None)
                continue
            label = group.labels.get(key, key)
            try:
                name = names.get(key) or names.setdefault(key, self._name(label))
                saved = [encode(logic.snapshot()), logic.timer]
                if name[len(self._prefix)] == "#":
                    saved.append(encode(label))
            except InvalidArgumentError as error:
                raise StateError(
                    f"{self._node.label()} cannot save the key {label!r:.80} and its state: {error}"
                ) from None
            changes[name] = as_json(saved)
        group.changed.clear()
        if (progress := as_json(group.progress())) != self._progress[group.part]:
            changes[self._prefix] = self._progress[group.part] = progress
        return changes

    def _name(self, label: object) -> str:
        text = as_json(encode(label))
        if len(text) > _LONGEST_NAME:
            text = "#" + blake2b(text.encode(), digest_size=16).hexdigest()
        return self._prefix + text
