"""A stream's statistics as Prometheus metrics."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from aiodata import Stream
from aiodata.checks import import_extra, require

__all__ = ["StreamCollector"]

# A metric's name after `aiodata_`: the attribute that it shows, and its help text. A name that
# ends in `_total` is that of a counter.
_OF_STAGES = {
    "stage_elements_total": ("elements", "Elements given"),
    "stage_skipped_total": ("skipped", "Elements lost to errors"),
    "stage_retries_total": ("retries", "Attempts made again"),
    "stage_busy_seconds_total": ("busy_seconds", "Time at work, summed over parallel calls"),
    "stage_waiting_seconds_total": ("waiting_seconds", "Time spent waiting for input"),
    "stage_in_flight": ("in_flight", "Elements started or buffered"),
    "stage_parallelism": ("parallelism", "Calls that may run at once"),
    "stage_buffered_bytes": ("buffered_bytes", "Size of the results held"),
    "stage_p50_seconds": ("p50_seconds", "Median time of the latest calls"),
    "stage_p99_seconds": ("p99_seconds", "99th percentile of the latest calls"),
    "stage_oldest_seconds": ("oldest_seconds", "Age of the oldest call that still runs"),
}
_OF_SOURCES = {
    "source_read_total": ("read", "Messages read"),
    "source_finished_total": ("finished", "Messages acknowledged"),
    "source_lag": ("lag", "Messages that wait at the broker"),
    "source_commit_seconds": ("commit_seconds", "Age of the commit that is under way"),
}
_OF_STATES = {
    "state_keys": ("keys", "Keys that have a state"),
    "state_bytes": ("bytes", "Estimated size of the state"),
    "state_late_total": ("late", "Elements given to on_late"),
}
_OF_RUNS = {
    "bottleneck": ("bottleneck", "What holds the run back"),
    "watermark_delay_seconds": ("delays", "How far a watermark is behind the clock"),
    "checkpoint_age_seconds": ("checkpoint_seconds", "Time since the last checkpoint"),
}
# The labels after `stream`, where they are not `stage` alone.
_LABELS = {
    **{metric: ["source"] for metric in _OF_SOURCES},
    "watermark_delay_seconds": ["stage", "partition"],
    "checkpoint_age_seconds": [],
}


class StreamCollector:
    """A collector for `prometheus_client`, which reads `stream.stats()` at each scrape.

    Metrics are named `aiodata_stage_*`, `aiodata_source_*` and `aiodata_state_*`, after the fields
    of `StageStats`, `SourceStats` and `StateStats`. `aiodata_bottleneck` is 1 for the stage that
    `Stats.bottleneck` names. There are also `aiodata_watermark_delay_seconds`, for each partition,
    and `aiodata_checkpoint_age_seconds`.

    A page may name each metric once, so a registry refuses a second collector. Use `add`.

    Args:
        stream: The collector keeps it alive, so `remove` it when it is done.
        name: The value of the `stream` label, which tells several streams apart.

    Raises:
        ImportError: The `prometheus` extra is not installed.

    Examples:
        >>> from prometheus_client import CollectorRegistry
        >>> registry, stream = CollectorRegistry(), Dataset.range(3).open()
        >>> registry.register(StreamCollector(stream, "numbers"))
        >>> list(stream)
        [0, 1, 2]
        >>> labels = {"stream": "numbers", "stage": "range"}
        >>> registry.get_sample_value("aiodata_stage_elements_total", labels)
        3
    """

    def __init__(self, stream: Stream[Any], name: str = "default") -> None:
        self._core = import_extra("prometheus_client.core", "StreamCollector")
        self._streams: dict[str, Stream[Any]] = {}
        self.add(stream, name)

    def add(self, stream: Stream[Any], name: str) -> None:
        """Show another stream too, or this one in place of the one that has that name.

        Args:
            stream, name: As for the collector itself.
        """
        require(isinstance(stream, Stream), f"stream must come from Dataset.open: {stream!r:.80}")
        require(isinstance(name, str), f"name must be text, not {name!r:.80}")
        self._streams[name] = stream

    def remove(self, name: str) -> None:
        """Stop showing a stream.

        Args:
            name: The one that it was added with.
        """
        del self._streams[name]

    def describe(self) -> Iterable[Any]:
        """The metric families with no values, by which a registry knows their names."""
        return self._families().values()

    def collect(self) -> Iterable[Any]:
        """The metric families, for the registry."""
        families = self._families()
        for name, stream in self._streams.copy().items():  # A scrape has a thread of its own.
            stats = stream.stats()
            stages = [*stats.stages, *filter(None, [stats.consumer])]
            tables = (_OF_STAGES, stages), (_OF_SOURCES, stats.sources), (_OF_STATES, stats.states)
            for metrics, records in tables:
                by_name = {record.name: record for record in records}
                for (metric, (field, _)), record in product(metrics.items(), by_name.values()):
                    if (value := getattr(record, field)) is not None:
                        families[metric].add_metric([name, record.name], value)
            families["bottleneck"].add_metric([name, stats.bottleneck], 1)
            for state in stats.states:
                for part, delay in state.delays.items():
                    families["watermark_delay_seconds"].add_metric([name, state.name, part], delay)
            if stats.checkpoint_seconds is not None:
                families["checkpoint_age_seconds"].add_metric([name], stats.checkpoint_seconds)
        return families.values()

    def _families(self) -> dict[str, Any]:
        families = {}
        for metric, (_, text) in (_OF_STAGES | _OF_SOURCES | _OF_STATES | _OF_RUNS).items():
            counts = metric.endswith("_total")
            kind = self._core.CounterMetricFamily if counts else self._core.GaugeMetricFamily
            labels = ["stream", *_LABELS.get(metric, ["stage"])]
            families[metric] = kind(f"aiodata_{metric}", text, labels=labels)
        return families
