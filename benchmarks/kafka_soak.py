"""Messages from a real Kafka into each sink, while a group of three consumers meets faults.

    python -m benchmarks.kafka_soak [CASE ...] [--messages 200000] [--kills 10]

Besides the SIGKILLs, a consumer leaves and joins, one is paused past its session timeout, and the
destination's server is killed and started. Where it has none, the broker is. The script exits with
1 unless each row is there once, or for `for_each` at least once.
"""

import argparse
import asyncio
import os
import signal
import sys
import tempfile
import uuid
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import uvloop

import aiodata as ad
from aiodata.connectors.kafka import TopicSource
from benchmarks.fixtures.kafka import Cluster, KafkaBroker
from benchmarks.fixtures.process import ConsumerProcess
from benchmarks.fixtures.waiting import wait_until
from benchmarks.soak_cases import CASES, PARTITIONS, Case

CONSUMERS = 3
LONGEST_PAUSE = 15  # seconds; the others may be waiting for a lock that the paused one holds
SETTINGS = {"group_protocol": "consumer", "reconnect_backoff_max_ms": 500}


async def consume(name: str, address: str, topic: str, group: str, where: str) -> None:
    case = CASES[name]()
    config = Cluster(address).config(group, client_id=str(os.getpid()), **SETTINGS)
    stream = case.rows(ad.Dataset.from_source(TopicSource(config, topic))).open()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stream.drain)
    await case.store(stream, where, config)


class Result(NamedTuple):
    rows: int
    missing: int
    extra: int
    faults: int
    faults_amid_work: int  # those at which some messages were not committed
    restarts: int  # how often a consumer that was fenced, or lost a transaction, went on by itself


class Soak:
    """The messages are sent in rounds. Each round is cut by a fault, once some of it is stored."""

    def __init__(self, name: str, broker: KafkaBroker, folder: Path, stack: ExitStack) -> None:
        self._case: Case = CASES[name]()
        self._broker, self._log = broker, folder / "consumers.log"
        self._topic, self._group = broker.create_topic(PARTITIONS), uuid.uuid4().hex
        self._where = self._case.prepare(broker, folder, stack)
        arguments = [name, broker.address, self._topic, self._group, self._where]
        self._consumers = [
            stack.enter_context(
                closing(ConsumerProcess("benchmarks.kafka_soak", lambda _: arguments, self._log))
            )
            for _ in range(CONSUMERS)
        ]
        self._sent = 0

    def run(self, messages: int, kills: int) -> Result:
        faults = [self._kill] * kills
        for place, fault in enumerate([self._leave, self._pause, self._restart], 1):
            faults.insert(place * len(faults) // 4, fault)
        amid_work = 0
        for turn, fault in enumerate(faults, 1):
            self._wait(self._is_whole, "three members with partitions")
            before = self._sent
            self._send(messages * turn // len(faults))
            self._wait(lambda before=before: self._committed() > before, "a round to begin")
            amid_work += self._committed() < self._sent
            fault(self._consumers[turn % CONSUMERS])
            self._wait(self._has_all, "the rest of a round")
        self._wait(self._is_whole, "three members with partitions")
        for consumer in self._consumers:
            consumer.drain()
        found, wanted = Counter(self._case.read(self._where)), Counter(self._case.expect(messages))
        missing, extra = (wanted - found).total(), (found - wanted).total()
        restarts = self._log.read_text().count("going on from the last checkpoint")
        return Result(found.total(), missing, extra, len(faults), amid_work, restarts)

    def _kill(self, consumer: ConsumerProcess) -> None:
        consumer.close()
        consumer.start()

    def _leave(self, consumer: ConsumerProcess) -> None:
        consumer.drain()
        consumer.start()

    def _pause(self, consumer: ConsumerProcess) -> None:
        consumer.send(signal.SIGSTOP)
        self._wait(lambda: len(self._members()) < CONSUMERS, "a session to time out")
        with suppress(TimeoutError):
            wait_until(self._has_all, "the others to take over", 0.1, LONGEST_PAUSE)
        consumer.send(signal.SIGCONT)

    def _restart(self, _: ConsumerProcess) -> None:
        self._case.restart(self._broker)

    def _send(self, count: int) -> None:
        numbers, self._sent = range(self._sent, count), count
        values = map(self._case.message, numbers)
        self._broker.send(self._topic, values, PARTITIONS, numbers.start, keyed=True)

    def _committed(self) -> int:
        return sum(self._broker.committed(self._group, self._topic, PARTITIONS))

    def _has_all(self) -> bool:
        return self._committed() == self._sent

    def _members(self) -> list:
        return self._broker.members(self._group)

    def _is_whole(self) -> bool:
        """A killed consumer is a member until its session times out, so the ids are compared."""
        shares = {m.client_id: len(m.assignment.topic_partitions) for m in self._members()}
        return shares == {str(c.pid): PARTITIONS // CONSUMERS for c in self._consumers}

    def _wait(self, condition, what: str) -> None:
        def holds() -> bool:
            for consumer in self._consumers:
                consumer.check()
            return condition()

        try:
            wait_until(holds, what, 0.15)
        except TimeoutError as error:
            error.add_note(self._log.read_text()[-4000:])
            raise


def soak(name: str, broker: KafkaBroker, folder: Path, messages: int, kills: int) -> Result:
    with ExitStack() as stack:
        return Soak(name, broker, folder, stack).run(messages, kills)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--consume", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.consume:
        uvloop.run(consume(*options.consume))
        return
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()!r}")
    if not 0 <= options.kills < options.messages - 3:
        parser.error("--kills must be at least 0, and each fault needs a message")
    failed = False
    with tempfile.TemporaryDirectory() as root, closing(KafkaBroker(Path(root))) as broker:
        for name in options.cases or CASES:
            folder = Path(tempfile.mkdtemp(dir=root))
            result = soak(name, broker, folder, options.messages, options.kills)
            print(name, *(f"{key}={value}" for key, value in result._asdict().items()), flush=True)
            failed |= bool(result.missing or (result.extra and CASES[name].is_exact))
    sys.exit(failed)


if __name__ == "__main__":
    main()
