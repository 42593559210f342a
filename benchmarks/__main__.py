"""Run workloads, print how they went, and record the runs that were made in full."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import chart, report, results, workloads
from benchmarks.results import Result
from benchmarks.workload import Workload

REPEATS = 5
ROOT = Path(__file__).parent.parent


def run_workload(name: str, contestants: list[str], repeats: int, scale: float) -> Result:
    result = Result(name, repeats)
    for repeat in range(repeats):
        # Taking turns, and swapping ends, spreads any drift in the machine's speed over everyone.
        for contestant in contestants[:: -1 if repeat % 2 else 1]:
            if contestant not in result.failed:
                print(f"{name} {repeat + 1}/{repeats}: {contestant}", file=sys.stderr)
                result.add(contestant, run_contestant(name, contestant, scale))
    return result


def run_contestant(workload: str, contestant: str, scale: float) -> dict[str, float] | None:
    """The figure for each case, from a process of its own, or None if that failed."""
    command = [sys.executable, "-m", "benchmarks.single", workload, contestant, f"--scale={scale}"]
    # Without cached bytecode, each worker process would compile its imports on the clock.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    try:
        process = subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, check=True, timeout=300 * max(1, scale)
        )
    except subprocess.SubprocessError as error:
        print((error.stderr or b"").decode(errors="replace"), error, file=sys.stderr)
        return None
    return json.loads(process.stdout.splitlines()[-1])


def entrants(workload: Workload, only: list[str] | None, ray: bool) -> list[str]:
    return [
        name
        for name, contestant in workload.contestants.items()
        if (only is None or name in only) and (ray or not contestant.uses_ray)
    ]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure aiodata beside its peers. A workload that runs at full scale, with "
        f"every contestant and at least {REPEATS} repeats, updates its part of results.json, "
        "results.md and results.png.",
    )
    add = parser.add_argument
    add("workload", nargs="*", help=f"any of {', '.join(workloads.NAMES)} (default: all)")
    add("--repeats", type=int, default=REPEATS, help="runs of each contestant")
    add("--only", type=lambda names: names.split(","), help="contestants, separated by commas")
    add("--scale", type=float, default=1, help="multiplies the element counts")
    add("--ray", action="store_true", help="start Ray too; needs a network of loopback alone")
    args = parser.parse_args()

    args.workload = args.workload or workloads.NAMES
    if unknown := set(args.workload) - set(workloads.NAMES):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {workloads.NAMES}")
    known = {each for name in args.workload for each in workloads.load(name).contestants}
    if unknown := set(args.only or ()) - known:
        parser.error(f"unknown contestants {sorted(unknown)}; choose from {sorted(known)}")
    if args.repeats < 1 or args.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    return args


def main() -> int:
    args = parse_args()
    in_full = args.only is None and args.scale == 1 and args.repeats >= REPEATS
    failed = False
    for name in args.workload:
        workload = workloads.load(name)
        if not (contestants := entrants(workload, args.only, args.ray)):
            continue
        for files in workload.files:
            files.prepare()
        result = run_workload(name, contestants, 1 if workload.once else args.repeats, args.scale)
        print(report.section(result), flush=True)
        failed |= bool(result.failed)
        if in_full:
            recorded = results.record(result)
            report.write(recorded)
            chart.write(recorded)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
