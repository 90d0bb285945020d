"""Copying a store: whole, again, interrupted, and while its files are being removed."""

import itertools
from contextlib import suppress
from random import Random

import pytest

from support.faulty_disk import FaultyDisk, PowerLoss
from tailrace.segments.blocks import IndexLoad, whole_segment
from tailrace.segments.capture import Capture, CopyError, DivergedError, Holdings
from tailrace.segments.changes import Trim
from tailrace.segments.copy import Copy
from tailrace.segments.record import PAYLOAD_AT
from tailrace.segments.recovery import open_store
from tailrace.streams.capture import capture_store
from tailrace.streams.stream import create_stream


def fill(store, log, bodies):
    for body in bodies:
        store.append(log, 1, 1, 1000, [body])
        store.commit()


def bodies(start, end, size=100):
    return [(b"%d" % n).ljust(size, b".") for n in range(start, end)]


def new_store(seed=0, segment_bytes=500):
    store = open_store(FaultyDisk(seed), Random(seed))
    log = store.create_log()
    log.segment_bytes = segment_bytes
    store.commit()
    return store, log


def copy_to(disk, store, tamper=lambda data: data, **options):
    copy = Copy(disk, **options)
    capture = Capture(store.disk, store.state, store.journal.salt, copy.holdings)
    capture.check()
    data = tamper(b"".join(iter(capture.read, b"")))
    for start in range(0, len(data), 777):
        copy.feed(data[start : start + 777])
    copy.finish()
    return copy


def contents(disk):
    store = open_store(disk.reboot(), Random(0))
    assert not store.damage
    spans = [whole_segment(segment) for log in store.state.logs.values() for segment in log.segments]
    return [record.data[PAYLOAD_AT:] for span in spans for run in span.stored_records(store.disk) for record in run]


def test_a_repeat_takes_only_what_is_new_and_drops_what_is_gone():
    store, log = new_store()
    fill(store, log, bodies(0, 6))
    store.checkpoint()
    fill(store, log, bodies(6, 10))  # These are in the journal alone.
    disk = FaultyDisk()
    assert copy_to(disk, store).bytes_received == 10 * (100 + PAYLOAD_AT)
    assert copy_to(disk, store).bytes_received == 0
    fill(store, log, bodies(10, 13))
    store.change(log, Trim(log.id, 4))
    store.commit()
    assert copy_to(disk, store).bytes_received == 3 * (100 + PAYLOAD_AT)
    assert contents(disk) == bodies(4, 13)
    assert [f"logs/1/{name}" for name in disk.names("logs/1")] == [segment.path for segment in log.segments]


def test_the_copy_has_a_right_index():
    store, log = new_store(segment_bytes=2**20)
    disk = FaultyDisk()
    for start in (0, 10):
        fill(store, log, bodies(start, start + 10, 20_000))
        state = copy_to(disk, store).state
    load = IndexLoad(state.logs[1].segments[0])
    load.read(disk)
    assert log.segments[0].index.size
    assert not load.rebuilt


@pytest.mark.parametrize("seed", range(5))
def test_power_loss_during_a_repeat_leaves_one_of_the_two_copies(seed):
    store, log = new_store(seed)
    fill(store, log, bodies(0, 6))
    earlier = FaultyDisk(seed)
    copy_to(earlier, store)
    fill(store, log, bodies(6, 14))
    store.change(log, Trim(log.id, 4))
    store.commit()
    for step in itertools.count():
        disk, finished = earlier.reboot(power_fails_at=step), None
        with suppress(PowerLoss):
            finished = copy_to(disk, store)
        disk = disk.reboot()
        assert contents(disk) in ([bodies(4, 14)] if finished else [bodies(0, 6), bodies(4, 14)]), step
        copy_to(disk, store)
        assert contents(disk) == bodies(4, 14), step
        if finished:
            break


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [(lambda data: data[:-1], "cut short"), (lambda data: data.replace(b"7...", b"8..."), "fails its checksum")],
)
def test_a_bad_transfer_leaves_the_earlier_copy(tamper, cause):
    store, log = new_store()
    fill(store, log, bodies(0, 6))
    disk = FaultyDisk()
    copy_to(disk, store)
    fill(store, log, bodies(6, 9))
    with pytest.raises(CopyError, match=cause):
        copy_to(disk, store, tamper)
    assert contents(disk) == bodies(0, 6)


def test_damage_at_the_source_is_named_and_damage_in_the_copy_is_mended():
    store, log = new_store()
    fill(store, log, bodies(0, 10))
    store.checkpoint()
    disk = FaultyDisk()
    copy_to(disk, store)
    disk.write(log.segments[0].path, 50, [b"x"])
    disk.remove(log.segments[1].path)
    assert copy_to(disk, store, recheck=True).lost == [segment.path for segment in log.segments[:2]]
    assert contents(disk) == bodies(0, 10)
    store.disk.write(log.segments[1].path, 50, [b"x"])
    with pytest.raises(CopyError, match="offsets 4 to 7 are damaged"):
        copy_to(FaultyDisk(), store)


@pytest.mark.parametrize(("seed", "count", "cause"), [(1, 3, "another broker"), (0, 1, "newer"), (0, 3, "other mess")])
def test_another_history_is_refused(seed, count, cause):
    store, log = new_store()
    fill(store, log, bodies(0, 2))
    disk = FaultyDisk()
    copy_to(disk, store)
    other, log = new_store(seed)
    fill(other, log, bodies(5, 5 + count))
    with pytest.raises(DivergedError, match=cause):
        copy_to(disk, other)


async def test_files_outlast_their_stream_until_they_are_copied(node):
    commits = node.broker.commits
    stream = create_stream(node.broker.vhost("/"), "orders", {})
    commits.append(stream.log, 1, 1, [bytes(2**20)])
    await commits.synced()
    path, disk = stream.log.segments[0].path, commits.store.disk

    async def chores():
        await commits.synced()
        await commits.in_background(lambda: disk.sync_folder(""))

    copy = Copy(target := FaultyDisk())
    async with capture_store(commits, Holdings()) as outgoing:
        stream.delete()
        for _ in range(5):
            await chores()
        assert disk.size(path) > 2**20
        while data := await outgoing.read():
            copy.feed(data)
    copy.finish()
    assert contents(target) == [bytes(2**20)]
    while disk.names("logs"):
        await chores()
