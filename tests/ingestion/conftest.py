import asyncio
import os
import shutil
from contextlib import closing

import pytest
import redis

from benchmarks.redis_soak import RedisServer


def pytest_asyncio_loop_factories(config, item):
    """The service has a loop of its own, so one loop is enough for its client."""
    return {"asyncio": asyncio.new_event_loop} if item.path.name == "test_service.py" else None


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
