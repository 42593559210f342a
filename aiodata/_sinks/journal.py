"""Publishing a writer's files, so that a kill at any moment loses and repeats nothing.

1. The file is written and synced under a hidden name.
2. The next manifest is created, with that name and the state after the file. This decides.
3. The file is moved to its public name.

A restart removes a file that got no manifest, and moves one that did. The move comes last so that
a file that anyone has seen is never taken back, even by readers that know nothing of manifests.
"""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

from aiodata._checks import require
from aiodata._sinks.manifest import Folder, Manifest, data_name, hidden, manifest_name
from aiodata._sinks.store import ObjectStore
from aiodata.errors import AiodataError, DataLossError, StateError


class Journal:
    """One writer's manifests. Use it inside `locked`, and call `recover` before writing."""

    def __init__(self, folder: Folder, writer: str, suffix: str) -> None:
        self._folder, self._store = folder, folder.store
        self._writer, self._suffix = writer, suffix
        self._run_id = secrets.token_hex(8)
        self.last = Manifest(-1, self._run_id, self._run_id, suffix)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(self._store.lock(hidden(self._writer, "lock")))
            except BlockingIOError:
                raise self._rival() from None
            self.last = self._folder.last_manifest(self._writer) or self.last
            if self.last.files and self.last.suffix != self._suffix:
                raise StateError(
                    f"{self} has written {self.last.suffix} files, and cannot go on with "
                    f"{self._suffix}: keep its format and compression, or use another folder"
                )
            yield

    def recover(self) -> None:
        """Finish or undo the step that a killed writer was in."""
        if self._folder.is_still_hidden(self._writer, self.last):
            self._reveal()
        elif self.last.staged:
            self._store.remove(hidden(self._writer, self.last.staged))  # a store moves by copying
        if self.last.finished:
            return
        if isinstance(self._store, ObjectStore):
            self._fence(self._store)
        self._refuse_unknown_files()
        for name in self._store.names(hidden(self._writer)):
            if name.endswith(".tmp") and not self._is_from_later_run(name):
                self._store.remove(hidden(self._writer, name))

    @contextmanager
    def stage(self) -> Iterator[BinaryIO]:
        """Write the next file, under its hidden name. An error removes it."""
        name = hidden(self._writer, self._staged_name())
        try:
            with self._store.open(name) as stream:
                yield stream
        except BaseException:
            with suppress(Exception):
                self._store.remove(name)
            raise

    def publish(self, rows: int, **changes: Any) -> None:
        """Record a step. If it has `rows`, they are in the file that was staged."""
        manifest = self.last._replace(
            number=self.last.number + 1,
            run_id=self._run_id,
            suffix=self._suffix,
            files=self.last.files + bool(rows),
            rows=self.last.rows + rows,
            staged=self._staged_name() if rows else None,
            **changes,
        )
        name, data = manifest_name(self._writer, manifest.number), manifest.encode()
        try:
            self._store.create(name, data)
        except OSError as error:
            # The staged file stays unless a rival has won, since the manifest may yet appear.
            found = self._store.read(name)
            if found not in (None, data):
                self._store.remove(hidden(self._writer, self._staged_name()))
                raise self._rival() from error
            # A store's client may have sent it twice, and been refused the second time.
            if found is None or not isinstance(self._store, ObjectStore):
                raise
        self.last = manifest
        if rows:
            self._reveal()

    def paths(self) -> list[str]:
        return [self._folder.path(self._data_name(index)) for index in range(self.last.files)]

    def __str__(self) -> str:
        return f"writer {self._writer!r} of {self._folder}"

    def _fence(self, store: ObjectStore) -> None:
        """Take the next number, so that a rival that is still alive can publish nothing more."""
        self.publish(0)
        name = manifest_name(self._writer, self.last.number)
        require(
            store.refuses_to_replace(name, self.last.encode()),
            f"{self._folder} cannot create a file only if it is absent, which a sink "
            "needs: use a disk, or a store and a client with conditional writes",
        )

    def _refuse_unknown_files(self) -> None:
        """Their manifests were lost, so going on would write their rows a second time."""
        files = self._folder.files_of(self._writer)
        if unknown := [index for index in files if index >= self.last.files]:
            if self._store.exists(manifest_name(self._writer, self.last.number + 1)):
                raise self._rival()
            raise DataLossError(
                f"no manifest of {self} names this file: restore the manifests, or remove it and "
                "the writer's later files, to have their rows read from the source again",
                self._folder.path(files[min(unknown)]),
            )

    def _reveal(self) -> None:
        assert self.last.staged is not None
        public = self._data_name(self.last.files - 1)
        try:
            self._store.move(hidden(self._writer, self.last.staged), public)
        except FileNotFoundError:
            if not self._store.exists(public):  # or else a rival that was starting has moved it
                raise

    def _is_from_later_run(self, name: str) -> bool:
        """With no lock, a newer rival may have fenced this writer and staged a file by now."""
        number = name.partition(".")[0]
        return not self._store.has_locks and number.isdigit() and int(number) > self.last.number

    def _staged_name(self) -> str:
        return f"{self.last.number + 1:08d}.{self._run_id}.tmp"

    def _data_name(self, index: int) -> str:
        return data_name(self._writer, index, self._suffix)

    def _rival(self) -> AiodataError:
        return AiodataError(
            f"{self} is in use by another call of write: give each rank or consumer a name of "
            "its own with FileSink(writer=...)"
        )
