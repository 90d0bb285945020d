"""Space that a store holds back in a file, so that it can finish what it has begun whoever fills the disk."""

import contextlib
import threading
from collections.abc import Callable
from typing import Final, TypeVar

from .disk import Disk
from .errors import DiskFullError

PATH: Final = "reserve"

_GROWTH_BYTES: Final = 2 * 2**20
_RELEASE_BYTES_MIN: Final = 128 * 1024

T = TypeVar("T")


class Reserve:
    """Safe to use from several threads."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._lock = threading.Lock()
        self._spenders = 0
        self.size = self._measure()
        self.releases = 0
        """How often a write has found the disk full."""

    def keep(self, wanted: int) -> None:
        """Hold at least `wanted` bytes, or as many as the disk has."""
        if wanted <= self.size:
            return
        with self._lock:
            size = min(wanted + _GROWTH_BYTES, self.size + self._disk.free_bytes())
            if size > self.size and not self._spenders:
                with contextlib.suppress(DiskFullError):
                    self._disk.allocate(PATH, size)
                self.size = self._measure()

    def fit(self, wanted: int) -> None:
        """As `keep`, and give back what is far above that."""
        self._shrink_to(wanted + _GROWTH_BYTES)
        self.keep(wanted)

    def _shrink_to(self, size: int) -> None:
        with self._lock:
            if size < self.size:
                with contextlib.suppress(FileNotFoundError):
                    self._disk.truncate(PATH, max(size, 0))
                self.size = self._measure()

    def spend_on(self, work: Callable[[], T]) -> T:
        """Run `work`, and again with more space released for as long as it finds the disk full.

        It must be safe to start over. Space is released a little at a time, because whatever filled the disk takes
        what is left over.

        Raises:
            DiskFullError: The reserve is used up.
        """
        with contextlib.suppress(DiskFullError):
            return work()
        with self._lock:
            self._spenders += 1
            self.releases += 1
        try:
            release = _RELEASE_BYTES_MIN
            while True:
                self._shrink_to(self.size - release)
                try:
                    return work()
                except DiskFullError:
                    if not self.size:
                        raise
                release *= 2
        finally:
            with self._lock:
                self._spenders -= 1

    def _measure(self) -> int:
        try:
            return self._disk.size(PATH)
        except FileNotFoundError:
            return 0
