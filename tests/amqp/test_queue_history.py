"""Queues on streams, rewinding and browsing. These reach into the engine for what has no AMQP method."""

from functools import partial

import pytest
import trio

from support.amqp import Client, Wire, bodies, refused
from tailrace.amqp_bridge.queues.history import browse, rewind
from tailrace.protocol.amqp091 import methods as m
from tailrace.streams.errors import PreconditionFailedError
from tailrace.streams.position import Position


@pytest.fixture
async def run(node):
    """`await run(step)` calls `step(client)` on a thread."""
    client = await trio.to_thread.run_sync(Client, node)
    yield lambda step: trio.to_thread.run_sync(step, client)
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(client.close)


def find(node, name):
    return node.broker.vhost("/").destination(name)


def drained(queue):
    return lambda client: "".join(bodies(client.drain(queue)))


def history(client, texts="abcde", **arguments):
    client.declare("events", queue_type="stream")
    client.publish("events", *texts)
    client.declare("workers", source_stream="events", **arguments)


def test_workers_share_a_stream_across_a_kill(own_broker, connect):
    client = connect(own_broker)
    client.declare("dead")
    history(client, dead_letter_exchange="", dead_letter_routing_key="dead")
    client.declare("late", source_stream="events", source_offset=3)
    tags = [client.get("workers")[0].delivery_tag for _ in range(4)]
    client.channel.basic_ack(tags[1])
    client.channel.basic_reject(tags[2], requeue=False)
    client.publish("events", "f")
    own_broker.kill_and_restart()
    client = connect(own_broker)
    assert [drained(queue)(client) for queue in ("dead", "late")] == ["c", "def"]
    inbox = client.consume("workers")
    client.publish("events", "g")
    client.wait(lambda: len(inbox) == 5)
    assert [(properties.headers["x-stream-offset"], body) for _, properties, body in inbox] == [
        (0, b"a"),
        (3, b"d"),
        (4, b"e"),
        (5, b"f"),
        (6, b"g"),
    ]


def test_source_arguments_are_checked(ours, name):
    with refused(404):
        ours.declare(name, source_stream=f"{name}.stream")
    ours.declare(f"{name}.stream", queue_type="stream")
    for arguments in ({"source_offset": "soon"}, {"retain": "1D"}, {"source_hold": 1}):
        with refused(406, "invalid arg"):
            ours.declare(name, source_stream=f"{name}.stream", **arguments)
    ours.declare(name, source_stream=f"{name}.stream", source_offset="1h")
    ours.channel.queue_delete(f"{name}.stream")
    with refused(404):
        ours.count(name)


async def test_queue_on_a_stream_is_one_of_its_groups(node, run):
    await run(history)
    stream = find(node, "events")
    cursor = stream.cursors.find("workers")
    await run(lambda client: (client.get("workers", True), client.get("workers"), client.get("workers", True)))
    await node.broker.commits.synced()
    assert (cursor.kind, cursor.next_offset, cursor.lag) == ("queue", 1, 3)
    with pytest.raises(PreconditionFailedError, match="has not finished"):
        stream.truncate(2)
    cursor.pause()
    assert await run(drained("workers")) == ""
    cursor.resume()
    await rewind(find(node, "workers"), Position("first"))
    await run(lambda client: client.channel.basic_ack(2))  # From before the rewind, so it no longer counts.
    assert await run(drained("workers")) == "abcde"
    await run(lambda client: client.channel.queue_delete("workers"))
    assert not stream.cursors.by_name


async def test_retention_passes_a_queue_that_does_not_hold(node, run):
    await run(partial(history, source_hold=False))
    await run(lambda client: client.get("workers"))
    stream = find(node, "events")
    stream.truncate(3)
    await node.broker.commits.synced()
    await run(lambda client: client.channel.basic_nack(1))
    assert await run(drained("workers")) == "de"
    assert stream.cursors.find("workers").missed == 3


async def test_rewind_brings_back_what_was_acknowledged(node, run):
    await run(lambda client: (client.declare("q", retain="1D"), client.declare("plain"), client.publish("q", *"abcde")))
    await run(lambda client: [client.get("q", auto_ack) for auto_ack in (True, True, False, True)])
    queue = find(node, "q")
    assert await rewind(queue, Position("offset", 1)) == 2
    assert (queue.ready, queue.ready_bytes, queue.unacknowledged) == (3, 3, 1)
    assert await run(drained("q")) == "bde"
    assert await rewind(queue, Position("time", 0)) == 4
    assert await run(drained("q")) == "abde"
    with pytest.raises(PreconditionFailedError, match="without x-retain"):
        await rewind(find(node, "plain"), Position("first"))


async def test_retained_messages_go_once_they_have_been_acknowledged_long_enough(node, run):
    await run(lambda client: (client.declare("q", retain="1s"), client.publish("q", "a"), client.drain("q")))
    queue = find(node, "q")
    assert queue.disk_bytes
    while queue.disk_bytes:  # noqa: ASYNC110
        await trio.sleep(0.05)
    assert await rewind(queue, Position("first")) == 0


async def test_browse_takes_nothing(node, run):
    await run(lambda client: (client.declare("q", max_priority=1), client.publish("q", *"abc")))
    await run(lambda client: (client.get("q"), client.get("q"), client.channel.basic_nack(1)))
    await run(lambda client: (client.publish("q", "!", priority=1), client.count("q")))
    seen = [(each.message.body, each.redelivered) async for part in browse(find(node, "q")) for each in part]
    assert seen == [(b"!", False), (b"a", True), (b"c", False)]
    assert await run(drained("q")) == "!ac"


async def test_alarm_blocks_publishers_and_tells_them(node, run):
    await run(lambda client: (client.declare("q"), client.publish("q", "old")))
    with await trio.to_thread.run_sync(partial(Wire, node, capabilities=["connection.blocked"])) as wire:
        node.broker.alarms.set("patience", "The test says so.")
        wire.socket.sendall(wire.message("q", b"new"))
        assert await trio.to_thread.run_sync(wire.method) == m.ConnectionBlocked("low on patience")
        assert await run(drained("q")) == "old"
        node.broker.alarms.set("patience", None)
        assert await trio.to_thread.run_sync(wire.method) == m.ConnectionUnblocked()
        assert (await trio.to_thread.run_sync(wire.call, m.QueueDeclare(queue="q", passive=True))).message_count == 1
