"""A stream's statistics as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

from aiodata import Stream
from aiodata._checks import import_extra, require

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


class StreamCollector:
    """A collector for `prometheus_client`, which reads `stream.stats()` at each scrape.

    Metrics are named `aiodata_stage_*` and `aiodata_source_*`, after the fields of `StageStats`
    and `SourceStats`. `aiodata_bottleneck` is 1 for the stage that `Stats.bottleneck` names.

    Args:
        stream: The collector keeps it alive, so unregister that when the stream is done.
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
        require(isinstance(stream, Stream), f"stream must come from Dataset.open: {stream!r:.80}")
        require(isinstance(name, str), f"name must be text, not {name!r:.80}")
        self._core = import_extra("prometheus_client.core", "StreamCollector")
        self._stream, self._name = stream, name

    def describe(self) -> list[Any]:
        """Nothing, so that a registry accepts the collectors of several streams."""
        return []

    def collect(self) -> Iterator[Any]:
        """The metric families, for the registry."""
        stats = self._stream.stats()
        stages = [*stats.stages, *filter(None, [stats.consumer])]
        groups = ("stage", _OF_STAGES, stages), ("source", _OF_SOURCES, stats.sources)
        for label, metrics, records in groups:
            for metric, (attribute, text) in metrics.items():
                values = {record.name: getattr(record, attribute) for record in records}
                yield self._family(metric, text, label, values)
        yield self._family("bottleneck", "What holds the run back", "stage", {stats.bottleneck: 1})

    def _family(self, metric: str, text: str, label: str, values: dict[str, Any]) -> Any:
        counts = metric.endswith("_total")
        kind = self._core.CounterMetricFamily if counts else self._core.GaugeMetricFamily
        family = kind(f"aiodata_{metric}", text, labels=["stream", label])
        for name, value in values.items():
            if value is not None:
                family.add_metric([self._name, name], value)
        return family
