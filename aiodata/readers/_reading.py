"""What all readers share: their options, and the stage that reads the files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from aiodata._checks import AUTOTUNE, check_choice, check_tunable, on_by_default, require
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry, check_retry
from aiodata._core.plan.node import Node, is_rereadable
from aiodata._core.plan.seeds import Seed
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.format import Format
from aiodata._io.cache.disk_cache import DiskCache, with_cache
from aiodata._io.file import File, check_compression
from aiodata._io.urls import is_url
from aiodata._operators.sources.files import checked_path
from aiodata._operators.sources.follow import FollowFiles
from aiodata._operators.sources.memory import Elements
from aiodata._operators.sources.retried_file import RetriedFile
from aiodata._operators.stages.dealing import can_be_listed
from aiodata._operators.stages.interleave import DEFAULT_CYCLE_LENGTH, Read
from aiodata._typing import ReaderOptions
from aiodata.dataset import Dataset

LARGEST_RECORD = 1 << 30
_SHUFFLED_READS = 16


class KeyedOptions(ReaderOptions, total=False):
    with_keys: bool


class Reading:
    """The part of a reader that is the same for every format."""

    def __init__(
        self,
        reader: str,
        files: Any,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        num_parallel_reads: int | None = None,
        deterministic: bool | None = None,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: DiskCache | None = None,
        retry: Retry | None = None,
        with_keys: bool = False,
        name: str | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"{reader}() got an unexpected keyword argument {next(iter(unknown))!r}"
            )
        check_tunable("num_parallel_reads", num_parallel_reads)
        check_retry(retry)
        if not isinstance(files, Dataset):
            files = Dataset.list_files(files, shuffle=False, storage_options=storage_options)
        self._reader = reader
        self._paths: Dataset[Any] = files
        self._reads = DEFAULT_CYCLE_LENGTH if num_parallel_reads == AUTOTUNE else num_parallel_reads
        self._seed = _checked_seed(shuffle, seed, files._node)
        self._sloppy = not on_by_default(deterministic)
        self._compression = check_compression(compression)
        self._storage_options = with_cache(storage_options, disk_cache, self._known_paths())
        self._retry, self._with_keys, self._name = retry, with_keys, name or reader

    def _known_paths(self) -> Sequence[Any]:
        """All that the dataset of paths draws from, where that shows without running it."""
        source, *stages = self._paths._node.walk()
        if isinstance(source, Elements) and all(map(_keeps_paths, stages)):
            return source.elements
        return ()

    def known_files(self) -> list[File]:
        files = list(map(self._file, self._known_paths()))
        if self._retry is None:
            return files
        return [RetriedFile.of(file, self._retry) for file in files]

    def using(self, format: Format, spec: Any = None) -> Dataset[Any]:
        reads = self._reads or (_SHUFFLED_READS if self._seed else 1)
        # The next file is opened ahead, unless that would read ahead in a user's iterator.
        ahead = int(bool(self._known_paths()) and self._paths.cardinality() not in range(reads + 1))
        if self._seed:  # Blocks are about one size, so all that are open end at about one time.
            ahead = reads if any(is_url(checked_path(p)) for p in self._known_paths()[:1]) else 1
        if not self._sloppy and any(node.traits.waits for node in self._paths._node.walk()):
            reads, ahead = 1, reads - 1  # taking turns would hold a file's rows for the next file
        paths = self._paths._node
        node = Read(
            replace(paths, with_deleted=True) if isinstance(paths, FollowFiles) else paths,
            UserFunction(lambda path: path, "files"),
            as_node=lambda node: node,
            cycle_length=reads,
            num_parallel_calls=reads + ahead if reads + ahead > 1 else None,
            prefetch_input_elements=ahead,
            sloppy=self._sloppy,
            seed=None,
            reader=self._reader,
            codec=format,
            with_keys=self._with_keys,
            compression=self._compression,
            storage_options=self._storage_options,
            retry=self._retry,
            record_spec=(SCALAR_OBJECT, spec) if spec and self._with_keys else spec,
            shares_reads=self._reads is None,
            name=self._name,
        )
        return self._paths._then(node.dealt((), self._seed) if self._seed else node)

    def _file(self, path: Any) -> File:
        return File(checked_path(path), self._compression, self._storage_options)


def _checked_seed(shuffle: bool, seed: int | None, paths: Node) -> Seed | None:
    check_choice("shuffle", shuffle, True, False)
    require(shuffle or seed is None, "a seed has no effect without shuffle=True")
    require(
        not shuffle or (can_be_listed(paths) and is_rereadable(paths.walk())),
        "shuffle=True needs all paths first, the same in every pass: pass a list, and put "
        "repeat() after the reader",
    )
    return Seed(seed) if shuffle else None


def _keeps_paths(stage: Node) -> bool:
    """Whether it may give any path of its input, and no other. A filter may be weeding some out."""
    return stage.traits.keeps_elements and not stage.traits.filters
