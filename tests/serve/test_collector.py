"""A broker's process runs a full garbage collection only when garbage may have piled up."""

import gc
import sys
import weakref

import pytest
import trio

from support.amqp import Wire
from support.programs import eventually
from tailrace.protocol.amqp091 import methods as m
from tailrace.streams.stream import declare_stream
from tailrace.tools.collector import CHECKS_ABOVE_MAX, Collector


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def blocks(monkeypatch):
    """The size of the heap, for the test to set."""
    size = [10_000]
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: size[0])
    gc.disable()
    yield size
    gc.enable()


async def collects(collector, broker=None, checks=CHECKS_ABOVE_MAX):
    """With `broker`, it commits between the checks."""
    garbage = weakref.ref(Cycle())
    for _ in range(checks):
        if broker is not None:
            await broker.commits.synced()
        collector.check()
    return garbage() is None


async def test_a_busy_broker_collects_at_twice_the_heap_and_a_quiet_one_sooner(node, blocks):
    collector = Collector(lambda: [node.broker])
    for size, busy, expected in (
        (19_000, node.broker, False),
        (21_000, node.broker, True),
        (30_000, node.broker, False),
        (30_000, None, True),
    ):
        blocks[0] = size
        assert await collects(collector, busy) == expected


async def test_growth_that_passes_by_itself_starts_no_collection(node, blocks):
    collector = Collector(lambda: [node.broker])
    for size in 50_000, 10_000, 50_000:
        blocks[0] = size
        assert not await collects(collector, checks=CHECKS_ABOVE_MAX - 1)


async def test_a_closed_amqp_connection_is_freed_with_no_collection(node, blocks):
    def use():
        with Wire(node) as wire:
            wire.call(m.QueueDeclare(queue="jobs", exclusive=True))
            wire.socket.sendall(wire.message("jobs", b"work"))
            wire.call(m.BasicConsume(queue="jobs"))
            return weakref.ref(*node.broker.connections)

    connection = await trio.to_thread.run_sync(use)
    await trio.to_thread.run_sync(eventually, lambda: connection() is None)


async def test_new_streams_account_for_their_share_until_they_are_deleted(node, blocks):
    collector = Collector(lambda: [node.broker])
    streams = [declare_stream(node.broker.vhost("/"), f"stream-{number}", {}) for number in range(200)]
    blocks[0] += 200 * 100
    assert not await collects(collector)
    for stream in streams:
        stream.delete()
    await node.broker.commits.synced()
    assert await collects(collector, checks=2 * CHECKS_ABOVE_MAX)


async def test_stored_groups_account_for_their_share(node, blocks):
    collector = Collector(lambda: [node.broker])
    stream = declare_stream(node.broker.vhost("/"), "events", {})
    for number in range(2000):
        stream.cursors.open(f"group-{number}").store(0)
    await node.broker.commits.synced()
    blocks[0] += 2000 * 10
    assert not await collects(collector)


async def test_what_was_there_at_the_start_earns_garbage_no_room(node, blocks):
    blocks[0] = 300_000
    collector = Collector(lambda: [node.broker])
    blocks[0] += 11_000
    assert await collects(collector, node.broker)
