"""The few operations that a sink needs of a folder, on a disk or in an object store."""

import errno
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, BinaryIO

from aiodata._checks import require
from aiodata._io.remote import Remote
from aiodata._io.urls import is_http, is_url, without_secrets

# Windows cannot open a folder, and some network and FUSE mounts cannot sync one.
_CANNOT_SYNC = errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP
_CANNOT_LINK = errno.EPERM, errno.ENOSYS, errno.ENOTSUP
_CONFLICT_DELAYS = 0.05, 0.2, 1, 4  # seconds
_locking = threading.Lock()  # since the system's lock lets in every thread of its process
_memory_lock = threading.Lock()


class Store(ABC):
    """A folder that several processes write. Names are relative to it, with `/` in them.

    Its methods block, and what they write is durable when they return. `str` hides any secret.

    Attributes:
        location: The folder's path or URL.
        poll_seconds: How often it is reasonable to look for a new file.

    Examples:
        >>> store = Store.at("shared")
        >>> store.create("a", b"first", "a.tmp"), store.create("a", b"second", "a.tmp")
        (True, False)
    """

    location: str
    poll_seconds: float

    @staticmethod
    def at(
        folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> "Store":
        """The store of a folder, which need not exist. This touches no file.

        Args:
            folder: A local path, or the URL of an object store.
            storage_options: For fsspec.
        """
        valid = isinstance(folder, str | os.PathLike) and (path := os.fsdecode(folder))
        require(valid, f"folder must be a path or a URL, not {folder!r}")
        require(not is_http(path), "a sink's folder cannot be on an HTTP server")
        if not is_url(path := os.path.expanduser(path)):
            return Disk(path, os.path.abspath(path))
        if path.startswith(("file:", "local:")):
            return Disk(path, Remote.at(path, storage_options).path)
        return ObjectStore(path, storage_options)

    def __str__(self) -> str:
        return without_secrets(self.location)

    def path(self, name: str) -> str:
        """What a reader calls a file.

        Args:
            name: The file's.
        """
        return f"{self.location.removesuffix('/')}/{name}"

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The last parts of the names of what is in a folder.

        Args:
            folder: Its name.
        """

    @abstractmethod
    def walk(self) -> list[str]:
        """The names of what is in the folder itself and in its Hive folders, and perhaps more."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether a file is there.

        Args:
            name: The file's.
        """

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A file's bytes, or `None` if it is not there.

        Args:
            name: The file's.
        """

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Write a new file, which others may see before it is whole.

        Args:
            name: The file's.
        """

    @abstractmethod
    def create(self, name: str, data: bytes, scratch: str) -> bool:
        """Make a whole file in one step. False if it was not made, as when the name is taken.

        Args:
            name: The file's.
            data: Its bytes, which no other process would write.
            scratch: A name that it may use meanwhile. Anyone may remove that file.

        Raises:
            OSError: The file may be there, or may yet appear.
            InvalidArgumentError: The store has no conditional writes.
        """

    @abstractmethod
    def move(self, name: str, target: str) -> None:
        """Give a file another name, under which it appears whole.

        Args:
            name: The file's.
            target: The new name.
        """

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, if it is there.

        Args:
            name: The file's.
        """


class Disk(Store):
    poll_seconds = 0.05

    def __init__(self, location: str, root: str) -> None:
        self.location, self._root = location, root

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except FileNotFoundError:
            return []

    def walk(self) -> list[str]:
        found = self.names("")
        for name in found:  # which grows
            if "=" in name.rpartition("/")[2] and os.path.isdir(self._path(name)):
                found += [f"{name}/{inner}" for inner in self.names(name)]
        return found

    def exists(self, name: str) -> bool:
        return os.path.lexists(self._path(name))

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), open(self._path(name), "rb") as stream:
            return stream.read()
        return None

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with _synced(self._path(name)) as stream:
            yield stream
        _sync_name(self._path(name))

    def create(self, name: str, data: bytes, scratch: str) -> bool:
        _make_folder(os.path.dirname(path := self._path(name)))
        try:
            with _synced(self._path(scratch)) as stream:
                stream.write(data)
            _link(self._path(scratch), path)
        except (FileExistsError, FileNotFoundError):
            if self.read(name) != data:  # NFS may send a request twice, and refuse the second
                return False
        finally:
            self.remove(scratch)
        _sync_name(path)
        return True

    def move(self, name: str, target: str) -> None:
        _make_folder(os.path.dirname(self._path(target)))
        os.rename(self._path(name), self._path(target))
        _sync_name(self._path(target))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._root, name)


@contextmanager
def _synced(path: str) -> Iterator[BinaryIO]:
    _make_folder(os.path.dirname(path))
    with open(path, "xb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def _link(path: str, target: str) -> None:
    """A lock is the last resort, since a process that is paused inside it holds up all others."""
    try:
        os.link(path, target)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        import fcntl

        with _locking, open(os.path.join(os.path.dirname(target), "lock"), "ab") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, "File exists", target) from None
            os.rename(path, target)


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


class ObjectStore(Store):
    """No listing comes from fsspec's cache, and no bucket is made."""

    poll_seconds = 0.5

    def __init__(self, location: str, storage_options: Mapping[str, Any] | None) -> None:
        self.location, self._storage_options = location, storage_options
        self._is_conditional = False  # as far as is known
        # A server's requests are atomic. fsspec's stand-in looks and then acts, on any thread.
        self._atomic = _memory_lock if location.startswith("memory://") else nullcontext()

    @cached_property
    def _remote(self) -> Remote:
        return Remote.at(self.location, self._storage_options)

    @property
    def _filesystem(self) -> Any:
        return self._remote.filesystem

    def names(self, folder: str) -> list[str]:
        try:
            with self._atomic:
                paths = self._filesystem.ls(self._fresh(folder), detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def exists(self, name: str) -> bool:
        try:
            with self._atomic:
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

    def walk(self) -> list[str]:
        names = self.names("")
        if not any("=" in name for name in names):
            return names
        self._filesystem.invalidate_cache()
        root = self._fresh("").rstrip("/")
        with self._atomic:
            return [path.removeprefix(root).lstrip("/") for path in self._filesystem.find(root)]

    def create(self, name: str, data: bytes, scratch: str) -> bool:
        try:
            self._put(name, data)
        except OSError:
            if (found := self.read(name)) is None:
                raise
            if found != data:  # or else only the reply was lost, or the client sent it twice
                return False
        self._is_conditional = self._is_conditional or self._refuses_to_replace(name, data)
        require(
            self._is_conditional,
            f"{self} cannot create a file only if it is absent, which a sink needs: use a disk, or "
            "a store and a client with conditional writes",
        )
        return True

    def move(self, name: str, target: str) -> None:
        with self._atomic:
            Remote(self._filesystem, self._fresh(name)).copy_to(self._fresh(target))
        self.remove(name)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._atomic:
            self._filesystem.rm_file(self._fresh(name))

    def _put(self, name: str, data: bytes) -> None:
        for delay in (*_CONFLICT_DELAYS, None):
            try:
                with self._atomic:
                    self._filesystem.pipe_file(self._fresh(name), data, mode="create")
                return
            except OSError as error:
                # S3's 409: another request for this name was under way, and nothing is decided.
                if delay is None or "ConditionalRequestConflict" not in str(error):
                    raise
                time.sleep(delay)

    def _refuses_to_replace(self, name: str, data: bytes) -> bool:
        """Whether `_put` is conditional, which is tried on a file that holds `data`."""
        if Remote(self._filesystem, name).inherits("pipe_file"):
            return False  # it looks first and then writes, which two writers can do at once
        try:
            self._put(name, data)
        except OSError as error:
            # s3fs gives EINVAL for a failed condition that the server does not name.
            if isinstance(error, FileExistsError) or error.errno == errno.EINVAL:
                return True
            raise
        return False

    def _fresh(self, name: str) -> str:
        path = f"{self._remote.path.rstrip('/')}/{name}"
        Remote(self._filesystem, path).forget()
        return path
