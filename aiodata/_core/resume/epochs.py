"""Which epoch a run is, and where in it the run begins."""

from collections.abc import Collection, Mapping
from typing import Any

from aiodata._checks import check_integer, require
from aiodata._core.plan.chance import draws_each_epoch, placed_by_chance, places_by_chance
from aiodata._core.plan.fingerprint import Entry, fingerprint
from aiodata._core.plan.node import Node, seeds_to_draw
from aiodata._core.plan.records import Record, sources_of
from aiodata._core.resume import ranks
from aiodata._core.resume.changes import check_allow
from aiodata._core.resume.exclusion import Exclusion
from aiodata._core.resume.stored import Start, unpack
from aiodata.errors import StateError


class Epochs:
    """The counters that a dataset shares with those derived from it.

    Plans with the same kinds of draws and the same shard have one counter. So a pipeline that is
    derived anew for each epoch goes on counting, and a run over validation data does not move it.
    """

    def __init__(self) -> None:
        self._counters: dict[object, Counter] = {}

    def of(self, plan: Node) -> "Counter":
        nodes = list(plan.walk())
        draws = frozenset(node.kind for node in nodes if draws_each_epoch(node))
        rank = tuple(_rank(node) for node in nodes if node.kind == ranks.KIND)
        return self._counters.setdefault((draws, plan.shards, rank), Counter())


class Counter:
    def __init__(self) -> None:
        self.next = 0
        self.inner_nodes: Mapping[object, Node] = {}  # those that the latest run has opened
        self._latest: list[Entry] | None = None  # its fingerprint, if it is one of several shards
        self._ended = True
        self._excluded: dict[object, list[Record]] = {}  # by the sources that have them

    def begin(
        self,
        plan: Node,
        state: Any,
        epoch: int | None,
        allow: Collection[str] = (),
        exclude: Any = (),
    ) -> Start:
        """Where a new run starts. A state's seeds and excluded records hold in later epochs too."""
        check_allow(allow)
        if epoch is not None:
            check_integer("epoch", epoch, 0)
        cuts = [node for node in plan.walk_each_pass() if _is_cut(node)]
        entries = fingerprint(plan) if cuts else None
        if state is None and epoch is None and self.next:
            require(
                (self._ended and entries == self._latest) or not any(map(self._must_agree, cuts)),
                f"epoch {self.next - 1} was left early or run by another pipeline, as a peek is. "
                "If other ranks did not do the same, they are in another epoch, and the shards "
                "would overlap: iterate over dataset.open(epoch=n), with the same n on every rank",
            )
        if state is None:
            earlier = self._excluded.get(_sources(plan), []) if self._excluded else []
            excluded = Exclusion.of(plan, earlier, exclude)
            start = Start(self.next if epoch is None else int(epoch), [], excluded=excluded)
        else:
            start = unpack(state, plan, allow, exclude)
            if epoch not in (None, start.epoch):
                raise StateError(f"epoch={epoch} contradicts the state, of epoch {start.epoch}")
            for seed, value in zip(seeds_to_draw(plan), start.seeds, strict=True):
                seed.value = value
        if start.excluded or self._excluded:
            self._excluded[_sources(plan)] = start.excluded.records if start.excluded else []
        self.next, self._latest, self._ended = start.epoch + 1, entries, False
        return start

    def end(self, epoch: int) -> None:
        self._ended = self._ended or epoch == self.next - 1

    def _must_agree(self, cut: Node) -> bool:
        """Whether the epoch decides which elements a shard gets."""
        upstream = list(cut.walk_each_pass())
        chancy = [node for node, cached in placed_by_chance(cut) if not cached]
        if any(node.traits.opens_datasets for node in upstream):
            if cut.kind == ranks.KIND:  # files are dealt anew
                return True
            chancy += filter(places_by_chance, list(self.inner_nodes.values()))
        return any(map(draws_each_epoch, chancy))


def _sources(plan: Node) -> object:
    return frozenset((name, str(fingerprint(node))) for name, node in sources_of(plan).items())


def _is_cut(node: Node) -> bool:
    """Whether other processes take other parts of the node's input."""
    return _rank(node)[0] > 1 if node.kind == ranks.KIND else bool(node.inputs and node.own_shards)


def _rank(node: Any) -> tuple[int, int]:
    return node.world_size, node.rank
