import json
import shutil

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError
from aiodata._operators.stages.stateful import history
from tests.fixtures.format_2 import logics as format_2
from tests.kit import check_operator, read, read_with_states


def running_total(totals, x):
    totals[0] += x
    return totals, int(totals[0])


def large(ds, size):
    return ds.scan(np.zeros(size, np.int64), running_total)


async def test_a_value_that_is_copied_only_now_and_then(monkeypatch):
    monkeypatch.setattr(history, "_COPY_BUDGET", {"usual": 1, "inexact": 1})
    # Such a state lags behind automatic commits, which only `state_loss` allows.
    monkeypatch.setattr("tests.kit._Log.deletes", False)
    await check_operator(lambda ds: large(ds, 100), np.cumsum(range(14)))


async def test_copying_a_growing_dict_is_not_quadratic(monkeypatch):
    copied, snapshot = [], history.snapshot
    monkeypatch.setattr(
        history, "snapshot", lambda value: copied.append(len(value)) or snapshot(value)
    )
    ds = Dataset.range(20_000).scan({}, lambda seen, x: (seen, seen.setdefault(x, x)))
    assert await ds.to_list() == list(range(20_000))
    assert sum(copied) < 100 * 20_000


async def test_a_state_that_lags_behind_an_unrepeatable_input_repeats_and_counts_nothing_twice():
    ds = large(Dataset.range(9).map(int, deterministic=False), 100_000)
    totals, states = await read_with_states(ds)
    assert not states[3]["exact"]
    assert await read(ds, states[3]) == totals[1:]


class Source:
    committed = 0

    async def read(self, position):
        for x in range(position or 0, 9):
            yield x, x + 1

    async def commit(self, position):
        self.committed = position


async def test_an_acknowledged_source_is_refused_unless_the_state_may_be_lost():
    source = Source()
    ds = Dataset.from_source(source).scan([object()] * 10_000, lambda held, x: (held, x))
    with pytest.raises(InvalidArgumentError, match=r"allow=\['state_loss'\]"):
        await ds.for_each(int)
    assert source.committed == 0
    await ds.open(allow=["state_loss"]).for_each(int)
    assert source.committed == 9


async def test_states_of_format_2_go_on():
    saved = json.loads(format_2.PATH.read_text())
    for name, dataset in format_2.every_pipeline().items():
        assert await read(dataset, saved[name]["state"]) == saved[name]["rest"]


async def test_the_scan_in_a_sink_of_format_2_goes_on(tmp_path):
    folder = shutil.copytree(format_2.FOLDER, tmp_path / "totals")
    for count in (4, 6, 7):
        assert await format_2.write_totals(count, folder) == np.cumsum(range(count)).tolist()
