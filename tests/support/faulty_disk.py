"""The faulty twin of `LocalDisk`: files in memory that lose what was not synced, as real ones may."""

import errno
import os
from random import Random

SECTOR_BYTES = 512


class PowerLoss(BaseException):
    """Not an Exception, so that nothing in the product can catch it and go on."""


class _File:
    def __init__(self, data=b""):
        self.data = bytearray(data)
        self.synced = bytes(data)

    def survivor(self, dice):
        """Each sector and the size end up old or new on their own; a sector is written whole or not at all."""
        if self.data == self.synced or (keep := dice.choice([0, 0.5, 0.9, 1])) == 0:
            return _File(self.synced)
        low, high = sorted((len(self.synced), len(self.data)))
        size = len(self.data) if keep == 1 else dice.choice([low, high, dice.randint(low, high)])
        data = bytearray(self.synced[:size].ljust(size, b"\0"))
        for start in range(0, min(size, len(self.data)), SECTOR_BYTES):
            sector = self.data[start : min(start + SECTOR_BYTES, size)]
            if sector != data[start : start + len(sector)] and dice.random() < keep:
                data[start : start + len(sector)] = sector
        return _File(data)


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
        return sum(node.size() if isinstance(node, _Folder) else len(node.data) for node in self.entries.values())


class FaultyDisk:
    """Every operation that changes something is a step, and any step can be made the one that fails."""

    location = "the faulty disk"

    def __init__(self, seed=0, *, power_fails_at=None, sync_fails_at=None, capacity=2**40):
        self.dice = Random(seed)
        self.steps = 0
        self.power_fails_at = power_fails_at
        self.sync_fails_at = sync_fails_at
        """The first sync at or after this step fails, and the pages that it should have written are dropped."""
        self.capacity = capacity
        self.cached_share = 1.0
        self._root = _Folder()

    def reboot(self, **faults):
        """The disk after a loss of power."""
        disk = FaultyDisk(self.dice.random(), **faults)
        disk._root = self._root.survivor(self.dice)
        return disk

    def restart(self, **faults):
        """The disk after `kill -9`: nothing is lost yet, and nothing has become synced."""
        disk = FaultyDisk(self.dice.random(), **faults)
        disk._root = self._root
        return disk

    def paths(self, folder=""):
        """Every file."""
        for name, node in sorted(self._node(folder).entries.items()):
            path = f"{folder}/{name}".lstrip("/")
            yield from self.paths(path) if isinstance(node, _Folder) else [path]

    def flip_bit(self, path, position):
        file = self._node(path)
        file.data[position] ^= 1
        file.synced = bytes(file.data)

    # The Disk interface.

    def read(self, path, position, size):
        return bytes(self._node(path).data[position : position + size])

    def is_cached(self, path, position, size):
        return self.dice.random() < self.cached_share

    def write(self, path, position, parts):
        folder, name = self._parent(path)
        self._step()
        file = folder.entries.setdefault(name, _File())
        data = b"".join(parts)
        excess = position + len(data) - len(file.data) - self.free_bytes()
        data = data[: max(0, len(data) - excess)] if excess > 0 else data
        if data:
            file.data.extend(bytes(max(0, position - len(file.data))))
            file.data[position : position + len(data)] = data
        if excess > 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def sync(self, path):
        file = self._node(path)
        self._step()
        if self.sync_fails_at is not None and self.steps >= self.sync_fails_at:
            self.sync_fails_at = None
            survivor = file.survivor(self.dice)
            file.data, file.synced = survivor.data, survivor.synced
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        file.synced = bytes(file.data)

    def size(self, path):
        return len(self._node(path).data)

    def truncate(self, path, size):
        self._step()
        del self._node(path).data[size:]

    def rename(self, path, new_path):
        self._step()
        (folder, name), (new_folder, new_name) = self._parent(path), self._parent(new_path)
        new_folder.entries[new_name] = folder.entries.pop(name)

    def remove(self, path):
        self._step()
        try:
            folder, name = self._parent(path)
        except FileNotFoundError:
            return
        folder.entries.pop(name, None)

    def make_folder(self, path):
        self._step()
        folder, name = self._parent(path)
        folder.entries.setdefault(name, _Folder())

    def sync_folder(self, path):
        folder = self._node(path)
        self._step()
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

    def _step(self):
        self.steps += 1
        if self.power_fails_at is not None and self.steps > self.power_fails_at:
            raise PowerLoss

    def _node(self, path):
        node = self._root
        for name in filter(None, path.split("/")):
            if name not in node.entries:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            node = node.entries[name]
        return node

    def _parent(self, path):
        folder, _, name = path.rpartition("/")
        return self._node(folder), name
