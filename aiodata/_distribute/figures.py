"""The statistics of the workers' stages, mirrored in the parent's meters."""

from aiodata._monitor.meter import Meter

_TOTALS = ("elements", "skipped", "retries", "busy_seconds", "waiting_seconds")
_LEVELS = ("in_flight", "buffered_bytes")
_SENT = (*_TOTALS, *_LEVELS, "name", "parallelism", "remedy", "saturated_seconds")
_MIRRORED = -2  # an input number that no stage of the parent's own has

Path = tuple[tuple[int, str], ...]  # keys of `Meter.inputs`
Figures = dict[Path, dict[str, object]]


def figures_above(meter: Meter, path: Path = ()) -> Figures:
    """A copy of the counters of every stage above a meter, the nearest first."""
    figures: Figures = {}
    for key, above in list(meter.inputs.items()):
        figures[*path, key] = {name: getattr(above, name) for name in _SENT}
        figures.update(figures_above(above, (*path, key)))
    return figures


class Mirror:
    """Adds the figures of one job, which is one of `count`, to the meters above `root`."""

    def __init__(self, root: Meter, count: int) -> None:
        self._root, self._count = root, count
        self._seen: dict[Meter, Meter] = {}

    def update(self, figures: Figures) -> None:
        for path, counters in figures.items():
            now = Meter("")
            vars(now).update(counters)
            meter, ((_, kind), *rest) = self._root, path
            for key in [(_MIRRORED, kind), *rest]:
                meter = meter.inputs.setdefault(key, Meter(now.name))
            before = self._seen.get(meter) or Meter("")
            for name in _TOTALS + _LEVELS:
                vars(meter)[name] += getattr(now, name) - getattr(before, name)
            saturated = now.saturated_seconds - before.saturated_seconds
            meter.saturated_seconds += saturated / self._count
            meter.parallelism, meter.remedy = now.parallelism * self._count, now.remedy
            self._seen[meter] = now

    def withdraw(self) -> None:
        """The job is gone, and with it all that it held."""
        for meter, last in self._seen.items():
            for name in _LEVELS:
                vars(meter)[name] -= getattr(last, name)
        self._seen.clear()
