"""A restore checks what it reads again, and skips in it what had failed."""

import json
from pathlib import Path

import pytest

import aiodata as ad
from aiodata import Dataset, StateError
from tests.kit import (
    Broken,
    atoms,
    failing_at,
    numbers,
    plain,
    read,
    read_until_refused,
    through_json,
)

SIZE = 120


async def cut(ds, count, state=None):
    async with ds.open(state=state, epoch=0) as stream:
        head = [plain(await anext(stream)) for _ in range(count)]
    return head, through_json(stream.state())


def source(bad, how="on_error", size=SIZE):
    """From 1, since rows are padded with 0."""
    ds = Dataset.range(1, size)
    if how == "filter":
        return ds.filter(lambda x: x not in bad)
    if how == "ignore_errors":
        return ds.map(failing_at(*bad)).ignore_errors()
    return ds.map(failing_at(*bad), on_error=lambda *_: None)


def shuffled(ds):
    return ds.shuffle(20, seed=0)


def short(ds):
    return ds.take_while(lambda x: x <= 20)


def tokens(ds, **options):
    return ds.map(lambda x: [x] * 3).pack(4, **options).map(lambda row: row["input_ids"])


async def same(xs):
    async for x in xs:
        yield x


# In these, an element that fails only at the restore can keep its place.
ONE_FOR_ONE = {
    "shuffle": shuffled,
    "two shuffles": lambda ds: shuffled(shuffled(ds).prefetch()),
    "laps": lambda ds: shuffled(short(ds).repeat(3)),
    "skip and take": lambda ds: shuffled(ds.skip(7).take(100)),
    "enumerate": lambda ds: shuffled(ds.enumerate()).map(lambda n, x: 1000 * n + x),
    "inner datasets": lambda ds: shuffled(Dataset.range(4).interleave(lambda _: short(ds), 2)),
    "unique": lambda ds: ds.unique(),
    "groups": lambda ds: ds.batch(3, key=lambda x: x in (1, 9)),
    "pack": lambda ds: tokens(shuffled(ds)),
    "pack whole": lambda ds: tokens(shuffled(ds), keep_whole=True),
    "unbatch": lambda ds: shuffled(ds).map(lambda x: [x] * 4).unbatch(),
    "flat_map": lambda ds: shuffled(ds).interleave(lambda x: [x] * 4, 3),
    "cache": lambda ds: shuffled(ds.cache()),
    "data_parallel": lambda ds: shuffled(ds).data_parallel(1, 0, num_partitions=2),
}
STAGES = ONE_FOR_ONE | {
    "transform": lambda ds: ds.transform(same),
    "rows": lambda ds: shuffled(tokens(ds)),
    "batches": lambda ds: shuffled(ds.batch(2)),
    "windows": lambda ds: shuffled(ds.window(3, 2).flat_map(lambda window: window)),
}
WORKERS = {
    "data_parallel": lambda ds: shuffled(ds).data_parallel(1, 0, num_partitions=2, num_workers=1),
    "distribute": lambda ds: ds.distribute(2),
    "after distribute": lambda ds: shuffled(ds.distribute(2)),
}


async def check_failures_that_go(build, how):
    whole = await read(build(source({5, 11, 12}, how)))
    head, state = await cut(build(source({5, 11, 12}, how)), 25)
    assert state["exact"]
    assert head + await read(build(source(set(), how)), state) == whole


async def check_failures_that_come(build):
    whole = await read(build(source({5})))
    head, state = await cut(build(source({5})), 25)
    more, state = await cut(build(source({5, 9, 10, 18})), 5, state)
    assert state["exact"]
    delivered = atoms(head + more + await read(build(source({5})), state))
    delivered[0] = atoms(whole)[0]
    assert delivered <= atoms(whole)
    assert {x % 1000 for x in atoms(whole) - delivered} <= {9, 10, 18}


async def check_a_changed_filter(build, bad):
    whole = await read(build(source({5, 14}, "filter")))
    _, state = await cut(build(source({5, 14}, "filter")), 25)
    rest, _, refusal = await read_until_refused(build(source(bad, "filter")), state)
    assert rest == whole[25:][: len(rest) if refusal else None]
    return refusal


@pytest.mark.parametrize("how", ["on_error", "ignore_errors"])
@pytest.mark.parametrize("name", STAGES)
async def test_an_element_that_failed_is_skipped_again(name, how):
    if name in ("laps", "inner datasets"):  # the next pass tries it again
        head, state = await cut(STAGES[name](source({5}, how)), 25)
        rest = await read(STAGES[name](source({5}, how)), state)
        assert head + rest == await read(STAGES[name](source({5}, how)))
    else:
        await check_failures_that_go(STAGES[name], how)


@pytest.mark.parametrize("name", ONE_FOR_ONE)
async def test_an_element_that_fails_only_now_costs_no_other(name):
    await check_failures_that_come(ONE_FOR_ONE[name])


@pytest.mark.parametrize("name", sorted(STAGES.keys() - ONE_FOR_ONE.keys()))
async def test_a_new_failure_is_refused_where_its_place_is_unknown(name):
    _, state = await cut(STAGES[name](source(set())), 25)
    with pytest.raises(StateError, match=r"lacks an element .* raised Broken\(9\)"):
        await read(STAGES[name](source({9})), state)


@pytest.mark.parametrize("bad", [{5}, {5, 9, 14}, {5, 15}])
@pytest.mark.parametrize("name", STAGES)
async def test_a_changed_filter_is_refused(name, bad):
    assert await check_a_changed_filter(STAGES[name], bad)


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKERS)
async def test_on_workers(name):
    if name != "distribute":  # whose parcels may end before the failures
        await check_failures_that_go(WORKERS[name], "on_error")
    await check_failures_that_come(WORKERS[name])
    await check_a_changed_filter(WORKERS[name], {5, 15})


async def test_a_filter_that_keeps_more_after_the_end_is_refused():
    _, state = await cut(shuffled(source({118, 119}, "filter")), 110)
    with pytest.raises(StateError, match="goes on where it had ended"):
        await read(shuffled(source(set(), "filter")), state)


@pytest.mark.parametrize("name", ["shuffle", "two shuffles", "flat_map", "rows", "data_parallel"])
async def test_a_filter_may_change_by_name_and_loses_nothing(name):
    head, state = await cut(STAGES[name](source({5}, "filter")), 25)
    changed = STAGES[name](source({9, 30}, "filter"))
    async with changed.open(state=state, allow=["functions", "repeats"]) as stream:
        rest = [plain(element) async for element in stream]
    assert set(atoms(head + rest)) >= set(range(1, SIZE)) - {5, 9, 30}


def mixed(ds):
    return Dataset.sample_from_datasets([Dataset.range(1000, 1100), shuffled(ds)], seed=0)


CHANGING = {
    **{name: STAGES[name] for name in ["shuffle", "two shuffles", "flat_map", "rows"]},
    "mix": mixed,
    "shuffled mix": lambda ds: shuffled(mixed(ds)),
    "inner": lambda ds: Dataset.range(1).flat_map(lambda _: shuffled(ds)),
    "flat_map, shuffle": lambda ds: shuffled(ds.flat_map(lambda x: [x])),
    "partitions": lambda ds: shuffled(shuffled(ds)).data_parallel(1, 0, num_partitions=2),
}


@pytest.mark.parametrize("name", CHANGING)
async def test_the_states_after_a_change_open_with_no_allow(name):
    head, state = await cut(CHANGING[name](source({5}, "filter")), 25)
    changed = CHANGING[name](source({9, 30}, "filter"))
    rest, states = [], []
    async with changed.open(state=state, allow=["functions", "repeats"]) as stream:
        async for element in stream:
            rest.append(plain(element))
            states.append(through_json(stream.state()))
    for count in [1, 2, 7, 20]:
        tail = await read(changed, states[count - 1])
        assert set(atoms(head + rest[:count] + tail)) >= set(range(1, SIZE)) - {5, 9, 30}
        assert tail == rest[count:] or not states[count - 1]["exact"]


@pytest.mark.parametrize("count", [5, 25, 50])
async def test_the_holes_from_before_a_change_do_not_hide_the_later_ones(count):
    def build(bad):
        rows = source(set(range(3, SIZE, 4)), "on_error").filter(lambda x: x not in bad)
        return shuffled(shuffled(rows)).batch(3, key=lambda x: x % 5).unbatch()

    head, state = await cut(build({5}), count)
    async with build({9}).open(state=state, allow=["functions", "repeats"]) as stream:
        head.append(plain(await anext(stream)))
        state = through_json(stream.state())
    assert set(head + await read(build({9}), state)) >= set(await read(build({5, 9})))


async def test_a_cache_that_is_filled_again_is_checked():
    def build(ds):
        return ds.cache().repeat(2)

    head, state = await cut(build(source({5}, "filter")), SIZE + 20)
    assert head + await read(build(source({5}, "filter")), state) == await read(
        build(source({5}, "filter"))
    )
    rest, _, refusal = await read_until_refused(build(source({60}, "filter")), state)
    assert refusal and not rest

    head, state = await cut(build(source(set())), SIZE + 20)
    assert state["exact"]
    assert await read(build(source({3})), state) == list(range(head[-1] + 1, SIZE))


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("after", [lambda ds: ds, lambda ds: ds.shuffle(10, seed=0)])
async def test_a_later_pass_of_a_cache(after, count):
    def build(bad, how="on_error"):
        return after(source(bad, how).cache()).repeat(2)

    whole = await read(build({5, 110}))
    head, state = await cut(build({5, 110}), SIZE + count)
    assert state["exact"]
    assert head + await read(build(set()), state) == whole
    filled = build({7})
    await read(filled)
    assert await read(filled, state) == [x for x in whole[len(head) :] if x != 7]
    assert await read(build({115}), state) == [x for x in whole[len(head) :] if x != 115]

    _, state = await cut(build({5}, "filter"), SIZE + count)
    rest, _, refusal = await read_until_refused(build({60}, "filter"), state)
    assert refusal and not rest


async def test_a_hole_gets_no_call_and_no_second_on_error():
    calls, handled = [], []

    def parse(x):
        calls.append(x)
        return failing_at(3)(x)

    ds = shuffled(numbers(50, (7,)).map(parse, 2, on_error=lambda x, _: handled.append(x)))
    _, state = await cut(ds, 5)
    await read(ds, state)
    assert (calls.count(3), calls.count(4), handled) == (1, 2, [3])


async def test_a_failed_element_takes_one_partner_in_a_zip():
    def build(bad):
        checked = shuffled(Dataset.range(60).map(failing_at(*bad)))
        return Dataset.zip(checked, Dataset.counter()).ignore_errors()

    head, state = await cut(build({3, 22}), 10)
    assert head + await read(build(set()), state) == await read(build({3, 22}))


async def test_a_state_lists_only_the_holes_that_are_read_again():
    ds = Dataset.range(6000).map(lambda x: 1 // (x % 10), on_error=lambda *_: None).shuffle(10)
    _, state = await cut(ds, 5000)
    assert len(json.dumps(state["position"])) < 3000


async def test_a_reader_that_skips_damage_is_exact(tmp_path):
    rows = ["x,y,z" if x % 7 == 3 else f"{x},{x}" for x in range(SIZE)]
    (tmp_path / "a.csv").write_text("\n".join(["a,b", *rows]))
    ds = shuffled(ad.read_csv(tmp_path / "a.csv", ignore_errors=True))
    head, state = await cut(ds, 25)
    assert state["exact"]
    assert head + await read(ds, state) == await read(ds)


@pytest.mark.parametrize("name", ["on_error", "filter", "interleave"])
async def test_a_state_of_format_2_goes_on_as_it_did(name):
    fixture = Path(__file__).parents[2] / "fixtures/format_2/reading_again.json"
    saved, bad, ds = json.loads(fixture.read_text())[name], range(3, 40, 7), Dataset.range(40)
    ds = {
        "on_error": ds.map(failing_at(*bad), on_error=lambda *_: None).shuffle(8, seed=0),
        "filter": ds.filter(lambda x: x not in bad).shuffle(8, 0).map(lambda x: [x, x]).unbatch(),
        "interleave": Dataset.range(20).shuffle(4, seed=0).interleave(lambda x: [x] * 3, 2),
    }[name]
    assert await read(ds, saved["state"]) == saved["rest"]


async def test_a_sink_writes_each_row_once(tmp_path):
    async def write(bad, last):
        rows = shuffled(source(bad)).map(failing_at(last)).map(lambda x: {"x": x})
        await rows.write(ad.FileSink(tmp_path, "jsonl", rows_per_file=10))

    order = await read(shuffled(source({5})))
    with pytest.raises(Broken):
        await write({5}, order[35])
    await write({order[2]}, None)
    lines = [line for path in tmp_path.glob("*.jsonl") for line in path.read_text().splitlines()]
    assert sorted(json.loads(line)["x"] for line in lines) == sorted(order)
