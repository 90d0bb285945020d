"""Whatever the order of joins, leaves, deaths and silences, a group with a live member gets exactly one active."""

from random import Random

import pytest
import trio
import trio.testing

from support.stream_peer import FIRST, NEXT, at
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code

JOIN = {"single-active-consumer": "true", "name": "g"}


class Member:
    """Knows only what it was told, as a real client does."""

    def __init__(self, peer, members, delay):
        self.peer, self.members, self.delay = peer, members, delay
        self.is_active = False
        self.scope = trio.CancelScope()

    async def run(self):
        with self.scope:
            while isinstance(update := await self.peer.receive(), c.ConsumerUpdate):
                assert not (update.active and any(each.is_active for each in self.members))
                await trio.sleep(min(self.delay, 59))
                self.is_active = update.active and self.delay < 59
                if self.delay < 59:
                    await self.peer.send(c.ConsumerUpdateResponse(update.correlation_id, Code.OK, NEXT))
            self.members.remove(self)

    async def go(self, politely):
        self.scope.cancel()
        self.members.remove(self)
        await (self.peer.send(c.Unsubscribe(1, 0)) if politely else self.peer.stream.aclose())


@pytest.mark.parametrize("partition", [None, 1, 2])
@pytest.mark.parametrize("seed", range(6))
async def test_random_schedules(peers, mock_clock, nursery, seed, partition):
    dice, members = Random(seed), []
    await (await peers.open()).ok(c.CreateSuperStream, "ss", ["ss-0", "ss-1", "ss-2"], ["0", "1", "2"], {})
    properties = JOIN if partition is None else {**JOIN, "super-stream": "ss"}

    async def pass_time(seconds):
        for _ in range(seconds // 5):
            mock_clock.jump(5)
            await trio.testing.wait_all_tasks_blocked()

    for step in range(25):
        if members and dice.random() < 0.4 and step < 24:
            await dice.choice(members).go(politely=dice.random() < 0.5)
        else:
            peer = await peers.open()
            await peer.subscribe(f"ss-{partition or 0}", NEXT, **properties)
            members.append(Member(peer, members, dice.choice([0, 0, 8, 99]) if step < 24 else 0))
            nursery.start_soon(members[-1].run)
        await pass_time(dice.choice([0, 0, 5, 30]))
    await pass_time(80 * (1 + sum(each.delay > 59 for each in members)))
    assert [each for each in members if each.is_active] == [members[(partition or 0) % len(members)]]


async def test_hand_over_waits_for_the_holder_and_starts_where_the_successor_says(peers):
    first, second = await peers.open(), await peers.open()
    await first.ok(c.CreateSuperStream, "ss", ["ss-0", "ss-1"], ["0", "1"], {})
    await first.ok(c.DeclarePublisher, 0, "", "ss-1")
    await first.publish([b"0", b"1"])
    await first.subscribe("ss-1", FIRST, **JOIN, super_stream="ss")
    assert await first.receive() == c.ConsumerUpdate(0, 0, True)
    await first.send(c.ConsumerUpdateResponse(0))
    assert await first.take(2) == {0: b"0", 1: b"1"}
    assert (await second.call(c.Subscribe, 0, "ss-1", FIRST, 10, JOIN)).code == Code.PRECONDITION_FAILED
    await second.subscribe("ss-1", FIRST, **JOIN, super_stream="ss")
    assert await first.receive() == c.ConsumerUpdate(1, 0, False)
    await first.publish([b"2"])
    await second.quiet()
    await first.send(c.ConsumerUpdateResponse(1))
    assert await second.receive() == c.ConsumerUpdate(0, 0, True)
    await second.send(c.ConsumerUpdateResponse(0, Code.OK, at(2)))
    assert await second.take(1) == {2: b"2"}
    await first.quiet()
