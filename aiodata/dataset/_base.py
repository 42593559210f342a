"""What every family of operators needs from a `Dataset`: its plan, and a way to extend it."""

from __future__ import annotations

from collections.abc import (
    Callable,
    Iterable,
)
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    cast,
)

from aiodata._checks import require
from aiodata._core.plan.node import Node
from aiodata._core.resume.epochs import Epochs
from aiodata._operators import describing
from aiodata._scale.data_parallel import check_downstream_of_ranks
from aiodata._typing import (
    T_co,
)

if TYPE_CHECKING:
    from aiodata.dataset import Dataset


class Base(Generic[T_co]):
    def __init__(self, _node: Node, _epochs: Epochs | None = None) -> None:
        require(isinstance(_node, Node), "make a dataset with a source, such as from_iterable")
        self._node = _node
        self._epochs = _epochs or Epochs()

    @classmethod
    def _of(cls, node: Node, epochs: Epochs | None = None) -> Dataset[Any]:
        """The dataset with this plan. By default it counts its own epochs."""
        return cast("Dataset[Any]", cls(node, epochs))

    def _then(self, node: Node) -> Dataset[Any]:
        node = node.simplified()
        node.check_depth()
        node.check_barriers()
        check_downstream_of_ranks(node)
        return self._of(node, self._epochs)

    def __repr__(self) -> str:
        return f"<Dataset {describing.show(self._node)}>"


def join(datasets: Iterable[Any], make: Callable[[tuple[Node, ...]], Node]) -> Dataset[Any]:
    """A dataset of several, with the epochs of the first."""
    parts: list[Base[Any]] = list(datasets)
    for part in parts:
        require(isinstance(part, Base), f"expected a Dataset, not {part!r:.80}")
    node = make(tuple(part._node for part in parts))
    return parts[0]._then(node)
