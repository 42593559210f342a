"""Run workloads, print how they went, and record the runs that were made in full."""

import argparse
import sys
import sysconfig
import time

from benchmarks import chart, launcher, report, results, workloads
from benchmarks.results import Result
from benchmarks.workload import Workload

REPEATS = 3


def run_workload(name: str, contestants: list[str], repeats: int, scale: float) -> Result:
    result = Result(name, repeats)
    for repeat in range(repeats):
        # Taking turns, and swapping ends, spreads any drift in the machine's speed over everyone.
        for contestant in contestants[:: -1 if repeat % 2 else 1]:
            if contestant not in result.failed:
                print(f"{name} {repeat + 1}/{repeats}: {contestant}", file=sys.stderr)
                modules = launcher.libraries(result.workload, contestant)
                result.add(contestant, launcher.run(modules, name, contestant, scale))
    return result


def entrants(workload: Workload, only: list[str] | None, isolated: bool) -> list[str]:
    if workload.free_threaded and not sysconfig.get_config_var("Py_GIL_DISABLED"):
        print("skipped a workload that needs a free-threaded Python", file=sys.stderr)
        return []
    return [
        name
        for name, contestant in workload.contestants.items()
        if (only is None or name in only) and (isolated or not contestant.isolated)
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
    add("--isolated", action="store_true", help="add Ray and litdata; needs loopback alone")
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
    failed, recorded = False, None
    for name in args.workload:
        workload = workloads.load(name)
        if not (contestants := entrants(workload, args.only, args.isolated)):
            continue
        for files in workload.files:
            files.prepare()
        started, repeats = time.monotonic(), 1 if workload.once else args.repeats
        with workload.service(args.scale):
            result = run_workload(name, contestants, repeats, args.scale)
        print(report.section(result), flush=True)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        failed |= bool(result.failed)
        if in_full:
            recorded = results.record(result)
            report.write(recorded)
    if recorded:
        chart.write(recorded)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
