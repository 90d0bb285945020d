"""Alarms block publishers, and nothing else, until their cause is gone."""

import logging
from typing import Final

from ..segments.round import Round
from .commit import ROUND_BYTES_MAX, Committer
from .memory import Memory
from .settings import Settings
from .watchers import Watchers

_logger = logging.getLogger(__name__)

DISK: Final = "disk"
MEMORY: Final = "memory"

_DISK_MARGIN_BYTES: Final = 2**20
"""Keeps the alarm from coming and going with every round."""
_GIVE_BACK_EVERY: Final = 5
"""Measurements; a full garbage collection holds up consumers too."""


class Alarms:
    def __init__(self) -> None:
        self.active: dict[str, str] = {}
        """For each resource that has run short, a sentence with the cause and the way out. These block everyone."""
        self.local: dict[tuple[str, str], str] = {}
        """The same for single streams and queues, by virtual host and name. These block only their publishers."""
        self.watchers: Watchers[[]] = Watchers()

    def set(self, resource: str, reason: str | None) -> None:
        """Raise an alarm, or with None clear it."""
        if _update(self.active, resource, reason, f"The {resource} alarm"):
            self.watchers.notify()

    def set_local(self, vhost: str, name: str, reason: str | None) -> None:
        if _update(self.local, (vhost, name), reason, f"The alarm on {name!r}"):
            self.watchers.notify()


def _update[K](alarms: dict[K, str], key: K, reason: str | None, title: str) -> bool:
    """Return whether the alarm came or went."""
    was_raised = key in alarms
    if reason is None:
        if alarms.pop(key, None):
            _logger.warning("%s is cleared: publishing goes on.", title)
    else:
        alarms[key] = reason
        if not was_raised:
            _logger.warning("%s blocks publishers. %s", title, reason)
    return was_raised != (key in alarms)


class DiskGauge:
    """Raises the disk alarm while there is still room for everything already admitted."""

    def __init__(self, commits: Committer, alarms: Alarms, free_bytes_min: int) -> None:
        self._store = commits.store
        self._alarms = alarms
        self.free_bytes_min = free_bytes_min
        self.free_bytes = 0
        self._bytes_until_measure = 0
        self._releases = 0
        commits.observers.append(self._committed)
        self.measure()

    def measure(self) -> None:
        store = self._store
        self.free_bytes = store.disk.free_bytes()
        self._releases = store.reserve.releases
        # Two rounds can be under way, each written to the journal and to segments.
        needed = self.free_bytes_min + 4 * ROUND_BYTES_MAX + max(0, store.bytes_owed() - store.reserve.held_bytes)
        needed += _DISK_MARGIN_BYTES * store.is_short_of_space
        spare = self.free_bytes - needed
        self._bytes_until_measure = spare // 4
        store.is_short_of_space = spare < 0
        reason = (
            f"{store.disk.location} has {self.free_bytes // 10**6} MB free and needs {needed // 10**6} MB. "
            "Free some space, consume queues or set retention."
        )
        self._alarms.set(DISK, reason if spare < 0 else None)

    def _committed(self, sealed: Round, seconds: float) -> None:
        self._bytes_until_measure -= sealed.size + 4096
        if (self._bytes_until_measure < 0 and sealed.records) or self._releases != self._store.reserve.releases:
            self.measure()


class MemoryGauge:
    """Raises the memory alarm while the process is above its watermark, even after giving back what it has freed."""

    def __init__(self, memory: Memory, alarms: Alarms, settings: Settings) -> None:
        self._memory = memory
        self._alarms = alarms
        self._times_above = 0
        self.total_bytes = settings.memory_bytes_total or memory.total()
        self.used_bytes_max = settings.memory_bytes_max
        """None leaves it to `share_max`."""
        self.share_max = settings.memory_share_max
        self.measure()

    @property
    def used_bytes(self) -> int:
        return self._memory.used()

    @property
    def limit_bytes(self) -> int:
        if self.used_bytes_max is None:
            return int(self.total_bytes * self.share_max)
        return min(self.used_bytes_max, self.total_bytes)

    def measure(self) -> None:
        limit = self.limit_bytes
        if self.used_bytes > limit and not self._times_above % _GIVE_BACK_EVERY:
            self._memory.give_back()
        used = self.used_bytes
        self._times_above = self._times_above + 1 if used > limit else 0
        reason = (
            f"The broker uses {used // 10**6} MB, and its watermark is {limit // 10**6} MB. "
            "Close connections, delete queues that are not needed, or raise vm_memory_high_watermark."
        )
        self._alarms.set(MEMORY, reason if used > limit else None)
