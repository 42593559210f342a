import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from benchmarks.fixtures.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "count_by_minute.py"


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.slow
def test_windows_that_were_open_at_a_kill_are_counted_whole(tmp_path):
    log, database = tmp_path / "events.jsonl", tmp_path / "counts.db"

    def rows():
        with closing(sqlite3.connect(database)) as db, suppress(sqlite3.OperationalError):
            return db.execute("SELECT * FROM counts").fetchall()
        return []

    for minutes, seconds in enumerate([range(90), range(90, 140), range(140, 190)], 1):
        with log.open("a") as file:
            file.writelines(json.dumps({"user": "ada", "at": iso(s)}) + "\n" for s in seconds)
        with subprocess.Popen([sys.executable, EXAMPLE, "count", log, database]) as counter:
            try:
                wait_until(lambda minutes=minutes: len(rows()) >= minutes, "a window")
            finally:
                counter.kill()
    assert rows() == [("ada", iso(start), 60) for start in (0, 60, 120)]
