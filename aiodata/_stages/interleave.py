"""`interleave`, and `flat_map`, which is its case of one dataset at a time."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

from aiodata._calls.function import UserFunction
from aiodata._checks import check_integer, check_tunable
from aiodata._plan.chunk import Chunks, State
from aiodata._plan.node import Node, Stage, frozen
from aiodata._plan.seeds import Seed
from aiodata._runtime.context import Context
from aiodata._stages.cycle import Cycle

DEFAULT_CYCLE_LENGTH = 8


@frozen
class Interleave(Stage):
    kind = "interleave"
    fixed = ("cycle_length", "block_length", "sloppy")

    function: UserFunction
    as_node: Callable[[Any], Node]  # takes what the function returns
    cycle_length: int = 1
    block_length: int = 1
    num_parallel_calls: int | None = None
    sloppy: bool = False
    buffer_output_elements: int | None = None
    prefetch_input_elements: int | None = None
    seed: Seed | None = field(default_factory=lambda: Seed(None))  # for inner datasets with none

    def __post_init__(self) -> None:
        check_integer("cycle_length", self.cycle_length, 1)
        check_integer("block_length", self.block_length, 1)
        check_tunable("num_parallel_calls", self.num_parallel_calls)
        check_tunable("buffer_output_elements", self.buffer_output_elements)
        check_tunable("prefetch_input_elements", self.prefetch_input_elements, 0)

    def run(self, ctx: Context, state: State) -> Chunks:
        return Cycle(self, ctx, state).run()

    @property
    def repeatable(self) -> bool:
        return not self.sloppy

    def spec(self) -> Any:
        return None


@frozen
class FlatMap(Interleave):
    kind = "flat_map"

    def describe(self) -> str:
        return "flat_map()"


@frozen
class Read(Interleave):
    """The records of the files that its input names."""

    kind = "read"

    format: str = ""  # with every setting that changes the records
    record_spec: Any = None

    def describe(self) -> str:
        return f"read({self.format}, num_parallel_reads={self.cycle_length}, sloppy={self.sloppy})"

    def spec(self) -> Any:
        return self.record_spec
