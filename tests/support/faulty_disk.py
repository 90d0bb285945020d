"""The faulty twin of `LocalDisk`: files in memory that lose what was not synced, as real ones may."""

import contextlib
import errno
import os
from random import Random

from tailrace.segments.errors import DiskFullError
from tailrace.segments.sync_guard import SyncGuard

SECTOR_BYTES = 512


class PowerLoss(BaseException):
    """Not an Exception, so that nothing in the product can catch it and go on."""


def _error(number, *path, kind=OSError):
    return kind(number, os.strerror(number), *path)


class _File:
    def __init__(self, data=b"", allocated=0):
        self.data = bytearray(data)
        self.synced = bytearray(data)
        self.changed = []
        """The ranges in which `data` may differ from `synced`, so that a sync need not copy all of it."""
        self.allocated = allocated
        self.unwritten = set()
        """Sectors that a failed sync left in the cache as if they were clean. No later sync writes them."""
        self.unreadable = set()

    def size(self):
        return max(len(self.data), self.allocated)

    def writable(self):
        """What a sync would leave on the disk."""
        if not self.unwritten:
            return self.data
        data = self.data.copy()
        for start in self.unwritten:
            size = len(data[start : start + SECTOR_BYTES])
            data[start : start + size] = self.synced[start : start + size].ljust(size, b"\0")
        return data

    def sync(self):
        if self.unwritten:
            self.synced = self.writable()
            self.changed = [(0, len(self.data))]
            return
        del self.synced[len(self.data) :]
        self.synced += self.data[len(self.synced) :]
        for start, end in self.changed:
            self.synced[start:end] = self.data[start:end]
        self.changed = []

    def survivor(self, dice):
        """Each sector and the size end up old or new on their own; a sector is written whole or not at all."""
        new = self.writable()
        if new == self.synced or (keep := dice.choice([0, 0.5, 0.9, 1])) == 0:
            return _File(self.synced, self.allocated)
        low, high = sorted((len(self.synced), len(new)))
        size = len(new) if keep == 1 else dice.choice([low, high, dice.randint(low, high)])
        data = bytearray(self.synced[:size].ljust(size, b"\0"))
        for start in range(0, min(size, len(new)), SECTOR_BYTES):
            sector = new[start : min(start + SECTOR_BYTES, size)]
            if sector != data[start : start + len(sector)] and dice.random() < keep:
                data[start : start + len(sector)] = sector
        return _File(data, self.allocated)

    def fail_sync(self, dice):
        """Some sectors reach the disk. The rest are dropped, or stay readable until the power goes."""
        self.synced = self.survivor(dice).synced
        if dice.random() < 0.5:
            size = dice.choice([len(self.synced), len(self.data)])  # The new size may outlast the pages.
            self.data, self.unwritten = self.synced.ljust(size, b"\0"), set()
        else:
            starts = range(0, len(self.data), SECTOR_BYTES)
            self.unwritten = {
                at for at in starts if self.data[at : at + SECTOR_BYTES] != self.synced[at : at + SECTOR_BYTES]
            }


class _Folder:
    def __init__(self, entries=()):
        self.entries = dict(entries)
        self.synced = dict(entries)

    def survivor(self, dice):
        """Each name ends up as it was last synced or as it is now."""
        entries = {}
        for name in sorted(self.entries.keys() | self.synced.keys()):
            if (node := dice.choice([self.entries, self.synced]).get(name)) is not None:
                entries[name] = node.survivor(dice)
        return _Folder(entries)

    def size(self):
        return sum(node.size() for node in self.entries.values())


class FaultyDisk:
    """Every operation that changes something is a step, and any step can be made the one that fails."""

    location = "the faulty disk"

    def __init__(self, seed=0, *, power_fails_at=None, sync_fails_at=None, capacity=2**40):
        self.dice = Random(seed)
        self.steps = 0
        self.power_fails_at = power_fails_at
        self.sync_fails_at = sync_fails_at
        """The first sync at or after this step fails, and the pages that it should have written may be lost."""
        self.has_failed_sync = False
        self.capacity = capacity
        self.cached_share = 1.0
        self.before_step = lambda operation, path: None
        self._root = _Folder()
        self._syncs = SyncGuard()

    def reboot(self, **faults):
        """The disk after a loss of power."""
        return self._successor(self._root.survivor(self.dice), faults)

    def restart(self, **faults):
        """The disk after `kill -9`: nothing is lost yet, and nothing has become synced."""
        return self._successor(self._root, faults)

    def paths(self, folder=""):
        """Every file."""
        for name, node in sorted(self._node(folder).entries.items()):
            path = f"{folder}/{name}".lstrip("/")
            yield from self.paths(path) if isinstance(node, _Folder) else [path]

    def contents(self):
        return {path: bytes(self._node(path).data) for path in self.paths()}

    def put(self, path, data):
        """Replace a file behind the store's back, or with None delete it."""
        folder, name = self._parent(path)
        for entries in (folder.entries, folder.synced):
            entries.pop(name, None)
        if data is not None:
            folder.entries[name] = folder.synced[name] = _File(data)

    def flip_bit(self, path, position):
        data = self._node(path).data.copy()
        data[position] ^= 1
        self.put(path, data)

    def spoil_sector(self, path, position):
        """Make reads fail there, until it is written again."""
        self._node(path).unreadable.add(position - position % SECTOR_BYTES)

    def fill(self):
        """Another program takes all the space that is free."""
        self.capacity = self._root.size()

    # The Disk interface.

    def read(self, path, position, size):
        file = self._node(path)
        if any(position - SECTOR_BYTES < start < position + size for start in file.unreadable):
            raise _error(errno.EIO)
        return bytes(file.data[position : position + size])

    def is_cached(self, path, position, size):
        return self.dice.random() < self.cached_share

    def in_bulk(self, extents):
        return contextlib.nullcontext()

    def at_once(self, work, paths):
        for path in paths:
            work(path)

    def write(self, path, position, parts):
        self._step("write", path)
        folder, name = self._parent(path)
        file = folder.entries.setdefault(name, _File())
        data = b"".join(parts)
        growth = position + len(data) - file.size()
        excess = growth - self.free_bytes() if growth > 0 else 0
        data = data[: max(0, len(data) - excess)] if excess > 0 else data
        if data:
            file.changed.append((min(position, len(file.data)), position + len(data)))
            file.data.extend(bytes(max(0, position - len(file.data))))
            file.data[position : position + len(data)] = data
            for sectors in (file.unwritten, file.unreadable):
                sectors -= {start for start in sectors if position - SECTOR_BYTES < start < position + len(data)}
        if excess > 0:
            raise _error(errno.ENOSPC, kind=DiskFullError)

    def allocate(self, path, size):
        self._step("allocate", path)
        folder, name = self._parent(path)
        file = folder.entries.setdefault(name, _File())
        if size - file.size() > self.free_bytes():
            raise _error(errno.ENOSPC, kind=DiskFullError)
        file.allocated = max(file.allocated, size)

    def sync(self, path):
        self._step("sync", path)
        file = self._node(path)
        self._syncs.run(path, lambda: self._sync(file))

    def _sync(self, file):
        if self._fails_sync():
            file.fail_sync(self.dice)
            raise _error(errno.EIO)
        file.sync()

    def size(self, path):
        return self._node(path).size()

    def truncate(self, path, size):
        self._step("truncate", path)
        file = self._node(path)
        del file.data[size:]
        file.allocated = min(file.allocated, size)

    def rename(self, path, new_path):
        self._step("rename", path)
        (folder, name), (new_folder, new_name) = self._parent(path), self._parent(new_path)
        new_folder.entries[new_name] = folder.entries.pop(name)

    def remove(self, path):
        self._step("remove", path)
        self._syncs.forget(path)
        try:
            folder, name = self._parent(path)
        except FileNotFoundError:
            return
        folder.entries.pop(name, None)

    def make_folder(self, path):
        self._step("make_folder", path)
        folder, name = self._parent(path)
        folder.entries.setdefault(name, _Folder())

    def sync_folder(self, path):
        self._step("sync_folder", path)
        folder = self._node(path)
        if self._fails_sync():
            raise _error(errno.EIO)
        folder.synced = dict(folder.entries)

    def names(self, path):
        try:
            return sorted(self._node(path).entries)
        except FileNotFoundError:
            return []

    def free_bytes(self):
        return max(0, self.capacity - self._root.size())

    def close(self):
        """There is nothing to release."""

    def _successor(self, root, faults):
        disk = type(self)(self.dice.random(), **faults)
        disk._root = root
        return disk

    def _step(self, operation, path):
        self.before_step(operation, path)
        self.steps += 1
        if self.power_fails_at is not None and self.steps > self.power_fails_at:
            raise PowerLoss

    def _fails_sync(self):
        fails = self.sync_fails_at is not None and self.steps >= self.sync_fails_at
        if fails:
            self.sync_fails_at, self.has_failed_sync = None, True
        return fails

    def _node(self, path):
        node = self._root
        for name in filter(None, path.split("/")):
            if name not in node.entries:
                raise _error(errno.ENOENT, path, kind=FileNotFoundError)
            node = node.entries[name]
        return node

    def _parent(self, path):
        folder, _, name = path.rpartition("/")
        return self._node(folder), name
