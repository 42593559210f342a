import asyncio
import gc
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import redis
import uvloop

from benchmarks.fixtures.kafka import KafkaBroker
from benchmarks.fixtures.postgres import PostgresServer
from benchmarks.redis_soak import RedisServer

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
_DEPEND_ON_THE_LOOP = {"calls", "monitor", "parallel", "queues", "runtime", "sources"}


def pytest_addoption(parser):
    parser.addoption("--every-loop", action="store_true", help="run all async tests on uvloop too")


def pytest_asyncio_loop_factories(config, item):
    if item.path.parent.name in _DEPEND_ON_THE_LOOP or config.getoption("--every-loop"):
        return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop}


def pytest_collection_finish(session):
    gc.freeze()  # or each full collection would go through all of PyTorch


@pytest.fixture
def public_data():
    """A folder of public files written by other programs. It is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public sample files are absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def redis_installed():
    if shutil.which("redis-server") is None:
        give_up = pytest.fail if "CI" in os.environ else pytest.skip
        give_up("redis-server is not installed")


@pytest.fixture(scope="module")
def shared_server(redis_installed, tmp_path_factory):
    with closing(RedisServer(tmp_path_factory.mktemp("redis"))) as server:
        yield server


@pytest.fixture
def redis_server(shared_server):
    """A running server with no data."""
    with redis.from_url(shared_server.url) as client:
        client.flushall()
    return shared_server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A real broker, for tests with the marker `kafka`. Each makes its own topics and groups."""
    with closing(KafkaBroker(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres():
    """A real server, for tests with the marker `postgres`. Each makes its own database."""
    with closing(PostgresServer()) as server:
        yield server
