"""Take events by HTTP and from a Redis stream, check and enrich them, and store them in SQLite.

    python examples/ingest_service.py events.db [--redis redis://127.0.0.1]
    curl localhost:8080/events -d '{"id": "e1", "user": "ada", "kind": "click"}'
    redis-cli XADD events '*' event '{"id": "e2", "user": "ada", "kind": "view"}'
    curl localhost:8080/stats

A request is answered 200 only once its event is stored, and Redis is acknowledged only then, so a
crash loses nothing. An event that cannot be checked or enriched goes to the table `dead_letters`.
SIGTERM drains: all that was accepted is stored first. Needs aiohttp, and redis for --redis.
"""

import argparse
import asyncio
import dataclasses
import json
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from functools import partial
from typing import Any, NamedTuple

import aiohttp
import uvloop
from aiohttp import web

import aiodata as ad
from aiodata.connectors.redis import StreamSource

BATCH_SIZE = 500
MAX_BODY = 16 * 1024
LOOKUPS_AT_ONCE = 32

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS events (id TEXT PRIMARY KEY, user TEXT, kind TEXT, profile TEXT);
CREATE TABLE IF NOT EXISTS dead_letters (stage TEXT, body BLOB, error TEXT);
"""


class Event(NamedTuple):
    id: str
    user: str
    kind: str
    profile: str | None = None


class Store:
    """SQLite, on a thread of its own so that the loop never waits for the disk."""

    def __init__(self, path):
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        self._db.executescript(SCHEMA)
        self._thread = ThreadPoolExecutor(1)

    async def add_events(self, events):
        """Delivery is at least once, so an id that is already there is passed over."""
        await self._write("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", events)

    async def add_invalid(self, body, error):
        await self._add_dead_letter("validate", body, error)

    async def add_unenriched(self, event, error):
        await self._add_dead_letter("enrich", json.dumps(event._asdict()).encode(), error)

    async def add_redelivered(self, message):
        await self._add_dead_letter("redis", body_of(message), "delivered too often")

    def close(self):
        self._thread.shutdown()
        self._db.close()

    async def _add_dead_letter(self, stage, body, error):
        await self._write("INSERT INTO dead_letters VALUES (?, ?, ?)", [(stage, body, repr(error))])

    async def _write(self, statement, rows):
        def transaction():
            with self._db:
                self._db.executemany(statement, rows)

        await asyncio.wrap_future(self._thread.submit(transaction))


def body_of(message):
    return message.fields.get(b"event", b"")


def parse(body):
    try:
        fields = json.loads(body)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError("an event must be a JSON object")
    return fields


def validate(body):
    fields = parse(body)
    for name in ("id", "user", "kind"):
        value = fields.get(name)
        if not (isinstance(value, str) and value and value.isprintable()):
            raise ValueError(f"{name} must be printable text")
    return Event(fields["id"], fields["user"], fields["kind"])


async def enrich(session, url, event):
    async with session.get(url, params={"user": event.user}) as response:
        if response.status == 404:
            return event
        response.raise_for_status()
        return event._replace(profile=json.dumps(await response.json()))


def pipeline(bodies, store, lookup):
    events = bodies.map(validate, on_error=store.add_invalid, name="validate")
    if lookup is not None:
        events = events.map(
            lookup,
            num_parallel_calls=LOOKUPS_AT_ONCE,
            deterministic=False,
            timeout=5,
            retry=ad.Retry(3, on=(aiohttp.ClientError, TimeoutError)),
            on_error=store.add_unenriched,
            name="enrich",
        )
    # Each batch has what arrived while the last one was stored, so no sender waits for a timer.
    return events.batch(BATCH_SIZE, max_wait=0, collate=list, name="batch")


@asynccontextmanager
async def redis_bodies(options, store):
    import redis.asyncio as redis
    from redis.asyncio.retry import Retry
    from redis.backoff import ConstantBackoff

    # The client's own retry covers acknowledgements too, through a minute without the server.
    patience = Retry(ConstantBackoff(0.5), 120)
    outages = [redis.ConnectionError, redis.TimeoutError]
    client = redis.from_url(options.redis, retry=patience, retry_on_error=outages)
    async with aclosing(client):
        source = StreamSource(
            client,
            "events",
            "ingest",
            options.consumer,
            claim_idle=60,
            max_deliveries=5,
            on_dead=store.add_redelivered,
        )
        yield ad.Dataset.from_source(source, name="redis").map(body_of, name="body")


def application(inbox, stream):
    async def post_event(request):
        try:
            body = await request.read()  # answers 413 to a body above MAX_BODY
            parse(body)
        except (ValueError, web.RequestPayloadError) as error:
            return web.json_response({"error": str(error)}, status=400)
        try:
            await inbox.submit(body, wait=False)
        except (aiohttp.ClientError, TimeoutError):
            return web.json_response({"error": "the user's profile could not be had"}, status=502)
        except ValueError as error:
            return web.json_response({"error": str(error)}, status=422)
        except asyncio.QueueFull:
            return web.json_response({"error": "busy"}, status=429, headers={"Retry-After": "1"})
        except ad.QueueClosedError:
            return web.json_response({"error": "shutting down"}, status=503)
        return web.Response(status=200)

    async def get_stats(request):
        return web.json_response({"queued": inbox.size(), **dataclasses.asdict(stream.stats())})

    app = web.Application(client_max_size=MAX_BODY)
    app.add_routes([web.post("/events", post_event), web.get("/stats", get_stats)])
    return app


@asynccontextmanager
async def listening(app, host, port):
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        print(f"listening on {host} port {runner.addresses[0][1]}", flush=True)
        yield
    finally:
        await runner.cleanup()


async def serve(options):
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(Store(options.database)))
        inbox = ad.Inbox[Any](options.queue_size)
        bodies, lookup = ad.Dataset.from_source(inbox, name="http"), None
        if options.redis:
            from_redis = await stack.enter_async_context(redis_bodies(options, store))
            bodies = ad.Dataset.merge(bodies, from_redis)
        if options.profiles:
            session = await stack.enter_async_context(aiohttp.ClientSession())
            lookup = partial(enrich, session, options.profiles)
        stream = pipeline(bodies, store, lookup).open()

        def stop():
            inbox.close()
            stream.drain(options.drain_timeout)
            print("draining", flush=True)

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        async with listening(application(inbox, stream), options.host, options.port):
            await stream.for_each(store.add_events)
    if stream.drain_timed_out:
        sys.exit("the drain ran out of time, and some events were not stored")


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("database", help="the SQLite file, created if missing")
    add("--host", default="127.0.0.1")
    add("--port", type=int, default=8080, help="0 picks a free one")
    add("--redis", metavar="URL", help="also read the stream `events` of this server")
    add("--consumer", default="ingest-1", help="this process's name in the Redis group")
    add("--profiles", metavar="URL", help="enrich each event with the JSON at URL?user=...")
    add("--queue-size", type=int, default=10_000, help="events that may wait before a 429")
    add("--drain-timeout", type=float, default=30, metavar="SECONDS")
    return parser.parse_args()


if __name__ == "__main__":
    uvloop.run(serve(parse_options()))
