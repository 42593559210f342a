"""The counters of each stage, in a tree shaped like the plan."""

from collections.abc import Iterator

from aiodata._plan.node import Node


class Meter:
    """One stage's counters, over every lap of a `repeat` and every dataset of a `flat_map`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.elements = 0
        self.skipped = 0
        self.retries = 0
        self.in_flight = 0
        self.parallelism = 1
        self.busy_seconds = 0.0
        self.waiting_seconds = 0.0
        self.buffered_bytes = 0
        self.saturated_seconds = 0.0  # busy time, over the number of lanes that shared it
        self.remedy = "give it less to do, or spread the pipeline over processes with distribute()"
        self.chunk_size = 1  # where a source that is opened again goes on growing from
        self.warned_of: set[str] = set()
        self.inputs: dict[tuple[int, str], Meter] = {}

    def input(self, number: int, node: Node) -> "Meter":
        """The meter of an input. All inner datasets of a stage share one number."""
        meter = self.inputs.get((number, node.kind))
        if meter is None:
            meter = self.inputs[number, node.kind] = Meter(node.name or node.kind)
            for index, above in enumerate(node.inputs):
                meter.input(index, above)
        return meter

    def upstream(self) -> Iterator["Meter"]:
        for meter in list(self.inputs.values()):
            yield from meter.upstream()
            yield meter
