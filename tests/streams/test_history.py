"""Reading back what is stored: through restarts, damage, retention, truncation and compression."""

from random import Random

import pytest

from support.faulty_disk import FaultyDisk
from support.stream_client import numbered
from support.stream_peer import SetClock, at, credit_frame, peers_of
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code, OffsetSpec, OffsetType
from tailrace.streams.errors import PreconditionFailedError
from tailrace.streams.stream_row import NO_LIMIT
from tailrace.streams.upkeep import apply_retention, compress_cold

LINES = [b"%06d GET /index.html 200 " % number + b"Mozilla/5.0 " * 15 for number in range(6000)]
SEGMENT = "logs/1/00000000000000000000-0.segment"
INDEX = "logs/1/00000000000000000000-0.index"


async def stored(lines=LINES):
    """A stopped broker's disk: "s" has a record of 100 lines for each second, and "other" has one message."""
    disk, machine = FaultyDisk(), SetClock()
    async with peers_of(disk, machine) as peers:
        peer, other = await peers.open(), await peers.open()
        await peer.create("s", {"stream-max-segment-size-bytes": "400000"})
        for start in range(0, len(lines), 100):
            await peer.publish(lines[start : start + 100])
            machine.now += 1000
        await other.create("other")
        await other.publish([b"fine"])
    return disk


def stream_of(peers):
    return peers.broker.vhosts["/"].destinations["s"]


async def assert_readable(peers, first=0):
    peer = await peers.open()
    for second in (first // 100 + 1, 19, 20, 21, 59):
        moment = OffsetSpec(OffsetType.TIMESTAMP, SetClock.now + second * 1000 - 1)
        assert (await peer.ok(c.ResolveOffsetSpec, "s", moment)).offset == at(max(first, second * 100))
    await peer.subscribe("s")
    assert await peer.take(len(LINES) - first) == dict(enumerate(LINES[first:], first))


@pytest.mark.parametrize("cached_share", [0, 0.5, 1])
async def test_seek_and_replay_whatever_the_page_cache_holds(cached_share):
    disk = await stored()
    disk.cached_share = cached_share
    async with peers_of(disk) as peers:
        await assert_readable(peers)


@pytest.mark.parametrize(
    "harm",
    [lambda disk: disk.remove(INDEX), lambda disk: disk.flip_bit(INDEX, 17), lambda disk: disk.truncate(INDEX, 24)],
)
async def test_a_deleted_or_wrong_index_is_rebuilt(harm):
    disk = await stored()
    index = disk.read(INDEX, 0, 10_000)
    harm(disk)
    async with peers_of(disk) as peers:
        await assert_readable(peers)
    assert disk.read(INDEX, 0, 10_000) == index


@pytest.mark.parametrize("byte", [0, 5, 9, 17, 25, 33, 40, 9000])
async def test_a_flipped_bit_is_never_delivered(byte):
    disk = await stored()
    disk.flip_bit(SEGMENT, 5 * (34 + 10 + 100 * (4 + len(LINES[0]))) + byte)
    async with peers_of(disk) as peers:
        peer, other = await peers.open(), await peers.open()
        await peer.subscribe("s")
        assert await peer.take(500) == dict(enumerate(LINES[:500]))
        close = await peer.receive()
        assert close.code == Code.INTERNAL_ERROR
        assert close.reason.startswith("In stream 's', offsets 500 to ")
        await other.subscribe("other")
        assert await other.take(1) == {0: b"fine"}
        await other.subscribe("s", at(800), subscription=1)
        assert await other.take(5200) == dict(enumerate(LINES[800:], 800))


async def test_an_idle_stream_expires_and_its_offsets_are_not_reused(mock_clock):
    disk, machine = FaultyDisk(), SetClock()
    async with peers_of(disk, machine) as peers:
        peer = await peers.open()
        await peer.create("s", {"max-age": "1h"})
        await peer.publish(numbered(0, 5))
        for minutes, first in ((59, 0), (2, 5)):
            machine.now += minutes * 60_000
            mock_clock.jump(2)
            for _ in range(4):
                await peer.quiet()
            assert stream_of(peers).first_offset == first
    assert disk.names("logs/1") == []
    for _ in range(2):
        disk = disk.reboot()
        async with peers_of(disk) as peers:
            assert (stream_of(peers).first_offset, stream_of(peers).next_offset) == (5, 5)


async def test_an_age_limit_set_later_cuts_inside_a_segment():
    machine = SetClock()
    machine.now += 100_000
    async with peers_of(await stored(LINES[:1900]), machine) as peers:
        stream = stream_of(peers)
        stream.set_retention(age_ms_max=60_000)
        stream.log.segment_span_ms = 1000
        machine.now -= 30_000
        await apply_retention(stream)
        await stream.commits.synced()
        assert (stream.first_offset, len(stream.log.segments)) == (1000, 1)


async def test_a_size_limit_holds_as_messages_arrive_until_it_is_lifted(peers):
    peer = await peers.open()
    await peer.create("s", {"max-length-bytes": "1000000"})
    stream = stream_of(peers)
    for lifted in (False, True):
        for _ in range(30):
            await peer.publish(LINES[:500])
        await peer.quiet()
        assert stream.log.size > 3_000_000 if lifted else 750_000 < stream.log.size <= 1_000_000
        stream.set_retention(bytes_max=NO_LIMIT)


async def test_a_holder_keeps_messages_and_past_the_size_limit_blocks_that_stream_alone():
    async with peers_of(await stored()) as peers:
        stream = stream_of(peers)
        holder = stream.cursors.open("link", "shovel", holds=True)
        holder.store(50)
        stream.set_retention(bytes_max=500_000)
        await apply_retention(stream)
        await stream.commits.synced()
        assert stream.first_offset == 50
        assert "shovel 'link'" in peers.broker.alarms.local["/", "s"]
        assert not peers.broker.alarms.active
        with pytest.raises(PreconditionFailedError, match="shovel 'link' has not finished"):
            stream.truncate(60)
        holder.store(6000)
        await apply_retention(stream)
        await stream.commits.synced()
        assert stream.log.size <= 500_000
        assert stream.blocked_by is None


async def test_truncating_under_a_reader_moves_it_on_and_counts_what_it_missed():
    disk = await stored()
    async with peers_of(disk) as peers:
        stream, peer = stream_of(peers), await peers.open()
        await peer.subscribe("s", credit=1)
        await peer.take(100)
        stream.truncate(2345)
        await peer.quiet()
        disk = disk.reboot()
        await peer.send(credit_frame(0, 1))
        assert await peer.take(1) == dict(enumerate(LINES[2345:2400], 2345))
        assert [feed.missed for feed in stream.feeds] == [2245]
    async with peers_of(disk) as peers:
        await assert_readable(peers, 2345)


async def test_a_reader_notices_nothing_of_compression():
    disk = await stored()
    async with peers_of(disk) as peers:
        stream, peer = stream_of(peers), await peers.open()
        await peer.subscribe("s", credit=1)
        await peer.take(100)
        size = stream.log.size
        await compress_cold(stream, SetClock.now + 10**6)
        assert [segment.packed for segment in stream.log.segments] == [True, True, True, None]
        assert stream.log.size < size / 5
        await peer.send(credit_frame(0, 100))
        assert await peer.take(5900) == dict(enumerate(LINES[100:], 100))
    assert SEGMENT not in disk.paths()
    async with peers_of(disk.reboot()) as peers:
        await assert_readable(peers)


async def test_compression_that_saves_little_is_skipped_and_not_tried_again():
    dice = Random(0)
    disk = await stored([dice.randbytes(200) for _ in range(2500)])
    async with peers_of(disk) as peers:
        await compress_cold(stream_of(peers), SetClock.now + 10**6)
    async with peers_of(disk) as peers:
        assert [(each.packed, each.revision) for each in stream_of(peers).log.segments] == [(False, 0), (None, 0)]
