"""What a run notes of each stage whose output a restore may read again, and checks when it does.

Each opening of such a stage has a `Trail`, and each of its states is a `Tally`. From the tallies
in two states, `stretch_between` describes what lies between them. That description is JSON:

    stages    for each opening, by its path: its `count`, the `check` after its last element, and
              how many inner datasets or laps it has `closed`, and any `eras`
    holes     for each opening, by outcome: the numbers of its elements that the next stage skipped
    workers   for each worker of a `distribute`, by its path: the stretch of its own plan
    excluded  how many records were excluded when it was read, if more have been since
    failures  how many failures came after the last element

A path names the inputs that lead to an opening: `/0` is a stage's first, and `/#7` is its inner
dataset or lap number 7.
"""

import math
import zlib
from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from aiodata._core.plan.chunk import Chunk, LazyState, Position, Selected, State
from aiodata._core.plan.holes import Hole, Outcome, Vacancy
from aiodata._core.plan.node import Junction, Node
from aiodata._core.resume.state import Reread, Stretch, Tally, nearest_tallies
from aiodata.errors import StateError

Era = tuple[float, Any]  # a setting, by which a stage made the elements before this number


class Expected(NamedTuple):
    """A saved stretch, of the opening at `path`. It holds for as long as `holds()` says."""

    path: str
    stretch: Stretch
    holds: Callable[[], bool]


@dataclass(slots=True)
class _Moment:
    """A trail as it was before one chunk. Each tally that this run makes refers to one."""

    trail: "Trail"
    count: int
    closed: int
    verdicts: int
    dropped: int
    retired: int  # the length of the trail's list
    failures: int  # since the last element
    last: LazyState | None  # for an empty chunk, the state after the last element


class Trail:
    """It counts an opening's elements, and lists those that the next stage had to skip."""

    def __init__(self, parent: "Trail | None", name: str) -> None:
        self.name = name
        self.path: str = f"{parent.path if parent else ''}/{name}"
        self.expected: tuple[Expected, ...] = parent.expected if parent else ()
        self.count = 0
        self.eras: list[Era] = []  # see `begin_era`
        self.holed: list[Trail] = []  # this one and those upstream, if they have holes
        self._parent = parent
        self._holes: dict[Outcome, array[int]] = {}  # each in ascending order
        self._retired: list[Trail] = []  # those with holes, of the inputs that have ended
        self._verdicts = self._dropped = self._closed = self._failures = 0
        self._has_filters = self._is_retired = False  # the first: here, or upstream
        self._start: Tally | None = None
        self._last: LazyState | None = None
        self._complaint = "does not give the elements that it gave"
        # What a restore has yet to check and to skip. The next of each comes last.
        self._due: list[tuple[int, int | None, Expected]] = []
        self._ahead: list[tuple[int, tuple[Outcome, Expected]]] = []

    def start(self, node: Node, state: Tally | None) -> None:
        self._label = node.label()  # The node of an inner dataset may hold its elements.
        self._filters = node.traits.filters
        # A cache may be filled again. A zip or a mix takes what its inputs' own checks cover.
        is_mix = isinstance(node, Junction) and not node.traits.shardable
        self._checks_inputs = not (node.traits.stores_pass or node.traits.reads_unevenly or is_mix)
        if state:
            self.count, self._closed = state.count, state.closed
            self._verdicts, self._dropped = state.verdicts, state.dropped
        self._start = state
        for trail in self._downstream() if self._filters or (state and state.verdict_sum) else ():
            trail._has_filters = True
        if self.expected:
            self._load()

    def _load(self) -> None:
        checks: list[tuple[int, int | None, Expected]] = []
        holes: dict[int, tuple[Outcome, Expected]] = {}
        for expected in filter(lambda each: each.holds(), self.expected):
            path = self.path.removeprefix(expected.path)
            if saved := expected.stretch["stages"].get(path):
                checks.append((saved["count"], saved.get("check"), expected))
            for outcome, numbers in expected.stretch["holes"].get(path, {}).items():
                if outcome not in ("spared", "removed"):
                    holes |= dict.fromkeys(numbers, (outcome, expected))
        self._due = sorted((c for c in checks if c[0] > self.count), key=lambda c: -c[0])
        self._ahead = sorted((h for h in holes.items() if h[0] >= self.count), reverse=True)

    def follow(self, chunk: Chunk) -> list[Chunk]:
        """The chunk with tallies for states, and a `Hole` for each element that was skipped."""
        first, size, position, verdicts = self.count, chunk.size, chunk.position, None
        length = size or chunk.length
        if type(chunk) is Selected:
            position = chunk.exact_position
        if self._filters:
            verdicts = chunk.verdicts() if type(chunk) is Selected else b"\1" * length
            verdicts = self._up_to_last_kept(verdicts)
        if length:
            self._failures = 0
        elif chunk.failure is not None:
            self._failures += 1
        if length > size and isinstance(chunk.failure, Vacancy) and chunk.failure.reason:
            self._complaint = chunk.failure.complaint  # which a filter may have dropped before
        moment = _Moment(
            self,
            first + length - size,
            self._closed,
            self._verdicts,
            0 if length else self._dropped,
            len(self._retired),
            self._failures,
            None if length else self._last,
        )
        position = partial(_tallied, moment, position, verdicts)
        chunk = Chunk(chunk.items, position, chunk.failure, chunk.origins, chunk.barrier)
        if length:
            self.count, self._last = first + length, partial(position, size)
        if verdicts:
            self._verdicts = zlib.crc32(verdicts, self._verdicts)
        while self._due and self._due[-1][0] <= self.count:
            count, check, expected = self._due.pop()
            is_checked = check is not None and expected.holds()
            if is_checked and check != self.check(position(min(count - first, chunk.size))):
                raise self.changed(self._complaint)
        return list(self._punched(chunk, first)) if self._ahead else [chunk]

    def _up_to_last_kept(self, verdicts: bytes) -> bytes:
        """Verdicts enter the checksum only with a kept element, wherever chunks are cut."""
        kept = verdicts.rstrip(b"\0")
        earlier = bytes(self._dropped) if kept else b""
        self._dropped += len(verdicts) - len(kept) - len(earlier)
        return earlier + kept

    def _punched(self, chunk: Chunk, first: int) -> Iterator[Chunk]:
        start = 0
        while self._ahead and self._ahead[-1][0] < self.count:
            number, (outcome, expected) = self._ahead.pop()
            if chunk.size and expected.holds():
                if start < (index := number - first):
                    yield chunk.slice(start, index)
                self.note_hole(number, outcome)
                start = index + 1
                yield Chunk.at(chunk.state_after(start), failure=Hole(outcome))
        if start < chunk.size or not start:
            yield chunk.slice(start, chunk.size)

    def end(self) -> None:
        """The opening has reached the end of its data."""
        if any(expected.holds() for _, _, expected in self._due):
            raise self.changed("ends before the state does, which points past the end of its data")

    def changed(self, how: str) -> StateError:
        return changed(self._label, how)

    def check(self, tally: Tally) -> int:
        """A checksum of where the stage's last element came from, given the tally after it."""
        inputs = nearest_tallies(tally.state) if self._checks_inputs else ()
        counts = sorted((part.name, part.count) for part in inputs if part.count)
        return zlib.crc32(repr((counts, tally.closed)).encode(), tally.verdicts)

    def was_read(self, number: int) -> bool:
        """Whether the saving run had got past this element."""
        return any(e.holds() and self._lies_in(e, number) for e in self.expected)

    def spares(self, number: int, record: int) -> bool:
        """Whether a stage past the next one needs this element, which has that excluded record."""
        for expected in self.expected:
            path, stretch = self.path.removeprefix(expected.path), expected.stretch
            was_spared = self._is_listed(expected, "spared", number)
            is_new = path and record >= stretch.get("excluded", math.inf)
            if expected.holds() and (was_spared or (is_new and self._lies_in(expected, number))):
                self.note_hole(number, "spared")
                return True
        return False

    def removes(self, number: int) -> bool:
        """Whether a spared element leaves the group that the next stage is about to give.

        A group that is read again must come out as it did before.
        """
        stays = self._parent is not None and self._parent.was_read(self._parent.count)
        if stays and not any(self._is_listed(e, "removed", number) for e in self.expected):
            return False
        self.note_hole(number, "removed")
        return True

    def _is_listed(self, expected: Expected, outcome: Outcome, number: int) -> bool:
        holes = expected.stretch["holes"].get(self.path.removeprefix(expected.path), {})
        return number in holes.get(outcome, ())

    def begin_era(self, setting: Any, revised: Callable[[Any], Any]) -> list[Era]:
        """Note a setting, as JSON, that may change. Returns those of what is to be read again."""
        saved = [
            (until, revised(earlier))
            for own, stretch, holds in self.expected
            for until, earlier in stretch["stages"]
            .get(self.path.removeprefix(own), {})
            .get("eras", ())
            if holds() and until > self.count
        ]
        eras = [*sorted(saved, key=lambda era: era[0]), (math.inf, setting)]
        self.eras = [era for era, later in pairwise(eras) if era[1] != later[1]] + eras[-1:]
        return self.eras[:-1]

    def eras_between(self, start: int, stop: int) -> list[Era]:
        firsts = [0, *(until for until, _ in self.eras)]
        pairs = zip(firsts, self.eras, strict=False)
        return [
            (min(end, stop), era) for first, (end, era) in pairs if first < stop and end > start
        ]

    def _lies_in(self, expected: Expected, number: int) -> bool:
        stages, trail, below = expected.stretch["stages"], self, None
        while (path := trail.path.removeprefix(expected.path)) not in stages:
            assert trail._parent is not None
            trail, below = trail._parent, trail
        if below is None:
            return bool(number < stages[path]["count"])
        if below.name.startswith("#"):
            return bool(int(below.name[1:]) < stages[path].get("closed", 0))
        # A cache that was full then, and is being filled again.
        was_cached = not any(other.startswith(path + "/") for other in stages)
        return was_cached and trail.count < stages[path]["count"]

    def note_hole(self, number: int, outcome: Outcome) -> None:
        for trail in () if self._holes else self._downstream():
            trail.holed.append(self)
        insort(self._holes.setdefault(outcome, array("q")), number)

    def retire(self) -> None:
        """If this is an inner dataset or a lap, the next stage's states no longer have its own."""
        parent = self._parent
        if parent is None or self._is_retired or not self.name.startswith("#"):
            return
        self._is_retired = True
        parent._retired += self.holed
        parent._closed = max(parent._closed, int(self.name[1:]) + 1)
        last = self._last() if self._last and self._has_filters else self._start
        self._start = self._last = None
        if last and last.verdict_sum:
            parent._verdicts = zlib.crc32(b"%d" % last.verdict_sum, parent._verdicts)

    @property
    def is_in_lap(self) -> bool:
        """Whether it is part of a lap or an inner dataset of some stage that has a trail."""
        return "#" in self.path

    @property
    def is_unchecked(self) -> bool:
        """Whether a stage downstream of a worker would act on its elements before their check."""
        return any(
            self.count > count - expected.stretch.get("unchecked", 0)
            for count, _, expected in self._due
            if expected.holds()
        )

    def _downstream(self) -> "Iterator[Trail]":
        trail: Trail | None = self
        while trail is not None:
            yield trail
            trail = trail._parent

    def holes(self, start: int, stop: float) -> dict[Outcome, list[int]]:
        return {
            outcome: found
            for outcome, numbers in list(self._holes.items())
            if (found := list(numbers[bisect_left(numbers, start) : bisect_left(numbers, stop)]))
        }


class Remote:
    """Stands for a trail of which only stretches are known: a worker's, or a cache's input's."""

    def __init__(self, parent: Trail, name: str) -> None:
        self._name, path = name, f"{parent.path}/{name}"
        self._holes: list[Any] = []  # of each parcel that had any; only appended to
        self.expected: list[Stretch] = [
            stretch
            for own, saved, holds in parent.expected
            if holds() and (stretch := saved.get("workers", {}).get(path.removeprefix(own)))
        ]

    def arrived(self, stretch: Stretch, size: int) -> Callable[[int], Tally]:
        """Take in a parcel. Returns the tally after any count of elements that ends in it."""
        first = len(self._holes)
        self._holes += [stretch["holes"]] if stretch["holes"] else []
        parcel = _Parcel(self._holes, first, len(self._holes), stretch["stages"], size)
        return lambda count: Tally(None, self._name, count, moment=parcel)


class _Parcel(NamedTuple):
    """What the tally of a `Remote` knows. The parcel's own holes are `holes[first:stop]`."""

    holes: list[Any]
    first: int
    stop: int
    stages: Any
    size: int

    def stretch_since(self, earlier: "_Parcel | None") -> Stretch:
        joined: dict[str, dict[Outcome, list[int]]] = {}
        for holes in self.holes[earlier.first if earlier else 0 : self.stop]:
            for path, by_outcome in holes.items():
                for outcome, numbers in by_outcome.items():
                    joined.setdefault(path, {}).setdefault(outcome, []).extend(numbers)
        # The checks are at the parcel's end, and the stage downstream may have stopped before that.
        return {"stages": self.stages, "holes": joined, "unchecked": max(1, self.size)}


def changed(label: str, how: str) -> StateError:
    return StateError(
        f"{label} {how}, so the restore cannot tell which elements were delivered: restore with "
        "the functions and the data as they were, start a new epoch, or pass "
        "allow=['functions', 'repeats'] to get some elements again"
    )


def _tallied(before: _Moment, position: Position, verdicts: bytes | None, k: int) -> Tally:
    checksum = before.verdicts
    if verdicts:
        stop = 0 if k else len(verdicts)
        for _ in range(k):
            stop = verdicts.index(1, stop) + 1
        checksum = zlib.crc32(verdicts[:stop], checksum)
    state, trail = position(k), before.trail
    inputs = nearest_tallies(state) if trail._has_filters and trail._checks_inputs else ()
    total = checksum + sum(tally.verdict_sum for tally in inputs)
    count = before.count + k
    return Tally(state, trail.name, count, before.closed, checksum, before.dropped, total, before)


def stretch_between(trail: Trail, base: State, reached: State) -> Stretch:
    """Describe the output of `trail` between two of its states."""
    before = {path: tally for path, tally in _walk(base) if tally.moment}
    starts = {t.moment.trail: t for t in before.values() if type(t.moment) is _Moment}
    stages: dict[str, dict[str, Any]] = {}
    holes, workers, failures = {}, {}, 0

    def add_holes(holed: Trail, stop: float) -> None:
        if found := holed.holes(starts[holed].count if holed in starts else 0, stop):
            holes[holed.path.removeprefix(trail.path)] = found

    for path, tally in _walk(reached):
        stages[path] = {"count": tally.count} | ({"closed": tally.closed} if tally.closed else {})
        if not path and tally.verdict_sum:
            stages[path]["verdict_sum"] = tally.verdict_sum
        if type(moment := tally.moment) is _Parcel:
            workers[path] = moment.stretch_since(before[path].moment if path in before else None)
        elif moment:
            own, start = moment.trail, starts.get(moment.trail)
            if tally.count > (start.count if start else 0):
                stages[path]["check"] = own.check(moment.last() if moment.last else tally)
            if own.eras:
                stages[path]["eras"] = own.eras_between(start.count if start else 0, tally.count)
            add_holes(own, tally.count)
            for holed in own._retired[start.moment.retired if start else 0 : moment.retired]:
                add_holes(holed, float("inf"))
            failures = moment.failures if own is trail else failures
    stretch = {"stages": stages or {"": {"count": 0}}, "holes": holes, "failures": failures}
    return stretch | ({"workers": workers} if workers else {})


def _walk(state: State, path: str | None = None) -> Iterator[tuple[str, Tally]]:
    for tally in nearest_tallies(state):
        own = "" if path is None else f"{path}/{tally.name}"
        yield own, tally
        yield from _walk(tally.state, own)


def extent(state: State) -> tuple[int, int]:
    """How far an input has got: its count of elements, and of failures after the last."""
    tally = next(nearest_tallies(state), None)
    return (tally.count, tally.moment.failures if tally.moment else 0) if tally else (0, 0)


def unbroken(count: int) -> Reread:
    """An input's start, with a stretch of `count` elements of which none had failed."""
    return Reread(None, lambda: {"stages": {"": {"count": count}}, "holes": {}, "failures": 0})


def base_of(state: State) -> State:
    """An input's state without the stretch after it."""
    return state.state if type(state) is Reread else state
