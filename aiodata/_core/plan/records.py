"""The source records that a traced run gives as origins, and their JSON form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aiodata._checks import require
from aiodata._core.plan.chunk import Origin
from aiodata._core.plan.node import Junction, Node, is_live
from aiodata._elements.columns import Columns, objects

Record = dict[str, Any]
Span = tuple[int, int | None]


class Shelf(NamedTuple):
    """What a record's place counts in. A record's origin is `(shelf, place, None)`."""

    source: str  # the inputs that lead to it through mixes, as in "web" or "0/1"
    file: str | None = None
    span: Span | None = None  # its bytes, if the file was cut with no count of the records before

    def origins(self, places: Iterable[int]) -> Sequence[Origin]:
        """As columns, since tuples that wait in a shuffle would keep the garbage collector busy."""
        numbers = np.fromiter(places, np.int64)
        shelves = objects([self]).repeat(count := len(numbers))
        return Columns((shelves, numbers, np.empty(count, object)), count)

    def record(self, place: int) -> Record:
        record: Record = {"source": self.source}
        if self.file is not None:
            record["file"] = self.file
        if self.span is not None:
            record["bytes"] = list(self.span)
        return record | {"place": int(place)}


def parse(record: Any) -> tuple[Shelf, int]:
    """The reverse of `Shelf.record`. Other keys are the user's."""
    given = record if isinstance(record, Mapping) else {}
    source, file, span = given.get("source", ""), given.get("file"), given.get("bytes")
    is_span = isinstance(span, list | tuple) and len(span) == 2 and type(span[0]) is int
    require(
        type(given.get("place")) is int
        and given["place"] >= 0
        and isinstance(source, str)
        and isinstance(file, str | None)
        and (span is None or (is_span and isinstance(span[1], int | None))),
        f"this is not one of the records that stream.records() gives: {record!r:.120}",
    )
    return Shelf(source, file, span and tuple(span)), given["place"]


def records_in(origin: Origin) -> list[tuple[Shelf, int, None]]:
    """Each record once, in the order in which they went into the element."""
    found: dict[Any, None] = {}
    pending, seen = [iter([origin])], set()
    while pending:
        for part in pending[-1]:
            if isinstance(part, tuple):
                found[part] = None
            elif id(part) not in seen:
                seen.add(id(part))
                pending.append(iter(part))
                break
        else:
            pending.pop()
    return list(found)


def within(source: str, name: str) -> str:
    return f"{source}/{name}" if source else name


def carriers(plan: Node) -> Iterator[tuple[str, Node]]:
    """The nodes whose elements have records, each with its `Shelf.source`."""
    pending = [("", plan)]
    while pending:
        source, node = pending.pop()
        yield source, node
        if isinstance(node, Junction):
            pairs = zip(node.input_names, node.inputs, strict=False)
            pending += ((within(source, name), branch) for name, branch in pairs)
        elif not node.traits.has_records:
            pending += ((source, upstream) for upstream in node.inputs)


def sources_of(plan: Node) -> dict[str, Node]:
    return {source: node for source, node in carriers(plan) if node.traits.has_records}


def check_traceable(plan: Node) -> None:
    require(not is_live(plan.walk()), "only data that can be read again can be traced")
    for _, node in carriers(plan):
        traits = node.traits
        # A user's state may carry any earlier element into a result.
        aggregates = traits.keeps_keys and not traits.keeps_elements
        if aggregates or traits.stores_pass or not (node.inputs or traits.has_records):
            require(False, untraceable(node))


def untraceable(node: Node) -> str:
    remedy = "take it out" if node.inputs else "use from_indexable, a list or a reader"
    return (
        f"{node.label()} does not know the records of its elements, so they can be neither traced "
        f"nor excluded: {remedy}"
    )


def present_name(file: str, names: Iterable[str]) -> str | None:
    """Which of a reader's files a record's is. The folder that holds them all may have moved."""
    matches, ending = list(names), ""
    for part in reversed(file.split("/")):
        ending = f"/{part}{ending}"
        matches = [name for name in matches if f"/{name}".endswith(ending)]
        if len(matches) == 1:
            return matches[0]
    return None
