"""One module for each workload.

Contestants import their libraries themselves, so that no process holds another's: a large heap
slows the garbage collector and hides growth in memory.
"""

from importlib import import_module

from benchmarks.workload import Workload

NAMES = (
    *("cheap", "images", "augment", "records", "features", "csv", "table", "shuffled"),
    *("pack", "fill", "text", "unbatch", "python", "threads", "remote", "stream", "calls"),
    *("tokens", "corpus", "fetched"),
    *("queue", "sink", "ingest", "kafka", "postgres", "windows", "checkpoint"),
    *("latency", "distribute", "heartbeat", "restore", "memory"),
)


def load(name: str) -> Workload:
    return import_module(f"{__name__}.{name}").workload
