import asyncio
from pathlib import Path

import pytest
import uvloop

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_asyncio_loop_factories(config, item):
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


@pytest.fixture
def public_data():
    """A folder of public files written by other programs. It is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public sample files are absent")
    return SHARED_DATA
