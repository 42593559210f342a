"""Opening a state in a plan whose named mixes have other inputs.

A fingerprint is a flat list, sources first. So the entry of a named mix has a row for each input:
its name, its count of entries, and its count of drawn seeds.
"""

import json
from collections.abc import Iterator
from typing import Any

from aiodata._core.plan.fingerprint import Entry, entry_of, fingerprint
from aiodata._core.plan.node import Junction, Node, seeds_to_draw
from aiodata._core.plan.seeds import Seed
from aiodata.errors import StateError

NAMED = "named"  # the key of those rows in an entry, and of the inputs' states in a mix's state


def sizes(mix: Junction) -> list[list[Any]]:
    return [
        [name, sum(not node.optional for node in branch.walk()), len(seeds_to_draw(branch))]
        for name, branch in zip(mix.input_names, mix.inputs, strict=False)
    ]


class Alignment:
    """A state's fingerprint and seeds, as if its mixes had had the inputs of those in `plan`."""

    def __init__(self, plan: Node, state: dict[str, Any], allowed: bool) -> None:
        self.changed: dict[Node, bool] = {}  # for each such mix, whether an input has gone
        self.entries: list[Entry] = state["plan"]
        self.seeds: list[int] = state["seeds"]
        self._allowed, self._position = allowed, state["position"]
        self._values: dict[Seed, int] = {}
        if any(NAMED in entry for entry in self.entries):
            self.entries = self._whole(plan, list(self.entries), list(self.seeds))
        if self.changed:
            self.seeds = [self._values.get(seed, seed.value) for seed in seeds_to_draw(plan)]

    def _whole(self, node: Node, entries: list[Entry], seeds: list[int]) -> list[Entry]:
        last = self._last(node, entries, seeds)
        return entries + last

    def _last(self, node: Node, entries: list[Entry], seeds: list[int]) -> list[Entry]:
        """Take what belongs to `node` and its inputs off the ends of the two lists."""
        own = [] if node.optional or not entries else [entries.pop()]
        if (seed := node.own_seed) and seed.given is None and seeds:
            self._values[seed] = seeds.pop()
        if own and NAMED in own[0] and isinstance(node, Junction) and NAMED in entry_of(node):
            return self._mix(node, own[0], entries, seeds)
        for upstream in reversed(node.inputs):
            own = self._last(upstream, entries, seeds) + own
        return own

    def _mix(
        self, mix: Junction, own: Entry, entries: list[Entry], seeds: list[int]
    ) -> list[Entry]:
        chooser = self._last(mix.inputs[-1], entries, seeds)
        rows = json.loads(own[NAMED])
        saved = {row[0]: (_cut(entries, row[1]), _cut(seeds, row[2])) for row in reversed(rows)}
        if (names := [row[0] for row in rows]) != list(mix.input_names):
            self._check(mix, names)
            self.changed[mix] = not saved.keys() <= set(mix.input_names)
            if chooser and "weights" in chooser[-1].keys() & (now := entry_of(mix.inputs[-1])):
                chooser[-1] = {**chooser[-1], "weights": now["weights"]}
        aligned: list[Entry] = []
        for name, branch in zip(mix.input_names, mix.inputs, strict=False):
            aligned += self._whole(branch, *saved[name]) if name in saved else fingerprint(branch)
        return [*aligned, *chooser, {**own, NAMED: entry_of(mix)[NAMED]}]

    def _check(self, mix: Junction, names: list[str]) -> None:
        if not self._allowed:
            raise StateError(
                f"the state is from another pipeline, which mixes {names} where this one mixes "
                f"{list(mix.input_names)}: to go on all the same, pass allow=['sources']"
            )
        if back := set(mix.input_names).difference(names).intersection(_names_in(self._position)):
            raise StateError(
                f"{mix.label()} gets the input {min(back)!r}, and the state still has the place "
                "of another of that name: give the new one another name"
            )


def _cut(values: list[Any], count: int) -> list[Any]:
    return [values.pop() for _ in range(min(count, len(values)))][::-1]


def has_ended(position: Any) -> bool:
    """Whether a stage has acted on the end of a named mix, which therefore cannot go on."""
    stretches = (part for part in _dicts(position) if part.get("ended") is True)
    return any("eras" in part for stretch in stretches for part in _dicts(stretch))


def _names_in(position: Any) -> Iterator[str]:
    for part in _dicts(position):
        if part.keys() == {NAMED, "choices"}:
            yield from part[NAMED]
        elif part.keys() == {"names", "weights", "ended"}:
            yield from part["names"]


def _dicts(position: Any) -> Iterator[dict[str, Any]]:
    if isinstance(position, dict):
        yield position
    if isinstance(position, dict | list):
        for part in position.values() if isinstance(position, dict) else position:
            yield from _dicts(part)
