"""Leaving records out of a run that has begun.

An excluded record is read as ever, so no shuffle, mix or shard moves, and every saved count holds.
Its element is taken out as late as can be: before a stage joins it with others, or at the end of
the plan or of a partition. That stage gets a `Vacancy`, so its own numbers hold too.

A stage further downstream may read the joined elements again, and needs them as they were. Within
such a stretch the element is *spared*, and goes on. What it became is dropped if it was delivered
or has no other record. `pack` takes it out of its rows, and a stage that groups takes it out of a
group that was still open. All else is an error.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunk, Origin
from aiodata._core.plan.holes import Vacancy
from aiodata._core.plan.node import Node
from aiodata._core.plan.records import (
    Record,
    Shelf,
    Span,
    carriers,
    check_traceable,
    parse,
    present_name,
    records_in,
    sources_of,
)
from aiodata._core.resume import ranks
from aiodata._core.resume.trail import Trail, extent
from aiodata.errors import InvalidArgumentError, StateError


class Exclusion:
    """A list of records that only grows, so that a count says which were excluded at some time."""

    def __init__(self, records: list[Record], numbers: dict[tuple[Shelf, int], int]) -> None:
        self.records = records
        self._numbers = numbers  # in the list, by `_key`
        self._places = {place for _, place in numbers}
        self._spans: dict[str | None, set[Span | None]] = defaultdict(set)
        for shelf, _ in numbers:
            self._spans[shelf.file].add(shelf.span)

    @staticmethod
    def of(plan: Node, earlier: list[Record], added: Any = ()) -> "Exclusion | None":
        """An `earlier` record may be of a source that has left the plan since."""
        is_list = isinstance(added, Iterable) and not isinstance(added, Mapping | str)
        require(is_list, f"exclude must be a list of records, not {added!r:.80}")
        known = list(map(parse, earlier))
        # In one order on every rank.
        new = sorted(set(map(parse, added)).difference(known), key=json.dumps)
        if not (known or new):
            return None
        _check_plan(plan)
        finder, numbers = Finder(plan), dict[tuple[Shelf, int], int]()
        for number, (shelf, place) in enumerate([*known, *new]):
            found = finder.shelves(shelf) if number < len(known) else finder.checked(shelf, place)
            for present in found:
                numbers.setdefault((_key(present), place), number)
        return Exclusion([*earlier, *(shelf.record(place) for shelf, place in new)], numbers)

    def first(self, count: int) -> "Exclusion | None":
        numbers = {key: number for key, number in self._numbers.items() if number < count}
        return Exclusion(self.records[:count], numbers) if count else None

    def covers(self, origin: Origin) -> bool:
        """Whether all of an element's records are excluded."""
        return None not in self._numbers_of(origin)

    def remaining(
        self, trail: Trail | None, numbers: Iterable[int], origins: Sequence[Any]
    ) -> list[int]:
        """The indices of a closing group's elements that stay in it.

        With no indices the group must go on whole: it has nothing to lose, or is dropped later.
        """
        if trail is None or not trail.holed:
            return []
        pairs = enumerate(zip(numbers, origins, strict=False))
        return [at for at, (n, origin) in pairs if not (self.covers(origin) and trail.removes(n))]

    def check_cut(self, shelf: Shelf) -> None:
        """Places that were counted from other bytes of the file would name other records."""
        start, stop = shelf.span or (0, None)
        for span in self._spans.get(shelf.file, set()) - {shelf.span}:
            low, high = span or (0, None)
            if low < (stop or math.inf) and start < (high or math.inf):
                raise InvalidArgumentError(
                    f"the excluded records of {shelf.file} are from a pipeline that cut it into "
                    "other blocks: trace them with this one's files, shuffle and num_partitions"
                )

    def sift(self, chunk: Chunk, trail: Trail | None, keeps_places: bool) -> Iterator[Chunk]:
        """The chunk in pieces, without its excluded elements."""
        start, last, numbers = 0, None, list[int | None]()
        for index, origin in enumerate(chunk.origins or ()):
            if isinstance(origin, tuple) and origin[1] not in self._places:
                continue
            if origin is not last:  # the parts of one element share it
                last, numbers = origin, self._numbers_of(origin)
                latest = max((number for number in numbers if number is not None), default=None)
            if latest is None:
                continue
            after = chunk.state_after(index + 1)
            if trail and trail.spares(extent(after())[0] - 1, latest):
                continue
            if None in numbers:
                raise StateError(
                    f"the excluded record {self.records[latest]} is in one element with records "
                    "that are not excluded, and cannot be taken out: open a state from before "
                    "they were joined, or exclude all the records of that element"
                )
            if start < index:
                yield chunk.slice(start, index)
            yield Chunk.at(after, failure=Vacancy() if keeps_places else None)
            start = index + 1
        if start < chunk.size or not start:
            yield chunk.slice(start, chunk.size)

    def _numbers_of(self, origin: Origin) -> list[int | None]:
        return [
            self._numbers.get((_key(shelf), place)) if place in self._places else None
            for shelf, place, _ in records_in(origin)
        ]


class Finder:
    """Finds the sources of a plan that a record belongs to."""

    def __init__(self, plan: Node) -> None:
        self.sources = sources_of(plan)
        self._opens_readers = any(
            node.traits.opens_datasets and not node.traits.has_records for _, node in carriers(plan)
        )
        self._found: dict[Shelf, list[Shelf]] = {}

    def shelves(self, shelf: Shelf) -> list[Shelf]:
        """As this plan names them. One dataset may be several inputs, and a folder may move."""
        if shelf not in self._found:
            self._found[shelf] = list(self._find(shelf))
        return self._found[shelf]

    def checked(self, shelf: Shelf, place: int) -> list[Shelf]:
        found = self.shelves(shelf)
        node = self.sources.get(found[0].source) if found and shelf.file is None else None
        require(
            found and (node is None or node.one_record(shelf, place) is not None),
            f"no source of this dataset has the record {shelf.record(place)}",
        )
        return found

    def _find(self, shelf: Shelf) -> Iterator[Shelf]:
        own = self.sources.get(shelf.source)
        readers = {name: node for name, node in self.sources.items() if node.traits.opens_datasets}
        if shelf.file is None:
            if own and shelf.source not in readers:
                yield from (Shelf(name) for name, node in self.sources.items() if node is own)
        elif listing := [name for name, node in readers.items() if shelf.file in node.file_names]:
            yield shelf._replace(source=shelf.source if shelf.source in listing else listing[0])
        elif own and own.file_names:
            if moved := present_name(shelf.file, own.file_names):
                yield shelf._replace(file=moved)
        elif self._opens_readers or any(not node.file_names for node in readers.values()):
            yield shelf


def _key(shelf: Shelf) -> Shelf:
    """A file's records are the same through every source that reads it."""
    return shelf if shelf.file is None else Shelf("", shelf.file, shelf.span)


def _check_plan(plan: Node) -> None:
    """Once elements are joined, leaving one out moves all later ones to other places."""
    check_traceable(plan)
    for _, node in carriers(plan):
        has_workers = node.kind == "distribute"
        by_place = node.kind != ranks.KIND and (node.traits.goes_by_place or node.own_shards)
        if not (has_workers or by_place):
            continue
        for _, upstream in carriers(node):
            require(
                upstream is node or not upstream.traits.joins,
                f"no record can be excluded, since {node.label()} goes by the places of the "
                f"elements of {upstream.label()}, and others would be lost: move it before that"
                + (", or use data_parallel with num_workers" if has_workers else ""),
            )
