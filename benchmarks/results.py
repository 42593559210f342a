"""The raw figures of each workload's latest run, kept in results.json."""

import json
import platform
import re
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from benchmarks import workloads
from benchmarks.targets import Verdict
from benchmarks.trial import CORES
from benchmarks.workload import Workload

PATH = Path(__file__).with_name("results.json")
PACKAGES = {
    *("aiodata-pipelines", "aiohttp", "asyncpg", "confluent-kafka", "numpy", "pillow", "pyarrow"),
    *("opencv-python-headless", "protobuf", "tokenizers", "uvloop"),
    *("aiostream", "bytewax", "faststream", "quixstreams", "streamable"),
    *("array-record", "datasets", "grain", "litdata", "ray", "spdl", "tensorflow-cpu", "tfrecord"),
    *("torch", "torchdata", "zephon"),
}


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    cpu = model[1] if model else platform.machine()
    return f"{CORES} cores of {cpu}, {platform.system()}, Python {platform.python_version()}"


def versions() -> dict[str, str]:
    installed = {each.name.replace("_", "-"): each.version for each in metadata.distributions()}
    return {name: installed[name] for name in sorted(PACKAGES & installed.keys())}


@dataclass
class Result:
    name: str
    repeats: int
    figures: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by case, contestant
    failed: list[str] = field(default_factory=list)
    machine: str = field(default_factory=machine)
    versions: dict[str, str] = field(default_factory=versions)

    @property
    def workload(self) -> Workload:
        return workloads.load(self.name)

    @property
    def is_outdated(self) -> bool:
        """Whether it has a contestant that the workload has since lost."""
        return any(runs.keys() - self.workload.contestants.keys() for runs in self.figures.values())

    def add(self, contestant: str, figures: dict[str, float] | None) -> None:
        """Take one run's figures. None is a failure, which voids the contestant's other runs."""
        if figures is None:
            self.failed.append(contestant)
            for runs in self.figures.values():
                runs.pop(contestant, None)
            return
        for case, figure in figures.items():
            self.figures.setdefault(case, {}).setdefault(contestant, []).append(figure)

    def medians(self, case: str) -> dict[str, float]:
        return {name: statistics.median(runs) for name, runs in self.figures[case].items()}

    def verdicts(self) -> Iterator[tuple[str, Verdict]]:
        for case in self.figures:
            for target in self.workload.targets:
                if verdict := target.judge(self.medians(case), self.workload.unit):
                    yield case, verdict


def record(result: Result) -> list[Result]:
    """Replace that workload's part of results.json, and return all the results there."""
    saved = json.loads(PATH.read_text()) if PATH.exists() else {}
    saved[result.name] = asdict(result)
    results = [Result(**saved[name]) for name in workloads.NAMES if name in saved]
    results = [each for each in results if not each.is_outdated]
    PATH.write_text(json.dumps({each.name: asdict(each) for each in results}, indent=1) + "\n")
    return results
