"""A writer's log of manifests, which all of its runs share, and the layout of its folder.

day=1/part-0-00000007.parquet           a published file of writer "0"
_aiodata/0/00000008.manifest            one for each step of that writer, never changed
_aiodata/0/runs/5f3a90c1.3.tmp          a file of that run, which is not published yet
_aiodata/0/runs/5f3a90c1.2.keys         a segment of the checkpoint
_aiodata/_schemas/0.00000008.9e107d9d   the writer's schema from that step on, for readers
"""

import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aiodata.abc import Store
from aiodata.errors import DataLossError, StateError
from aiodata.sinks._parts import PIPELINE, StoredPart

FORMAT = 2
METADATA = "_aiodata"
WRITER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")

_MANIFEST_NAME = re.compile(r"(\d+)\.manifest")


class Manifest(NamedTuple):
    """Each holds all that a restart needs, so that only the last is read."""

    number: int = -1
    log_id: str = ""  # the same in all manifests of a writer, and new if its folder is written anew
    run_id: str = ""  # of the run that made this one
    suffix: str = ""
    files: int = 0  # so far, with this step's
    rows: int = 0  # likewise
    moves: Sequence[Sequence[str]] = ()  # this step's files: the hidden name, and the public one
    schema: str | None = None
    addresses: Sequence[Sequence[str]] = ()  # of the sources, hashed
    parts: Mapping[str, StoredPart] = {}  # the checkpoint after those rows
    finished: bool = False

    def encode(self) -> bytes:
        parts = {name: part._asdict() for name, part in self.parts.items()}
        content = {"format": FORMAT, **self._asdict(), "parts": parts}
        return json.dumps({**content, "checksum": _checksum(content)}).encode() + b"\n"

    @property
    def published(self) -> list[str]:
        """The names of this step's files of rows."""
        return [name for _, name in self.moves if not name.startswith(f"{METADATA}/")]

    @property
    def segments(self) -> set[str]:
        return {segment.name for part in self.parts.values() for segment in part.segments}


class Log:
    """`last` is the newest manifest that has been seen. Another run may have added more since."""

    def __init__(self, store: Store, writer: str) -> None:
        self.store, self.writer = store, writer
        self.last = Manifest()

    def __str__(self) -> str:
        return f"writer {self.writer!r} of {self.store}"

    def hidden(self, name: str = "") -> str:
        return f"{METADATA}/{self.writer}/{name}".removesuffix("/")

    def manifest_name(self, number: int) -> str:
        return self.hidden(f"{number:08d}.manifest")

    def data_name(self, index: int, suffix: str) -> str:
        return f"part-{self.writer}-{index:08d}{suffix}"

    def files_among(self, names: Iterable[str]) -> dict[int, str]:
        """This writer's files of rows, by index."""
        pattern = re.compile(rf"([^/]+=[^/]*/)*part-{re.escape(self.writer)}-(\d{{8,}})(\.\w+)+")
        return {int(name[2]): name[0] for name in map(pattern.fullmatch, names) if name}

    def last_listed(self) -> int:
        """The highest number of a manifest, or -1. This lists them all, so a run asks it once."""
        found = map(_MANIFEST_NAME.fullmatch, self.store.names(self.hidden()))
        return max((int(name[1]) for name in found if name), default=-1)

    def refresh(self) -> Manifest:
        """Find the newest manifest, in steps that double."""
        number, step = self.last.number if self.last.number >= 0 else self.last_listed(), 1
        while step:
            if self.store.exists(self.manifest_name(number + step)):
                number, step = number + step, step * 2
            else:
                step //= 2
        if number != self.last.number:
            self.last = self.manifest(number) or self.last
        return self.last

    def read_part(self, name: str) -> dict[str, str]:
        """As of `last`, or of a later step if its owner has merged its segments meanwhile."""
        while True:
            seen = self.last
            try:
                return seen.parts.get(name, StoredPart()).read(self.store)
            except DataLossError:
                if self.refresh() is seen:
                    raise

    def append(self, step: Manifest, scratch: str) -> bool:
        """Make this the manifest after `last`. False if another run's came first."""
        if not self.store.create(self.manifest_name(step.number), step.encode(), scratch):
            return False
        self.last = step
        return True

    def is_still_hidden(self, step: Manifest) -> bool:
        """Whether a file of the step has yet to get its public name. They get them in order."""
        return any(
            self.store.exists(hidden) and not self.store.exists(public)
            for hidden, public in step.moves[-1:]
        )

    def manifest(self, number: int) -> Manifest | None:
        name = self.manifest_name(number)
        if (data := self.store.read(name)) is None:
            return None
        try:
            content = json.loads(data)
            if content["format"] > FORMAT:
                raise StateError(
                    f"{self.store.path(name)} has format {content['format']}, which is newer than "
                    f"this release's {FORMAT}"
                )
            if content.pop("checksum") == _checksum(content) and content["number"] == number:
                if content["format"] == 1:
                    return self._from_format_1(content)
                parts = {n: StoredPart.from_json(part) for n, part in content["parts"].items()}
                return Manifest(*(content[key] for key in Manifest._fields))._replace(parts=parts)
        except (ValueError, KeyError, TypeError):
            pass
        raise DataLossError(
            "the manifest is damaged: restore it from a copy or, if it is the last, remove it to "
            "go on from the one before",
            self.store.path(name),
        )

    def _from_format_1(self, content: dict[str, Any]) -> Manifest:
        """It had one file at most, and the whole state of the pipeline in place of parts."""
        step = Manifest(**{key: content[key] for key in Manifest._fields if key in content})
        values = {"state": json.dumps(content["state"])} if content["state"] else {}
        if step.finished:
            values["finished"] = ""
        if staged := content["staged"]:
            move = self.hidden(staged), self.data_name(step.files - 1, step.suffix)
            step = step._replace(moves=[move])
        return step._replace(parts={PIPELINE: StoredPart(values=values)})


def writers_in(store: Store) -> list[str]:
    return sorted(filter(WRITER_NAME.fullmatch, store.names(METADATA)))


def _checksum(content: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(content).encode()):08x}"
