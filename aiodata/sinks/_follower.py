"""Following the logs of a folder's writers, for `follow_files`."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from aiodata.abc import Store
from aiodata.checks import require
from aiodata.errors import DataLossError, StateError
from aiodata.sinks._manifest import Log, Manifest, writers_in

# A file's name and its place among the files of all writers, or neither; and the state after it.
Found = tuple[str | None, int, dict[str, Any]]


class Follower:
    """Its methods block. The cost of a poll does not grow with the number of files.

    Its state has, for each writer, the number and the `log_id` of the last manifest reached. While
    some files of that step have not been given, it also counts those that have.
    """

    def __init__(self, store: Store, writers: int | None, state: Mapping[str, Any]) -> None:
        self._store, self._writers, self._state = store, writers, dict(state)
        self._logs: dict[str, Log] = {}  # whose `last` is the manifest that has been reached
        self._listed: dict[str, int] = {}  # the number of each writer's last manifest, when met
        for writer, (number, log_id, *_) in state.items():
            log = self._logs[writer] = Log(store, writer)
            manifest = log.manifest(number)
            if manifest is None or manifest.log_id != log_id:
                raise StateError(
                    f"{store} no longer holds what writer {writer!r} had published when the state "
                    "was saved"
                )
            log.last = manifest

    def advance(self) -> list[Found] | None:
        """One step of each writer that has one ready. `None` once all have finished."""
        writers, expected = writers_in(self._store), self._writers
        require(
            expected is None or len(writers) <= expected,
            f"{self._store} has the writers {writers}, more than writers={expected}",
        )
        found: list[Found] = []
        finished = 0
        for writer in writers:
            log = self._logs.setdefault(writer, Log(self._store, writer))
            if given := self._state.get(writer, ())[2:]:
                found += self._files(log, *given)
            elif (step := self._next(log)) is None:
                finished += log.last.finished  # a later run may go on, so only the last step counts
            elif not log.is_still_hidden(step):
                log.last = step
                found += self._files(log, 0)
        return None if finished == expected else found

    def _next(self, log: Log) -> Manifest | None:
        if log.writer not in self._listed:
            self._listed[log.writer] = log.last_listed()
        step = log.manifest(number := log.last.number + 1)
        if step is None and number <= self._listed[log.writer]:
            path = self._store.path(log.manifest_name(number))
            raise DataLossError("the manifest is missing, though later ones are there", path)
        if step and number and step.log_id != log.last.log_id:
            raise StateError(f"{self._store} was written anew while it was being followed")
        return step

    def _files(self, log: Log, given: int) -> Iterator[Found]:
        step, names = log.last, log.last.published
        place = step.files - len(names)
        place += 0 if self._writers == 1 else zlib.crc32(log.writer.encode())
        for index, name in enumerate([*names[given:]] or [None], given):
            partly = [index + 1] if index + 1 < len(names) else []
            self._state = {**self._state, log.writer: [step.number, step.log_id, *partly]}
            yield name, place + index, self._state
