"""What a store refuses to open, and what it mends by itself."""

import contextlib
import errno
import struct
import threading
from random import Random

import pytest
from crc32c import crc32c

from support.faulty_disk import FaultyDisk
from tailrace.segments.disk import LocalDisk
from tailrace.segments.errors import FolderLockedError, FormatError, StoreDamageError
from tailrace.segments.journal import BLOCK_BYTES, path_of
from tailrace.segments.recovery import open_store
from tailrace.segments.snapshot import encode_snapshot, write_snapshot
from tailrace.segments.state import State


def filled(disk, rounds=3):
    store = open_store(disk, Random(0))
    log = store.create_log()
    for number in range(rounds):
        store.append(log, 1, 1, number, [b"message %d" % number])
        store.commit()
    return store, log


def test_a_second_process_is_refused(tmp_path):
    disk = LocalDisk(tmp_path)
    with pytest.raises(FolderLockedError, match="Another Tailrace process"):
        LocalDisk(tmp_path)
    disk.close()
    LocalDisk(tmp_path).close()


def test_a_newer_format_is_refused_untouched():
    disk = FaultyDisk()
    filled(disk)
    body = disk.read("snapshot-a", 16, 10_000)
    disk.write("snapshot-a", 8, [struct.pack("<II", 2, crc32c(body, 2))])
    before = disk.contents()
    with pytest.raises(FormatError, match="data format 2"):
        open_store(disk, Random(0))
    assert disk.contents() == before


def test_someone_elses_logs_folder_is_left_alone():
    disk = FaultyDisk()
    disk.make_folder("logs")
    disk.write("logs/2026", 0, [b"notes"])
    with pytest.raises(FormatError, match="no snapshot or journal"):
        open_store(disk, Random(0))
    assert disk.contents() == {"logs/2026": b"notes"}


def test_a_bad_journal_record_before_a_good_one_stops_the_store():
    disk = FaultyDisk()
    store, _ = filled(disk)
    disk.flip_bit(path_of(store.journal.generation), 2 * BLOCK_BYTES + 40)
    before = disk.contents()
    with pytest.raises(StoreDamageError, match="lacks round 3, yet has round 4"):
        open_store(disk, Random(0))
    assert disk.contents() == before


def test_a_torn_last_record_is_kept_aside():
    disk = FaultyDisk()
    store, log = filled(disk, rounds=2)
    witness = disk.contents()["witness"]
    store.append(log, 1, 1, 2, [b"message 2"])
    store.commit()
    disk.flip_bit(path_of(store.journal.generation), 3 * BLOCK_BYTES + 40)
    with pytest.raises(StoreDamageError, match="ends before round 4, yet round 4 was committed"):
        open_store(disk, Random(0))
    disk.put("witness", witness)
    assert open_store(disk, Random(0)).state.logs[log.id].next_offset == 2
    assert b"message 2" in disk.contents()["torn-4"]


def test_one_snapshot_copy_is_enough_and_none_is_not():
    disk = FaultyDisk()
    _, log = filled(disk)
    disk.flip_bit("snapshot-b", 20)
    assert open_store(disk, Random(0)).state.logs[log.id].next_offset == 3
    disk.remove("snapshot-a")
    disk.remove("snapshot-b")
    with pytest.raises(StoreDamageError, match="both snapshot-a and snapshot-b"):
        open_store(disk, Random(0))


def test_no_journal_is_begun_beside_a_single_snapshot_copy():
    disk = FaultyDisk()
    write_snapshot(disk, encode_snapshot(State(), 1, 0))
    disk.remove("snapshot-b")
    seen = []
    disk.before_step = lambda operation, path: "journal" in path and seen.append("snapshot-b" in disk.names(""))
    open_store(disk, Random(0))
    assert set(seen) == {True}


def test_a_missing_segment_is_reported_and_its_offsets_are_not_reused():
    disk = FaultyDisk()
    store, log = filled(disk)
    store.checkpoint()
    disk.remove(log.segments[0].path)
    store = open_store(disk, Random(0))
    assert [str(each) for each in store.damage.values()] == [
        "offsets 0 to 2 are damaged: logs/1/00000000000000000000-0.segment is missing"
    ]
    assert store.append(store.state.logs[log.id], 1, 1, 0, [b"next"]) == 3


def test_a_log_that_is_not_durable_is_never_journaled_and_is_gone_at_the_next_start():
    disk = FaultyDisk()
    store = open_store(disk, Random(0))
    steps = disk.steps
    store.append(store.create_log(durable=False), 1, 1, 0, [b"fleeting"])
    store.commit()
    assert disk.steps == steps
    store.checkpoint()
    assert open_store(disk, Random(0)).state.logs == {}
    assert disk.names("logs") == []


def test_syncs_overlap_and_a_failure_of_any_is_raised(tmp_path):
    meeting = threading.Barrier(3, timeout=20)

    def work(path):
        meeting.wait()
        if path == "bad":
            raise OSError(errno.EIO, "the device failed")

    with contextlib.closing(LocalDisk(tmp_path)) as disk:
        disk.at_once(work, ["a", "b", "c"])
        for paths in ["bad", "b", "c"], ["a", "b", "bad"]:
            with pytest.raises(OSError, match="the device failed"):
                disk.at_once(work, paths)
