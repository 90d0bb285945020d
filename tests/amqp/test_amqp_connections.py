"""The connection level, and input that no client library would send."""

import socket
import struct

import pika
import pytest

from support.amqp import Wire, bodies, refused
from support.api import PASSWORD, Api
from support.programs import eventually
from tailrace.protocol.amqp091 import frames, tables
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp091.codec import encode_method
from tailrace.protocol.amqp091.properties import Properties, encode_properties


@pytest.fixture
def wire(broker, name):
    with Wire(broker) as opened:
        opened.call(m.QueueDeclare(queue=name, exclusive=True))
        yield opened


def nested(depth):
    fields = b""
    for _ in range(depth - 1):
        fields = b"\x01kF" + tables.encode_long_string(fields)
    return b"\x20\x00" + tables.encode_long_string(fields)


def test_another_protocol_is_told_ours(broker):
    with socket.create_connection((broker.host, broker.amqp_port)) as peer, peer.makefile("rb") as replies:
        peer.sendall(b"GET / HTTP/1.1\r\n")
        assert replies.read() == frames.PROTOCOL_HEADER


@pytest.mark.parametrize(("password", "reply"), [("guest", m.ConnectionTune), ("wrong", m.ConnectionClose)])
def test_amqplain(broker, password, reply):
    with Wire(broker, handshake=False) as wire:
        assert all(wire.start().server_properties["capabilities"].values())
        response = tables.encode_table({"LOGIN": "guest", "PASSWORD": password})[4:]
        properties = {"capabilities": {"authentication_failure_close": True}}
        assert isinstance(wire.call(m.ConnectionStartOk(properties, "AMQPLAIN", response), 0), reply)


@pytest.mark.parametrize("tune", [(0, 131072), (2048, 131072), (1, 0), (1, 4096), (1, 131073)], ids=str)
def test_tuning_outside_the_offer_is_refused(broker, tune):
    with Wire(broker, handshake=False) as wire:
        wire.start()
        wire.call(m.ConnectionStartOk(mechanism="PLAIN", response=b"\0guest\0guest"), 0)
        assert wire.call(m.ConnectionTuneOk(*tune), 0).reply_code == 530


def test_idle_connection_gets_heartbeats(broker):
    with Wire(broker, heartbeat=1) as wire:
        assert wire.call(m.ConnectionUpdateSecret(b"new"), 0) == m.ConnectionUpdateSecretOk()
        assert wire.frame() == (frames.HEARTBEAT, b"")


@pytest.mark.parametrize(
    ("code", "data"),
    [
        (501, b"\x01\x00\x01\xff\xff\xff\xff"),
        (501, b"\x08\x00\x00\x00\x00\x00\x00\x00"),
        (501, frames.encode_frame(frames.METHOD, 1, b"\x00\x3c\x00\x28\x00\x00\xff")),
        (503, frames.encode_frame(frames.METHOD, 1, b"\xff\xff\xff\xff")),
        (504, encode_method(1, m.ChannelOpen())),
        (504, encode_method(2, m.BasicAck(1))),
        (505, frames.encode_frame(frames.BODY, 1, b"x")),
        (505, encode_method(1, m.BasicPublish()) + encode_method(1, m.BasicPublish())),
        (530, encode_method(11, m.ChannelOpen())),
        (540, encode_method(1, m.BasicPublish(immediate=True))),
        (540, encode_method(1, m.BasicQos(prefetch_size=1))),
        (540, encode_method(1, m.BasicRecover(requeue=False))),
    ],
)
def test_mistakes_that_close_the_connection(wire, code, data):
    wire.socket.sendall(data)
    close = wire.method()
    assert (type(close), close.reply_code) == (m.ConnectionClose, code)


def test_headers_are_refused_past_the_nesting_limit(wire, name):
    wire.socket.sendall(wire.message(name, b"a", nested(64)))
    wire.call(m.BasicGet(queue=name, no_ack=True))
    assert wire.content() == (nested(64), b"a")
    wire.socket.sendall(wire.message(name, b"b", nested(65)))
    assert "nested more than 64" in wire.method().reply_text


def test_oversized_body_closes_only_its_channel_before_it_arrives(wire, name):
    wire.socket.sendall(wire.message(name, b"start", size=2**63))
    close = wire.method()
    assert (type(close), close.reply_code, close.class_id, close.method_id) == (m.ChannelClose, 406, 60, 40)
    wire.send(m.ChannelCloseOk())
    assert wire.call(m.ChannelOpen()) == m.ChannelOpenOk()


def test_header_types_come_back_as_sent_even_from_a_dead_letter(wire, name):
    headers = {kind.__name__: kind(7) for kind in (*tables.TaggedInt.__subclasses__(), tables.Float32, int, float)}
    headers |= {"raw": tables.LongString(b"\xff"), "all": [b"x", None, True, {"d": tables.Decimal(2, 314)}]}
    properties = encode_properties(Properties(headers=headers))
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
    first = wire.call(m.QueueDeclare(exclusive=True, arguments=arguments)).queue
    for byte in wire.message(first, b"a", properties):
        wire.socket.sendall(bytes([byte]))
    tag = wire.call(m.BasicGet(queue=first)).delivery_tag
    assert wire.content() == (properties, b"a")
    wire.send(m.BasicReject(tag, requeue=False))
    wire.call(m.BasicGet(queue=name))
    assert wire.content()[0][6:].startswith(properties[6:])


def test_pipelined_publishes_are_confirmed_or_refused_in_order(wire, name):
    arguments = {"x-max-length": 2, "x-overflow": "reject-publish"}
    full = wire.call(m.QueueDeclare(exclusive=True, arguments=arguments)).queue
    wire.call(m.ConfirmSelect())
    wire.socket.sendall(b"".join(wire.message(queue, b"x") for queue in (full, full, full, name, full, name)))
    outcomes = []
    while len(outcomes) < 6:
        answer = wire.method()
        outcomes += [isinstance(answer, m.BasicAck)] * (answer.delivery_tag - len(outcomes))
    assert outcomes == [True, True, False, True, False, True]


def test_messages_of_two_channels_may_interleave(wire, name):
    wire.call(m.ChannelOpen(), 2)
    header = struct.pack(">HHQH", 60, 0, 2, 0)
    parts = [encode_method(number, m.BasicPublish(routing_key=name)) for number in (1, 2)]
    parts += [frames.encode_frame(frames.HEADER, number, header) for number in (1, 2)]
    parts += [frames.encode_frame(frames.BODY, number, b"%d" % number) for number in (1, 2, 2, 1)]
    wire.socket.sendall(b"".join(parts))
    assert [(wire.call(m.BasicGet(queue=name)), wire.content())[1][1] for _ in range(2)] == [b"22", b"11"]


def test_overdue_acknowledgement_closes_the_channel(wire):
    queue = wire.call(m.QueueDeclare(exclusive=True, arguments={"x-consumer-timeout": 1})).queue
    wire.socket.sendall(wire.message(queue, b"a"))
    wire.call(m.BasicGet(queue=queue))
    wire.content()
    assert "delivery acknowledgement on channel 1 timed out" in wire.method().reply_text
    assert wire.call(m.ChannelOpen(), 2) == m.ChannelOpenOk()
    assert wire.call(m.BasicGet(queue=queue), 2).redelivered


def test_a_consumer_may_set_its_own_timeout(wire):
    queue = wire.call(m.QueueDeclare(exclusive=True, arguments={"x-consumer-timeout": 3_600_000})).queue
    wire.call(m.BasicConsume(queue=queue, arguments={"x-consumer-timeout": 1}))
    wire.socket.sendall(wire.message(queue, b"a"))
    wire.method()
    wire.content()
    assert "Timeout value used: 1 ms" in wire.method().reply_text


def test_permissions_are_checked_and_take_effect_on_open_channels(broker, ours, name):
    ours.declare(f"{name}.other")
    with Api(broker) as api:
        api.add_user(name, vhost="/", configure=f"^{name}$", write="^amq.default$", read=f"^{name}$")
        uri = broker.amqp_uri.replace("guest:guest", f"{name}:{PASSWORD}")
        with pika.BlockingConnection(pika.URLParameters(uri)) as limited:
            for right, attempt in [
                ("configure", lambda channel: channel.queue_delete(f"{name}.other")),
                ("read", lambda channel: channel.basic_get(f"{name}.other")),
                ("read", lambda channel: channel.queue_declare(name, durable=True, arguments={"x-source-stream": "s"})),
                ("write", lambda channel: channel.queue_declare(name, arguments={"x-dead-letter-exchange": "d"})),
                ("write", lambda channel: channel.queue_bind(name, "amq.topic")),
            ]:
                with refused(403, f"{right} access to"):
                    attempt(limited.channel())
            publisher, consumer = limited.channel(), limited.channel()
            publisher.confirm_delivery()
            publisher.queue_declare(name)
            publisher.basic_publish("", name, b"a")
            consumer.basic_consume(name, lambda *message: None)
            api.put(f"permissions/%2F/{name}", {"configure": "", "write": "", "read": ""})
            with refused(403, "write access to exchange 'amq.default'"):
                publisher.basic_publish("", name, b"b")
            assert bodies(ours.drain(name)) == ["a"]


def test_policies_apply_to_a_queue_in_use(broker, ours, name):
    ours.declare(name, max_length=3)
    ours.publish(name, *"abcd")
    with Api(broker) as api:
        for kind, limit in (("policies", 2), ("operator-policies", 1)):
            api.put(f"{kind}/%2F/{name}", {"pattern": f"^{name}$", "definition": {"max-length": limit}})
            eventually(lambda limit=limit: ours.count(name) == limit)
        for kind in ("policies", "operator-policies"):
            api.delete(f"{kind}/%2F/{name}")
    ours.publish(name, *"ef")
    assert bodies(ours.drain(name)) == list("def")
