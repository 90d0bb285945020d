"""Past each limit comes a clear refusal, which costs the broker little memory and time."""

import contextlib
import re
import socket
import struct

import pytest
import trio

from simulator.peers import StreamPeer
from support import amqp10, stream_peer
from support.amqp import Wire, x
from support.api import Api
from support.programs import TESTS
from support.stream_client import sub_batch
from tailrace.protocol import limits
from tailrace.protocol.amqp091 import frames, tables
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp091.codec import encode_method
from tailrace.protocol.amqp091.properties import Properties, decode_properties, encode_properties
from tailrace.protocol.amqp10 import frames as amqp10_frames
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Code, Key

FRAME_BYTES = 4 * 2**20
UNITS = {
    "": 1,
    "bytes": 1,
    "s": 1,
    "levels": 1,
    "KiB": 2**10,
    "MiB": 2**20,
    "GiB": 2**30,
    "years": 365 * 86_400_000,
    "quarter": 4,
}


def test_the_manual_lists_every_limit_with_its_value():
    rows = re.findall(r"^\|[^|]+\| ([\d,]+) ?(\w*)[^|]*\|[^|]+\| `([A-Z_]+)` \|$", _manual(), re.MULTILINE)
    listed = {name: int(number.replace(",", "")) * UNITS[unit] for number, unit, name in rows}
    assert listed == {name: value for name, value in vars(limits).items() if name.isupper()}


def _manual():
    return (TESTS.parent / "docs/limits.md").read_text()


def nested(depth):
    """A table of tables, built without the encoder, which would refuse it."""
    return b"".join(struct.pack(">I", 7 * level) + b"\1kF" for level in range(depth, 0, -1)) + bytes(4)


def declare_with(table):
    return frames.encode_frame(frames.METHOD, 1, encode_method(1, m.QueueDeclare(queue="q"))[7:-5] + table)


def with_headers(table):
    return lambda wire: wire.message("q", b"", b"\x20\0" + table)


def wide(size):
    return struct.pack(">I", size + 7) + b"\1kS" + struct.pack(">I", size) + bytes(size)


AMQP = {
    "frame": (lambda wire: struct.pack(">BHI", frames.BODY, 1, 2**32 - 1), 501, "frame"),
    "message": (lambda wire: wire.message("q", b"", size=2**62), 406, "larger than configured max size"),
    "nested arguments": (lambda wire: declare_with(nested(100_000)), 502, "64 levels"),
    "nested headers": (with_headers(nested(50_000)), 502, "64 levels"),
    "table": (lambda wire: declare_with(wide(limits.TABLE_BYTES_MAX)), 502, "larger than the limit"),
    "headers": (with_headers(wide(limits.HEADERS_BYTES_MAX)), 502, "larger than the limit"),
    "channel": (lambda wire: encode_method(11, m.ChannelOpen()), 530, "channel_max"),
    "expiration": (
        lambda wire: wire.message("q", b"", encode_properties(Properties(expiration="9" * 255))),
        406,
        "invalid expiration",
    ),
}


@pytest.mark.parametrize("case", AMQP)
def test_amqp(capped, case):
    make, code, text = AMQP[case]
    with capped.within(), Wire(capped, frame_max=FRAME_BYTES) as wire:
        wire.socket.sendall(make(wire))
        refusal = wire.method()
    assert refusal.reply_code == code
    assert text in refusal.reply_text


def performative(value):
    return amqp10_frames.frame(amqp10_frames.AMQP_FRAME, 0, b"\0\x53\x12" + value)


def nested_lists(depth):
    return b"".join(b"\xd0" + struct.pack(">II", 9 * level - 4, 1) for level in range(depth, 0, -1)) + b"\x40"


AMQP10 = {
    "frame": (b"\xff\xff\xff\xff\2\0\0\0", "connection", "above the maximum"),
    "nesting": (performative(nested_lists(50_000)), "connection", "64 deep"),
    "four billion nulls": (performative(b"\xc0\x0b\1\xf0\0\0\0\5\xff\xff\xff\xff\x40"), "connection", "too many"),
    "link name": (
        p.encode_frame(0, p.Attach("x" * (limits.LINK_NAME_BYTES_MAX + 1), 0, p.SENDER)),
        "session",
        "at most",
    ),
}


@pytest.mark.parametrize("case", AMQP10)
def test_amqp10(capped, case):
    data, level, text = AMQP10[case]
    with capped.within(), amqp10.Peer(capped) as peer:
        peer.socket.sendall(data)
        with pytest.raises(amqp10.RefusedError, match=text) as refusal:
            peer.wait(amqp10.NOTHING)
    assert refusal.value.level == level


def test_a_table_at_the_limits_is_taken(capped, name):
    headers = tables.decode_table(nested(limits.NESTING_DEPTH_MAX - 1)) | {"wide": "x" * 500_000}
    with capped.within(), Wire(capped, frame_max=FRAME_BYTES) as wire:
        wire.call(m.QueueDeclare(queue=name.ljust(limits.NAME_BYTES_MAX, "x"), exclusive=True))
        wire.socket.sendall(wire.message(name.ljust(255, "x"), b"", encode_properties(Properties(headers=headers))))
        assert isinstance(wire.call(m.BasicGet()), m.BasicGetOk)
        assert decode_properties(wire.content()[0]).headers == headers


@pytest.mark.parametrize(
    ("port", "claim"), [("amqp", frames.PROTOCOL_HEADER + b"\1\0\0\0\1\0\0"), ("stream", b"\0\1\0\0")]
)
def test_a_large_frame_before_the_login_ends_the_connection(capped, port, claim):
    with capped.within(), socket.create_connection((capped.host, capped.ports[port]), timeout=8) as sock:
        sock.sendall(claim)
        while sock.recv(65536):  # This times out before the handshake would.
            pass


def test_an_open_transaction(roomy):
    with roomy.within(megabytes=330, cpu_seconds=10), Wire(roomy) as wire:
        wire.call(m.TxSelect())
        message = wire.message("q", bytes(4 * 2**20))
        for _ in range(2 * limits.HELD_BYTES_MAX // len(message)):
            wire.socket.sendall(message)
        refusal = wire.method()
    assert refusal.reply_code == 406
    assert "open transactions" in refusal.reply_text


@contextlib.asynccontextmanager
async def stream_peer_of(server):
    async with await trio.open_tcp_stream(server.host, server.stream_port) as stream:
        await StreamPeer(stream).open()
        yield stream_peer.Peer(stream)


async def test_a_stream_frame(capped):
    with capped.within():
        async with stream_peer_of(capped) as peer:
            await peer.send(b"\xff" * 4)
            assert (await peer.receive()).code == Code.FRAME_TOO_LARGE


async def test_stream_names_and_partitions(capped, name):
    long, many = "x" * (limits.NAME_BYTES_MAX + 1), [str(number) for number in range(limits.PARTITIONS_MAX + 1)]
    with capped.within():
        async with stream_peer_of(capped) as peer:
            await peer.create(name)
            for request in [
                (c.Create, long, {}),
                (c.DeclarePublisher, 1, long, name),
                (c.Subscribe, 0, name, stream_peer.FIRST, 1, {"name": long}),
                (c.CreateSuperStream, name, many, many, {}),
            ]:
                assert (await peer.call(*request)).code == Code.PRECONDITION_FAILED


@pytest.mark.parametrize("declared", [100, limits.UNPACKED_BYTES_MAX + 1])
async def test_a_sub_batch_that_unpacks_to_too_much_is_delivered_packed(capped, name, declared):
    batch = sub_batch([bytes(limits.UNPACKED_BYTES_MAX)], "zstd", size=declared)
    with capped.within():
        async with stream_peer_of(capped) as peer:
            await peer.create(name)
            await peer.send(stream_peer.frame(Key.PUBLISH, 1, struct.pack(">BIQ", 0, 1, 0) + batch))
            await peer.receive()
        with Wire(capped) as wire:
            wire.call(m.BasicQos(prefetch_count=1))
            wire.call(m.BasicConsume(queue=name, arguments=x(stream_offset="first")))
            wire.method()
            properties, body = wire.content()
    assert body == batch
    assert "sub-batch" in decode_properties(properties).headers["x-unreadable"]


HTTP = {
    "head": ("GET /api/overview", f"X-Padding: {'x' * 2 * limits.HTTP_HEAD_BYTES_MAX}", 431),
    "body": ("PUT /api/vhosts/v", f"Content-Length: {limits.HTTP_BODY_BYTES_MAX + 1}\r\n\r\n", 413),
    "large body": ("POST /api/definitions", f"Content-Length: {limits.HTTP_LARGE_BODY_BYTES_MAX + 1}\r\n\r\n", 413),
}


@pytest.mark.parametrize("case", HTTP)
def test_http(capped, case):
    line, rest, status = HTTP[case]
    head = "Host: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nContent-Type: application/json"
    with capped.within(), socket.create_connection((capped.host, capped.http_port), timeout=60) as sock:
        sock.sendall(f"{line} HTTP/1.1\r\n{head}\r\n{rest}".encode())
        assert sock.recv(12) == b"HTTP/1.1 %d" % status


def test_patterns_passwords_and_nested_json(capped):
    with capped.within(), Api(capped) as api:
        policy = {"pattern": "a" * (limits.PATTERN_BYTES_MAX + 1), "definition": {"max-length": 1}}
        assert "at most" in api.put("policies/%2F/p", policy, status=400)["reason"]
        user = {"password": "a" * (limits.PASSWORD_BYTES_MAX + 1), "tags": ""}
        assert "at most" in api.put("users/u", user, status=400)["reason"]
        for depth in (500, 400_000):
            body = b'{"arguments": {"k": %s}}' % (b"[" * depth + b"]" * depth)
            response = api.http.put("queues/%2F/q", content=body, headers={"content-type": "application/json"})
            assert response.status_code == 400
