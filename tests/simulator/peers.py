"""Clients for workloads, over any trio stream. Each sends its whole handshake at once."""

import contextlib
import struct
from typing import NamedTuple

import trio

from support import stream_peer
from tailrace.protocol.amqp091 import frames
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp091.codec import decode_method, encode_method
from tailrace.protocol.amqp091.properties import NO_PROPERTIES
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.codec import encode

LOGIN = b"\0guest\0guest"
FRAME_BYTES = 131072
CONNECTION_FORCED = 320


class LostError(Exception):
    """The connection is gone, which may happen at any time."""


class StreamPeer(stream_peer.Peer):
    HANDSHAKE = b"".join(
        map(
            encode,
            [
                c.PeerProperties(1, {}),
                c.SaslHandshake(2),
                c.SaslAuthenticate(3, "PLAIN", LOGIN),
                c.Tune(2**20, 0),
                c.Open(4, "/"),
            ],
        )
    )

    async def open(self):
        await self.send(self.HANDSHAKE)
        while not isinstance(await self.receive(), c.OpenResponse):
            pass

    async def receive(self):
        frame = await super().receive()
        if frame is None or (isinstance(frame, c.Close) and "shutdown" in frame.reason):
            raise LostError
        assert not isinstance(frame, c.Close), frame
        return frame

    async def bounds(self, stream):
        """The first offset and the end, or None if the stream is empty."""
        stats = (await self.ok(c.StreamStats, stream)).stats
        return None if stats["first_chunk_id"] < 0 else (stats["first_chunk_id"], stats["committed_offset"] + 1)


class Message(NamedTuple):
    tag: int
    redelivered: bool
    body: bytes


class AmqpPeer:
    """It has one channel. Deliveries that come before the answer to a call gather in `inbox`."""

    HANDSHAKE = b"".join(
        [
            frames.PROTOCOL_HEADER,
            encode_method(0, m.ConnectionStartOk({}, "PLAIN", LOGIN)),
            encode_method(0, m.ConnectionTuneOk(10, FRAME_BYTES, 0)),
            encode_method(0, m.ConnectionOpen("/")),
            encode_method(1, m.ChannelOpen()),
        ]
    )

    def __init__(self, stream):
        self.stream = stream
        self.inbox = []
        self._buffer = bytearray()

    async def open(self):
        await self.stream.send_all(self.HANDSHAKE)
        while not isinstance(await self.receive(), m.ChannelOpenOk):
            pass

    async def send(self, *items):
        await self.stream.send_all(b"".join(x if isinstance(x, bytes) else encode_method(1, x) for x in items))

    async def call(self, *methods, may_close=False):
        """Send the methods, and return the answer to the last."""
        await self.send(*methods)
        for _ in methods:
            while isinstance(answer := await self.receive(may_close), Message):
                self.inbox.append(answer)
        return answer

    async def message(self):
        message = self.inbox.pop(0) if self.inbox else await self.receive()
        assert isinstance(message, Message), message
        return message

    async def receive(self, may_close=False):
        method = decode_method(await self._frame())
        if isinstance(method, m.BasicDeliver | m.BasicGetOk):
            size, body = int.from_bytes((await self._frame())[4:12]), b""
            while len(body) < size:
                body += await self._frame()
            return Message(method.delivery_tag, method.redelivered, body)
        if isinstance(method, m.ConnectionClose) and method.reply_code == CONNECTION_FORCED:
            raise LostError
        assert may_close or not isinstance(method, m.ConnectionClose | m.ChannelClose), method
        return method

    async def _frame(self):
        buffer = self._buffer
        while len(buffer) < 7 or len(buffer) < (end := 8 + int.from_bytes(buffer[3:7])):
            if not (data := await self.stream.receive_some()):
                raise LostError
            buffer += data
        payload = bytes(buffer[7 : end - 1])
        del buffer[:end]
        return payload


def publish(exchange, key, body, properties=NO_PROPERTIES):
    room = FRAME_BYTES - 8
    return b"".join(
        [
            encode_method(1, m.BasicPublish(exchange=exchange, routing_key=key)),
            frames.encode_frame(frames.HEADER, 1, struct.pack(">HHQ", 60, 0, len(body)) + properties),
            *(frames.encode_frame(frames.BODY, 1, body[at : at + room]) for at in range(0, len(body), room)),
        ]
    )


async def until_done(site, protocol, session):
    """Call `session` with one new connection after another, until it returns."""
    while True:
        with contextlib.suppress(LostError, trio.BrokenResourceError):
            async with await site.connect(protocol) as stream:
                peer = (StreamPeer if protocol == "stream" else AmqpPeer)(stream)
                await peer.open()
                return await session(peer)
        await trio.sleep(0.01)
