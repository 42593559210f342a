"""What monitoring costs. Run it as `python -m benchmarks.monitoring`.

Monitoring has no switch. So this compiles the engine's busiest functions again, without the
statements that time and watch. Short runs of the two versions take turns in one process.
The stall warning is off in both, since its thread only wakes every few seconds.
"""

import ast
import asyncio
import inspect
import json
import re
import statistics
import textwrap
import time
import zlib

import uvloop

import aiodata as ad
from aiodata._core.runtime.calls import Calls
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.inputs import Input
from aiodata._operators.parallel.dispatcher import Dispatcher
from aiodata._operators.parallel.tasks import Tasks

PAIRS = 40
BLOCK = bytes(range(256)) * 400
EVENT = json.dumps({"user": "user-7", "visit": 12, "page": "/items/7"})
MONITORED = [
    Input.__anext__,
    Calls.__anext__,
    Calls._call_each,
    Tasks.tell,
    Tasks._call_each,
    Dispatcher._measure,
    Consumer._ask,
    Consumer._answer,
    Consumer._begin_work,
]
MONITORING = (
    r"activit|coroutine|meter\.(tim|\w+_seconds)|_timings\.append|waited|_end_work|\bbusy ="
)


async def events(count):
    for _ in range(count):
        yield EVENT


async def call(event):
    await asyncio.sleep(0)
    return event


async def slow_call(event):
    await asyncio.sleep(0.002)
    return event


def generated(count):
    return ad.Dataset.from_generator(lambda: events(count))


def compress(number):
    return len(zlib.compress(BLOCK))


numbers = ad.Dataset.range
PIPELINES = {  # how many elements make a run of about 20 ms, and the pipeline for so many
    "square a range, batch": (100_000, lambda n: numbers(n).map(lambda x: x * x).batch(256)),
    "compress on threads, batch": (64, lambda n: numbers(n).map(compress, 2).batch(16).prefetch()),
    "calls of 2 ms, 64 at once": (640, lambda n: numbers(n).map(slow_call, 64).batch(500)),
    "calls that only yield, 64 at once": (6000, lambda n: numbers(n).map(call, 64).batch(500)),
    "a generator, timed batches": (20_000, lambda n: generated(n).batch(500, max_wait=1)),
    "a generator, parsed one at a time": (6000, lambda n: generated(n).map(json.loads)),
}


class Without(ast.NodeTransformer):
    """Removes the simple statements that have a pattern, and each `if` whose test has it."""

    def __init__(self, pattern):
        self.pattern = pattern

    def visit(self, node):
        is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)
        part = node.test if isinstance(node, ast.If) else node if is_simple else None
        if part and re.search(self.pattern, ast.unparse(part)):
            return ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)


def unmonitored_code(function):
    tree = Without(MONITORING).visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
    if len(re.findall(r"\bnow\b", ast.unparse(tree))) == 1:  # only monitoring read that clock
        tree = Without("^now =").visit(tree)
    names = dict(function.__globals__)
    exec(compile(tree, "<unmonitored>", "exec"), names)
    return names[function.__name__].__code__


async def seconds(dataset, codes):
    for function, code in zip(MONITORED, codes, strict=True):
        function.__code__ = code
    started = time.perf_counter()
    async with dataset.open(stall_warning=None) as stream:
        async for _ in stream:
            pass
    return time.perf_counter() - started


async def main():
    usual = [function.__code__ for function in MONITORED]
    bare = list(map(unmonitored_code, MONITORED))
    for name, (size, build) in PIPELINES.items():
        dataset = build(size)
        pairs = [
            (await seconds(dataset, usual), await seconds(dataset, bare)) for _ in range(PAIRS)
        ]
        share = statistics.median(monitored / plain for monitored, plain in pairs) - 1
        each = statistics.median(plain for _, plain in pairs) / size * 1e6
        print(f"{name}: {share:+.1%} of {each:.2f} µs an element")


if __name__ == "__main__":
    uvloop.run(main())
