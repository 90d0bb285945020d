"""Notices when the page cache costs more than the device that it stands for.

A virtual machine that hands its free memory back to the host pays a fault there for every page that it takes again.
Filling the cache then runs at some 300 MB/s, below what the disk does. Pages that were freed a moment ago are cheap,
so on such a machine it pays to drop bulk data from the cache as soon as it is synced or read.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

_SAMPLE_BYTES: Final = 4 * 2**20
_SLOW_SECONDS_PER_BYTE: Final = 1.5e-9
_VERDICT_SECONDS: Final = 60.0


class PageCacheGauge:
    """Threads may race here: that only blurs a sample."""

    def __init__(self) -> None:
        self._slow_until = 0.0
        self._bytes = 0
        self._busy_seconds = 0.0
        self._seconds = 0.0

    @property
    def is_slow(self) -> bool:
        """The verdict expires, because reused pages are fast and so cannot confirm it."""
        return time.monotonic() < self._slow_until

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        """Around reading `size` bytes, or writing and syncing them."""
        busy, started = time.thread_time(), time.monotonic()
        yield
        self.note(size, time.thread_time() - busy, time.monotonic() - started)

    def note(self, size: int, busy_seconds: float, seconds: float) -> None:
        self._bytes += size
        self._busy_seconds += busy_seconds
        self._seconds += seconds
        if self._bytes >= _SAMPLE_BYTES:
            # Where the time goes on waiting for a slow device, readers need the cache whatever it costs.
            if self._busy_seconds > max(self._bytes * _SLOW_SECONDS_PER_BYTE, self._seconds / 3):
                self._slow_until = time.monotonic() + _VERDICT_SECONDS
            self._bytes, self._busy_seconds, self._seconds = 0, 0.0, 0.0
