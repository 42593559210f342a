"""`distribute`: the input runs on workers, and their outputs are merged."""

from typing import Literal

from aiodata._distribute.workers import Workers
from aiodata._engine.node import Stage, frozen


@frozen
class Distribute(Stage):
    kind = "distribute"
    fixed = ("num_workers", "deterministic", "sharding")

    num_workers: int
    on: Literal["process"] | Workers
    deterministic: bool
    sharding: str
    max_restarts: int
