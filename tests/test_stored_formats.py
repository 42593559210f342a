"""States and cache files of format 1 keep opening."""

import json

import numpy as np
import pytest

from tests.fixtures.format_1.pipelines import FOLDER, Sample, cached, stateful
from tests.kit import read

SAVED = json.loads((FOLDER / "states.json").read_text())


@pytest.mark.parametrize("name", SAVED)
async def test_a_state_of_format_1(name):
    assert SAVED[name]["state"]["format"] == 1
    assert await read(stateful()[name], SAVED[name]["state"]) == SAVED[name]["rest"]


async def test_a_cache_file_of_format_1():
    async with cached(FOLDER / "cache").open() as stream:
        elements = [element async for element in stream]
    assert stream.stats().stages[0].elements == 0, "it was filled again"
    assert elements[:5000] == [{"x": x} for x in range(5000)]
    assert type(elements[0]["x"]) is np.int16
    last = elements[-1]
    assert (len(elements), type(last["sample"]), last["text"]) == (
        5004,
        Sample,
        ("é3", b"\xff", 0.5),
    )
    assert last["sample"].pixels.tolist() == [[3, 3], [3, 3]]
