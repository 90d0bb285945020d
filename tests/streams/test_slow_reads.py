"""Reads that miss the page cache go to a thread, are shared, and run ahead of a reader that goes on in order."""

import contextlib
from random import Random

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from support.faulty_disk import FaultyDisk
from support.stream_peer import OneThread, engine
from tailrace.segments.cache import BLOCK_CACHE_BYTES
from tailrace.segments.rewrite import Rewrite
from tailrace.streams.errors import StreamDamageError
from tailrace.streams.stream import create_stream

COUNT, BODY_BYTES = 160, 70_000  # A block for each message, and more than the cache holds.


class Disk(FaultyDisk):
    def __init__(self):
        super().__init__()
        self.positions = []
        """Of each read from a segment."""

    def read(self, path, position, size):
        self.positions += [position] * path.endswith(".segment")
        return super().read(path, position, size)


class Machine(OneThread):
    jobs = 0

    async def offload(self, work, *, urgent=False):
        self.jobs += 1
        return await super().offload(work)


def body(offset):
    return Random(offset).randbytes(BODY_BYTES // 10) * 10


@contextlib.asynccontextmanager
async def cold_stream(count=COUNT, is_packed=False, segment_bytes=2**26, padding=b""):
    """A stream of which nothing is cached but its index."""
    disk, machine = Disk(), Machine()
    async with engine(disk, machine) as broker:
        stream = create_stream(broker.vhost("/"), "s", {})
        stream.log.segment_bytes = segment_bytes
        for offset in range(count):
            stream.publish(body(offset) + padding)
            await broker.commits.synced()
        broker.commits.roll(stream.log)
    disk.cached_share = 0
    async with engine(disk, machine, scrub_bytes_per_second=0, compress_after_seconds=None) as broker:
        stream = broker.vhost("/").destination("s")
        if is_packed:
            assert await broker.commits.rewrite(stream.log, stream.log.segments[0], Rewrite.pack)
        await stream.read(count - 1)
        await wait_all_tasks_blocked()
        disk.positions.clear()
        machine.jobs = 0
        yield stream, disk, machine


async def read(stream, start, end):
    while start < end:
        for record in await stream.read(start):
            assert record.first_offset == start
            assert body(start) in record.data
            start = record.next_offset
    await wait_all_tasks_blocked()


async def test_only_a_cached_block_is_read_on_the_loop():
    async with cold_stream(9) as (stream, disk, machine):
        assert stream.commits.reader.read_nowait(stream.log, 3) is None
        assert not disk.positions
        disk.cached_share = 1
        assert stream.commits.reader.read_nowait(stream.log, 3)[0].first_offset == 3
        assert machine.jobs == 0


async def test_a_compressed_block_is_never_unpacked_on_the_loop():
    async with cold_stream(12, is_packed=True) as (stream, disk, _):
        disk.cached_share = 1
        assert stream.commits.reader.read_nowait(stream.log, 0) is None
        await read(stream, 0, 12)


async def test_a_look_up_reads_nothing_ahead_and_readers_of_one_block_share_its_read():
    async with cold_stream(20) as (stream, disk, machine):
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(read, stream, 3, 4)
        assert (len(disk.positions), machine.jobs) == (1, 1)


async def test_a_replay_reads_each_block_once_in_few_jobs_and_within_the_cache():
    async with cold_stream() as (stream, disk, machine):
        await read(stream, 0, 3)
        assert 3 < len(disk.positions) < COUNT // 4
        await read(stream, 3, COUNT - 1)
        assert len(disk.positions) == len(set(disk.positions))
        assert machine.jobs < COUNT // 10
        assert stream.commits.reader.cache.size < BLOCK_CACHE_BYTES + 2 * BODY_BYTES


@pytest.mark.parametrize(("count", "padding_bytes"), [(60, 0), (7, 5 * 2**20)])
async def test_reading_ahead_crosses_segments_and_takes_in_large_messages(count, padding_bytes):
    segment_bytes = 12 * BODY_BYTES + 2 * padding_bytes
    async with cold_stream(count, False, segment_bytes, bytes(padding_bytes)) as (stream, disk, _):
        assert len(stream.log.segments) > 2
        await read(stream, 0, 2)
        for offset in range(2, count - 1):
            assert stream.commits.reader.read_nowait(stream.log, offset)[0].first_offset == offset
            await wait_all_tasks_blocked()
        assert len(disk.positions) <= count


async def test_damage_in_a_block_that_is_read_ahead_waits_for_a_reader_to_reach_it():
    async with cold_stream(20) as (stream, disk, _):
        disk.flip_bit(stream.log.segments[0].path, 6 * BODY_BYTES + BODY_BYTES // 2)
        await read(stream, 0, 6)
        assert max(disk.positions) > 7 * BODY_BYTES
        assert not stream.commits.store.damage
        with pytest.raises(StreamDamageError, match="offsets 6 to 6"):
            await stream.read(6)
        await read(stream, 7, 20)


async def test_a_segment_that_is_removed_while_it_is_read_ahead_is_no_damage():
    async with cold_stream(20) as (stream, disk, machine):
        await read(stream, 0, 1)
        honest, removed = machine.offload, trio.Event()

        async def late(work, *, urgent=False):
            machine.offload = honest
            await removed.wait()
            return await honest(work)

        machine.offload, path = late, stream.log.segments[0].path
        stream.commits.reader.read_nowait(stream.log, 1)
        async with trio.open_nursery() as nursery:
            await wait_all_tasks_blocked()
            nursery.start_soon(stream.read, 3)
            await wait_all_tasks_blocked()
            stream.commits.trim(stream.log, 20)
            await stream.commits.synced()
            await wait_all_tasks_blocked()
            assert path not in disk.paths()
            removed.set()
        assert not stream.commits.store.damage
