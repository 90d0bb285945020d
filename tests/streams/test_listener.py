"""The Stream protocol, frame by frame."""

import pytest
import trio
import trio.lowlevel

from support.faulty_disk import FaultyDisk
from support.stream_client import numbered
from support.stream_peer import FIRST, LAST, NEXT, at, credit_frame, frame, peers_of, publish_frame
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code, Key, OffsetSpec, OffsetType


@pytest.mark.parametrize(
    ("start", "first"),
    [(FIRST, 0), (LAST, 20), (NEXT, 30), (at(15), 15), (at(2**64 - 1), 30), (-5, 0), (1, 10), (1000, 10), (2001, 30)],
)
async def test_where_a_subscription_starts(peers, peer, start, first):
    machine = peers.broker.commits.machine
    if isinstance(start, int):
        start = OffsetSpec(OffsetType.TIMESTAMP, machine.now + start)
    for number in (0, 10, 20):
        await peer.publish(numbered(number, number + 10))
        machine.now += 1000
    reader = await peers.open()
    assert (await reader.ok(c.ResolveOffsetSpec, "s", start)).offset == at(first)
    await reader.subscribe("s", start)
    await peer.publish([b"30"])
    assert await reader.take(31 - first) == dict(enumerate(numbered(first, 31), first))


async def test_credit_counts_chunks_and_is_never_overdrawn(peers, peer):
    for number in range(3):
        await peer.publish([b"%d" % number])
        peers.broker.commits.machine.now += 1
    await peer.subscribe("s", credit=1)
    assert await peer.take(1) == {0: b"0"}
    await peer.quiet()
    await peer.send(credit_frame(0, 5))
    assert await peer.take(2) == {1: b"1", 2: b"2"}
    await peer.send(credit_frame(9, 1))
    assert await peer.receive() == c.CreditResponse(Code.SUBSCRIPTION_ID_UNKNOWN, 9)


async def test_records_of_one_millisecond_travel_as_one_chunk(peer):
    for body in numbered(0, 5):
        await peer.publish([body])
    await peer.subscribe("s", credit=1)
    assert (await peer.receive()).bodies == numbered(0, 5)


async def test_stats(peer):
    assert set((await peer.ok(c.StreamStats, "s")).stats.values()) == {-1}
    await peer.publish(numbered(0, 4))
    await peer.publish(numbered(4, 9))
    assert (await peer.ok(c.StreamStats, "s")).stats == {
        "first_chunk_id": 0,
        "last_chunk_id": 4,
        "committed_chunk_id": 4,
        "committed_offset": 8,
    }


async def test_deduplication_tells_zero_from_none_and_survives_a_power_cut():
    disk = FaultyDisk()
    async with peers_of(disk) as peers:
        peer = await peers.open()
        await peer.ok(c.Create, "s", {})
        await peer.ok(c.DeclarePublisher, 0, "p", "s")
        await peer.publish([b"a", b"again", b"b", b"late", b"c"], ids=[0, 0, 5, 3, 2**63 + 1])
        disk = disk.reboot()
    async with peers_of(disk) as peers:
        peer = await peers.open()
        assert (await peer.ok(c.QueryPublisherSequence, "p", "s")).sequence == 2**63 + 1
        await peer.ok(c.DeclarePublisher, 0, "p", "s")
        await peer.publish([b"again", b"d"], ids=[2**63 + 1, 2**64 - 1])
        await peer.subscribe("s")
        assert list((await peer.take(4)).values()) == [b"a", b"b", b"c", b"d"]


async def test_an_unknown_publisher_gets_an_error_for_each_message(peer):
    await peer.send(publish_frame(3, [8, 9], [b"a", b"b"]))
    assert await peer.receive() == c.PublishError(3, [c.PublishFailure(8, 18), c.PublishFailure(9, 18)])


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("s", {}, Code.STREAM_ALREADY_EXISTS),
        ("s", {"max-age": "1h"}, Code.PRECONDITION_FAILED),
        ("", {}, Code.PRECONDITION_FAILED),
        ("amq.s", {}, Code.PRECONDITION_FAILED),
        ("x" * 256, {}, Code.PRECONDITION_FAILED),
        ("t", {"max-age": "0s"}, Code.PRECONDITION_FAILED),
        ("t", {"max-length-bytes": "-5"}, Code.PRECONDITION_FAILED),
        ("t", {"stream-max-segment-size-bytes": "3000000001"}, Code.PRECONDITION_FAILED),
        ("t", {"max-age": "7D", "unknown": "x"}, Code.OK),
    ],
)
async def test_create(peer, name, arguments, code):
    assert (await peer.call(c.Create, name, arguments)).code == code


@pytest.mark.parametrize("name", ["../x", "/a/b", "ünï✓", "x" * 255, ".", "a\0b"])
async def test_a_name_is_only_a_name(name):
    disk = FaultyDisk()
    async with peers_of(disk) as peers:
        peer = await peers.open()
        await peer.create(name)
        await peer.publish([b"kept"])
    assert [path for path in disk.paths() if "/" in path] == ["logs/1/00000000000000000000-0.segment"]
    async with peers_of(disk.reboot()) as peers:
        peer = await peers.open()
        await peer.subscribe(name)
        assert await peer.take(1) == {0: b"kept"}


async def test_deleting_tells_each_user_once_and_frees_their_ids(peers, peer):
    other = await peers.open()
    await other.subscribe("s")
    await other.send(c.StoreOffset("g", "s", 3))
    await other.quiet()
    await peer.ok(c.Delete, "s")
    for each in (peer, other):
        assert await each.receive() == c.MetadataUpdate(Code.STREAM_NOT_AVAILABLE, "s")
        await each.quiet()
    await peer.create("s")
    await other.subscribe("s")
    assert (await other.call(c.QueryOffset, "g", "s")).code == Code.NO_OFFSET


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"\x7f\xff\xff\xff", Code.FRAME_TOO_LARGE),
        ((2**20 + 1).to_bytes(4), Code.FRAME_TOO_LARGE),
        (bytes(4), Code.UNKNOWN_FRAME),
        (frame(99, 1, b""), Code.UNKNOWN_FRAME),
        (frame(Key.PUBLISH, 1, b"\0"), Code.UNKNOWN_FRAME),
        (frame(Key.PUBLISH, 1, b"\0\0\0\0\2" + publish_frame(0, [1], [b"half"])[13:]), Code.UNKNOWN_FRAME),
        (frame(Key.PUBLISH, 1, publish_frame(0, [1], [b"cut short"])[8:-1]), Code.UNKNOWN_FRAME),
        (frame(Key.PUBLISH, 2, b"\0\0\0\0\1" + bytes(8) + b"\x7f\0" + bytes(8)), Code.UNKNOWN_FRAME),
        pytest.param(publish_frame(0, [1], [b"m"], [bytes(2**15)]), Code.UNKNOWN_FRAME, id="long filter value"),
        (frame(Key.CREATE, 1, bytes(5)), Code.UNKNOWN_FRAME),
    ],
)
async def test_a_bad_frame_closes_that_connection_alone_and_stores_nothing(peers, peer, stream, data, code):
    other = await peers.open()
    await peer.send(publish_frame(0, [1], [b"good"]) + data)
    assert (await peer.receive()).ids == [1]
    assert (await peer.receive()).code == code
    assert await peer.receive() is None
    await other.quiet()
    assert stream.next_offset == 1


async def test_frames_may_arrive_a_byte_at_a_time(peer):
    for byte in publish_frame(0, [4], [b"slow"]):
        await peer.send(bytes([byte]))
        await trio.lowlevel.checkpoint()
    assert (await peer.receive()).ids == [4]


async def test_nothing_is_served_before_open(peers, stream):
    stranger = await peers.dial()
    assert await stranger.call(c.Delete, "s") is None
    assert not stream.is_deleted


async def test_silent_peers_are_dropped(peers, mock_clock):
    stranger, peer = await peers.dial(), await peers.open(heartbeat=4)
    mock_clock.autojump_threshold = 0.01
    assert await peer.receive() == c.Heartbeat()
    while await peer.receive() is not None:
        assert trio.current_time() < 11
    assert trio.current_time() > 8
    assert await stranger.receive() is None


async def test_a_subscriber_that_stops_reading_holds_bounded_memory_and_slows_nobody(peers, peer, stream):
    stalled, reader = await peers.open(), await peers.open()
    await stalled.subscribe("s", credit=30_000)
    await reader.subscribe("s", credit=30_000)
    for _ in range(60):
        await peer.publish([bytes(100_000)] * 5)
        await reader.take(5)
    assert max(each.wire.queued_bytes for each in peers.broker.connections) < 2**20
    assert list(await stalled.take(300)) == list(range(300))


async def test_low_disk_space_blocks_publishers_before_a_write_fails_and_lets_them_go_on():
    disk = FaultyDisk(capacity=38 * 2**20)
    async with peers_of(disk, disk_free_bytes_min=2**20) as peers:
        peer, reader = await peers.open(), await peers.open()
        await peer.create("s")
        while not peers.broker.alarms.active:
            await peer.publish([bytes(600_000)])
        await peer.send(publish_frame(0, [1], [b"waits"]))
        await reader.subscribe("s", credit=1)
        assert await reader.take(1) == {0: bytes(600_000)}
        assert [each.blocked_by for each in peers.broker.connections] == ["low on disk", None]
        disk.capacity *= 2
        peers.broker.disk.measure()
        assert (await peer.receive()).ids == [1]


@pytest.mark.parametrize(
    ("properties", "offsets"),
    [
        ({"filter.0": "a"}, [1, 2, 5]),
        ({"filter.0": "a", "filter.1": "b"}, [1, 2, 3, 5]),
        ({"filter.0": "b", "match-unfiltered": "true"}, [0, 3, 4, 6]),
        ({"match-unfiltered": "true"}, [0, 1, 2, 3, 4, 5, 6]),
    ],
)
async def test_filters_leave_out_single_messages(peer, properties, offsets):
    await peer.publish(numbered(0, 6), values=[b"", b"a", b"a", b"b", b"", b"a"])
    await peer.publish([b"6"])
    await peer.subscribe("s", **properties)
    assert await peer.take(len(offsets)) == {offset: b"%d" % offset for offset in offsets}
    await peer.quiet()


async def test_a_dense_filter_is_not_cut_into_a_chunk_for_each_message(peer):
    await peer.publish(numbered(0, 1000), values=[b"a", b"b"] * 500)
    await peer.subscribe("s", at(101), credit=1, **{"filter.0": "a"})
    assert await peer.take(1) == dict(enumerate(numbered(101, 999), 101))
