"""Groups as stock clients use them, and as an operator steers them."""

import pytest

from support.faulty_disk import FaultyDisk
from support.stream_client import numbered
from support.stream_peer import NEXT, at, peers_of
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code
from tailrace.streams.errors import PreconditionFailedError


async def member(peers, offset, group="g"):
    peer = await peers.open()
    await peer.send(c.StoreOffset(group, "s", offset))
    assert (await peer.ok(c.QueryOffset, group, "s")).offset == offset
    return peer


async def offline_group(peers, offset):
    await (await member(peers, offset)).ok(c.Close, 1, "done")
    return peers.broker.vhosts["/"].destinations["s"].cursors.find("g")


async def test_lag_is_exact_in_messages_and_in_time(peers, peer):
    machine = peers.broker.commits.machine
    for start in (0, 10):
        await peer.publish(numbered(start, start + 10))
        machine.now += 5000
    group = await offline_group(peers, 12)
    assert (group.next_offset, group.lag, await group.lag_ms(), group.members) == (13, 7, 5000, {})


async def test_a_stored_offset_survives_retention_and_a_power_cut():
    disk = FaultyDisk()
    async with peers_of(disk) as peers:
        peer = await peers.open()
        await peer.create("s")
        await peer.publish(numbered(0, 10))
        (await offline_group(peers, 2)).stream.truncate(8)
        await peer.quiet()
        disk = disk.reboot()
    async with peers_of(disk) as peers:
        group = peers.broker.vhosts["/"].destinations["s"].cursors.find("g")
        assert (group.next_offset, group.lag, group.missed) == (8, 2, 5)
        assert (await (await peers.open()).ok(c.QueryOffset, "g", "s")).offset == 2
        await member(peers, 9)
        assert (group.lag, group.missed) == (0, 5)


async def test_an_offset_beyond_the_end_is_kept_and_shown(peers, peer, caplog):
    await peer.publish(numbered(0, 10))
    group = await offline_group(peers, 41)
    assert (group.lag, group.ahead) == (0, 32)
    assert "stored offset 41, past the end" in caplog.text


async def test_a_reset_needs_force_while_members_are_connected_and_then_holds(peers, peer, stream):
    await peer.publish(numbered(0, 10))
    connected = await member(peers, 8)
    group = stream.cursors.find("g")
    with pytest.raises(PreconditionFailedError, match="while members are connected"):
        group.reset(3)
    group.reset(3, force=True)
    assert "was reset" in (await connected.receive()).reason
    returned = await peers.open()
    await returned.send(c.StoreOffset("g", "s", 9))  # It has carried on from where it was.
    assert (await returned.ok(c.QueryOffset, "g", "s")).offset == 2
    await member(peers, 5)


@pytest.mark.parametrize("how", ["named", "same connection", "another connection"])
async def test_after_a_reset_to_zero_the_next_subscription_starts_there(peers, peer, how):
    await peer.publish(numbered(0, 3))
    (await offline_group(peers, 2)).reset(0)
    asker, stranger = await peers.open(), await peers.open(product="another")
    assert (await asker.call(c.QueryOffset, "g", "s")).code == Code.NO_OFFSET
    await stranger.subscribe("s", NEXT)
    await stranger.quiet()
    reader = asker if how == "same connection" else await peers.open()
    await reader.subscribe("s", NEXT, **({"name": "g"} if how == "named" else {}))
    assert await reader.take(3) == dict(enumerate(numbered(0, 3)))
    await reader.subscribe("s", NEXT, subscription=1)
    await reader.quiet()


async def test_a_paused_group_gets_nothing_until_it_is_resumed(peers, peer):
    await peer.publish([b"0"])
    group = await offline_group(peers, 0)
    group.pause()
    reader, other = await peers.open(), await peers.open()
    await reader.subscribe("s", at(1), name="g")
    await other.subscribe("s", at(1), name="h")
    await peer.publish([b"1"])
    assert await other.take(1) == {1: b"1"}
    await reader.quiet()
    group.resume()
    assert await reader.take(1) == {1: b"1"}


async def test_a_pause_that_could_not_hold_is_refused(peers, peer):
    await peer.subscribe("s")
    group = await offline_group(peers, 0)
    with pytest.raises(PreconditionFailedError, match="subscribe without its name"):
        group.pause()


async def test_a_deleted_group_stays_deleted_and_a_name_that_stored_nothing_leaves_nothing():
    disk = FaultyDisk()
    async with peers_of(disk) as peers:
        peer = await peers.open()
        await peer.create("s")
        await peer.subscribe("s", name="passing")
        (await offline_group(peers, 0)).delete()
        assert (await peer.call(c.QueryOffset, "g", "s")).code == Code.NO_OFFSET
        disk = disk.reboot()
    async with peers_of(disk) as peers:
        assert peers.broker.vhosts["/"].destinations["s"].cursors.by_name == {}


async def test_a_commit_writes_only_the_groups_that_moved(peers, stream):
    for number in range(2000):
        stream.cursors.open(f"group {number}").store(0)
    await stream.commits.synced()
    sizes = []
    stream.commits.observers.append(lambda sealed, _: sizes.append(len(sealed.encoded)))
    await member(peers, 0, "group 7")
    assert 0 < max(sizes) < 100
