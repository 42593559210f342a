import itertools
import json
from collections import Counter

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, StateError, merge_states
from tests.kit import atoms, read, read_with_states

STARTS = {"web": 100, "code": 200, "math": 300}
SIZES = {"web": 24, "code": 4, "math": 9}


def corpus(name):
    return Dataset.range(STARTS[name], STARTS[name] + SIZES[name])


def mix(*names, weights=None, of=corpus):
    return Dataset.sample_from_datasets({name: of(name) for name in names}, weights, seed=0)


def all_of(*names):
    return Counter(n for name in names for n in corpus(name))


def packed(ds):
    """Document n has the tokens 10n, 10n + 1 and 10n + 2."""
    rows = ds.map(lambda n: 10 * n + np.arange(3)).pack(4)
    return rows.map(lambda row: row["input_ids"][row["segment_ids"] > 0])


async def go_on(dataset, state, *allow, count=None):
    state = json.loads(json.dumps(state, sort_keys=True))
    async with dataset.open(state=state, allow=allow) as stream:
        start = stream.state()
    elements, states = await read_with_states(dataset, start)
    assert all(state["exact"] for state in states)
    count = len(elements) if count is None else min(count, len(elements))
    return elements[:count], states[count]


async def test_names_change_no_draw():
    listed = Dataset.sample_from_datasets([corpus("web"), corpus("math")], [3, 1], seed=0)
    assert await read(mix("web", "math", weights={"math": 1, "web": 3})) == await read(listed)


@pytest.mark.parametrize("then", [lambda d: d, lambda d: d.shuffle(4, seed=1)])
async def test_names_come_and_go_and_the_others_go_on(then):
    first, states = await read_with_states(then(mix("web", "code")))
    for count in range(0, 20, 3):
        second, state = await go_on(
            then(mix("math", "code", "web")), states[count], "sources", count=count % 4
        )
        third, _ = await go_on(then(mix("web", "math")), state, "sources")
        seen = atoms([first[:count], second, third])
        assert seen - all_of("code") == all_of("web", "math")
        assert not any(n // 100 == 2 for n in third)


async def test_packing_loses_and_repeats_no_token_of_the_inputs_that_stay():
    first, states = await read_with_states(packed(mix("web", "code")))
    for count in range(len(first)):
        rest, _ = await go_on(packed(mix("math", "web")), states[count], "sources")
        seen = [t for t in atoms([first[:count], rest]).elements() if t // 1000 != 2]
        assert sorted(seen) == [10 * n + k for n in sorted(all_of("web", "math")) for k in range(3)]


async def test_an_input_that_loses_its_weight_still_gives_what_a_buffer_held():
    def build(weights):
        return mix("web", "math", weights=weights).shuffle(6, seed=1)

    first, states = await read_with_states(build([1, 1]))
    rest, _ = await go_on(build([1, 0]), states[4], "weights")
    drawn = (await read(mix("web", "math")))[:10]
    assert atoms([first[:4], rest]) == all_of("web") | Counter(drawn)


async def test_drawn_seeds_stay_with_their_inputs():
    def shuffled(name):
        return Dataset.from_indexable(list(corpus(name)), shuffle=True)

    first, states = await read_with_states(mix("code", "web", of=shuffled))
    rest, _ = await go_on(mix("web", "math", of=shuffled), states[9], "sources")
    assert [n for n in first[:9] + rest if n < 200] == [n for n in first if n < 200]


async def test_a_mix_within_a_mix_may_change():
    def build(*names):
        return Dataset.sample_from_datasets({"inner": mix(*names), "math": corpus("math")}, seed=1)

    first, states = await read_with_states(build("web"))
    rest, _ = await go_on(build("code", "web"), states[7], "sources")
    assert atoms([first[:7], rest]) == all_of(*STARTS)


async def test_scheduled_weights_by_name_count_the_draws_of_all_partitions():
    weights = Dataset.counter().map(lambda n: {"math": int(n >= 8), "web": int(n < 8)})
    rows = mix("web", "math", weights=weights).data_parallel(1, 0, num_partitions=4).take(16)
    assert [n // 100 for n in await read(rows)] == [1] * 8 + [3] * 8


@pytest.mark.parametrize("keep_whole", [False, True])
async def test_another_row_length_on_another_number_of_ranks(keep_whole):
    def rows(length, world_size, rank):
        documents = Dataset.range(1, 60).map(lambda n: 10 * n + np.arange(n % 7))
        ids = documents.pack(length, keep_whole=keep_whole).map(lambda row: row["input_ids"])
        return ids.data_parallel(world_size, rank, num_partitions=2)

    ranks = [await read_with_states(rows(8, 2, rank)) for rank in range(2)]
    state = merge_states([states[3] for _, states in ranks])
    with pytest.raises(StateError, match=r"allow=\['pack'\]"):
        rows(13, 1, 0).open(state=state)
    rest, _ = await go_on(rows(13, 1, 0), state, "pack")
    assert {len(row) for row in rest} == {13}
    seen = filter(None, itertools.chain(*ranks[0][0][:3], *ranks[1][0][:3], *rest))
    assert sorted(seen) == [10 * n + k for n in range(1, 60) for k in range(n % 7)]


@pytest.mark.slow
async def test_a_state_from_within_a_parcel_of_a_worker_takes_every_change():
    def rows(length, *names, num_workers=0):
        documents = mix(*names).batch(12, collate=list).unbatch()
        ids = documents.map(lambda n: 10 * n + np.arange(7)).pack(length)
        ids = ids.map(lambda row: row["input_ids"][row["segment_ids"] > 0])
        return ids.data_parallel(1, 0, num_partitions=1, num_workers=num_workers)

    first, states = await read_with_states(rows(2, "web", num_workers=1))
    count = next(n for n in range(3, 30) if states[n]["position"][0]["skip"])
    changed, last = rows(5, "web", "math"), {"source": "web", "place": 11}
    state = changed.open(state=states[count], allow=["sources", "pack"], exclude=[last]).state()
    rest = await read(changed, state)
    assert {len(row) for row in rest[:-1]} == {5}
    wanted = [10 * n + k for n in all_of("web", "math") if n != 111 for k in range(7)]
    assert atoms([first[:count], rest]) == Counter(wanted)


async def test_changes_that_are_refused():
    def shuffled(ds):
        return ds.filter(bool).shuffle(4, seed=0)

    _, states = await read_with_states(shuffled(mix("web", "math")))
    with pytest.raises(StateError, match=r"allow=\['sources'\]"):
        shuffled(mix("web", "math", "code")).open(state=states[3])
    with pytest.raises(StateError, match="another pipeline"):
        shuffled(mix("web", "code", of=lambda _: corpus("code"))).open(
            state=states[3], allow=["sources"]
        )
    with pytest.raises(StateError, match="add 'repeats'"):
        shuffled(mix("web")).open(state=states[3], allow=["sources"])
    stream = shuffled(mix("web")).open(state=states[3], allow=["sources", "repeats"])
    with pytest.raises(StateError, match="another name"):
        shuffled(mix("web", "math")).open(state=stream.state(), allow=["sources", "repeats"])
    assert set(stream) == set(all_of("web"))


async def test_a_buffer_that_is_emptying_takes_a_new_input_only_with_repeats():
    first, states = await read_with_states(mix("code").shuffle(9, seed=0))
    more = mix("code", "math").shuffle(9, seed=0)
    with pytest.raises(StateError, match="add 'repeats'"):
        more.open(state=states[2], allow=["sources"])
    rest = [n async for n in more.open(state=states[2], allow=["sources", "repeats"])]
    assert {*first[:2], *rest} == set(all_of("code", "math"))


@pytest.mark.parametrize(
    ("datasets", "weights", "message"),
    [
        ({"a": corpus("web")}, {"b": 1}, "must be those of"),
        ([corpus("web")], {"a": 1}, "need a dict of datasets"),
        ({1: corpus("web")}, None, "must be text"),
        ({}, None, "at least one"),
    ],
)
def test_wrong_names(datasets, weights, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Dataset.sample_from_datasets(datasets, weights)
