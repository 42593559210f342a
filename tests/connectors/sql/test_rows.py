"""Rows that wait for a commit read back as they were written, however they are held."""

import random
from collections import OrderedDict

import pytest

from aiodata.connectors._sql.rows import Rows

ODD = [{}, {"a": 1}, {"a": 1, "c": 2}, {"a": 1, "b": 2, "c": 3}, OrderedDict(a=1, b=2), "ab", None]


@pytest.mark.parametrize("seed", range(100))
def test_rows_are_those_that_were_added(seed):
    rng, rows, expected = random.Random(seed), Rows(), []
    for _ in range(rng.randint(1, 5)):
        numbers = rng.sample(range(100), rng.randint(0, 4))
        added = [rng.choice([{"a": n, "b": -n}, {"b": n, "a": None}]) for n in numbers]
        if rng.random() < 0.2:
            added.insert(rng.randint(0, len(added)), rng.choice(ODD))
        rows += added
        expected += added
    assert list(rows) == [rows[n] for n in range(len(rows))] == expected
    assert rows[1:-1] == expected[1:-1]
    for name, column in (rows.columns or {}).items():
        assert column == [row[name] for row in expected]


def test_rows_with_the_same_keys_are_held_as_columns():
    rows = Rows()
    rows += [{"a": 1, "b": 2}]
    rows += [{"b": 3, "a": 4}]
    assert rows.columns == {"a": [1, 4], "b": [2, 3]}
