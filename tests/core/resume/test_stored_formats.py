"""States and cache files of every format keep opening."""

import json

import numpy as np
import pytest

from aiodata import Dataset
from tests.fixtures.format_1 import pipelines
from tests.fixtures.format_1.pipelines import FOLDER, Sample, cached
from tests.fixtures.format_2 import pipelines as format_2
from tests.fixtures.format_3 import pipelines as format_3
from tests.kit import assert_same, atoms, plain, read, read_with_states

BUILDERS = {
    "states": pipelines.stateful,
    "nodes": pipelines.every_node,
    "codecs": pipelines.every_codec,
}
SAVED = {file: json.loads((FOLDER / f"{file}.json").read_text()) for file in BUILDERS}
LATER = {2: format_2, 3: format_3}
STATES = {n: json.loads((LATER[n].FOLDER / "states.json").read_text()) for n in LATER}
CHECKPOINTS = json.loads((format_3.FOLDER / "checkpoints.json").read_text())


@pytest.mark.parametrize(("file", "name"), [(file, name) for file in SAVED for name in SAVED[file]])
async def test_a_state_of_format_1(file, name):
    state, rest = SAVED[file][name]["state"], SAVED[file][name]["rest"]
    ordered = name not in pipelines.IN_ANY_ORDER
    assert state["format"] == 1
    elements, later_states = await read_with_states(BUILDERS[file]()[name], state)
    assert_same(elements, rest, ordered)
    for count in (0, 1) if state["exact"] else (0,):
        again = await read(BUILDERS[file]()[name], later_states[count])
        assert_same(elements[:count] + again, rest, ordered)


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


@pytest.fixture(scope="module")
def later_pipelines(tmp_path_factory):
    return {n: LATER[n].every_pipeline(tmp_path_factory.mktemp("indexes")) for n in LATER}


@pytest.mark.parametrize(("number", "name"), [(n, name) for n in STATES for name in STATES[n]])
def test_a_state_of_a_later_format(number, name, later_pipelines):
    state, rest = STATES[number][name]["state"], STATES[number][name]["rest"]
    assert state["format"] == number
    elements = [plain(element) for element in later_pipelines[number][name].open(state=state)]
    if state["exact"]:
        assert_same(elements, rest, name not in pipelines.IN_ANY_ORDER)
    else:
        assert atoms(elements) >= atoms(rest)


async def test_a_merged_state_of_format_2():
    saved = json.loads((format_2.FOLDER / "merged.json").read_text())
    assert await read(format_2.on_ranks(1, 0), saved["state"]) == saved["rest"]


async def test_a_cache_file_of_format_2():
    async with format_2.cached(format_2.FOLDER / "cache").open() as stream:
        elements = [element async for element in stream]
    assert stream.stats().stages[0].elements == 0, "it was filled again"
    assert repr(elements[-3:]) == repr(format_2.VALUES)
    assert plain(elements[:-3]) == await read(cached(FOLDER / "cache"))


async def test_a_cache_file_of_format_3():
    cached = Dataset.from_iterable(format_2.VALUES).cache(format_3.FOLDER / "cache")
    async with cached.open() as stream:
        assert repr([element async for element in stream]) == repr(format_2.VALUES)
    assert stream.stats().stages[0].elements == 0, "it was filled again"


@pytest.mark.parametrize("name", CHECKPOINTS)
async def test_a_checkpoint_of_format_1(name):
    parts, before = CHECKPOINTS[name]["parts"], CHECKPOINTS[name]["before"]
    assert (parts["pipeline"]["format"], parts["memory/0"]["position"]) == ("1", "19")
    whole = await read(format_3.services(Dataset.from_iterable(format_3.MESSAGES))[name])
    assert before + await format_3.written_from(name, parts) == whole
