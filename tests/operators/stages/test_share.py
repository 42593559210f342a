"""One thread reads a share of local files, and must act as if each block were opened by itself."""

import json
import random
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import pytest

import aiodata as ad
from aiodata._formats.lines import Lines
from aiodata._operators.stages.cycle import Cycle
from aiodata._operators.stages.interleave import Read
from aiodata.abc import Block, Format
from tests.kit import nothing_left, read, read_with_states
from tests.readers.files import FORMATS, compress

LATER_STAGES = {
    "none": lambda rows: rows,
    "shuffle": lambda rows: rows.shuffle(7, seed=0),
    "batches": lambda rows: rows.batch(5, collate=list).map(list, 2).unbatch(),
    "laps": lambda rows: rows.repeat(2),
}


@contextmanager
def one_at_a_time():
    def run(node, ctx, state):  # with no buffer, which may drop a chunk that only moves the state
        return Cycle(replace(node, num_parallel_calls=None), ctx, state).run()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Read, "run", run)
        patch.setattr(Lines, "load_span", lambda *_: None)
        yield


def dealt(rows, partitions=2):
    return rows.data_parallel(1, 0, num_partitions=partitions)


def corpus(name, folder):
    paths = FORMATS[name].shards(folder, range(40), range(0), range(40, 45), range(45, 60))
    return [*paths[:3], compress(paths[3], "gzip", ".gz")]


@pytest.mark.filterwarnings("ignore:.*cannot be cut")
@pytest.mark.parametrize(
    ("name", "later"),
    [("jsonl", later) for later in LATER_STAGES]
    + [(name, "none") for name in ("text", "csv", "tfrecord", "tar", "fixed_length")],
)
async def test_both_ways_give_the_same_states_and_resume_from_them(name, later, tmp_path):
    rows = dealt(LATER_STAGES[later](FORMATS[name].reader(corpus(name, tmp_path))))
    elements, states = await read_with_states(rows)
    with one_at_a_time():
        assert await read_with_states(rows) == (elements, states)
    assert len(elements) == 60 * (1 + (later == "laps"))
    for count in range(0, len(elements) + 1, 7):
        rest, later_states = await read_with_states(rows, states[count])
        assert rest == elements[count:]
        with one_at_a_time():
            assert await read_with_states(rows, states[count]) == (rest, later_states)


def test_both_ways_trace_and_exclude_the_same_records(tmp_path):
    rows = dealt(ad.read_jsonl(FORMATS["jsonl"].shards(tmp_path, range(99))))

    def traced(**options):
        with rows.open(trace=True, **options) as stream:
            return [(row["n"], stream.records()) for row in stream]

    whole = traced()
    with one_at_a_time():
        assert traced() == whole
    unwanted = [record for _, records in whole[::4] for record in records]
    assert sorted(traced(exclude=unwanted)) == sorted(p for i, p in enumerate(whole) if i % 4)


def untidy_lines(rng):
    lines = [json.dumps("é" * int(rng.lognormvariate(2, 1.5))).encode() for _ in range(150)]
    for odd in rng.sample([b"", b"", b" ", b"\xef\xbb\xbf1", b"{bad", b"\xff", b"1\r2"], 2):
        lines.insert(rng.randrange(len(lines)), odd)
    ending = rng.choice([b"\n", b"\r\n"])
    return rng.choice([b"", b"\xef\xbb\xbf"]) + ending.join(lines) + rng.choice([b"", ending])


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("reader", [ad.read_jsonl, ad.read_text_lines])
def test_untidy_lines_give_the_same_records_and_errors(reader, seed, tmp_path):
    rng = random.Random(seed)
    (path := tmp_path / "lines").write_bytes(untidy_lines(rng))
    limit, partitions = rng.choice([600, 5000, 1 << 20]), rng.choice([2, 5, 16])
    rows = dealt(reader(path, max_line_bytes=limit), partitions)

    def outcome():
        found = []
        try:
            for row in rows:
                found.append(row)
        except ad.DataLossError as error:
            found += [str(error), error.offset, error.__notes__[:-1]]
        return found

    with one_at_a_time():
        expected = outcome()
    assert outcome() == expected


def test_a_file_that_is_written_to_meanwhile_is_refused(tmp_path):
    path = tmp_path / "lines"
    path.write_text("".join(f"{n:0999}\n" for n in range(4000)))
    with dealt(ad.read_text_lines(path)).open() as stream:
        next(stream)
        path.write_text("".join(f"{n:0998}\n" for n in range(4000)))
        with pytest.raises(ad.StateError, match="has changed"):
            for line in stream:
                assert len(line) == 999


@pytest.mark.parametrize("count", [0, 1, 700, 3999])
async def test_a_drain_loses_and_repeats_nothing(count, tmp_path):
    path = tmp_path / "lines"
    path.write_text("".join(f"{n:0499}\n" for n in range(4000)))
    rows = dealt(ad.read_text_lines(path).map(int), 4).batch(1)
    async with nothing_left(), rows.open() as stream:
        before = [(await anext(stream)).tolist() for _ in range(count)]
        stream.drain()
        before += [batch.tolist() async for batch in stream]
        state = stream.state()
    assert len(before) < count + 2000
    assert before + await read(rows, state) == await read(rows)


def test_partitions_read_ahead_only_within_the_memory_limit(tmp_path, monkeypatch):
    (path := tmp_path / "lines").write_text("".join(f"{n:0999}\n" for n in range(8000)))
    sizes, decode = [], Lines._decode
    monkeypatch.setattr(Lines, "_decode", lambda *args: sizes.append(len(args[2])) or decode(*args))
    with dealt(ad.read_text_lines(path), 16).open(memory_limit=2 << 20) as stream:
        assert len(list(islice(stream, 16))) == 16
    assert sum(sizes) < 2 << 20


def test_what_a_format_notes_of_one_file_does_not_reach_the_next(tmp_path):
    class Titled(Format):
        _title = None

        def read(self, file, start):
            with file.open() as stream:
                self._title = self._title or stream.read().decode()
            yield Block(start, [self._title])

    for name in "abc":
        (tmp_path / name).write_text(name)
    assert list(dealt(ad.read_files(tmp_path / "*", Titled()), 1)) == list("abc")


def test_local_files_do_not_wait_for_the_thread_of_another_source(tmp_path):
    released = threading.Event()

    def stalling():
        yield from range(4)
        assert released.wait(20)

    stalled = ad.Dataset.from_generator(stalling).prefetch(9).flat_map(lambda _: [0] * 999)
    rows = ad.read_text_lines(FORMATS["text"].shards(tmp_path, range(999)))
    with pytest.warns(RuntimeWarning, match="every partition runs the whole"):
        mixed = dealt(ad.Dataset.sample_from_datasets([stalled, rows], seed=1), 4)
    with mixed.open(cpu_limit=1) as stream:
        timer = threading.Timer(10, released.set)
        timer.start()
        assert len(list(islice(stream, 400))) == 400
        assert not released.is_set()
        released.set()
        timer.cancel()


def test_a_slow_reader_is_told_to_read_more_at_once(tmp_path):
    class Slow(Format):
        def read(self, file, start):
            time.sleep(0.2)
            yield Block(start, ["record"])

    with dealt(ad.read_files(FORMATS["text"].shards(tmp_path, [1]), Slow()), 1).open() as stream:
        assert list(stream) == ["record"]
        assert str(stream.stats()).endswith("read more files at once with num_parallel_reads")
