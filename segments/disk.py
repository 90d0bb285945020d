"""The one interface through which a store touches files, and its real implementation."""

import errno
import fcntl
import os
import resource
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Final, NamedTuple, NoReturn, Protocol

from .errors import DiskFullError, FolderLockedError
from .page_cache import PageCacheGauge, has_byte
from .sync_guard import SyncGuard

_PARTS_PER_WRITE_MAX: Final = 1024  # IOV_MAX
_FILES_OPEN_MAX: Final = 128
_FILES_PER_THREAD: Final = 8
_SPARE_DESCRIPTORS: Final = 8
_DESCRIPTOR_WAIT_SECONDS: Final = 0.005
_DESCRIPTOR_WAITS_MAX: Final = 1000
_INODES_FREE_MIN: Final = 64
_SECTOR_BYTES: Final = 4096
_BULK_BYTES: Final = 64 * 1024
_FOLIO_BYTES_MAX: Final = 2 * 2**20


class Extent(NamedTuple):
    path: str
    start: int
    end: int


class Disk(Protocol):
    """Files under one folder, named by relative paths; "" is the folder itself. Safe to call from several threads.

    A file's bytes survive a loss of power only after `sync`, and its name only after `sync_folder` of its parent.
    Whatever needs room and finds none raises `DiskFullError`, except the two syncs.
    """

    @property
    def location(self) -> str:
        """Where the files are, for messages."""

    def read(self, path: str, position: int, size: int) -> bytes:
        """Return `size` bytes, or fewer where the file ends first."""

    def is_cached(self, path: str, position: int, size: int) -> bool:
        """Whether reading this range would return without waiting for the device."""

    def in_bulk(self, extents: Sequence[Extent]) -> AbstractContextManager[object]:
        """Around reading these from the device, or writing and syncing them. They may leave the cache afterwards."""

    def write(self, path: str, position: int, parts: Sequence[bytes]) -> None:
        """Write all of `parts`, creating the file if it is missing."""

    def allocate(self, path: str, size: int) -> None:
        """Grow a file, creating it if it is missing, so that it takes up `size` bytes of the disk."""

    def sync(self, path: str) -> None:
        """After one has failed, every later sync of that file fails too."""

    def size(self, path: str) -> int: ...

    def truncate(self, path: str, size: int) -> None: ...

    def rename(self, path: str, new_path: str) -> None: ...

    def remove(self, path: str) -> None:
        """Remove a file, or a folder with all that is in it. A missing one is no error."""

    def make_folder(self, path: str) -> None:
        """Create a folder unless it exists."""

    def sync_folder(self, path: str) -> None: ...

    def at_once(self, work: Callable[[str], None], paths: Sequence[str]) -> None:
        """Do `work` for each path in any order, overlapping the waits for the device. Nothing runs on afterwards."""

    def names(self, path: str) -> list[str]:
        """The sorted names in a folder; none if it is missing."""

    def free_bytes(self) -> int: ...

    def close(self) -> None: ...


def read_surviving(disk: Disk, path: str, position: int, size: int) -> bytes:
    """As `disk.read`, with zeros for each sector that the device cannot give back. A checksum must follow."""
    try:
        return disk.read(path, position, size)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
    end = min(position + size, disk.size(path))
    middle = (position // _SECTOR_BYTES + (end - 1) // _SECTOR_BYTES + 1) // 2 * _SECTOR_BYTES
    if middle <= position or end <= position:
        return bytes(max(0, end - position))
    return read_surviving(disk, path, position, middle - position) + read_surviving(disk, path, middle, end - middle)


def files_open_max() -> int:
    """How many descriptors a `LocalDisk` caches: a quarter of what the process may have, if that is less than usual."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _FILES_OPEN_MAX if limit == resource.RLIM_INFINITY else min(_FILES_OPEN_MAX, limit // 4)


class _OpenFile:
    """A descriptor that closes with its last reference, so that eviction never closes it under another thread."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        close(self.descriptor)


class LocalDisk:
    """A real folder, locked for as long as this object is open, with a bounded cache of descriptors."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        if not read_only:
            _make_folders(folder.absolute())
        self._mode = os.O_RDONLY if read_only else os.O_RDWR
        self.location = str(folder)
        self._root = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._root, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._root)
            raise FolderLockedError(
                f"Another Tailrace process is using {folder}. Stop it, or choose another folder with --data-dir."
            ) from None
        self._files: dict[str, _OpenFile] = {}  # Least recently used first.
        self._files_max = files_open_max()
        self._forgotten = 0
        self._spares = [_OpenFile(os.dup(self._root)) for _ in range(_SPARE_DESCRIPTORS)]
        self._lock = threading.Lock()
        self._syncs = SyncGuard()
        self.page_cache = PageCacheGauge()

    def _with_descriptor[T](self, work: Callable[[], T]) -> T:
        """Run `work`, giving up descriptors of our own for as long as the process has none left.

        With none to give up, it waits for those that other threads are using.
        """
        waits = 0
        while True:
            try:
                return work()
            except OSError as error:
                if error.errno not in (errno.EMFILE, errno.ENFILE):
                    raise
                if not self._give_up_descriptor():
                    if (waits := waits + 1) > _DESCRIPTOR_WAITS_MAX:
                        raise
                    time.sleep(_DESCRIPTOR_WAIT_SECONDS)

    def _give_up_descriptor(self) -> bool:
        with self._lock:
            if not self._files and not self._spares:
                return False
            given_up = self._files.pop(next(iter(self._files))) if self._files else self._spares.pop()
        del given_up
        return True

    def _open(self, path: str, flags: int = 0) -> _OpenFile:
        with self._lock:
            file = self._files.pop(path, None)
            if file is not None:
                self._files[path] = file
                return file
        # Opening can wait for the device, so it happens outside the lock that the event loop also takes.
        forgotten = self._forgotten
        file = _OpenFile(self._with_descriptor(lambda: os.open(path, self._mode | flags, 0o600, dir_fd=self._root)))
        with self._lock:
            if forgotten == self._forgotten:  # Otherwise the path may no longer lead to this file.
                self._files[path] = file
            evicted = self._files.pop(next(iter(self._files))) if len(self._files) > self._files_max else None
        del evicted
        return file

    def _forget(self, path: str) -> None:
        with self._lock:
            self._forgotten += 1
            names = [name for name in self._files if name == path or name.startswith(path + "/")]
            dropped = [self._files.pop(name) for name in names]
        del dropped  # Closing a removed file frees its blocks, which is slow: not under the lock.

    def read(self, path: str, position: int, size: int) -> bytes:
        file = self._open(path)
        return os.pread(file.descriptor, size, position)

    def is_cached(self, path: str, position: int, size: int) -> bool:
        # Probing both ends spares a copy: a read that may not wait needs a buffer, and callers need bytes.
        file = self._files.get(path)
        return file is not None and all(has_byte(file.descriptor, at) for at in (position + size - 1, position))

    @contextmanager
    def in_bulk(self, extents: Sequence[Extent]) -> Iterator[None]:
        large = [extent for extent in extents if extent.end - extent.start >= _BULK_BYTES]
        size = sum(end - start for _, start, end in large)
        if not self.page_cache.is_slow:
            # With many small files, the processor's time goes on those and says nothing of the cache.
            with self.page_cache.timing(size) if size >= max(1, len(extents)) * _BULK_BYTES else nullcontext():
                yield
            return
        yield
        for path, start, end in large:
            if sys.platform == "linux" and (file := self._files.get(path)):
                # Only whole folios are dropped. The last page stays, for the next write to add to.
                start = start // _FOLIO_BYTES_MAX * _FOLIO_BYTES_MAX
                size = end // _SECTOR_BYTES * _SECTOR_BYTES - start
                os.posix_fadvise(file.descriptor, start, size, os.POSIX_FADV_DONTNEED)

    def write(self, path: str, position: int, parts: Sequence[bytes]) -> None:
        try:
            file = self._open(path, os.O_CREAT)
            for first in range(0, len(parts), _PARTS_PER_WRITE_MAX):
                group = parts[first : first + _PARTS_PER_WRITE_MAX]
                size = sum(map(len, group))
                written = os.pwritev(file.descriptor, group, position)
                while written < size:
                    written += os.pwrite(file.descriptor, b"".join(group)[written:], position + written)
                position += size
        except OSError as error:
            self._fail(error)

    def allocate(self, path: str, size: int) -> None:
        try:
            file = self._open(path, os.O_CREAT)
            held = os.fstat(file.descriptor).st_size
            if sys.platform == "linux":
                os.posix_fallocate(file.descriptor, held, max(size - held, 1))
            else:
                self.write(path, held, [bytes(max(size - held, 0))])
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> NoReturn:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(error.errno, error.strerror, self.location) from None
        raise error

    def sync(self, path: str) -> None:
        file = self._open(path)
        self._syncs.run(path, lambda: _sync_file(file.descriptor))

    def size(self, path: str) -> int:
        return os.stat(path, dir_fd=self._root).st_size

    def truncate(self, path: str, size: int) -> None:
        file = self._open(path)
        os.ftruncate(file.descriptor, size)

    def rename(self, path: str, new_path: str) -> None:
        try:
            os.rename(path, new_path, src_dir_fd=self._root, dst_dir_fd=self._root)
        except OSError as error:
            self._fail(error)
        self._forget(path)
        self._forget(new_path)

    def remove(self, path: str) -> None:
        try:
            os.unlink(path, dir_fd=self._root)
        except OSError as error:
            if error.errno in (errno.EISDIR, errno.EPERM):
                self._remove_folder(path)
            elif error.errno != errno.ENOENT:
                raise
        self._forget(path)
        self._syncs.forget(path)

    def _remove_folder(self, path: str) -> None:
        while True:
            try:
                return self._with_descriptor(lambda: shutil.rmtree(path, dir_fd=self._root))
            except OSError as error:  # A rewrite on another thread can add or remove a file meanwhile.
                if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                    raise
                if not os.access(path, os.F_OK, dir_fd=self._root):
                    return None

    def make_folder(self, path: str) -> None:
        try:
            os.mkdir(path, 0o700, dir_fd=self._root)
        except FileExistsError:
            pass
        except OSError as error:
            self._fail(error)

    def sync_folder(self, path: str) -> None:
        self._with_descriptor(lambda: _sync_folder(path or ".", self._root))

    def at_once(self, work: Callable[[str], None], paths: Sequence[str]) -> None:
        def share(number: int) -> None:
            for path in paths[number::count]:
                work(path)

        count = max(1, min(len(paths), self._files_max // _FILES_PER_THREAD))
        # Threads of its own, so that a commit never queues behind a checkpoint.
        with ThreadPoolExecutor(count) as threads:
            others = threads.map(share, range(1, count))
            share(0)
            list(others)

    def names(self, path: str) -> list[str]:
        try:
            return sorted(self._with_descriptor(lambda: os.listdir(os.path.join(self.location, path))))
        except FileNotFoundError:
            return []

    def free_bytes(self) -> int:
        facts = os.statvfs(self._root)
        is_out_of_inodes = facts.f_files > 0 and facts.f_favail < _INODES_FREE_MIN
        return 0 if is_out_of_inodes else facts.f_bavail * facts.f_frsize

    def close(self) -> None:
        self._files.clear()
        self._spares.clear()
        os.close(self._root)


def _make_folders(folder: Path) -> None:
    if not folder.is_dir():
        _make_folders(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        _sync_folder(str(folder.parent), None)


def _sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # Its fsync stops at the drive's cache.
    else:
        os.fdatasync(descriptor)


def _sync_folder(path: str, parent: int | None) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
