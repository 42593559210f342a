"""The few operations that a sink needs of a folder, on a disk or in an object store.

Names are relative to the folder.
"""

import errno
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, BinaryIO

from aiodata._io.file import File
from aiodata._io.remote import Remote
from aiodata._io.urls import is_url

_locked: set[tuple[int, str]] = set()  # by process, since the system's lock lets its owner in again
_locking = threading.Lock()
# Windows cannot open a folder, and some network and FUSE mounts cannot sync one.
_CANNOT_SYNC = errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP
_CONFLICT_DELAYS = 0.05, 0.2, 1, 4  # seconds


class Disk:
    """Whatever is written here is synced before the call returns, with its name if that can be."""

    has_locks = True
    poll_seconds = 0.05

    def __init__(self, root: str) -> None:
        self._root = root

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except FileNotFoundError:
            return []

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._path(name))

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), open(self._path(name), "rb") as stream:
            return stream.read()
        return None

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with open(self._path(name), "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _sync_name(self._path(name))

    def create(self, name: str, data: bytes) -> None:
        """Make a whole file in one step, or raise `FileExistsError`."""
        if self.exists(name):
            raise FileExistsError(errno.EEXIST, "File exists", self._path(name))
        with File(self._path(name), None).create() as stream:
            stream.write(data)
        _sync_name(self._path(name))

    def move(self, name: str, target: str) -> None:
        os.rename(self._path(name), self._path(target))
        _sync_name(self._path(target))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path(name))

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Raise `BlockingIOError` if it is held.

        This kind of lock is not inherited, so the forked children of a killed writer keep none.
        """
        import fcntl

        path = os.path.realpath(self._path(name))
        _make_folder(os.path.dirname(path))
        with _locking:
            if (key := (os.getpid(), path)) in _locked:
                raise BlockingIOError
            _locked.add(key)
        try:
            with open(path, "ab") as stream:
                fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield
        finally:
            _locked.discard(key)

    def _path(self, name: str) -> str:
        return os.path.join(self._root, name)


def _make_folder(path: str) -> None:
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        os.makedirs(path, exist_ok=True)
        _sync_name(path)


def _sync_name(path: str) -> None:
    try:
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


class ObjectStore:
    """The methods of `Disk`. No listing comes from fsspec's cache, and no bucket is made."""

    has_locks = False
    poll_seconds = 0.5

    def __init__(self, filesystem: Any, root: str) -> None:
        self._filesystem, self._root = filesystem, root.rstrip("/")

    def names(self, folder: str) -> list[str]:
        try:
            paths = self._filesystem.ls(self._fresh(folder), detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def exists(self, name: str) -> bool:
        try:
            self._filesystem.info(self._fresh(name))  # since fsspec's `exists` may hide errors
        except FileNotFoundError:
            return False
        return True

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._filesystem.cat_file(self._fresh(name)))
        return None

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        return self._filesystem.open(self._fresh(name), "wb")  # type: ignore[no-any-return]

    def create(self, name: str, data: bytes) -> None:
        for delay in (*_CONFLICT_DELAYS, None):
            try:
                self._filesystem.pipe_file(self._fresh(name), data, mode="create")
                return
            except OSError as error:
                # S3's 409: another request for this name was under way, and nothing is decided.
                if delay is None or "ConditionalRequestConflict" not in str(error):
                    raise
                time.sleep(delay)

    def refuses_to_replace(self, name: str, data: bytes) -> bool:
        """Whether `create` is conditional, which is tried on a file that holds `data`."""
        if Remote(self._filesystem, self._root).inherits("pipe_file"):
            return False  # it looks first and then writes, which two writers can do at once
        try:
            self.create(name, data)
        except OSError as error:
            # s3fs gives EINVAL for a failed condition that the server does not name.
            if isinstance(error, FileExistsError) or error.errno == errno.EINVAL:
                return True
            raise
        return False

    def move(self, name: str, target: str) -> None:
        Remote(self._filesystem, self._fresh(name)).copy_to(self._fresh(target))
        self.remove(name)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.rm_file(self._fresh(name))

    def lock(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _fresh(self, name: str) -> str:
        path = f"{self._root}/{name}"
        Remote(self._filesystem, path).forget()
        return path


Store = Disk | ObjectStore


def store_at(folder: str, storage_options: Mapping[str, Any] | None) -> Store:
    if not is_url(folder):
        return Disk(os.path.abspath(folder))
    filesystem, path, _ = Remote.at(folder, storage_options)
    return Disk(path) if folder.startswith(("file:", "local:")) else ObjectStore(filesystem, path)
