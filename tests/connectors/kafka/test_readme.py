import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from confluent_kafka.admin import AdminClient, NewPartitions

from benchmarks.fixtures.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.kafka
README = Path(__file__).parents[3] / "README.md"


def test_the_service_scales_out_finds_new_partitions_and_takes_a_new_stage(kafka, tmp_path):
    [code] = re.findall(r"(?ms)^## Ingest$.*?^```py$(.*?)^```$", README.read_text())
    topic, admin = kafka.create_topic(3), AdminClient(kafka.config())
    quick = '"land", "heartbeat.interval.ms": 100, "topic.metadata.refresh.interval.ms": 500'
    for old, new in [
        ("127.0.0.1:9092", kafka.address),
        ('"land"', quick),
        ('"events")', f'"{topic}")'),
        ("max_wait=60", "max_wait=0.2"),
    ]:
        assert old in code
        code = code.replace(old, new)
    misfits = [b"{", json.dumps({"user": "\ud83d", "amount": 0}).encode()]

    def start(code):
        copy = stack.enter_context(subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path))
        stack.callback(copy.kill)
        return copy

    def send(numbers, partitions):
        events = [json.dumps({"user": "ada", "amount": n}).encode() for n in numbers]
        kafka.send(topic, events + misfits, partitions)
        sent = numbers.stop + numbers.stop // len(numbers) * len(misfits)
        wait_until(lambda: sum(kafka.committed("land", topic, partitions)) == sent, "commits", 0.1)

    with ExitStack() as stack:
        copies = [start(code)]
        send(range(100), 3)
        copies += [start(code), start(code)]
        wait_until(lambda: len(kafka.members("land")) == 3, "three members", 0.1)
        admin.create_partitions([NewPartitions(topic, 6)])[topic].result()
        wait_until(
            lambda: len(admin.list_topics(topic).topics[topic].partitions) == 6, "partitions"
        )
        send(range(100, 200), 6)
        start(code.replace(".open()", ".filter(bool).open()"))
        for copy in copies:
            copy.terminate()
            assert copy.wait(PATIENCE) == 0
        send(range(200, 300), 6)
    assert sorted(pq.read_table(tmp_path / "events")["amount"].to_pylist()) == list(range(300))
