"""Nodes: the frozen parts of a plan."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from aiodata._checks import require
from aiodata._plan.chunk import Chunks, State
from aiodata._plan.seeds import Seed

if TYPE_CHECKING:
    from aiodata._runtime.context import Context

INFINITE = -1
UNKNOWN = -2

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """The decorator of every node class. Nodes compare by identity.

    A numpy integer in a field for an `int` becomes one, since states are JSON.
    """
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    counts = [field.name for field in fields(made) if field.type in (int, int | None)]
    initialise = made.__init__

    def __init__(self: T, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        for name in counts:
            if isinstance(value := getattr(self, name), np.integer):
                object.__setattr__(self, name, int(value))

    if counts:
        made.__init__ = __init__
    return cls


def _calling_line() -> tuple[str, int]:
    frame = sys._getframe(2)  # above the `__init__` that dataclasses generate
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


@frozen
class Node:
    """One operator with its arguments. `run` is its only code that runs with the data."""

    kind: ClassVar[str]  # part of the stored format of states, as are the names in `fixed`
    fixed: ClassVar[tuple[str, ...]] = ()  # the attributes that a restore must find unchanged
    passes_demand: ClassVar[bool] = False  # each element of its output takes one or more of input

    name: str | None = field(default=None, kw_only=True)
    origin: tuple[str, int] = field(default_factory=_calling_line, kw_only=True)

    def run(self, ctx: "Context", state: State) -> Chunks:
        raise NotImplementedError

    def cardinality(self) -> int:
        return UNKNOWN

    def spec(self) -> Any:
        return None

    @property
    def inputs(self) -> tuple["Node", ...]:
        return ()

    @property
    def repeatable(self) -> bool:
        """Whether the same input always gives the same output, in the same order."""
        return True

    @property
    def rereads(self) -> bool:
        """False for a source whose elements are gone once they are read."""
        return True

    @property
    def restarts(self) -> bool:
        """Whether a second pass has elements to give."""
        return self.rereads and all(node.restarts for node in self.inputs)

    @property
    def acknowledged(self) -> bool:
        """True for a source that is told what the consumer has finished."""
        return False

    def walk(self) -> Iterator["Node"]:
        """This node and all above it, sources first."""
        for node in self.inputs:
            yield from node.walk()
        yield self

    def own_seed(self) -> Seed | None:
        return getattr(self, "seed", None)

    def describe(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in self.fixed)
        return f"{self.kind}({settings})"

    def fingerprint(self) -> str | None:
        """What a state records of this node, or `None` if it may come and go between runs."""
        return self.describe()

    def label(self) -> str:
        return f"stage {self.name or self.kind!r} (built at {self.origin[0]}:{self.origin[1]})"

    def warn(self, message: str) -> None:
        """Warn at the line that built this node."""
        warnings.warn_explicit(f"{self.name or self.kind}: {message}", RuntimeWarning, *self.origin)


@frozen
class Stage(Node):
    """A node with one input, whose elements it leaves as they are unless it says otherwise."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def spec(self) -> Any:
        return self.input.spec()

    def cardinality_through(self, change: Callable[[int], int]) -> int:
        """The input's cardinality, changed if it is a count."""
        count = self.input.cardinality()
        return count if count < 0 else change(count)

    def refuse_acknowledged(self, reason: str = "it would hold commits back without bound") -> None:
        require(
            not any(node.acknowledged for node in self.walk()),
            f"{self.kind} cannot follow an acknowledged source: {reason}",
        )


@frozen
class OneToOne(Stage):
    """A stage that gives one element for each of its input."""

    def cardinality(self) -> int:
        return self.input.cardinality()


@frozen
class Junction(Node):
    """A node with several inputs."""

    branches: tuple[Node, ...]

    def __post_init__(self) -> None:
        require(self.branches, f"{self.kind} needs at least one dataset")

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.branches

    def describe(self) -> str:
        return f"{super().describe()} of {len(self.branches)}"


def rereadable(plan: Node) -> bool:
    return all(node.rereads for node in plan.walk())


def is_live(plan: Node) -> bool:
    """Whether it takes in messages, which a drain must see through to the consumer."""
    return any(node.acknowledged or not node.rereads for node in plan.walk())


def seeds_to_draw(plan: Node) -> list[Seed]:
    """The seeds of a plan that the user left open, in a fixed order."""
    seeds = (node.own_seed() for node in plan.walk())
    return [seed for seed in seeds if seed is not None and seed.given is None]
