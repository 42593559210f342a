import pytest

from benchmarks.kafka_soak import soak
from benchmarks.soak_cases import CASES, Postgres

pytestmark = pytest.mark.kafka
EXACT = [
    pytest.param(name, marks=[pytest.mark.postgres] * issubclass(case, Postgres))
    for name, case in CASES.items()
    if case.is_exact
]


@pytest.mark.parametrize("name", EXACT)
def test_each_row_is_there_once_after_a_kill_a_pause_and_a_restart(kafka, tmp_path, name):
    result = soak(name, kafka, tmp_path, messages=20_000, kills=1)
    assert result.rows and (result.missing, result.extra) == (0, 0)
