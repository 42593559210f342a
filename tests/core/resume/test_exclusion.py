"""Tracing and excluding records, and changing the data, over restores on other numbers of ranks."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset, InvalidArgumentError, StateError
from tests.kit import read, read_with_states, through_json

CORPORA = {"web": range(1, 90), "code": range(100, 150), "math": range(200, 240)}


def tokens_of(document):
    """No token occurs twice, and each shows its document."""
    return 100 * document + np.arange(document * 7 % 12)


def is_kept(document):
    return document % 10 != 3


class Job:
    """A random pipeline, and the tokens that it has trained on."""

    def __init__(self, seed, folder, workers):
        self.rng = rng = random.Random(seed)
        self.folder, self.workers = folder, workers
        self.names, self.length = ["web", "code"], 12
        self.joins = rng.choice(["pack", "pack", "pack", "whole", "by length"])
        self.shuffles_documents, self.shuffles_rows = rng.random() < 0.5, rng.random() < 0.4
        self.filters, self.calls = rng.random() < 0.5, rng.choice([None, None, 2])
        self.state, self.trained = None, Counter()
        (folder / "web.jsonl").write_text("".join(f"{n}\n" for n in CORPORA["web"]))

    def corpus(self, name):
        if name == "web":
            return ad.read_jsonl(self.folder / "web.jsonl", shuffle=True, seed=0)
        return Dataset.from_indexable(list(CORPORA[name]), shuffle=True, seed=1)

    def plan(self, world_size, rank):
        ds = Dataset.sample_from_datasets({n: self.corpus(n) for n in self.names}, seed=2)
        ds = ds.filter(is_kept) if self.filters else ds
        ds = ds.shuffle(5, seed=3) if self.shuffles_documents else ds
        ds = ds.map(tokens_of, self.calls)
        if self.joins == "by length":
            ds = ds.filter(len).batch_by_length(len, 24, buffer_size=7, seed=4).map(np.ravel)
        else:
            ds = ds.pack(self.length, keep_whole=self.joins == "whole", num_bins=3)
            ds = ds.map(lambda row: row["input_ids"])
        ds = ds.shuffle(3, seed=5) if self.shuffles_rows else ds
        ds = ds.data_parallel(world_size, rank, num_partitions=4, num_workers=self.workers)
        return ds.batch(4 // world_size, collate=list)

    async def run(self, steps, **options):
        """Each rank's batches, as tokens with their records, and the merged state after them."""
        world_size = self.rng.choice([1, 2] if self.workers else [1, 2, 4])
        batches, states = [], []
        for rank in range(world_size):
            async with self.plan(world_size, rank).open(state=self.state, **options) as stream:
                for _ in range(steps):
                    if (rows := await anext(stream, None)) is None:
                        break
                    tokens = [int(token) for token in np.concatenate(rows) if token]
                    batches.append((tokens, stream.records() if options.get("trace") else None))
            states.append(through_json(stream.state()))
        return batches, json.loads(json.dumps(ad.merge_states(states), sort_keys=True))

    async def train(self, steps, **options):
        batches, self.state = await self.run(steps, **options)
        tokens = [token for batch, _ in batches for token in batch]
        self.trained.update(tokens)
        return {token // 100 for token in tokens}

    def change(self):
        """Returns the words for `allow`."""
        if "math" not in self.names and self.rng.random() < 0.5:
            self.names.insert(self.rng.randrange(3), "math")
            return ["sources"]
        if self.joins != "by length" and not self.shuffles_rows and self.rng.random() < 0.5:
            self.length = self.rng.randrange(12, 20)
            return ["pack"]
        return []


async def check_job(seed, folder, workers=0):
    job, excluded = Job(seed, folder, workers), set()
    rng = job.rng
    await job.train(rng.randrange(1, 4))
    for _ in range(2 if workers else 3):
        ahead, _ = await job.run(rng.randrange(1, 3), trace=True)
        tokens, records = rng.choice(ahead) if ahead else ([], [])
        documents = {job.plan(1, 0).look_up(record) for record in records}
        assert documents == {token // 100 for token in tokens}
        excluded |= documents
        steps = rng.randrange(1 if workers else 0, 3)
        seen = await job.train(steps, exclude=through_json(records), allow=job.change())
        assert job.state["exact"]
        assert not excluded & (seen | await job.train(rng.randrange(2)))
    assert not excluded & await job.train(1000)

    documents = [d for name in job.names for d in CORPORA[name] if is_kept(d) or not job.filters]
    wanted = {int(token) for d in documents if d not in excluded for token in tokens_of(d)}
    assert max(job.trained.values()) == 1
    assert {token for token in job.trained if token // 100 not in excluded} == wanted

    alone = job.plan(1, 0)
    assert await read(alone, job.state) == []
    assert {t for rows in await read(alone, epoch=1) for row in rows for t in row if t} == wanted


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in [*range(2, 12), 24])]
)
async def test_a_step_is_excluded_and_no_other_token_is_lost_or_repeated(seed, tmp_path):
    await check_job(seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_the_same_on_workers(seed, tmp_path):
    await check_job(seed, tmp_path, workers=1)


def places(*numbers, source=""):
    return [{"source": source, "place": number} for number in numbers]


async def rest(dataset, state, exclude):
    async with dataset.open(state=state, exclude=exclude) as stream:
        return [element async for element in stream], through_json(stream.state())


@pytest.mark.parametrize(
    "build",
    [
        lambda d: d.shuffle(6, seed=0),
        lambda d: d.shuffle(6, seed=0).shard(2, 1).skip(1),
        lambda d: d.shuffle(4, seed=0).repeat(2).prefetch(),
        lambda d: d.batch(4).unbatch().shuffle(3, seed=0),
        lambda d: d.interleave(lambda x: [x, x], 3),
        lambda d: Dataset.sample_from_datasets([d, d], seed=0),
    ],
)
async def test_the_other_elements_keep_their_order(build):
    dataset = build(Dataset.range(16))
    whole, states = await read_with_states(dataset)
    source = "1" if "sample" in repr(dataset) else ""
    for count, state in enumerate(states):
        got, _ = await rest(dataset, state, places(5, 6, source=source))
        wanted = [x for x in whole[count:] if x not in (5, 6)]
        assert got == wanted if "unbatch" not in repr(dataset) else sorted(got) == sorted(wanted)


async def test_batches_stay_full_under_a_take():
    batches, _ = await rest(Dataset.range(20).batch(3).take(2), None, places(1, 4))
    assert np.array(batches).tolist() == [[0, 2, 3], [5, 6, 7]]


async def test_a_group_that_a_function_had_is_excluded_whole():
    groups = Dataset.range(12).batch(4).map(lambda group: group[::-1]).unbatch()
    async with groups.open(trace=True) as stream:
        assert await anext(stream) == 3
        records, state = stream.records(), stream.state()
    assert records == places(0, 1, 2, 3)
    with pytest.raises(StateError, match="or exclude all the records of that element"):
        await rest(groups, state, records[:1])
    assert (await rest(groups, state, records))[0] == [7, 6, 5, 4, 11, 10, 9, 8]


async def test_rows_that_may_not_be_padded_need_an_earlier_state():
    rows = Dataset.range(30).map(lambda n: [n, n]).pack(4, drop_remainder=True).shuffle(9, seed=0)
    whole, states = await read_with_states(rows)
    held = next(n for n in range(18) if n not in whole[0]["input_ids"])
    with pytest.raises(StateError, match="open a state from before"):
        await rest(rows, states[1], places(held))
    got, _ = await rest(rows, states[0], places(held))
    assert not any(held in row["input_ids"] for row in got)


async def test_only_datasets_of_the_same_source_keep_an_exclusion():
    one = Dataset.range(3)
    other = Dataset.range(10, 13)
    await rest(one.concatenate(other), None, places(0, source="1"))
    assert await read(one.concatenate(other).map(abs)) == [0, 1, 2, 11, 12]
    assert await read(one.concatenate(one)) == [0, 1, 2, 0, 1, 2]


async def test_a_record_stays_out_when_its_folder_moves(tmp_path):
    (tmp_path / "old").mkdir()
    for name in "ab":
        (tmp_path / "old" / f"{name}.txt").write_text(f"{name}0\n{name}1\n")
    record = {"file": str(tmp_path / "old" / "b.txt"), "place": 1}
    async with ad.read_text_lines(tmp_path / "old").open(exclude=[record]) as stream:
        state = stream.state()
    (tmp_path / "old").rename(tmp_path / "new")
    assert await read(ad.read_text_lines(tmp_path / "new"), state) == ["a0", "a1", "b0"]


async def test_places_of_other_blocks_are_refused(tmp_path):
    (path := tmp_path / "lines.txt").write_text("".join(f"{n}\n" for n in range(200)))
    async with ad.read_text_lines(path, shuffle=True, seed=0).open(trace=True) as stream:
        await anext(stream)
    with pytest.raises(InvalidArgumentError, match="other blocks"):
        await rest(ad.read_text_lines(path), None, stream.records())


@pytest.mark.parametrize(
    ("dataset", "exclude", "message"),
    [
        (Dataset.range(9), places(9), "no source"),
        (Dataset.range(9), places(0, source="web"), "no source"),
        (Dataset.range(9), [{"file": "a.txt", "place": 0}], "no source"),
        (Dataset.range(9), places(0)[0], "must be a list"),
        (Dataset.range(9), [places(0)], "not one of the records"),
        (Dataset.range(9), places(-1), "not one of the records"),
        (Dataset.range(9).batch(2).shard(2, 0), places(0), "move it before"),
        (Dataset.range(9).batch(2).distribute(2), places(0), "data_parallel with num_workers"),
        (Dataset.range(9).cache(), places(0), "neither traced nor excluded"),
    ],
)
def test_what_cannot_be_excluded_is_refused_at_once(dataset, exclude, message):
    with pytest.raises(InvalidArgumentError, match=message):
        dataset.open(exclude=exclude)


def test_ranks_must_exclude_the_same_records():
    ranks = [Dataset.range(9).data_parallel(2, rank, num_partitions=2) for rank in range(2)]
    states = [rank.open(exclude=places(n)).state() for n, rank in enumerate(ranks)]
    with pytest.raises(StateError, match="exclude different records"):
        ad.merge_states(states)
    with pytest.raises(StateError, match="damaged"):
        ranks[0].open(state={**states[0], "excluded": []})


def tokens_in(elements):
    return sorted(int(token) for element in elements for token in np.ravel(element) if token)


GROUPINGS = {
    "weight": lambda d: d.batch(9, weight=len, max_weight=16, collate=np.concatenate),
    "key": lambda d: d.batch(3, key=lambda tokens: len(tokens) % 2, collate=np.concatenate),
    "length": lambda d: d.batch_by_length(len, 24, buffer_size=4, seed=0).map(np.ravel),
}


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("rereads", [lambda d: d.shuffle(2, seed=0), lambda d: d.unbatch()])
async def test_what_was_read_for_a_later_group_can_be_excluded(grouping, rereads):
    """It may have closed the last group that is read again, or wait in one that is open."""
    dataset = rereads(GROUPINGS[grouping](Dataset.range(1, 12).map(tokens_of)))
    whole, states = await read_with_states(dataset)
    accepted = 0
    for count in range(1, len(whole), max(1, len(whole) // 6)):
        for document in {token // 100 for token in tokens_in(whole[count:])}:
            try:
                async with dataset.open(state=states[count], exclude=places(document - 1)) as s:
                    first = [await anext(s, 0), await anext(s, 0)]
                got = tokens_in(first + await read(dataset, through_json(s.state())))
            except StateError as error:
                assert "open a state from before" in str(error)
                continue
            accepted += 1
            assert got == [t for t in tokens_in(whole[count:]) if t // 100 != document]
    assert accepted


async def test_a_record_leaves_a_batch_that_was_still_open():
    batches = Dataset.range(9).batch(3, key=lambda n: n % 2).map(np.copy).unbatch()
    _, states = await read_with_states(batches)
    assert (await rest(batches, states[1], places(1)))[0] == [2, 4, 3, 5, 6, 8, 7]


@pytest.mark.parametrize("keep_whole", [False, True])
async def test_a_row_that_is_partly_delivered_does_not_move(keep_whole):
    rows = Dataset.range(1, 5).map(lambda n: [n, n]).pack(4, keep_whole=keep_whole)
    halves = rows.flat_map(lambda row: row["input_ids"].reshape(2, 2).tolist())
    _, states = await read_with_states(halves)
    with pytest.raises(StateError, match="open a state from before"):
        await rest(halves, states[1], places(0))
    assert tokens_in((await rest(halves, states[0], places(0)))[0]) == [2, 2, 3, 3, 4, 4]
