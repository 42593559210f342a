"""What may differ between the plan that saved a state and the plan that opens it."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

from aiodata._checks import check_choice, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.chunk import State
from aiodata._core.plan.fingerprint import Entry, as_call, comparable, entry_of
from aiodata._core.plan.node import Node
from aiodata._core.resume import mixes, ranks
from aiodata._core.resume.state import from_json, outdated
from aiodata.errors import StateError

# By the words of `allow`.
_SETTINGS = {"take": "count", "batch": "batch_size", "weights": "weights", "pack": "length"}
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
    saved: list[Entry],
    stored: Any,
    plan: Node,
    allow: Collection[str],
    began_in: int,
    remixed: Mapping[Node, bool],
    was: dict[str, Any],
) -> State:
    """The position that `plan` goes on from, given the fingerprint and the position of a state.

    `remixed` is `Alignment.changed`. `was` is what a partition needs in order to skip as it would
    have: see `ranks`.
    """
    nodes = [node for node in plan.walk() if not node.optional]
    entries = list(map(entry_of, nodes))
    saved = comparable(saved, entries)
    before, now = ranks.Layout.of(saved), ranks.Layout.of(entries)
    if before and now and before.num_partitions == now.num_partitions:
        saved[before.place] = entries[now.place]
    changed, lengths = list(remixed), {}
    for place, (old, new, node) in enumerate(zip(saved, entries, nodes, strict=False)):
        if old != new and (word := _word_for(old, new, node)):
            resized = before and now and before.world_size != now.world_size and node.has_ranks
            if word not in allow and not (word == "batch" and resized):
                raise _mismatch(old, new, f": to go on all the same, pass allow=[{word!r}]")
            saved[place] = new
            changed.append(node)
            if word == "pack":
                lengths[str(place)] = int(old["length"])
    check_same(saved, entries)
    callers = list(filter(_calls_a_function, nodes)) if _FUNCTIONS in allow else []
    moving = [*changed, *(node for node in callers if not node.traits.keeps_places)]
    for node in moving:
        _refuse_if_counted(node, plan, moving)
    changed += callers
    has_ended = bool(changed) and mixes.has_ended(stored)

    def kinds_read_again(skips: bool) -> list[str]:
        found = [
            node
            for node in changed
            if (has_ended or not _draws_again(node, plan, skips, remixed.get(node, False)))
            and _is_read_again(node, plan, skips and node.kind != "pack", allow, began_in)
        ]
        # No plan shows whether a stage of an inner dataset reads its input again.
        found += [node for node in callers if node.traits.opens_datasets and _REPEATS in allow]
        return sorted({node.kind for node in found})

    if not (before and now):
        kinds = kinds_read_again(False)
        return outdated(from_json(stored), kinds) if kinds else from_json(stored)
    partitions, counts = now.split(from_json(ranks.share(stored, before, now)))
    if kinds := kinds_read_again(any(entry["skip"] for entry in partitions)):
        partitions = [
            {"input": outdated(entry["input"], kinds), "skip": 0, "count": entry["count"]}
            for entry in partitions
        ]
    elif was or any(not node.has_ranks for node in changed):
        was = was | ({"lengths": lengths} if lengths else {})
        partitions = [_as_it_was(entry, was, bool(remixed or lengths)) for entry in partitions]
    return ranks.joined(partitions, counts)


def _as_it_was(entry: State, was: dict[str, Any], reshapes: bool) -> State:
    if reshapes and "lengths" in entry.get("was", ()):
        raise StateError(
            "the state was saved before any element with the last new row length: read one, and "
            "save again"
        )
    return {**entry, "was": was | entry.get("was", {})} if entry["skip"] else entry


def _downstream(changed: Node, plan: Node) -> list[Node]:
    return [node for node in plan.walk() if node is not changed and changed in node.walk()]


def _reads_again(node: Node, skips: bool) -> bool:
    return skips if node.kind == ranks.KIND else not (node.traits.seeks or node.traits.stateless)


def _draws_again(changed: Node, plan: Node, skips: bool, has_lost: bool) -> bool:
    """Whether a named mix can give what is read again as it was: see `named_mix.py`."""
    path = [changed, *_downstream(changed, plan)]
    mix, *path = path[1:] if changed.kind == "choices" else path
    if mixes.NAMED not in entry_of(mix) or mix.inputs[-1].kind != "choices":
        return False
    rereaders = [place for place, node in enumerate(path) if _reads_again(node, skips)]
    upstream = path[: max(rereaders, default=-1) + 1]
    if any(
        n.traits.repeats_input or n.traits.stores_pass or n.kind == "distribute" for n in upstream
    ):
        return False
    # Nobody knows what would have become of the elements of an input that has gone.
    is_direct = all(node.traits.keeps_places for node in upstream[:-1])
    skips_errors = any(node.kind == "ignore_errors" for node in path)
    return not has_lost or (len(rereaders) == 1 and is_direct and not skips_errors)


def _calls_a_function(node: Node) -> bool:
    return any(isinstance(value, UserFunction) for value in vars(node).values())


def _word_for(old: Entry, new: Entry, node: Node) -> str | None:
    """The word of `allow` that covers all the differences between two entries, if one does."""
    words = {"take": "take", "choices": "weights", "pack": "pack"}
    word = "batch" if node.traits.stateless else words.get(node.kind)
    differing = {name for name in {*old, *new} if old.get(name) != new.get(name)}
    return word if word and differing == {_SETTINGS[word]} else None


def _refuse_if_counted(changed: Node, plan: Node, all_changed: list[Node]) -> None:
    """A change moves elements to other places, so a stage that goes by place would lose some."""
    moves = changed.kind != "take"  # which only moves the end, unless that is read in turn
    for node in _downstream(changed, plan):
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
    changed: Node, plan: Node, skips: bool, allow: Collection[str], began_in: int
) -> bool:
    """Whether a restore reads a changed stage's output again, which the user must allow."""
    rereader = None
    for node in _downstream(changed, plan):
        if rereader and len(node.inputs) > 1 and began_in < 3:
            # It may not ask that input for a long time, whose state has no stretch to mark as old.
            raise StateError(
                f"{changed.label()} cannot change at a restore, since {rereader.label()} reads "
                f"its output again and is an input of {node.label()}: start a new epoch"
            )
        rereader = rereader or (node if _reads_again(node, skips) else None)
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
