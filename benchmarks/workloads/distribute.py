"""The function of `python`, with the whole pipeline on each worker."""

from ipaddress import ip_address
from socket import AF_INET, AF_INET6

from benchmarks.targets import Target
from benchmarks.trial import Trial
from benchmarks.workload import Workload
from benchmarks.workloads import python

workload = Workload(
    "The python workload through `distribute`, with the workers' start included. Ray's cluster is "
    "local, and is up before the clock starts.",
    [Target("2 workers", ["1 worker"], at_least=1.7)],
    jobs=[python.JOB],
)


async def distribute(trial: Trial, workers: int, on="process"):
    import aiodata as ad

    trial.start()
    batches = ad.Dataset.range(trial.size).map(python.scramble).batch(python.BATCH)
    await trial.aconsume(batches.distribute(workers, on=on))


@workload.contestant("1 worker", "aiodata")
async def one_worker(trial: Trial):
    await distribute(trial, 1)


@workload.contestant("2 workers", "aiodata")
async def two_workers(trial: Trial):
    await distribute(trial, 2)


@workload.contestant("2 workers on Ray", "aiodata", isolated=True)
async def two_workers_on_ray(trial: Trial):
    require_loopback_only()

    import ray

    from aiodata.connectors.ray import RayWorkers

    with ray.init(address="local", num_cpus=2, include_dashboard=False, log_to_driver=False):
        await distribute(trial, 2, on=RayWorkers())


def require_loopback_only() -> None:
    """Starting Ray contacts cloud metadata addresses, even with usage statistics off."""
    import psutil

    for interface, addresses in psutil.net_if_addrs().items():
        for family, address, *_ in addresses:
            if family in (AF_INET, AF_INET6) and not ip_address(address).is_loopback:
                raise RuntimeError(
                    f"Ray is started only in a network namespace with loopback alone, "
                    f"but this one has {interface}"
                )
