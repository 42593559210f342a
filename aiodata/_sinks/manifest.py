"""The stored record of what a writer has published, and the layout of its folder.

part-0-00000007.parquet            a published file of writer "0"
_aiodata/0/00000008.manifest       one for each step of that writer, never changed
_aiodata/0/00000009.5f3a90c1.tmp   a file that is not published yet
"""

import json
import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from aiodata._io.urls import without_secrets
from aiodata._sinks.store import store_at
from aiodata.errors import DataLossError, StateError

FORMAT = 1
METADATA = "_aiodata"
WRITER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")

_MANIFEST_NAME = re.compile(r"(\d+)\.manifest")


class Manifest(NamedTuple):
    """Each holds all that a restart needs, so that only the last is read."""

    number: int
    log_id: str  # the same in all manifests of a writer, and new if its folder is written anew
    run_id: str  # of the call of `write` that made this one
    suffix: str
    files: int = 0  # so far, with this step's
    rows: int = 0  # likewise
    staged: str | None = None  # the hidden name of this step's file, if it has one
    state: dict[str, Any] | None = None  # of the pipeline, after those rows
    schema: str | None = None  # of Parquet files: Arrow's serialized form, in base64
    finished: bool = False

    def encode(self) -> bytes:
        content = {"format": FORMAT, **self._asdict()}
        return json.dumps({**content, "checksum": _checksum(content)}).encode() + b"\n"


def _checksum(content: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(content).encode()):08x}"


class Folder:
    """Reads a folder that sinks write."""

    def __init__(self, location: str, storage_options: Mapping[str, Any] | None) -> None:
        self.location = location
        self.store = store_at(location, storage_options)

    def __str__(self) -> str:
        return without_secrets(self.location)

    def path(self, name: str) -> str:
        return f"{self.location.removesuffix('/')}/{name}"

    def writers(self) -> list[str]:
        return sorted(filter(WRITER_NAME.fullmatch, self.store.names(METADATA)))

    def files_of(self, writer: str) -> dict[int, str]:
        """The names of the writer's files that are there now, by index."""
        pattern = re.compile(rf"part-{re.escape(writer)}-(\d{{8,}})(\.\w+)+")
        return {
            int(name[1]): name[0] for name in map(pattern.fullmatch, self.store.names("")) if name
        }

    def last_number(self, writer: str) -> int:
        """Of the writer's manifests, or -1. This lists them all, so it is asked once a run."""
        found = map(_MANIFEST_NAME.fullmatch, self.store.names(hidden(writer)))
        return max((int(name[1]) for name in found if name), default=-1)

    def last_manifest(self, writer: str) -> Manifest | None:
        number = self.last_number(writer)
        return self.manifest(writer, number) if number >= 0 else None

    def is_still_hidden(self, writer: str, step: Manifest) -> bool:
        """Whether the step's file has yet to get its public name."""
        return (
            step.staged is not None
            and not self.store.exists(data_name(writer, step.files - 1, step.suffix))
            and self.store.exists(hidden(writer, step.staged))
        )

    def manifest(self, writer: str, number: int) -> Manifest | None:
        name = manifest_name(writer, number)
        if (data := self.store.read(name)) is None:
            return None
        try:
            content = json.loads(data)
            if content["format"] > FORMAT:
                raise StateError(
                    f"{self.path(name)} has format {content['format']}, which is newer than this "
                    f"release's {FORMAT}"
                )
            if content.pop("checksum") == _checksum(content) and content["number"] == number:
                return Manifest(*(content[field] for field in Manifest._fields))
        except (ValueError, KeyError, TypeError):
            pass
        raise DataLossError(
            "the manifest is damaged: restore it from a copy or, if it is the last, remove it to "
            "go on from the one before",
            self.path(name),
        )


def hidden(writer: str, name: str = "") -> str:
    return f"{METADATA}/{writer}/{name}".removesuffix("/")


def manifest_name(writer: str, number: int) -> str:
    return hidden(writer, f"{number:08d}.manifest")


def data_name(writer: str, index: int, suffix: str) -> str:
    return f"part-{writer}-{index:08d}{suffix}"
