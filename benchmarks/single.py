"""Run one contestant once in this process, and print its figure for each case as JSON.

    python -m benchmarks.single cheap aiodata

It is the command to put under a profiler.
"""

import argparse
import inspect
import json

import uvloop

from benchmarks import workloads
from benchmarks.trial import Job, Trial
from benchmarks.workload import Contestant


def measure(contestant: Contestant, job: Job, scale: float) -> float:
    trial = Trial(job, scale * contestant.share)
    outcome = contestant.run(trial, **job.params)
    if inspect.iscoroutine(outcome):
        uvloop.run(outcome)
    return trial.result(contestant.tolerance)


def figures(name: str, contestant_name: str, scale: float) -> dict[str, float]:
    """A contestant's figure for each case."""
    contestant = workloads.load(name).contestants[contestant_name]
    return {job.case: measure(contestant, job, scale) for job in contestant.jobs}


def main() -> None:
    parser = argparse.ArgumentParser(description="Run one contestant once in this process.")
    parser.add_argument("workload", choices=workloads.NAMES)
    parser.add_argument("contestant")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the element counts")
    args = parser.parse_args()

    workload = workloads.load(args.workload)
    if args.contestant not in workload.contestants:
        parser.error(f"the contestants of {args.workload} are {', '.join(workload.contestants)}")
    for files in workload.files:
        files.prepare()
    with workload.service(args.scale):
        print(json.dumps(figures(args.workload, args.contestant, args.scale)))


if __name__ == "__main__":
    main()
