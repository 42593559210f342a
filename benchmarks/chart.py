"""Results as a chart: a panel of bars for each workload, on linear axes that start at zero."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.report import number
from benchmarks.results import Result

PATH = Path(__file__).with_name("results.png")
COLOURS = {"aiodata": "#0072b2", "peer": "#e69f00", "reference": "#999999"}
COLUMNS = 3


def write(results: Sequence[Result]) -> None:
    rows = math.ceil(len(results) / COLUMNS)
    figure = Figure(figsize=(6 * COLUMNS, 3.8 * rows + 0.5), layout="constrained")
    for place, result in enumerate(results, start=1):
        _panel(figure.add_subplot(rows, COLUMNS, place), result)
    legend = [Patch(color=colour, label=role) for role, colour in COLOURS.items()]
    figure.legend(handles=legend, loc="outside upper center", ncols=len(legend), frameon=False)
    figure.savefig(PATH, dpi=100)


def _panel(axes: Axes, result: Result) -> None:
    workload = result.workload
    bars = [
        (f"{case}: {name}" if case else name, median, COLOURS[workload.contestants[name].role])
        for case in result.figures
        for name, median in result.medians(case).items()
    ]
    for label, median, colour in bars:
        axes.bar_label(axes.barh(label, median, color=colour), [number(median)], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    better = "higher" if workload.unit.endswith(("/s", "%")) else "lower"
    axes.set_xlabel(f"{workload.unit} ({better} is better)")

    failed = f", {len(result.failed)} failed to run" if result.failed else ""
    axes.set_title(result.name + failed, loc="left", fontweight="bold")
