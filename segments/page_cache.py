"""Tells what the page cache holds, and notices when it costs more than the device that it stands for.

A virtual machine that hands its free memory back to the host pays a fault there for every page that it takes again.
Filling the cache then runs at some 300 MB/s, below what the disk does. Pages that were freed a moment ago are cheap,
so on such a machine it pays to drop bulk data from the cache as soon as it is synced or read.
"""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

_SAMPLE_BYTES: Final = 4 * 2**20
_SLOW_SECONDS_PER_BYTE: Final = 1.5e-9
_VERDICT_SECONDS: Final = 60.0

# Python lacks `os.RWF_NOWAIT` if it was built against an old C library, as portable builds are.
_RWF_NOWAIT: Final = 8
_LIBC: Final = ctypes.CDLL(None)
_preadv2 = getattr(_LIBC, "preadv64v2", getattr(_LIBC, "preadv2", None))
_BYTE: Final = ctypes.c_char()
_IOVEC: Final = (ctypes.c_size_t * 2)(ctypes.addressof(_BYTE), 1)


def has_byte(descriptor: int, position: int) -> bool:
    """Whether reading it would not wait for the device. False if the system cannot tell."""
    return _preadv2 is not None and _preadv2(descriptor, _IOVEC, 1, ctypes.c_int64(position), _RWF_NOWAIT) == 1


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
