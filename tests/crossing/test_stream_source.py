"""The stream consumer inside a broker, where a test can place bytes and move cursors directly."""

import gzip
import random
import struct

import pytest
import trio

from tailrace.amqp_bridge.crossing.source import BasicStreamSource
from tailrace.amqp_bridge.crossing.target import StreamTarget
from tailrace.amqp_bridge.message import Message
from tailrace.amqp_bridge.ports import Consumer
from tailrace.protocol.amqp091.properties import Properties, decode_properties, encode_properties
from tailrace.protocol.stream.entries import join
from tailrace.streams.stream import create_stream


class Reader(Consumer):
    def __init__(self, stream, prefetch=1000, **arguments):
        arguments = {f"x-stream-{key}": value for key, value in {"offset": "first", **arguments}.items()}
        super().__init__("tag", False, False, prefetch, arguments)
        self.messages, self.held, self.is_cancelled = [], [], False
        self.source = BasicStreamSource(stream)
        self.source.attach(self)
        self.source.wake()

    def credit(self):
        return self.prefetch - len(self.held)

    def deliver(self, message, delivery):
        self.messages.append(message)
        self.held.append(delivery)

    def cancelled(self):
        self.is_cancelled = True

    def settle(self, how, index=0):
        delivery = self.held.pop(index)
        getattr(self.source, how)(delivery)
        self.source.wake()
        return delivery.offset

    async def holding(self, count):
        with trio.fail_after(20):
            while len(self.held) < count:  # noqa: ASYNC110
                await trio.sleep(0.001)
        return [delivery.offset for delivery in self.held]


@pytest.fixture
def stream(node):
    return create_stream(node.broker.vhosts["/"], "events", {})


async def fill(stream, count):
    for number in range(count):
        stream.publish(b"%d" % number)
    await stream.commits.synced()


async def add_gzip_batch(stream, count, size, packed):
    entry = struct.pack(">BHII", 0x90, count, size, len(packed)) + packed
    stream.gather(len(entry)).add_entry(entry, 0, len(entry), b"")
    await stream.commits.synced()
    return entry


async def test_a_large_sub_batch_comes_whole_and_in_order(stream):
    bodies = [b"%d" % number * 2000 for number in range(600)]
    run = join(bodies)
    await add_gzip_batch(stream, len(bodies), len(run), gzip.compress(run, 1))
    reader = Reader(stream, offset=7)
    await reader.holding(593)
    assert [message.body for message in reader.messages] == bodies[7:]


async def test_a_bad_sub_batch_is_marked_and_reading_goes_on(stream):
    entry = await add_gzip_batch(stream, 2, 100, b"not gzip")
    await fill(stream, 1)
    reader = Reader(stream)
    assert await reader.holding(3) == [0, 1, 2]
    assert [message.body for message in reader.messages] == [entry, b"", b"0"]
    marked = ["x-unreadable" in decode_properties(message.properties).headers for message in reader.messages]
    assert marked == [True, True, False]


async def test_a_filter_value_of_any_length_matches(stream):
    for value in ("short", "v" * 70_000):
        properties = encode_properties(Properties(headers={"x-stream-filter-value": value}))
        StreamTarget(stream).put(Message(b"\0\0", properties, b""))
    assert await Reader(stream, filter="v" * 70_000).holding(1) == [1]


async def test_a_cancelled_member_keeps_its_turn_until_it_has_settled(stream):
    await fill(stream, 3)
    first, second = Reader(stream, prefetch=2, group="g"), Reader(stream, group="g")
    await first.holding(2)
    first.source.detach(first)
    first.settle("ack")
    await stream.commits.synced()
    assert second.held == []
    first.settle("requeue")
    assert await second.holding(2) == [1, 2]


async def test_a_group_is_paused_and_reset(stream):
    await fill(stream, 3)
    reader = Reader(stream, prefetch=1, group="g")
    await reader.holding(1)
    cursor = stream.cursors.find("g")
    cursor.pause()
    reader.settle("ack")
    assert (reader.held, cursor.next_offset) == ([], 1)
    cursor.resume()
    assert await reader.holding(1) == [1]

    cursor.reset(0, force=True)
    again = Reader(stream, group="g")
    reader.settle("ack")
    assert (reader.is_cancelled, cursor.next_offset) == (True, 0)
    assert await again.holding(3) == [0, 1, 2]


async def test_a_group_passes_what_its_filter_skips_and_what_retention_took(stream):
    await fill(stream, 2)
    Reader(stream, group="filtered", filter="none")
    reader = Reader(stream, group="g")
    await reader.holding(2)
    stream.truncate(2)
    await stream.commits.synced()
    reader.settle("requeue")
    reader.settle("ack")
    await fill(stream, 1)
    assert await reader.holding(1) == [2]
    reader.settle("ack")
    assert [stream.cursors.find(name).next_offset for name in ("filtered", "g")] == [3, 3]


async def test_deleting_the_stream_cancels_a_group(stream):
    await fill(stream, 2)
    readers = [Reader(stream, group="g"), Reader(stream, group="g")]
    await readers[0].holding(2)
    readers[0].settle("ack")
    stream.delete()
    readers[0].settle("ack")
    await stream.commits.synced()
    assert [reader.is_cancelled for reader in readers] == [True, True]


@pytest.mark.parametrize("seed", range(5))
async def test_a_group_finishes_each_message_once_and_never_stores_past_an_open_one(stream, seed):
    chance = random.Random(seed)
    for _ in range(10):
        await fill(stream, 10)
    reader = Reader(stream, prefetch=7, group="g")
    unfinished = set(range(100))
    while unfinished:
        held = await reader.holding(1)
        how = chance.choice(["ack", "reject", "requeue"])
        offset = reader.settle(how, chance.randrange(len(held)))
        if how != "requeue":
            unfinished.remove(offset)
        assert stream.cursors.find("g").next_offset == min(unfinished, default=100)
