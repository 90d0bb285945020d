"""The kernel reports a failed write-back to one caller only."""

import contextlib
import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tailrace.segments.disk import LocalDisk


def test_a_sync_beside_or_after_a_failed_one_fails_too(tmp_path, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def fail_once(_):
        if not entered.is_set():
            entered.set()
            release.wait()
            raise OSError(errno.EIO, "lost")

    with contextlib.closing(LocalDisk(tmp_path)) as disk, ThreadPoolExecutor() as threads:
        for path in "segment", "other":
            disk.write(path, 0, [b"x"])
        monkeypatch.setattr(os, "fdatasync", fail_once)
        first = threads.submit(disk.sync, "segment")
        entered.wait()
        beside = threads.submit(disk.sync, "segment")
        disk.sync("other")
        wait([beside], 0.05)
        release.set()
        for sync in first.result, beside.result, lambda: disk.sync("segment"):
            with pytest.raises(OSError, match="lost"):
                sync()
        disk.remove("segment")
        disk.write("segment", 0, [b"x"])
        disk.sync("segment")
