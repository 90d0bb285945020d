"""Connections that are each within their own limits cannot exhaust the broker together."""

import contextlib
import struct

import pytest
import trio

from simulator.peers import LostError, StreamPeer
from support import amqp10
from support.amqp import Wire, x
from support.stream_client import sub_batch
from support.stream_peer import FIRST, NEXT, OneThread, frame, peers_of
from tailrace.protocol import limits
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp091.codec import encode_method
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.commands import Key

SHED = "this one holds most"


@contextlib.contextmanager
def crowd(server, megabytes=200):
    """Each crowd here asks for 400 MB or more, and the budget is 100 MB."""
    before = server.log.count(SHED)
    with server.within(megabytes, cpu_seconds=30), contextlib.ExitStack() as stack:
        yield stack
    assert server.log.count(SHED) > before


@pytest.mark.parametrize("is_transaction", [False, True])
def test_unfinished_messages_and_open_transactions(capped, is_transaction):
    with crowd(capped) as stack:
        modest = stack.enter_context(Wire(capped))
        message = modest.message("q", bytes(15_000_000))
        for _ in range(30):
            wire = stack.enter_context(Wire(capped))
            wire.call(m.TxSelect())
            with contextlib.suppress(ConnectionError):
                wire.socket.sendall(message if is_transaction else message[:-1])
        assert modest.call(m.BasicQos()) == m.BasicQosOk()


def consume_until_closed(wire, count, **options):
    consume = encode_method(1, m.BasicConsume(no_wait=True, **options))
    with contextlib.suppress(ConnectionError):
        wire.call(m.BasicQos(prefetch_count=1))
        wire.socket.sendall(consume * count)
        while wire.frame():  # This times out unless the broker closes the connection.
            pass


@pytest.mark.parametrize("value", ["x" * 100_000, [[]] * 20_000], ids=["long", "many"])
def test_consumers_with_large_arguments(capped, name, value):
    with crowd(capped) as stack:
        wire = stack.enter_context(Wire(capped))
        wire.call(m.QueueDeclare(queue=name, exclusive=True))
        consume_until_closed(wire, 4000, queue=name, arguments={"note": value})


async def test_consumers_that_each_hold_part_of_a_large_sub_batch(capped, name):
    async with await trio.open_tcp_stream(capped.host, capped.stream_port) as stream:
        await (peer := StreamPeer(stream)).open()
        await peer.create(name)
        await peer.send(frame(Key.PUBLISH, 1, struct.pack(">BIQ", 0, 1, 0) + sub_batch([bytes(50_000)] * 320, "zstd")))
        await peer.receive()
    with crowd(capped) as stack:
        consume_until_closed(stack.enter_context(Wire(capped)), 250, queue=name, arguments=x(stream_offset="first"))


def test_amqp10_links_with_large_filters(capped, name):
    wanted = amqp10.filters(stream_filter=[f"{number:01000}" for number in range(500)])
    with crowd(capped), amqp10.Peer(capped) as peer:
        address = peer.declare(name, queue_type="stream")
        with contextlib.suppress(amqp10.RefusedError, ConnectionError, EOFError):
            for _ in range(800):
                peer.receiver(address, filter=wanted)


async def test_subscriptions_with_many_filter_values(capped, name):
    values = {f"filter.{number}": f"{number:030000}" for number in range(30)}
    with crowd(capped):
        async with await trio.open_tcp_stream(capped.host, capped.stream_port) as stream:
            await (peer := StreamPeer(stream)).open()
            await peer.create(name)
            with contextlib.suppress(AssertionError, LostError, trio.BrokenResourceError):
                for number in range(256):
                    await peer.ok(c.Subscribe, number, name, NEXT, 1, values)


async def test_subscriptions_that_each_hold_many_filtered_chunks(capped, name):
    properties = {"filter.0": "a", c.PROGRESS_PROPERTY: "true"}
    with crowd(capped):
        async with await trio.open_tcp_stream(capped.host, capped.stream_port) as stream:
            await (peer := StreamPeer(stream)).open()
            await peer.create(name)
            await peer.publish([b"m"] * 40_000, values=[b"a", b"b"] * 20_000)
            with contextlib.suppress(AssertionError, LostError, trio.BrokenResourceError):
                for number in range(100):
                    await peer.send(c.Subscribe(number, number, name, FIRST, 1, properties))
                while True:
                    await peer.receive()


async def test_handshakes_that_never_finish_keep_nobody_out():
    async with peers_of() as peers:
        peers.broker.network.admission.handshakes_max = 3
        idle = [await peers.dial() for _ in range(5)]
        await (await peers.open()).quiet()
        assert [await each.receive() for each in idle[:3]] == [None] * 3


async def test_a_handshake_ends_in_time(mock_clock):
    async with peers_of(None, OneThread()) as peers:
        slow, quick = await peers.dial(), await peers.open()
        mock_clock.jump(limits.HANDSHAKE_SECONDS + 1)
        assert await slow.receive() is None
        await quick.quiet()


async def test_a_connection_too_many_is_closed():
    async with peers_of() as peers:
        peers.broker.network.admission.connections_max = 2
        first, _ = await peers.open(), await peers.open()
        assert await (await peers.dial()).receive() is None
        await first.quiet()
