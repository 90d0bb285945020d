"""What the page cache holds, and when bulk data is dropped from it."""

import contextlib
import os

import pytest

from tailrace.segments import page_cache
from tailrace.segments.disk import Extent, LocalDisk
from tailrace.segments.page_cache import PageCacheGauge, has_byte

MB = 2**20


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(LocalDisk(tmp_path)) as opened:
        yield opened


@pytest.mark.parametrize(
    ("size", "busy_seconds", "seconds", "is_slow"),
    [
        pytest.param(8 * MB, 0.03, 0.04, True, id="costly pages"),
        pytest.param(8 * MB, 0.004, 0.005, False, id="cheap pages"),
        pytest.param(8 * MB, 0.03, 1.0, False, id="a slow device"),
        pytest.param(MB, 0.03, 0.04, False, id="too small a sample"),
    ],
)
def test_the_verdict(size, busy_seconds, seconds, is_slow):
    gauge = PageCacheGauge()
    gauge.note(size, busy_seconds, seconds)
    assert gauge.is_slow == is_slow


def test_small_samples_add_up_and_the_verdict_expires(monkeypatch):
    gauge = PageCacheGauge()
    gauge.note(100 * MB, 0.0, 0.0)
    for _ in range(4):
        assert not gauge.is_slow
        gauge.note(MB, 0.004, 0.005)
    assert gauge.is_slow
    later = page_cache.time.monotonic() + 61
    monkeypatch.setattr(page_cache.time, "monotonic", lambda: later)
    assert not gauge.is_slow


def test_a_byte_that_can_be_had_at_once_is_told_from_one_that_would_wait():
    """Unlike a file, a pipe acts the same on every file system. -1 is its current position."""
    reading, writing = os.pipe()
    try:
        assert not has_byte(reading, -1)
        os.write(writing, b"x")
        assert has_byte(reading, -1)
    finally:
        os.close(reading)
        os.close(writing)


def test_what_is_missing_or_cannot_be_probed_is_not_cached(disk, monkeypatch):
    disk.write("file", 0, [bytes(100)])
    assert not disk.is_cached("file", 50, 51)
    assert not disk.is_cached("other", 0, 1)
    monkeypatch.setattr(page_cache, "_preadv2", None)
    assert not disk.is_cached("file", 0, 100)


@pytest.mark.parametrize("is_slow", [False, True])
def test_only_a_costly_cache_is_rid_of_bulk_data_and_keeps_the_last_page(disk, monkeypatch, is_slow):
    dropped, advise = [], os.posix_fadvise
    monkeypatch.setattr(os, "posix_fadvise", lambda *call: dropped.append(call[1:3]) or advise(*call))
    disk.page_cache.note(8 * MB, 0.03 * is_slow, 0.04)
    data = os.urandom(MB + 100)
    with disk.in_bulk([Extent("large", 3 * MB, 3 * MB + len(data)), Extent("small", 0, 100)]):
        for path, position, part in (("large", 3 * MB, data), ("small", 0, data[:100])):
            disk.write(path, position, [part])
            disk.sync(path)
    assert dropped == [(2 * MB, 2 * MB)] * is_slow
    assert disk.read("large", 3 * MB, len(data)) == data
