"""The JetStream source that the manual prints, against a real server."""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path

import nats
import pytest

from aiodata import Dataset
from tests.broker import Gate
from tests.kit import Broken, failing_at

MANUAL = Path(__file__).parents[2] / "docs" / "ingestion.md"


@pytest.fixture
def url(tmp_path):
    if shutil.which("nats-server") is None and not os.environ.get("CI"):
        pytest.skip("needs nats-server")
    command = ["nats-server", "--addr", "127.0.0.1", "--port", "-1", "-js", "-sd", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            listening = next(line for line in server.stderr if "client connections on" in line)
            yield f"nats://{listening.split()[-1]}"
        finally:
            server.kill()


@pytest.fixture
async def jetstream(url):
    async with await nats.connect(url) as connection:
        jetstream = connection.jetstream()
        await jetstream.add_stream(name="events", subjects=["events"])
        for number in range(100):
            await jetstream.publish("events", b"%d" % number)
        yield jetstream


def numbers(url):
    [code] = re.findall(r"(?s)```py\n([^`]*class JetStreamSource.*?)```", MANUAL.read_text())
    exec(code, names := {})
    return Dataset.from_source(names["JetStreamSource"](url, "events", "store")).map(int)


async def until_unacknowledged(jetstream, count):
    while True:
        info = await jetstream.consumer_info("events", "store")
        if (info.num_pending, info.num_ack_pending) == (0, count):
            return


async def test_a_stuck_message_holds_back_only_itself_and_a_drain_acknowledges_it(url, jetstream):
    await jetstream.add_consumer("events", durable_name="store", ack_wait=600)
    gate, stream = Gate(7), numbers(url).open()
    running = asyncio.create_task(stream.for_each(gate, 4))
    await until_unacknowledged(jetstream, 1)
    stream.drain()
    gate.open()
    await running
    await until_unacknowledged(jetstream, 0)
    assert sorted(gate.passed) == list(range(100))


async def test_what_a_failed_run_left_comes_again(url, jetstream):
    await jetstream.add_consumer("events", durable_name="store", ack_wait=1)
    with pytest.raises(Broken):
        await numbers(url).for_each(failing_at(98))
    await until_unacknowledged(jetstream, 2)
    assert sorted(await numbers(url).take(2).to_list()) == [98, 99]
