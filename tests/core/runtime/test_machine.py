import os

import pytest

from aiodata._core.concurrency.machine import usable_cpus, usable_memory

MB = 1 << 20
V1 = "5:cpu,cpuacct:/pod/job\n4:memory:/pod/job\n3:cpuset:/other\n0::/"


def v1(group, quota, memory):
    return {
        f"cpu/{group}/cpu.cfs_quota_us": quota,
        f"cpu/{group}/cpu.cfs_period_us": 100000,
        f"memory/{group}/memory.limit_in_bytes": memory,
    }


def v2(group, quota, memory):
    return {f"{group}/cpu.max": f"{quota} 100000", f"{group}/memory.max": memory}


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: MB)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", v2("pod/job", 250000, MB), (3, MB)),
        ("0::/pod/job", v2("pod/job", "max", 9 * MB) | v2("pod", 400000, MB), (4, MB)),
        ("0::/pod/job", v2("pod/job", "max", "max") | v2("other", 100000, MB), (64, MB * MB)),
        ("0::/", v2(".", 50000, MB), (1, MB)),
        (V1, v1("pod/job", 200000, MB) | v1("other", 100000, 1), (2, MB)),
        (V1, v1("pod/job", -1, 2**63 - 4096) | v1("pod", 800000, MB), (8, MB)),
        (V1, v1(".", 200000, MB), (2, MB)),
    ],
    ids=["own", "ancestor", "none", "namespace", "v1 own", "v1 ancestor", "v1 container"],
)
def test_limits_follow_the_cgroup_of_the_process(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == expected


def test_without_cgroups_the_whole_machine_is_usable(tmp_path):
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (64, MB * MB)


def test_without_sysconf_memory_sets_no_limit(tmp_path, monkeypatch):
    monkeypatch.delattr("os.sysconf")
    assert usable_memory(tmp_path) > MB * MB
