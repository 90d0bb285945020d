"""A Stream client with no mind of its own, for sending exactly what a test says, and an engine to aim it at."""

import contextlib
import struct
import zlib
from functools import partial
from typing import NamedTuple

import trio

from support.faulty_disk import FaultyDisk
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream import entries
from tailrace.protocol.stream.codec import decode_from_server, encode
from tailrace.protocol.stream.commands import Code, Key, OffsetSpec, OffsetType
from tailrace.streams.broker import open_broker
from tailrace.streams.listener import StreamConnection
from tailrace.streams.machine import Machine
from tailrace.streams.network import Listener, bind
from tailrace.streams.settings import Settings

FIRST, LAST, NEXT = (OffsetSpec(kind) for kind in (OffsetType.FIRST, OffsetType.LAST, OffsetType.NEXT))


def at(offset):
    return OffsetSpec(OffsetType.OFFSET, offset)


class SetClock(Machine):
    """The wall clock stands still until a test moves `now`."""

    now = 1_800_000_000_000

    def clock(self):
        return self.now


class OneThread(SetClock):
    """Does blocking work on the loop, so that a mock clock cannot jump while it runs."""

    async def offload(self, work, *, urgent=False):
        await trio.lowlevel.checkpoint()
        return work()


@contextlib.asynccontextmanager
async def engine(disk=None, machine=None, **settings):
    """A broker on a disk in memory, with a Stream listener."""
    async with open_broker(disk or FaultyDisk(), Settings(**settings), machine or SetClock()) as broker:
        broker.network.listen(Listener("stream", bind("127.0.0.1", 0)), partial(StreamConnection, broker))
        yield broker


class Confirm(NamedTuple):
    publisher_id: int
    ids: list


class Delivery(NamedTuple):
    subscription_id: int
    first_offset: int
    timestamp: int
    bodies: list


class Peer:
    def __init__(self, stream):
        self.stream = stream
        self._buffer = bytearray()

    async def send(self, command):
        await self.stream.send_all(command if isinstance(command, bytes) else encode(command))

    async def receive(self):
        """The next frame, or None once the broker has closed the connection."""
        while len(self._buffer) < 4 or len(self._buffer) < (end := 4 + int.from_bytes(self._buffer[:4])):
            if not (data := await self.stream.receive_some()):
                return None
            self._buffer += data
        frame = bytes(self._buffer[4:end])
        del self._buffer[:end]
        key = int.from_bytes(frame[:2])
        if key == Key.PUBLISH_CONFIRM:
            return Confirm(frame[4], [each for (each,) in struct.iter_unpack(">Q", frame[9:])])
        if key != Key.DELIVER:
            return decode_from_server(frame)
        _, _, _, count, timestamp, _, first, crc, size = struct.unpack_from(">BBHIqQQII", frame, 5)
        data = frame[53:]
        bodies = [body for run, _ in entries.runs(data, 0, len(data)) for body in entries.split(run)]
        assert (zlib.crc32(data), len(data), len(bodies)) == (crc, size, count)
        return Delivery(frame[4], first, timestamp, bodies)

    async def call(self, kind, *fields):
        await self.send(kind(7, *fields))
        return await self.receive()

    async def ok(self, kind, *fields):
        response = await self.call(kind, *fields)
        assert response.code == Code.OK, response
        return response

    async def log_in(self, user="guest", password="guest", vhost="/", heartbeat=0, product="test"):
        """Return the code of the answer to Open."""
        await self.ok(c.PeerProperties, {"product": product})
        await self.ok(c.SaslHandshake)
        await self.ok(c.SaslAuthenticate, "PLAIN", f"\0{user}\0{password}".encode())
        await self.send(c.Tune((await self.receive()).frame_bytes_max, heartbeat))
        return (await self.call(c.Open, vhost)).code

    async def quiet(self):
        """Assert that nothing else comes before the answer to a request that waits for a commit."""
        assert (await self.call(c.DeletePublisher, 255)).code == Code.PUBLISHER_DOES_NOT_EXIST

    async def create(self, stream, arguments=None):
        """Create a stream, and declare publisher 0 on it."""
        await self.ok(c.Create, stream, arguments or {})
        await self.ok(c.DeclarePublisher, 0, "", stream)

    async def publish(self, bodies, ids=None, values=None, publisher=0):
        ids = list(range(len(bodies)) if ids is None else ids)
        await self.send(publish_frame(publisher, ids, bodies, values))
        confirmed = []
        while len(confirmed) < len(ids):
            confirmed += (await self.receive()).ids
        assert confirmed == ids

    async def subscribe(self, stream, start=FIRST, credit=1000, subscription=0, **properties):
        named = {key.replace("_", "-"): value for key, value in properties.items()}
        await self.ok(c.Subscribe, subscription, stream, start, credit, named)

    async def take(self, count):
        """At least `count` delivered messages, by offset."""
        messages = {}
        while len(messages) < count:
            delivery = await self.receive()
            assert isinstance(delivery, Delivery), delivery
            messages |= enumerate(delivery.bodies, delivery.first_offset)
        return messages


def frame(key, version, body):
    return struct.pack(">IHH", len(body) + 4, key, version) + body


def publish_frame(publisher, ids, bodies, values=None):
    items = [
        struct.pack(">Q", each) + (len(value).to_bytes(2) + value if values else b"") + entries.join([body])
        for each, body, value in zip(ids, bodies, values or bodies, strict=True)
    ]
    return frame(Key.PUBLISH, 2 if values else 1, struct.pack(">BI", publisher, len(items)) + b"".join(items))


def credit_frame(subscription, credit):
    return frame(Key.CREDIT, 1, struct.pack(">BH", subscription, credit))


class Peers(contextlib.AsyncExitStack):
    """`await peers.open()` gives a connection that is closed with this stack."""

    def __init__(self, broker):
        super().__init__()
        self.broker = broker

    async def dial(self):
        stream = await trio.open_tcp_stream("127.0.0.1", self.broker.network.listeners[0].port)
        return Peer(await self.enter_async_context(stream))

    async def open(self, heartbeat=0, product="test"):
        peer = await self.dial()
        assert await peer.log_in(heartbeat=heartbeat, product=product) == Code.OK
        return peer


@contextlib.asynccontextmanager
async def peers_of(*arguments, **settings):
    async with engine(*arguments, **settings) as broker, Peers(broker) as peers:
        yield peers
