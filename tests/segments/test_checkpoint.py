"""A checkpoint is captured in steps, with rounds between them."""

from random import Random

from support.faulty_disk import FaultyDisk
from tailrace.segments.changes import STORE, Put, Trim
from tailrace.segments.recovery import open_store
from tailrace.segments.snapshot import PATHS, encode_snapshot


def test_rounds_between_its_steps_leave_no_trace_in_the_snapshot():
    disk = FaultyDisk(1)
    store = open_store(disk, Random(1))
    logs = [store.create_log() for _ in range(600)]
    for log in logs:
        store.append(log, 1, 1, 0, [b"before"])
    store.change(None, Put(STORE, "test", ("key",), b"before"))
    store.commit()
    store.switch_journal()
    checkpoint = store.begin_checkpoint()
    expected = encode_snapshot(store.state, store.journal.salt, store.journal.generation)

    steps = 0
    while checkpoint.capture_some():
        steps += 1
        for log in logs[0], logs.pop(), store.create_log():
            store.append(log, 1, 1, 0, [b"after"])
        store.drop_log(logs.pop())
        store.change(trimmed := logs.pop(), Trim(trimmed.id, 1))
        store.change(None, Put(STORE, "test", ("key",), b"after"))
        store.commit()
    store.write_checkpoint(checkpoint)
    checkpoint.finish()

    assert steps > 1
    assert disk.read(PATHS[0], 0, disk.size(PATHS[0])) == expected
    assert all(log.segments[0].flushed == log.size for log in logs[1:])
    assert 0 < logs[0].segments[0].flushed < logs[0].size
