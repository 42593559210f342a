"""What may differ between the plan that saved a state and the plan that opens it."""

import itertools
from collections.abc import Collection
from typing import Any

from aiodata._checks import check_choice, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.chunk import State
from aiodata._core.plan.fingerprint import Entry, as_call, entry_of
from aiodata._core.plan.node import Node
from aiodata._core.resume import ranks
from aiodata._core.resume.state import from_json, outdated
from aiodata.errors import StateError

_SETTINGS = {"take": "count", "batch": "batch_size", "weights": "weights"}  # by `allow`'s words
_REPEATS = "repeats"
_FOR_SINKS = ("sources", "stages", "state_loss")
_FUNCTIONS = "functions"  # which no fingerprint shows, so any of them may be the one that changed


def check_allow(allow: Collection[str]) -> None:
    is_list = isinstance(allow, Collection) and not isinstance(allow, str)
    require(is_list, f"allow must be a list, such as ['take'], not {allow!r:.80}")
    for word in allow:
        check_choice("each entry of allow", word, *_SETTINGS, _FUNCTIONS, _REPEATS, *_FOR_SINKS)


def check_same(saved: list[Any], plan: list[Any]) -> None:
    for old, new in itertools.zip_longest(saved, plan, fillvalue="nothing"):
        if old != new:
            raise _mismatch(old, new)


def adapted(
    saved: list[Entry], stored: Any, plan: Node, allow: Collection[str], began_in: int
) -> State:
    """The position that `plan` goes on from, given the fingerprint and the position of a state."""
    nodes = [node for node in plan.walk() if not node.optional]
    entries, saved = list(map(entry_of, nodes)), list(saved)
    before, now = ranks.Layout.of(saved), ranks.Layout.of(entries)
    if before and now and before.num_partitions == now.num_partitions:
        saved[before.place] = entries[now.place]
    changed = []
    for place, (old, new, node) in enumerate(zip(saved, entries, nodes, strict=False)):
        if old != new and (word := _word_for(old, new, node)):
            resized = before and now and before.world_size != now.world_size and node.has_ranks
            if word not in allow and not (word == "batch" and resized):
                raise _mismatch(old, new, f": to go on all the same, pass allow=[{word!r}]")
            saved[place] = new
            changed.append(node)
    check_same(saved, entries)
    callers = list(filter(_calls_a_function, nodes)) if _FUNCTIONS in allow else []
    moving = [*changed, *(node for node in callers if not node.traits.keeps_places)]
    for node in moving:
        _refuse_if_counted(node, plan, moving)
    changed += callers

    def kinds_read_again(partitions: list[State] | None) -> list[str]:
        found = [n for n in changed if _is_read_again(n, plan, partitions, allow, began_in)]
        # No plan shows whether a stage of an inner dataset reads its input again.
        found += [node for node in callers if node.traits.opens_datasets and _REPEATS in allow]
        return sorted({node.kind for node in found})

    if not (before and now):
        kinds = kinds_read_again(None)
        return outdated(from_json(stored), kinds) if kinds else from_json(stored)
    partitions, counts = now.split(from_json(ranks.share(stored, before, now)))
    if kinds := kinds_read_again(partitions):
        partitions = [
            {**entry, "input": outdated(entry["input"], kinds), "skip": 0} for entry in partitions
        ]
    return ranks.joined(partitions, counts)


def _calls_a_function(node: Node) -> bool:
    return any(isinstance(value, UserFunction) for value in vars(node).values())


def _word_for(old: Entry, new: Entry, node: Node) -> str | None:
    """The word of `allow` that covers all the differences between two entries, if one does."""
    word = (
        "batch" if node.traits.stateless else {"take": "take", "choices": "weights"}.get(node.kind)
    )
    differing = {name for name in {*old, *new} if old.get(name) != new.get(name)}
    return word if word and differing == {_SETTINGS[word]} else None


def _refuse_if_counted(changed: Node, plan: Node, all_changed: list[Node]) -> None:
    """A change moves elements to other places, so a stage that goes by place would lose some."""
    moves = changed.kind != "take"  # which only moves the end, unless that is read in turn
    for node in plan.walk():
        if node is changed or changed not in node.walk():
            continue
        if moves and _goes_by_place(node, changed, all_changed):
            raise StateError(
                f"{changed.label()} cannot change at a restore, since {node.label()} picks or "
                "pairs its output by place, and would lose some: start a new epoch"
            )
        traits = node.traits
        picks = traits.goes_by_place or node.own_shards or node.kind == "take"
        moves = moves or not (picks or traits.keeps_places or traits.stateless)


def _goes_by_place(node: Node, changed: Node, all_changed: list[Node]) -> bool:
    if (part := node.one_part) is not None:
        # A stage downstream of the cut has a copy of its own in each part.
        same = (changed.kind, changed.built_at)
        return not any(n is not changed and (n.kind, n.built_at) == same for n in part.walk())
    if node.traits.goes_by_place and len(node.inputs) > 1:
        first, *others = ([entry_of(n) for n in b.walk() if n in all_changed] for b in node.inputs)
        return any(other != first for other in others)
    return node.traits.goes_by_place or bool(node.own_shards)


def _is_read_again(
    changed: Node, plan: Node, partitions: list[State] | None, allow: Collection[str], began_in: int
) -> bool:
    """Whether a restore reads a changed stage's output again, which the user must allow."""
    rereader = None
    for node in plan.walk():
        if node is changed or changed not in node.walk():
            continue
        if rereader and len(node.inputs) > 1 and began_in < 3:
            # It may not ask that input for a long time, whose state has no stretch to mark as old.
            raise StateError(
                f"{changed.label()} cannot change at a restore, since {rereader.label()} reads "
                f"its output again and is an input of {node.label()}: start a new epoch"
            )
        if node.kind == ranks.KIND:
            rereads = any(entry["skip"] for entry in partitions or ())
        else:
            rereads = not (node.traits.seeks or node.traits.stateless)
        rereader = rereader or (node if rereads else None)
    if rereader and _REPEATS not in allow:
        raise StateError(
            f"{rereader.label()} restores by reading its input again, and {changed.label()} has "
            "changed, so it would give again what it had delivered since the oldest element it "
            f"held: add {_REPEATS!r} to allow, or start a new epoch"
        )
    return rereader is not None


def _mismatch(saved: Any, present: Any, advice: str = "") -> StateError:
    old, new = (as_call(part) if isinstance(part, dict) else str(part) for part in (saved, present))
    if isinstance(saved, dict) and isinstance(present, dict):
        advice = _changed_data(saved, present) or advice
    return StateError(
        f"the state is from another pipeline, which has {old} where this one has {new}{advice}"
    )


def _changed_data(old: Entry, new: Entry) -> str | None:
    """Says so, if two entries are of one stage whose data differs."""
    kind = old["stage"] if old["stage"] == new["stage"] else None
    if kind == "list_files":
        return ": the input files have changed"
    if kind == "indices":
        return ": from_indexable has data of another length, or another shuffle"
    if kind == "distribute" and "whole" in new.keys() - old.keys():
        return ": to go on, pass per_shard=True to those stages"
    # Only the map that loads for `from_indexable` has these settings.
    if kind == "map" and all("files" in entry or "contents" in entry for entry in (old, new)):
        return ": the data of from_indexable has changed"
    return None
