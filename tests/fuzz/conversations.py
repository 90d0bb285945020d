"""Whole conversations with a simulated broker, after the login. Whatever they hold, it must log no error and restart.

An input is frames without their sizes, between `BREAK`s, so that a mutation leaves the framing whole. An empty one is
a pause, in which commits finish and deliveries go out.
"""

import contextlib
import re
import struct
from functools import partial

import trio

from fuzz.parsers import ENTRIES, MESSAGES, PROPERTIES, TABLE, Parser
from simulator.node import Node
from simulator.peers import LOGIN, AmqpPeer, StreamPeer
from simulator.world import HOSTS, World, simulate
from support.amqp import x
from support.stream_peer import FIRST, at, credit_frame, frame, publish_frame
from tailrace.protocol.amqp091 import frames as amqp091
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp091.codec import encode_method
from tailrace.protocol.amqp10 import frames as amqp10
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.amqp10.codec import encode as encode_value
from tailrace.protocol.amqp10.message import Message, encode_message
from tailrace.protocol.amqp10.types import Described, Symbol, Ulong
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream.codec import encode

BREAK = b"~~"
PAUSE = b""
_REFUSAL = re.compile(rb"[A-Z]+_[A-Z]+ - |amqp:(?![a-z-]+:list|properties)")


class RefusedError(Exception):
    """The broker answered with an error. A sample that got one would leave the rest of itself untried."""


class Conversation(World):
    def __init__(self, protocol, handshake, frames, seed):
        super().__init__(seed)
        self._protocol, self._frames = protocol, [handshake, PAUSE, *frames, PAUSE]

    async def run(self):
        node = Node(self, HOSTS[0])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(node.run)
            async with await node.connect(self._protocol) as stream:
                stream.capacity = stream.peer.capacity = 2**30  # Nobody reads the replies.
                with contextlib.suppress(trio.BrokenResourceError):
                    for each in self._frames:
                        await stream.send_all(each)
                        await trio.sleep(0 if each else 0.2)
                self.replies = bytes(stream.inbox)
            node.stop()
            await node.next_life()
            await node.serving()
            node.stop(for_good=True)


def conversation(protocol, handshake, framed, *samples):
    def hold(data):
        frames = [piece and framed(piece) for piece in data.split(BREAK)[:60]]
        if _REFUSAL.search(simulate(0, partial(Conversation, protocol, handshake, frames)).replies):
            raise RefusedError

    return Parser(hold, RefusedError, [BREAK.join(sample) for sample in samples])


# AMQP 0-9-1: a frame's type, then its payload.


def said(*methods):
    return [bytes([amqp091.METHOD]) + encode_method(1, method)[7:-1] for method in methods]


def published(key, properties, exchange=""):
    header = bytes([amqp091.HEADER]) + struct.pack(">HHQ", 60, 0, 4) + properties
    return [*said(m.BasicPublish(exchange=exchange, routing_key=key)), header, bytes([amqp091.BODY]) + b"body"]


def queue(name, **arguments):
    return m.QueueDeclare(queue=name, durable=True, arguments=x(**arguments))


AMQP091 = [
    [
        *said(m.ExchangeDeclare(exchange="x", type="topic", arguments={"alternate-exchange": "amq.fanout"})),
        *said(queue("q", max_priority=3, max_length=5, message_ttl=900, dead_letter_exchange="x")),
        *said(m.QueueBind(queue="q", exchange="x", routing_key="#"), m.ConfirmSelect()),
        *published("k", PROPERTIES[0], "x"),
        *published("k", PROPERTIES[1], "x"),
        *said(m.BasicConsume(queue="q", consumer_tag="c", arguments=x(priority=1))),
        PAUSE,
        *said(m.BasicReject(1), m.BasicCancel("c"), m.QueuePurge(queue="q"), m.ExchangeDelete(exchange="x")),
    ],
    [
        *said(queue("q", queue_type="quorum", delivery_limit=1, retain="1s", expires=9000), m.TxSelect()),
        *said(m.QueueBind(queue="q", exchange="amq.headers", arguments=x(match="any") | TABLE)),
        *published("q", PROPERTIES[1]),
        *published("", PROPERTIES[0], "amq.headers"),
        *said(m.TxCommit(), m.BasicGet(queue="q"), m.BasicNack(1, requeue=True), m.TxCommit(), m.BasicGet(queue="q")),
        *said(m.BasicAck(2), m.TxRollback(), m.QueueDelete(queue="q"), m.ChannelClose()),
    ],
    [
        *said(queue("s", queue_type="stream", max_age="1D", stream_max_segment_size_bytes=100)),
        *said(queue("q", source_stream="s", source_offset=0), m.BasicQos(prefetch_count=1)),
        *published("s", PROPERTIES[1]),
        *said(m.BasicConsume(queue="s", arguments=x(stream_offset="first", stream_filter=["v"], stream_group="g"))),
        *said(m.BasicConsume(queue="q")),
        PAUSE,
        *said(m.BasicAck(1), m.BasicNack(2, requeue=True), m.QueueDelete(queue="s")),
    ],
]

# The Stream protocol: a frame after its size.


def requests(*commands):
    return [each and (each if isinstance(each, bytes) else encode(each))[4:] for each in commands]


STREAM = [
    requests(
        c.Create(1, "s", {"max-age": "10s", "stream-max-segment-size-bytes": "100", "max-length-bytes": "900"}),
        c.DeclarePublisher(1, 0, "writer", "s"),
        publish_frame(0, [1, 2], [b"one", b"two"], [b"a", b""]),
        frame(c.Key.PUBLISH, 1, struct.pack(">BIQ", 0, 1, 3) + ENTRIES[2]),
        c.Subscribe(1, 0, "s", at(1), 1, {"filter.0": "a", "match-unfiltered": "true"}),
        PAUSE,
        credit_frame(0, 5),
        c.StoreOffset("g", "s", 1),
        c.QueryOffset(1, "g", "s"),
        c.QueryPublisherSequence(1, "writer", "s"),
        c.StreamStats(1, "s"),
        c.Unsubscribe(1, 0),
        c.DeletePublisher(1, 0),
    ),
    requests(
        c.CreateSuperStream(1, "s", ["s-0", "s-1"], ["0", "1"], {}),
        c.Metadata(1, ["s-0"]),
        c.Subscribe(1, 0, "s-0", FIRST, 1, {"single-active-consumer": "true", "name": "g", "super-stream": "s"}),
        c.Subscribe(1, 1, "s-0", FIRST, 1, {"single-active-consumer": "true", "name": "g", "super-stream": "s"}),
        PAUSE,
        c.Unsubscribe(1, 0),
        c.Delete(1, "s-0"),
    ),
]

# AMQP 1.0: a frame's body.

AMQP10_HANDSHAKE = b"".join(
    [
        amqp10.SASL_HEADER,
        p.encode_frame(0, p.SaslInit("PLAIN", LOGIN)),
        amqp10.PROTOCOL_HEADER,
        p.encode_frame(0, p.Open("fuzz")),
        p.encode_frame(0, p.Begin(None, 0, 1000, 1000)),
    ]
)


def sender(handle, address, **fields):
    return p.encode(p.Attach("link", handle, False, target=p.Target(address), initial_delivery_count=0, **fields))


def receiver(handle, source, **fields):
    attach = p.Attach("link", handle, True, source=source, **fields)
    return [p.encode(attach), p.encode(p.Flow(0, 1000, 0, 1000, handle, 0, 10))]


def transfer(handle, number, payload, **fields):
    return p.encode(p.Transfer(handle, number, b"t", 0, **fields)) + payload


def managed(verb, path, body):
    """Attach the management links, and send one request."""
    properties = Described(Ulong(0x73), ["id", None, path, verb, "$me"])
    request = encode_value(properties) + encode_value(Described(Ulong(0x77), body))
    return [
        sender(8, "/management", properties={"paired": True}),
        *receiver(9, p.Source("/management"), properties={"paired": True}),
        transfer(8, 0, request, settled=True),
        PAUSE,
    ]


FILTERS = {
    "offset": Described(Symbol("rabbitmq:stream-offset-spec"), "first"),
    "subject": Described(Symbol("amqp:properties-filter"), {Symbol("message-id"): "&p:i"}),
}
AMQP10 = [
    [
        *managed("PUT", "/queues/q", {"durable": True, "arguments": x(queue_type="quorum", dead_letter_exchange="")}),
        sender(0, "/queues/q"),
        transfer(0, 1, MESSAGES[1]),
        transfer(0, 2, MESSAGES[0][:5], more=True),
        transfer(0, 2, MESSAGES[0][5:]),
        *receiver(1, p.Source("/queues/q")),
        PAUSE,
        p.encode(p.Disposition(True, 1, None, True, p.Modified(True, False, {"x-note": 1}))),
        p.encode(p.Disposition(True, 2, 3, False, p.Rejected())),
        p.encode(p.Detach(1, True)),
        p.encode(p.End()),
    ],
    [
        *managed("PUT", "/queues/s", {"durable": True, "arguments": x(queue_type="stream")}),
        sender(0, "/exchange//s"),
        transfer(0, 1, MESSAGES[1]),
        transfer(0, 2, encode_message(Message([b"body"], annotations={Symbol("x-stream-filter-value"): "v"}))),
        *receiver(1, p.Source("/queues/s", filter=FILTERS), max_message_size=900),
        *receiver(2, p.Source(dynamic=True, expiry_policy="link-detach", capabilities=("temporary-queue",))),
        PAUSE,
        p.encode(p.Flow(0, 1000, 3, 1000, 1, 0, 5, drain=True, echo=True)),
        p.encode(p.Disposition(True, 0, 9, True, p.Accepted())),
        p.encode(p.Close()),
    ],
]

CONVERSATIONS = {
    "amqp091_conversation": conversation(
        "amqp", AmqpPeer.HANDSHAKE, lambda piece: amqp091.encode_frame(piece[0], 1, piece[1:]), *AMQP091
    ),
    "amqp10_conversation": conversation("amqp", AMQP10_HANDSHAKE, partial(amqp10.frame, amqp10.AMQP_FRAME, 0), *AMQP10),
    "stream_conversation": conversation(
        "stream", StreamPeer.HANDSHAKE, lambda piece: len(piece).to_bytes(4) + piece, *STREAM
    ),
}
