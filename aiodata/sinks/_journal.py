"""Committing to a folder, so that a kill, a pause or a rival loses and repeats nothing.

1. The files are written and synced under hidden names.
2. The next manifest is created, with those names and the checkpoint. This decides. A run that
   finds the number taken reads that manifest, and tries the next unless it has been fenced.
3. The files are moved to their public names: by this run, or else by the next to take a step.

The move comes last so that a file that anyone has seen is never taken back, even by readers that
know nothing of manifests.
"""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from aiodata.abc import Changes, Encoding, Store
from aiodata.errors import AbortedError, DataLossError, FencedError, StateError
from aiodata.sinks._manifest import METADATA, Log, Manifest, writers_in
from aiodata.sinks._parts import PIPELINE, StoredPart

# Starts the names of files whose run owns no part, so that nobody can tell when it has died.
_UNOWNED = "unowned"


class StagedFile(NamedTuple):
    name: str
    folder: str  # where it is to go
    rows: int


class Journal:
    """One run's steps in a writer's log. Its methods block. Call `recover` first."""

    def __init__(
        self, store: Store, writer: str, encoding: Encoding, addresses: Sequence[Sequence[str]]
    ) -> None:
        self.log = Log(store, writer)
        self._store, self._encoding = store, encoding
        self._addresses = [list(map(_hash, address)) for address in addresses]
        self._run_id, self._numbers = secrets.token_hex(8), count()
        self._claimed: set[str] = set()
        self._staged: set[str] = set()  # the files that no manifest names
        self._others: dict[str, Log] = {}  # the logs of the folder's other writers

    def recover(self) -> None:
        """Check that this run may go on, and finish the step that a killed one was in."""
        names, log = self._store.walk(), self.log
        self.catch_up()
        files = log.files_among(names)
        if unknown := [index for index in files if index >= log.last.files]:
            raise DataLossError(  # going on would write their rows a second time
                f"no manifest of {log} names this file: restore the manifests, or remove it and "
                "the writer's later files, to have their rows read from the source again. If it is "
                "another sink's, choose another writer",
                self._store.path(files[min(unknown)]),
            )
        self._sweep()

    def catch_up(self) -> None:
        """Read what other runs have published, which this one's files must agree with."""
        last, suffix = self.log.refresh(), self._encoding.suffix
        if last.files and last.suffix != suffix:
            raise StateError(
                f"{self.log} has written {last.suffix} files, and cannot go on with {suffix}: keep "
                "its format and compression, or use another folder"
            )
        if not self._encoding.adopt(last.schema):
            raise AbortedError(f"another run of {self.log} has given a column another type")

    def load(self, part: str) -> dict[str, str]:
        """The pipeline's part also has the whole states that other writers of its sources left."""
        values = self.log.read_part(part)
        for other in self._other_writers() if part == PIPELINE else ():
            if state := other.read_part(PIPELINE).get("state"):
                values[f"state/{other.writer}"] = state
        return values

    def claim(self, names: Sequence[str]) -> None:
        moved = self._take_over([name for name in names if name != PIPELINE])

        def claimed(last: Manifest) -> Manifest:
            parts = dict(last.parts)
            for name in names:
                part = parts.get(name, StoredPart())
                if name in moved and moved[name].claims > part.claims:
                    part = moved[name]
                parts[name] = part._replace(owner=self._run_id, claims=part.claims + 1)
            return last._replace(parts=parts, addresses=self._addresses, finished=False)

        is_first = not _was_claimed(self.log)
        self._step(self.log, claimed, self.catch_up)
        self._claimed.update(names)
        self._sweep()
        for name in self._store.names(self.log.hidden()) if is_first else ():
            if name.endswith(".tmp"):  # format 1 had them here
                self._store.remove(self.log.hidden(name))

    def commit(self, files: Sequence[StagedFile], changes: Changes, finished: bool) -> None:
        changed: dict[str, tuple[StoredPart, StoredPart]] = {}  # kept for the next attempt

        def committed(last: Manifest) -> Manifest:
            self._refuse_if_fenced(last, changes)
            parts = dict(last.parts)
            for name, values in changes.items():
                part = parts.get(name, StoredPart())
                if name not in changed or changed[name][0] != part:
                    changed[name] = part, part.changed(values, self._store, self._stage_segment)
                parts[name] = changed[name][1]
            for name in self._owned(last) if finished else ():
                parts[name] = parts[name]._replace(owner=None)
            others_go_on = any(part.owner for name, part in parts.items() if name != PIPELINE)
            step = last._replace(parts=parts, finished=finished and not others_go_on)
            return self._with_files(step, files)

        self._step(self.log, committed, self.catch_up)

    def stage(self, ending: str = "tmp", owned: bool = True) -> str:
        """A hidden name for a new file, which `discard` removes unless a step has taken it."""
        owned = owned and bool(self._owned(self.log.last))
        run = self._run_id if owned else f"{_UNOWNED}-{self._run_id}"
        self._staged.add(name := self.log.hidden(f"runs/{run}.{next(self._numbers)}.{ending}"))
        return name

    def discard(self) -> None:
        with suppress(OSError):  # a later run sweeps them up
            while self._staged:
                self._store.remove(self._staged.pop())

    def paths(self) -> list[str]:
        files = self.log.files_among(self._store.walk())
        return [self._store.path(files[index]) for index in sorted(files)]

    def _step(
        self, log: Log, change: Callable[[Manifest], Manifest], catch_up: Callable[[], object]
    ) -> None:
        """Append what `change` makes of the last manifest, however many other runs come first."""
        while True:
            self._reveal_for_others(last := log.last)
            log_id = last.log_id or self._run_id
            step = change(last._replace(number=last.number + 1, log_id=log_id, moves=[]))
            step = step._replace(run_id=self._run_id)
            # After an error the manifest may yet appear, so its files must stay.
            taken = self._staged & {*step.segments, *(hidden for hidden, _ in step.moves)}
            self._staged -= taken
            if log.append(step, log.hidden(f"runs/{self._run_id}.manifest.tmp")):
                break
            self._staged |= taken
            catch_up()
        for hidden, public in step.moves:
            self._move(hidden, public)
        self._staged |= last.segments - step.segments
        self.discard()

    def _with_files(self, step: Manifest, files: Sequence[StagedFile]) -> Manifest:
        if not files:
            return step
        suffix, schema = self._encoding.suffix, self._encoding.schema
        moves = [
            (file.name, file.folder + self.log.data_name(index, suffix))
            for index, file in enumerate(files, step.files)
        ]
        if schema is not None and schema != step.schema:
            public = f"{METADATA}/_schemas/{self.log.writer}.{step.number:08d}.{_hash(schema)}"
            moves.insert(0, (self._write(self.stage(), schema.encode()), public))
        rows = step.rows + sum(file.rows for file in files)
        return step._replace(
            suffix=suffix, schema=schema, moves=moves, files=step.files + len(files), rows=rows
        )

    def _refuse_if_fenced(self, last: Manifest, changes: Changes) -> None:
        """The files of a run that has lost all of its parts may have been swept up."""
        owned = self._owned(last)
        taken = {name for name, part in last.parts.items() if part.owner and name != PIPELINE}
        lost = ((self._claimed | taken) - owned) & changes.keys()
        if self._staged and not owned:
            lost |= self._claimed
        if lost:
            raise FencedError(
                f"{self.log} is in use by another call of write, which has claimed {sorted(lost)}: "
                "unless they are the consumers of a group, give each a name of its own with "
                "FileSink(writer=...)"
            )

    def _owned(self, step: Manifest) -> set[str]:
        return {name for name, part in step.parts.items() if part.owner == self._run_id}

    def _take_over(self, names: Sequence[str]) -> dict[str, StoredPart]:
        """Copies of the parts that another writer claimed later than this one, which is fenced."""
        self.catch_up()
        latest: dict[str, Log] = {}
        for other in self._other_writers() if names else ():
            for name in names:
                if _claims(other, name) > _claims(latest.get(name, self.log), name):
                    latest[name] = other
        for other in set(latest.values()):
            its = [name for name, log in latest.items() if log is other]
            if any(other.last.parts[name].owner for name in its):
                self._step(other, partial(_disowned, its), other.refresh)
        stage = partial(self._stage_segment, owned=False)
        return {
            name: StoredPart(claims=_claims(other, name)).changed(
                other.read_part(name), self._store, stage
            )
            for name, other in latest.items()
        }

    def _other_writers(self) -> list[Log]:
        """Those that read the same sources, or may: format 1 did not say."""
        if not (self._addresses and all(self._addresses)):
            return []
        for writer in set(writers_in(self._store)) - {self.log.writer, *self._others}:
            self._others[writer] = Log(self._store, writer)
        return [
            log
            for log in self._others.values()
            if _agree(log.refresh().addresses, self._addresses) or not _was_claimed(log)
        ]

    def _sweep(self) -> None:
        """Remove the files of runs that can commit no more.

        They are listed first, so that a run which claims a part and writes meanwhile keeps its own.
        """
        names = self._store.names(self.log.hidden("runs"))
        self.catch_up()
        self._reveal_for_others(last := self.log.last)
        owners, segments = {part.owner for part in last.parts.values()}, last.segments
        for name in names:
            run, hidden = name.partition(".")[0], self.log.hidden(f"runs/{name}")
            if run not in owners and not run.startswith(_UNOWNED) and hidden not in segments:
                self._store.remove(hidden)

    def _reveal_for_others(self, step: Manifest) -> None:
        """So only the last step of a log can have files that are still hidden."""
        if step.run_id == self._run_id or not step.moves:
            return
        if self._store.exists(step.moves[-1][0]):
            for hidden, public in step.moves:
                if self._store.exists(public):
                    self._store.remove(hidden)  # an object store moves by copying
                elif self._store.exists(hidden):
                    self._move(hidden, public)

    def _move(self, hidden: str, public: str) -> None:
        try:
            self._store.move(hidden, public)
        except FileNotFoundError:
            if not self._store.exists(public):  # or else another run has moved it
                raise

    def _stage_segment(self, data: bytes, owned: bool = True) -> str:
        return self._write(self.stage("keys", owned), data)

    def _write(self, name: str, data: bytes) -> str:
        with self._store.open(name) as stream:
            stream.write(data)
        return name


def _agree(these: Sequence[Sequence[str]], those: Sequence[Sequence[str]]) -> bool:
    """Whether the sources are as many, and of each two addresses one starts with the other."""
    pairs = zip(these, those, strict=False)
    return len(these) == len(those) and all(a and a[: len(b)] == b[: len(a)] for a, b in pairs)


def _was_claimed(log: Log) -> bool:
    """No log of format 1 was."""
    return any(part.claims for part in log.last.parts.values())


def _claims(log: Log, part: str) -> int:
    return log.last.parts.get(part, StoredPart()).claims


def _disowned(names: Sequence[str], step: Manifest) -> Manifest:
    parts = {name: step.parts[name]._replace(owner=None) for name in names}
    return step._replace(parts={**step.parts, **parts})


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
