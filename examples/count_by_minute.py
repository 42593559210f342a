"""Count each user's events by minute, from a log that grows, into SQLite. It needs no server.

    python examples/count_by_minute.py send events.jsonl &
    python examples/count_by_minute.py count events.jsonl counts.db
    sqlite3 counts.db 'SELECT * FROM counts'

Kill the counter whenever you like, and start it again. The open windows and the place in the log
are committed with the rows, so each minute of each user is in the table once, with the right count.
SIGTERM stops it gracefully.
"""

import argparse
import asyncio
import json
import random
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiodata as ad
from aiodata.connectors.sqlite import TableSink

USERS = ["ada", "alan", "grace"]


class Log:
    """The whole lines of a file that another process appends to. A position counts bytes."""

    def __init__(self, path):
        self.path = path

    async def read(self, position):
        self.path.touch()
        with self.path.open("rb") as file:
            file.seek(position := position or 0)
            while True:
                if (line := file.readline()).endswith(b"\n"):
                    yield line, (position := position + len(line))
                else:
                    file.seek(position)
                    await asyncio.sleep(0.05)

    async def commit(self, position):
        """A broker would now delete what lies before it."""


async def count(options):
    events = ad.Dataset.from_source(Log(options.log)).map(json.loads)
    windows = events.reduce_by_window(
        0,
        lambda count, event: count + 1,
        window=ad.Tumbling(60),
        key=lambda event: event["user"],
        time=lambda event: datetime.fromisoformat(event["at"]),
        max_delay=5,
        on_late=lambda event: print("late:", event, flush=True),
    )
    stream = windows.map(lambda w: {"user": w.key, "minute": w.start, "events": w.value}).open()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stream.drain)
    await stream.write(TableSink(options.database, "counts", max_wait=0.1))


async def send(options):
    """An event for each second of a past day, a little out of order, and a minute each second."""
    start = datetime(2024, 5, 1, tzinfo=UTC)
    with options.log.open("w", buffering=1) as file:
        for second in range(24 * 3600):
            at = start + timedelta(seconds=second + random.uniform(0, 4))
            print(json.dumps({"user": random.choice(USERS), "at": at.isoformat()}), file=file)
            await asyncio.sleep(1 / 60)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    sending, counting = commands.add_parser("send"), commands.add_parser("count")
    sending.set_defaults(run=send)
    sending.add_argument("log", type=Path)
    counting.set_defaults(run=count)
    counting.add_argument("log", type=Path)
    counting.add_argument("database")
    return parser.parse_args()


if __name__ == "__main__":
    options = parse_options()
    asyncio.run(options.run(options))
