"""Space that a store holds back in a file, so that it can finish what it has begun whoever fills the disk."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from .disk import Disk
from .errors import DiskFullError

PATH: Final = "reserve"

_GROWTH_BYTES: Final = 2 * 2**20
_PIECE_BYTES: Final = 128 * 1024
_SLACK_BYTES: Final = 16 * 1024


class Reserve:
    """A `Disk` that draws on the reserve when it is full, and raises `DiskFullError` only once that is used up.

    Space is released in small pieces, each just before it is written, because whatever filled the disk takes all
    that lies free for long.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._lock = threading.Lock()
        self.held_bytes = self._measure()
        self.releases = 0
        """How often space had to be released."""
        self.location = disk.location
        self.read, self.is_cached, self.size, self.names = disk.read, disk.is_cached, disk.size, disk.names
        self.sync, self.sync_folder, self.truncate, self.remove = (
            disk.sync,
            disk.sync_folder,
            disk.truncate,
            disk.remove,
        )
        self.allocate, self.free_bytes, self.close = disk.allocate, disk.free_bytes, disk.close
        self.in_bulk, self.at_once = disk.in_bulk, disk.at_once

    def keep(self, wanted: int) -> None:
        """Hold at least `wanted` bytes, or as many as the disk has."""
        # A commit must not wait here for a checkpoint that is spending.
        if wanted > self.held_bytes and self._lock.acquire(blocking=False):
            try:
                size = min(wanted + _GROWTH_BYTES, self.held_bytes + self._disk.free_bytes())
                if size > self.held_bytes:
                    with contextlib.suppress(DiskFullError):
                        self._disk.allocate(PATH, size)
                    self.held_bytes = self._measure()
            finally:
                self._lock.release()

    def fit(self, wanted: int) -> None:
        """As `keep`, and give back what is far above that."""
        with self._lock:
            self._shrink_to(wanted + _GROWTH_BYTES)
        self.keep(wanted)

    def write(self, path: str, position: int, parts: Sequence[bytes]) -> None:
        try:
            self._disk.write(path, position, parts)
        except DiskFullError:
            data = b"".join(parts)
            for start in range(0, len(data) or 1, _PIECE_BYTES):
                piece = data[start : start + _PIECE_BYTES]
                self._spend_on(partial(self._disk.write, path, position + start, [piece]), len(piece))

    def make_folder(self, path: str) -> None:
        self._spend_on(partial(self._disk.make_folder, path), 0)

    def rename(self, path: str, new_path: str) -> None:
        self._spend_on(partial(self._disk.rename, path, new_path), 0)

    def _spend_on(self, work: Callable[[], None], size: int) -> None:
        if _fits(work):
            return
        with self._lock:
            while self.held_bytes:
                self.releases += 1
                self._shrink_to(self.held_bytes - size - _SLACK_BYTES)
                if _fits(work):
                    return
                with contextlib.suppress(FileNotFoundError):
                    self._disk.sync(PATH)  # Some file systems hand freed blocks out only after their own commit.
                if _fits(work):
                    return
        work()

    def _shrink_to(self, size: int) -> None:
        if size < self.held_bytes:
            with contextlib.suppress(FileNotFoundError):
                self._disk.truncate(PATH, max(size, 0))
            self.held_bytes = self._measure()

    def _measure(self) -> int:
        try:
            return self._disk.size(PATH)
        except FileNotFoundError:
            return 0


def _fits(work: Callable[[], None]) -> bool:
    try:
        work()
    except DiskFullError:
        return False
    return True
