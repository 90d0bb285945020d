"""Every operation of the message protocols, tried without the right and from another virtual host.

An operation must be in a table here or be listed as needing no right, so a new one fails until it is given a rule.
The same for HTTP routes is in catalog/test_http_guards.py.
"""

import pika
import pytest
import trio

from support import amqp10
from support.api import PASSWORD, Api
from support.stream_peer import FIRST, Peer
from tailrace.amqp_bridge.amqp10.management import OPERATIONS
from tailrace.protocol.amqp091 import methods as m
from tailrace.protocol.amqp10 import performatives as p
from tailrace.protocol.amqp10.types import Described, Symbol
from tailrace.protocol.stream import commands as c
from tailrace.protocol.stream import extension as x
from tailrace.protocol.stream.commands import Code
from tailrace.streams.listener import requests
from tailrace.tools.addresses import Addresses

HOME, ELSEWHERE = "rights-home", "rights-elsewhere"
RIGHTS = ("configure", "write", "read")


def declare(**arguments):
    named = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
    return lambda channel: channel.queue_declare("new", durable=True, arguments=named)


def consume(queue, **arguments):
    return lambda channel: (
        channel.basic_qos(prefetch_count=1),
        channel.basic_consume(queue, print, arguments=arguments),
    )


# The method, the rights that it needs, whether it names something that must exist, and a call that succeeds with them.
AMQP = [
    (m.ExchangeDeclare, "configure", False, lambda channel: channel.exchange_declare("new")),
    (m.ExchangeDeclare, "configure write read", False, lambda ch: ch.exchange_declare("new", arguments=_ALTERNATE)),
    (m.ExchangeDelete, "configure", False, lambda channel: channel.exchange_delete("exchange")),
    (m.ExchangeBind, "write read", True, lambda channel: channel.exchange_bind("exchange", "amq.direct", "new")),
    (m.ExchangeUnbind, "write read", False, lambda channel: channel.exchange_unbind("exchange", "amq.direct", "key")),
    (m.QueueDeclare, "configure", False, declare()),
    (m.QueueDeclare, "configure", False, declare(queue_type="stream")),
    (m.QueueDeclare, "configure write read", False, declare(dead_letter_exchange="exchange")),
    (m.QueueDeclare, "configure read", True, declare(source_stream="stream")),
    (m.QueueBind, "write read", True, lambda channel: channel.queue_bind("queue", "exchange", "new")),
    (m.QueueUnbind, "write read", False, lambda channel: channel.queue_unbind("queue", "exchange", "key")),
    (m.QueuePurge, "read", True, lambda channel: channel.queue_purge("queue")),
    (m.QueueDelete, "configure", False, lambda channel: channel.queue_delete("queue")),
    (m.QueueDelete, "configure", False, lambda channel: channel.queue_delete("stream")),
    (m.BasicPublish, "write", True, lambda channel: channel.basic_publish("exchange", "key", b"new")),
    (m.BasicPublish, "write", False, lambda channel: channel.basic_publish("", "stream", b"new")),
    (m.BasicGet, "read", True, lambda channel: channel.basic_get("queue", auto_ack=True)),
    (m.BasicConsume, "read", True, consume("queue")),
    (m.BasicConsume, "read", True, consume("stream", **{"x-stream-group": "group"})),
]
_ALTERNATE = {"alternate-exchange": "exchange"}
# These act on the connection, or on what it got through one of the above.
AMQP_FREE = ("Connection", "Channel", "Access", "Confirm", "Tx", "BasicQos", "BasicCancel", "BasicAck", "BasicNack")
AMQP_FREE += ("BasicReject", "BasicRecover", "BasicReturn", "BasicDeliver", "BasicGetEmpty")


def request(operation, subject="", **body):
    """Raises LookupError if the answer is a refusal."""

    def call(peer):
        status, text = peer.request(*operation.replace("*", subject).split(), body)
        if status >= 400:
            raise LookupError(text)

    return operation, call


def attach(role, address=None, **fields):
    return "attach", lambda peer: (peer.receiver if role == p.RECEIVER else peer.sender)(address, **fields)


def send_to(address):
    def call(peer):
        if isinstance(outcome := peer.send(peer.sender(), properties={"to": address}), p.Rejected):
            raise LookupError(outcome.error)

    return "transfer", call


_BINDING = {"source": "exchange", "binding_key": "new"}
# As for 0-9-1, with each operation and its call last.
AMQP10 = [
    ("configure", False, *request("PUT /queues/*", "new")),
    ("configure write read", False, *request("PUT /queues/*", "new", arguments={"x-dead-letter-exchange": "exchange"})),
    ("configure read", True, *request("PUT /queues/*", "new", arguments={"x-source-stream": "stream"})),
    ("configure", False, *request("DELETE /queues/*", "queue")),
    ("read", True, *request("DELETE /queues/*/messages", "queue")),
    ("configure", False, *request("PUT /exchanges/*", "new")),
    ("configure write read", False, *request("PUT /exchanges/*", "new", arguments=_ALTERNATE)),
    ("configure", False, *request("DELETE /exchanges/*", "exchange")),
    ("write read", True, *request("POST /bindings", destination_queue="queue", **_BINDING)),
    ("write read", True, *request("POST /bindings", destination_exchange="super", **_BINDING)),
    ("write read", False, *request("DELETE /bindings/*", "src=exchange;dstq=queue;key=key;args=")),
    ("write", True, *attach(p.SENDER, "/queues/queue")),
    ("write", True, *attach(p.SENDER, "/exchanges/exchange/key")),
    ("write", True, *attach(p.SENDER, "/exchange/exchange")),
    ("configure write", False, *attach(p.SENDER, "/queue/new")),
    ("configure write", False, *attach(p.SENDER, target=p.Target(dynamic=True))),
    ("read", True, *attach(p.RECEIVER, "/queues/queue")),
    (
        "read",
        True,
        *attach(p.RECEIVER, "/queues/stream", filter={"g": Described(Symbol("tailrace:stream-group"), "g")}),
    ),
    ("configure read", False, *attach(p.RECEIVER, "/queue/new")),
    ("configure write read", True, *attach(p.RECEIVER, "/exchange/exchange/key")),
    ("configure read", False, *attach(p.RECEIVER, source=p.Source(dynamic=True))),
    ("write", True, *send_to("/exchanges/exchange/key")),
    ("write", False, *send_to("/queues/stream")),
]
# Look-ups, which RabbitMQ allows to anyone in the virtual host, and an operation on the connection.
AMQP10_FREE = {"GET /queues/*", "GET /bindings", "PUT /auth/tokens"}

STREAM = [
    (c.Create(1, "new", {}), "configure", False),
    (c.Delete(1, "stream"), "configure", True),
    (c.CreateSuperStream(1, "new", ["new-0"], ["0"], {}), "configure write read", False),
    (c.DeleteSuperStream(1, "super"), "configure write read", True),
    (c.DeclarePublisher(1, 0, "name", "stream"), "write", True),
    (c.QueryPublisherSequence(1, "name", "stream"), "read", True),
    (c.Subscribe(1, 0, "stream", FIRST, 0), "read", True),
    (c.StreamStats(1, "stream"), "read", True),
    (c.ResolveOffsetSpec(1, "stream", FIRST), "read", True),
    (c.QueryOffset(1, "group", "stream"), "read", True),
    (c.StoreOffset("group", "stream", 0), "read", True),
    (x.Inspect(1, "stream"), "read", True),
    (x.Hold(1, "stream", "link", "shovel", True, True, 0, 0), "read", True),
    (x.Release(1, "stream", "link"), "read", True),
    (x.OpenAppend(1, "stream", "name"), "write", True),
]
# Look-ups, which RabbitMQ allows to anyone in the virtual host, and commands on what one of the above has opened.
STREAM_FREE = {c.Metadata, c.Route, c.Partitions, c.ExchangeCommandVersions, c.Close}
STREAM_FREE |= {c.DeletePublisher, c.Unsubscribe, c.ConsumerUpdateResponse, x.Follow, x.Advance}

CONTENTS = {
    "queues": [
        {"name": "queue"},
        *({"name": name, "arguments": {"x-queue-type": "stream"}} for name in ("stream", "super-0")),
    ],
    "exchanges": [{"name": name, "type": "direct"} for name in ("exchange", "super")],
    "bindings": [
        {"source": "exchange", "destination": "queue", "destination_type": "queue", "routing_key": "key"},
        {"source": "amq.direct", "destination": "exchange", "destination_type": "exchange", "routing_key": "key"},
        {"source": "super", "destination": "super-0", "destination_type": "queue", "routing_key": "0"},
    ],
}


@pytest.fixture(scope="module")
def world(broker):
    with Api(broker) as api, api.vhost(HOME), api.vhost(ELSEWHERE):
        api.add_user("rights-outsider", "administrator", ELSEWHERE)
        api.add_user("rights-member", "", HOME)
        yield api


class Trial:
    def __init__(self, api, server):
        self.api, self.server = api, server
        api.delete(f"vhosts/{HOME}")
        api.put(f"vhosts/{HOME}")
        api.post(f"definitions/{HOME}", CONTENTS)
        for key in ("queue", "stream"):
            message = {"properties": {}, "routing_key": key, "payload": "old", "payload_encoding": "string"}
            api.post(f"exchanges/{HOME}/amq.default/publish", message)
        self.before = self.state()

    def state(self):
        counts = self.api.get(f"queues/{HOME}", columns="messages,consumers")
        return self.api.get(f"definitions/{HOME}"), counts, self.api.get(f"groups/{HOME}", columns="name")

    def member(self, rights):
        self.api.put(f"permissions/{HOME}/rights-member", {right: ".*" * (right in rights) for right in RIGHTS})
        return Addresses(self.server.ports, "rights-member", PASSWORD, HOME)

    def outsider(self, vhost=ELSEWHERE):
        return Addresses(self.server.ports, "rights-outsider", PASSWORD, vhost)


@pytest.fixture
def trial(world, broker):
    return Trial(world, broker)


def amqp_code(login, call):
    with pika.BlockingConnection(pika.URLParameters(login.amqp_uri)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        try:
            call(channel)
        except pika.exceptions.ChannelClosedByBroker as error:
            return error.reply_code
    return 200


def amqp10_code(login, call):
    try:
        with amqp10.Peer(login) as peer:
            call(peer)
            peer.call(p.Close(), p.Close)
    except amqp10.RefusedError as error:
        return {"amqp:unauthorized-access": 403, "amqp:not-found": 404}[error.condition]
    except LookupError:
        return 404
    return 200


def stream_code(login, command):
    async def ask():
        async with await trio.open_tcp_stream(login.host, login.stream_port) as stream:
            peer = Peer(stream)
            if (code := await peer.log_in(login.user, login.password, login.vhost)) != Code.OK:
                return code
            await peer.send(command)
            if isinstance(command, c.StoreOffset):  # It has no answer: the caller sees whether a group appears.
                await peer.send(c.QueryOffset(1, "group", "stream"))
            code = (await peer.receive()).code
            return Code.OK if code == Code.NO_OFFSET else code

    return trio.run(ask)


def test_every_operation_has_a_rule():
    names = {kind.__name__ for kind in m.Method.__subclasses__()}
    assert {name for name in names if not name.endswith("Ok") and not name.startswith(AMQP_FREE)} == {
        row[0].__name__ for row in AMQP
    }
    assert {*OPERATIONS, "attach", "transfer"} - AMQP10_FREE == {row[2] for row in AMQP10}
    assert {*requests._HANDLERS, c.StoreOffset} - STREAM_FREE == {type(row[0]) for row in STREAM}


@pytest.mark.parametrize(
    ("code_of", "needs", "names_one", "call"),
    [pytest.param(amqp_code, *row, id=method.__name__) for method, *row in AMQP]
    + [pytest.param(amqp10_code, needs, names_one, call, id=title) for needs, names_one, title, call in AMQP10],
)
def test_amqp(trial, code_of, needs, names_one, call):
    for lacking in needs.split():
        assert code_of(trial.member(set(RIGHTS) - {lacking}), call) == 403, lacking
    with trial.api.vhost(ELSEWHERE + "-empty") as empty:
        trial.api.put(f"permissions/{empty}/rights-outsider", dict.fromkeys(RIGHTS, ".*"))
        assert code_of(trial.outsider(empty), call) == (404 if names_one else 200)
    assert trial.state() == trial.before
    assert code_of(trial.member(needs.split()), call) == 200


@pytest.mark.parametrize(("command", "needs", "names_one"), STREAM, ids=[type(row[0]).__name__ for row in STREAM])
def test_stream(trial, command, needs, names_one):
    for lacking in needs.split():
        assert stream_code(trial.member(set(RIGHTS) - {lacking}), command) == Code.ACCESS_REFUSED, lacking
    with trial.api.vhost(ELSEWHERE + "-empty") as empty:
        trial.api.put(f"permissions/{empty}/rights-outsider", dict.fromkeys(RIGHTS, ".*"))
        assert stream_code(trial.outsider(empty), command) == (Code.STREAM_DOES_NOT_EXIST if names_one else Code.OK)
    assert trial.state() == trial.before
    assert stream_code(trial.member(needs.split()), command) == Code.OK


def test_no_protocol_lets_an_outsider_in(trial):
    assert stream_code(trial.outsider(HOME), c.Metadata(1, [])) == Code.VHOST_ACCESS_FAILURE
    assert amqp10_code(trial.outsider(HOME), print) == 403
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match="530"):
        amqp_code(trial.outsider(HOME), print)
