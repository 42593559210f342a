"""Results as Markdown, laid out to read as well in a terminal."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.results import Result

PATH = Path(__file__).with_name("results.md")


def write(results: Sequence[Result]) -> None:
    met = [verdict.met for result in results for _, verdict in result.verdicts()]
    machines = sorted({result.machine for result in results})
    packages = sorted({" ".join(pair) for result in results for pair in result.versions.items()})
    parts = [
        "# Benchmark results\n",
        f"Written by `python -m benchmarks`. Targets met: {sum(met)} of {len(met)}.\n",
        f"Measured on {'; '.join(machines)}, with {', '.join(packages)}.\n",
        "![A bar chart of each table below](results.png)\n",
        *map(section, results),
    ]
    PATH.write_text("\n".join(parts), encoding="utf-8")


def section(result: Result) -> str:
    workload = result.workload
    figures = [
        (
            case,
            name,
            workload.contestants[name].role,
            number(statistics.median(runs)),
            f"{number(min(runs))} to {number(max(runs))}",
        )
        for case, contestants in result.figures.items()
        for name, runs in contestants.items()
    ]
    verdicts = [
        (case, each.claim, each.measured, each.target, "met" if each.met else "MISSED", each.probe)
        for case, each in result.verdicts()
    ]
    median = f"{workload.unit}, median of {result.repeats}"
    parts = [
        f"## {result.name}\n",
        f"{workload.summary}\n",
        _table(("case", "contestant", "role", median, "range"), figures),
        _table(("case", "figure", "measured", "target", "verdict", "probe"), verdicts),
        f"FAILED, so without a figure: {', '.join(result.failed)}.\n" if result.failed else "",
    ]
    return "\n".join(filter(None, parts))


def number(value: float) -> str:
    """Three significant digits, as in 4.34M, 560k and 0.21."""
    value = float(f"{value:.3g}")
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table without its empty columns."""
    if not rows:
        return ""
    columns = []
    for title, *cells in zip(header, *rows, strict=True):
        if any(cells):
            width = max(map(len, [title, *cells]))
            columns.append([cell.ljust(width) for cell in (title, "-" * width, *cells)])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))
