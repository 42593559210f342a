"""A service lands events in Parquet files, while a trainer in another process learns from them.

    python examples/land_and_train.py land events/
    python examples/land_and_train.py train events/ model.json
    curl localhost:8080/events -d '[{"x": 0.5, "y": 2.5}, {"x": -1, "y": -2}]'

The service answers once the events are in a published file. The trainer fits a line to them, and
saves its weights together with its place in the data. Either may be killed and started again: no
event that was answered is lost, and the weights count each row once. SIGTERM stops them gracefully.
Needs aiohttp and pyarrow.
"""

import argparse
import asyncio
import json
import os
import signal
from pathlib import Path

import pyarrow as pa
from aiohttp import web

import aiodata as ad

SCHEMA = pa.schema({"x": pa.float64(), "y": pa.float64()})
LIMIT = 1000  # on the size of x and y, since one huge event would ruin the weights


def drain_on_signals(stream):
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stream.drain)


def parse(body):
    """A request with one bad event is refused whole, before any of it is stored."""
    try:
        events = [{name: float(event[name]) for name in SCHEMA.names} for event in json.loads(body)]
        if all(abs(value) <= LIMIT for event in events for value in event.values()):
            return events
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    raise web.HTTPBadRequest(text=f"send a list of events with x and y from -{LIMIT} to {LIMIT}")


async def land(options):
    """A client that gets no answer sends its events again, and they may then be there twice."""
    inbox = ad.Inbox[dict[str, float]](capacity=10_000)
    sink = ad.FileSink(
        options.folder, "parquet", rows_per_file=100_000, max_wait=options.max_wait, schema=SCHEMA
    )
    stream = ad.Dataset.from_source(inbox).open()
    drain_on_signals(stream)

    async def post_events(request):
        try:
            await asyncio.gather(*map(inbox.submit, parse(await request.read())))
        except ad.AiodataError:
            raise web.HTTPServiceUnavailable(text="shutting down") from None
        return web.Response(status=204)

    app = web.Application()
    app.add_routes([web.post("/events", post_events)])
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", options.port).start()
        print(f"listening on port {runner.addresses[0][1]}", flush=True)
        await stream.write(sink)
    finally:
        await runner.cleanup()


def learn(model, batch):
    """One step of gradient descent, scaled by the size of x so that it cannot diverge."""
    x = batch["x"]
    errors = (model["slope"] * x + model["intercept"] - batch["y"]) / (1 + x * x)
    model["slope"] -= float((errors * x).mean())
    model["intercept"] -= float(errors.mean())
    model["rows"] += len(x)


def save(path, checkpoint):
    with path.with_suffix(".tmp").open("w") as file:
        json.dump(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


async def train(options):
    model, state = {"slope": 0.0, "intercept": 0.0, "rows": 0}, None
    if options.checkpoint.exists():
        model, state = json.loads(options.checkpoint.read_text())
    events = ad.read_parquet(ad.Dataset.follow_files(options.folder, writers=1))
    async with events.batch(32, max_wait=0.1).open(state=state) as stream:
        drain_on_signals(stream)
        async for batch in stream:
            learn(model, batch)
            await asyncio.to_thread(save, options.checkpoint, [model, stream.state()])
            print("{rows} rows: y = {slope:.1f}x + {intercept:.1f}".format(**model), flush=True)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    landing, training = commands.add_parser("land"), commands.add_parser("train")
    landing.set_defaults(run=land)
    landing.add_argument("folder")
    landing.add_argument("--port", type=int, default=8080, help="0 picks a free one")
    landing.add_argument("--max-wait", type=float, default=1, help="seconds that a file stays open")
    training.set_defaults(run=train)
    training.add_argument("folder")
    training.add_argument("checkpoint", type=Path)
    return parser.parse_args()


if __name__ == "__main__":
    options = parse_options()
    asyncio.run(options.run(options))
