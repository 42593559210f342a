"""The example service, run as a process."""

import asyncio
import gzip
import itertools
import json
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
import pytest
import redis
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.kit import complaints

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "examples" / "ingest_service.py"


class Service:
    def __init__(self, process, session, database):
        self.process, self.session, self.database = process, session, database

    async def post(self, body, headers=None):
        async with self.session.post("/events", data=body, headers=headers) as response:
            return response.status

    async def stats(self):
        async with self.session.get("/stats") as response:
            stats = await response.json()
        return {**stats, "stages": {stage["name"]: stage for stage in stats["stages"]}}

    async def until_stage(self, name, elements):
        while (await self.stats())["stages"][name]["elements"] < elements:
            pass

    async def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        assert await self.process.stdout.readline() == b"draining\n"

    async def outcome(self):
        _, errors = await self.process.communicate()
        return self.process.returncode, complaints(errors.decode())

    async def stop(self):
        await self.terminate()
        assert await self.outcome() == (0, "")

    def rows(self, query):
        with closing(sqlite3.connect(self.database)) as db:
            return db.execute(query).fetchall()

    def ids(self):
        return sorted(int(id) for [id] in self.rows("SELECT id FROM events"))


@pytest.fixture
def service(tmp_path):
    @asynccontextmanager
    async def running(*options):
        database, pipe = tmp_path / "events.db", asyncio.subprocess.PIPE
        command = [sys.executable, str(SCRIPT), str(database), "--port", "0", *options]
        process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        try:
            *_, host, _, port = (await process.stdout.readline()).decode().split()
            assert host == "127.0.0.1"
            unlimited = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(
                f"http://{host}:{port}", connector=unlimited
            ) as session:
                yield Service(process, session, database)
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    return running


class Profiles:
    """A directory of users, which answers only while it is `open`."""

    def __init__(self):
        self.open = asyncio.Event()
        self.asked = Counter()

    async def answer(self, request):
        user = request.query["user"]
        self.asked[user] += 1
        await self.open.wait()
        if user == "broken" or (user == "flaky" and self.asked[user] == 1):
            return web.Response(status=500)
        return web.json_response({"name": user}, status=404 if user == "unknown" else 200)


@pytest.fixture
async def profiles():
    profiles = Profiles()
    async with RawTestServer(profiles.answer, host="127.0.0.1") as server:
        profiles.url = str(server.make_url("/"))
        yield profiles
        profiles.open.set()


def event(id, user="ada"):
    return json.dumps({"id": str(id), "user": user, "kind": "click"})


async def test_events_are_stored_and_bad_ones_are_refused_or_kept_as_dead_letters(service):
    hostile = "'); DROP TABLE events; --"
    malformed = [b"", b"{", b"[1]", b"\xff\xfe\xfd", b"[" * 16_000]
    invalid = [b"{}", b'{"id": 1, "user": "a", "kind": "b"}', event(3, "\ud800").encode()]
    async with service() as running:
        for body in (event(1), event(1), event(2, hostile)):
            assert await running.post(body) == 200
        assert [await running.post(body) for body in invalid] == [422] * len(invalid)
        assert [await running.post(body) for body in malformed] == [400] * len(malformed)
        assert await running.post(event(4, "x" * 20_000)) == 413
        assert await running.post(gzip.compress(b" " * 10**6), {"Content-Encoding": "gzip"}) == 413
        assert (await running.stats())["queued"] == 0
        await running.stop()
    assert running.rows("SELECT id, user FROM events") == [("1", "ada"), ("2", hostile)]
    letters = running.rows("SELECT stage, body, error FROM dead_letters")
    assert [letter[:2] for letter in letters] == [("validate", body) for body in invalid]
    assert "user must be printable text" in letters[-1][2]


async def test_lookups_are_retried_and_then_given_up(service, profiles):
    profiles.open.set()
    async with service("--profiles", profiles.url) as running:
        users = enumerate(["a&b=/..", "flaky", "unknown", "broken"])
        assert [await running.post(event(*user)) for user in users] == [200, 200, 200, 502]
        await running.terminate()
        code, errors = await running.outcome()
    assert (code, errors.count("trying again")) == (0, 3)
    assert running.rows("SELECT user, profile FROM events ORDER BY id") == [
        ("a&b=/..", '{"name": "a&b=/.."}'),
        ("flaky", '{"name": "flaky"}'),
        ("unknown", None),
    ]
    [(stage, body)] = running.rows("SELECT stage, body FROM dead_letters")
    assert (stage, json.loads(body)["user"], profiles.asked["broken"]) == ("enrich", "broken", 3)


async def test_a_full_inbox_gives_429_and_a_drain_stores_all_that_was_accepted(service, profiles):
    async with service("--profiles", profiles.url, "--queue-size", "5") as running:
        posts = []
        while not any(post.done() for post in posts):
            posts.append(asyncio.create_task(running.post(event(len(posts)))))
            await running.stats()
        await running.terminate()
        assert await running.post(event(-1)) == 503
        profiles.open.set()
        statuses = await asyncio.gather(*posts)
        assert await running.outcome() == (0, "")
    assert {200, 429} <= set(statuses) <= {200, 429, 503}
    assert running.ids() == [id for id, status in enumerate(statuses) if status == 200]


async def test_a_crash_loses_no_event_that_was_answered_200(service):
    answered, ids = [], itertools.count()

    async def send():
        with suppress(aiohttp.ClientError):
            for id in ids:
                assert await running.post(event(id)) == 200
                answered.append(id)
                if len(answered) == 200:
                    running.process.kill()

    async with service() as running:
        await asyncio.gather(*(send() for _ in range(20)))
    assert len(answered) >= 200
    assert set(answered) <= set(running.ids())


async def test_both_inputs_are_stored_and_redis_is_acknowledged(service, redis_server):
    with redis.from_url(redis_server.url) as client:
        for fields in [{"event": "{"}, {"other": 1}, *({"event": event(id)} for id in range(600))]:
            client.xadd("events", fields)
        async with service("--redis", redis_server.url) as running:
            assert await running.post(event(600)) == 200
            await running.until_stage("redis", 602)
            await running.stop()
        assert client.xpending("events", "ingest")["pending"] == 0
    assert running.ids() == list(range(601))
    assert running.rows("SELECT body FROM dead_letters") == [(b"{",), (b"",)]


async def test_what_a_drain_gave_up_is_stored_by_the_next_run(service, profiles, redis_server):
    options = ["--redis", redis_server.url, "--profiles", profiles.url]
    with redis.from_url(redis_server.url) as client:
        client.xadd("events", {"event": event(1)})
        async with service(*options, "--drain-timeout", "0") as running:
            await running.until_stage("validate", 1)
            await running.terminate()
            code, errors = await running.outcome()
        assert (code, "ran out of time" in errors, running.ids()) == (1, True, [])
        profiles.open.set()
        async with service(*options) as running:
            await running.until_stage("redis", 1)
            await running.stop()
        assert (running.ids(), client.xpending("events", "ingest")["pending"]) == ([1], 0)
