"""This process's memory, as the operating system and the allocator see it."""

import contextlib
import ctypes
import gc
from pathlib import Path
from typing import Final

import psutil

_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3
_M_ARENA_MAX: Final = -8
_KEPT_BYTES: Final = 32 * 2**20


def reuse_freed_buffers() -> None:
    """Have glibc keep some freed memory, in one heap for all threads.

    It would otherwise give large buffers back to the system as they are freed, and the next ones would take a fault
    for every page.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_ARENA_MAX, 1)


class Memory:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._process = psutil.Process()

    def used(self) -> int:
        return self._process.memory_info().rss

    def total(self) -> int:
        """The machine's memory, or the lowest limit of a control group that this process is in."""
        return min([psutil.virtual_memory().total, *self._group_limits()])

    def give_back(self) -> None:
        """Return freed memory to the system. glibc would keep it, and `used` would never fall."""
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def _group_limits(self) -> list[int]:
        limits = []
        for line in _text(self._root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                mount, name = "sys/fs/cgroup", "memory.max"
            elif "memory" in controllers.split(","):
                mount, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
            else:
                continue
            # A parent's limit binds too. A container may see its own group at the top, whatever the path says.
            group = Path(path.lstrip("/"))
            texts = [_text(self._root / mount / folder / name).strip() for folder in (group, *group.parents)]
            limits += [int(text) for text in texts if text.isdecimal()]
        return limits


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text("utf-8", "surrogateescape")
    return ""
