"""The CPUs and memory that this process may use, which a container makes less than the host's."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs of this process's affinity, or of its cgroup's quota if that is smaller."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([count or 1, *(-(-quota // period) for quota, period in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the limit of this process's cgroup if that is smaller."""
    physical = sys.maxsize
    if hasattr(os, "sysconf"):  # which Windows lacks
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([physical, *(limit for [limit] in limits)])


def _limits(root: Path, controller: str, v2: list[str], v1: list[str]) -> Iterator[list[int]]:
    """The numbers in the named files, for each cgroup that sets a limit on this process.

    Those are its own cgroup and all ancestors. A container may have its own cgroup mounted as the
    top one, and then the folders of the longer paths do not exist.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, files = (controller, v1) if controllers else ("", v2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            with suppress(OSError, ValueError):  # "no limit" is no file, "max" or -1
                numbers = [int(n) for file in files for n in (folder / file).read_text().split()]
                if numbers and numbers[0] > 0:
                    yield numbers
