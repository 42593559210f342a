"""`distribute` on a Ray cluster of two nodes."""

import dataclasses
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import aiodata as ad
from aiodata.connectors.ray import RayWorkers
from tests.connectors import import_isolated
from tests.kit import through_json

pytestmark = [
    pytest.mark.isolated,
    pytest.mark.filterwarnings("default::ResourceWarning", "default::FutureWarning"),
]

RECORDS = list(range(600))


@pytest.fixture(scope="module")
def ray():
    return import_isolated("ray")


@pytest.fixture(scope="class")
def cluster(ray):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(ad.__file__).parents[1]))
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            cluster.add_node(**node)
            ray.init(address=cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def lines(tmp_path):
    for file in range(6):
        (tmp_path / f"{file}.txt").write_text("\n".join(map(str, RECORDS[file::6])))
    return ad.read_text_lines(str(tmp_path / "*.txt")).shuffle(30)


async def test_no_cluster_is_started_unasked(ray):
    with pytest.raises(ad.InvalidArgumentError, match=r"ray\.init"):
        await ad.Dataset.range(2).distribute(1, on=RayWorkers()).to_list()
    assert not ray.is_initialized()


@pytest.mark.parametrize("options", [{"max_restarts": 1}, {"name": "a"}, {"cores": 2}], ids=str)
def test_options_that_cannot_work_are_refused(ray, options):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(options))):
        RayWorkers(**options)


@pytest.mark.usefixtures("cluster")
class TestOnTwoNodes:
    def test_an_epoch_has_every_record_once_also_across_a_restore(self, ray, lines):
        @dataclasses.dataclass
        class Row:
            node: str
            values: np.ndarray

        def decode(line):
            return Row(ray.get_runtime_context().get_node_id(), np.full(4096, int(line)))

        dataset = lines.map(decode).distribute(2, on=RayWorkers(num_cpus=1))
        with dataset.open() as stream:
            rows = [next(stream) for _ in range(251)]
            state = through_json(stream.state())
            rows += stream
        records = [row.values[0] for row in rows]
        assert sorted(records) == RECORDS and len({row.node for row in rows}) == 2
        assert all(type(row) is Row and row.values.flags.writeable for row in rows)
        # The first run's actors must be gone, or there would be no CPU for these.
        assert [row.values[0] for row in dataset.open(state=state)] == records[251:]

    @pytest.mark.parametrize("sharding", ["static", "dynamic"])
    def test_a_killed_worker_is_restarted_where_it_was(self, lines, tmp_path, sharding):
        def die_once(line):
            if line == "350" and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return int(line)

        dataset = lines.map(die_once).distribute(2, on=RayWorkers(), sharding=sharding)
        with dataset.open() as stream:
            assert sorted(stream) == RECORDS
        assert stream.stats().stages[-1].retries == 1

    def test_an_error_arrives_as_itself(self):
        dataset = ad.Dataset.range(3).map(lambda x: 1 // (2 - x)).distribute(1, on=RayWorkers())
        with pytest.raises(ZeroDivisionError) as caught:
            list(dataset)
        assert type(caught.value) is ZeroDivisionError
        assert "at element 2" in caught.value.__notes__[0]

    def test_partitions_of_a_rank_run_on_actors_and_resume_without_them(self, lines, tmp_path):
        rows = ad.read_text_lines(str(tmp_path / "*.txt")).shuffle(9, seed=0).map(int)
        unbroken = list(rows.data_parallel(1, 0, num_partitions=8).open(epoch=0))
        dataset = rows.data_parallel(1, 0, num_partitions=8, num_workers=2, on=RayWorkers())
        with dataset.open(epoch=0) as stream:
            assert [next(stream) for _ in range(80)] == unbroken[:80]
        state = ad.merge_states([through_json(stream.state())])
        ranks = [rows.data_parallel(2, rank, num_partitions=8) for rank in range(2)]
        assert sorted(x for rank in ranks for x in rank.open(state=state)) == sorted(unbroken[80:])
