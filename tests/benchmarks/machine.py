"""What the machine can do with no broker in the way."""

import concurrent.futures
import functools
import os
import platform
import random
import re
import socket
import statistics
from pathlib import Path

import psutil

from .harness import seconds

_BLOCK = random.randbytes(4 * 2**20)
_BLOCKS = 64
_SYNCS = 500


def loopback(_folder):
    """One connection, read 256 KiB at a time as the load generator does."""

    def receive():
        buffer = bytearray(2**18)
        while receiver.recv_into(buffer):
            pass

    def send():
        for _ in range(4 * _BLOCKS):
            sender.sendall(_BLOCK)
        sender.shutdown(socket.SHUT_WR)
        received.result()

    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as sender,
        listener.accept()[0] as receiver,
    ):
        received = threads.submit(receive)
        return 4 * _BLOCKS * len(_BLOCK) / 1e6 / seconds(send)


def _write_synced(file, block, count):
    for number in range(count):
        os.pwrite(file.fileno(), block, number * len(block))
        os.fdatasync(file)


def disk(folder):
    """Appending, with a sync after each 4 MiB."""
    with open(folder / "probe", "wb") as file:
        return _BLOCKS * len(_BLOCK) / 1e6 / seconds(_write_synced, file, _BLOCK, _BLOCKS)


def cold_read(folder):
    disk(folder)
    evict([folder / "probe"])
    buffer = bytearray(2**18)
    with open(folder / "probe", "rb", buffering=0) as file:
        return _BLOCKS * len(_BLOCK) / 1e6 / seconds(lambda: all(iter(lambda: file.readinto(buffer), 0)))


def syncs(folder):
    """Overwriting 4 KiB and syncing it, one after another."""
    with open(folder / "probe", "wb") as file:
        _write_synced(file, _BLOCK[:4096], _SYNCS)
        return _SYNCS / seconds(_write_synced, file, _BLOCK[:4096], _SYNCS)


def evict(paths):
    """Drop these files from the page cache."""
    for path in paths:
        with open(path, "rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


LIMITS = {
    "loopback": (loopback, "MB/s over one loopback connection"),
    "disk": (disk, "MB/s written, with a sync after each 4 MiB"),
    "cold read": (cold_read, "MB/s read past the page cache"),
    "syncs": (syncs, "syncs of 4 KiB a second, one after another"),
}


@functools.cache
def limit(name, folder):
    try:
        return statistics.median(LIMITS[name][0](folder) for _ in range(3))
    finally:
        (folder / "probe").unlink(missing_ok=True)


def hardware(folder):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    mount = max(mounts, key=lambda mount: len(mount.mountpoint))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory, {mount.fstype} on {mount.device}, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )
