"""Cutting the rows of a transaction into files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from aiodata.abc import Encoding, Misfit, Partition, Store
from aiodata.sinks._journal import StagedFile

_MOST_FILES = 1000  # in a transaction, before it asks for a commit


class Limits(NamedTuple):
    rows: float
    bytes: float
    open_files: int


class _File:
    def __init__(self, store: Store, name: str, encoding: Encoding, partition: Partition) -> None:
        self.name, self.rows = name, 0
        with ExitStack() as stack:
            self.encoder = encoding.open(stack.enter_context(store.open(name)), partition)
            stack.callback(self.encoder.close)
            self.close = stack.pop_all().close


class RollingFiles:
    """Its methods block. `stage` gives a hidden name for a new file."""

    def __init__(
        self, store: Store, encoding: Encoding, limits: Limits, stage: Callable[[], str]
    ) -> None:
        self._store, self._encoding, self._limits, self._stage = store, encoding, limits, stage
        self._open: dict[Partition, _File] = {}  # the least recently used first
        self._ended: list[StagedFile] = []
        self.rows = 0  # that it has taken or refused in this transaction
        self.is_due = False  # the last `write` has filled a file, or made many

    def write(self, rows: Sequence[Any], goes_on: bool) -> tuple[int, dict[int, Misfit]]:
        """Take rows until a file is full, and count them. Also gives the misfits, by index.

        It stops at the first misfit, unless it `goes_on`.
        """
        misfits: dict[int, Misfit] = {}
        self.is_due = False
        if self._encoding.partition_by:
            count = self._write_partitions(rows, misfits, goes_on)
        else:
            count = self._add(Partition(), rows, range(len(rows)), misfits, goes_on)
        self.rows += count
        self.is_due |= len(self._ended) >= _MOST_FILES
        return count, misfits

    def finish(self) -> list[StagedFile]:
        """End the transaction's files."""
        for partition in list(self._open):
            self._end(partition)
        files, self._ended, self.rows = self._ended, [], 0
        return files

    def close(self) -> None:
        while self._open:
            with suppress(Exception):  # they are being discarded, for an error that matters more
                self._open.popitem()[1].close()

    def _write_partitions(
        self, rows: Sequence[Any], misfits: dict[int, Misfit], goes_on: bool
    ) -> int:
        groups: dict[Partition, list[int]] = defaultdict(list)
        for index, partition in enumerate(self._encoding.partitions(rows)):
            if isinstance(partition, Misfit):
                misfits[index] = partition
                continue
            groups[partition].append(index)
            file = self._open.get(partition)
            if len(groups[partition]) + (file.rows if file else 0) >= self._limits.rows:
                break
        # Those that are open come first, or each might be ended just before its turn.
        for partition in sorted(groups, key=lambda partition: partition not in self._open):
            indices = groups[partition]
            while indices and (goes_on or not misfits):
                own = self._encoding.select(rows, indices)
                indices = indices[self._add(partition, own, indices, misfits, goes_on) :]
        return index + 1

    def _add(
        self,
        partition: Partition,
        rows: Sequence[Any],
        indices: Sequence[int],
        misfits: dict[int, Misfit],
        goes_on: bool,
    ) -> int:
        """`write`, for the rows of one partition."""
        done, span, limits = 0, len(rows), self._limits
        while done < len(rows) and (goes_on or not misfits):
            file = self._file_of(partition)
            stop = done + int(min(span, limits.rows - file.rows))
            try:
                count = file.encoder.write(rows[done:stop], limits.bytes)
            except Misfit as misfit:
                misfits[indices[done]] = misfit
                done, span = done + 1, 1  # or each of many misfits would cost as much as all rows
                continue
            done, span, file.rows = done + count, 2 * count or span, file.rows + count
            if not count:
                self._end(partition)
            elif file.rows >= limits.rows or file.encoder.size >= limits.bytes:
                self._end(partition)
                self.is_due = True
                break
        return done

    def _file_of(self, partition: Partition) -> _File:
        if partition not in self._open and len(self._open) >= self._limits.open_files:
            self._end(next(iter(self._open)))
        file = self._open.pop(partition, None)
        self._open[partition] = file or _File(self._store, self._stage(), self._encoding, partition)
        return self._open[partition]

    def _end(self, partition: Partition) -> None:
        file = self._open[partition]
        if file.rows:
            file.encoder.finish()
            self._ended.append(StagedFile(file.name, partition.folder, file.rows))
        self._open.pop(partition).close()
