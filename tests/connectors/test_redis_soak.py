import pytest

from benchmarks.redis_soak import soak


@pytest.mark.slow
def test_no_message_is_lost_to_kills_and_a_server_restart(redis_installed, tmp_path):
    result = soak(tmp_path, messages=6000, kills=2)
    assert (result.stored, result.missing, result.pending) == (6000, 0, 0)
    assert len(result.pending_at_kills) == 2
