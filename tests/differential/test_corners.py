"""Requests that random sequences do not make. Each must end the same way on Tailrace and on a real RabbitMQ."""

import contextlib

import pika
import pytest
from pika import BasicProperties
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from support.programs import eventually

REPLY_TO = "amq.rabbitmq.reply-to"
QUORUM = {"x-queue-type": "quorum"}


def ignore(*_):
    pass


class Scene:
    """A connection, and the name `n` for whatever a case declares."""

    def __init__(self, server, name):
        self.n = name
        self.server = server
        self.connections = []
        self.c = self.other()

    def other(self):
        self.connections.append(pika.BlockingConnection(pika.URLParameters(self.server.amqp_uri)))
        return self.connections[-1].channel()

    def queue(self, arguments=None, **flags):
        return self.c.queue_declare(self.n, arguments=arguments, **{"durable": True} | flags).method.message_count

    def publish(self, **properties):
        self.c.basic_publish("", self.n, "body", BasicProperties(**properties))

    def take(self, queue=None):
        method, properties, _ = eventually(lambda: (got := self.c.basic_get(queue or self.n))[0] and got)
        return method, properties

    def outcome(self, case):
        try:
            result = case(self)
            self.c.exchange_declare("amq.direct", passive=True)
        except (ChannelClosedByBroker, ConnectionClosedByBroker) as error:
            return type(error).__name__, error.reply_code, error.reply_text.partition(" - ")[0]
        return "accepted", result if isinstance(result, list) else None

    def close(self):
        for connection in self.connections:
            if connection.is_open:
                connection.close()
        with self.other().connection as connection:
            for queue in (self.n, f"{self.n}.dead"):
                with contextlib.suppress(ChannelClosedByBroker):  # RabbitMQ is still deleting an exclusive queue.
                    connection.channel().queue_delete(queue)
            connection.channel().exchange_delete(self.n)


def dead_letter(scene, arguments, end, **properties):
    dead = f"{scene.n}.dead"
    scene.c.queue_declare(dead, durable=True)
    scene.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead, **arguments})
    scene.publish(**properties)
    seen = end()
    properties = scene.take(dead)[1]
    deaths = [death | {"time": "set"} for death in properties.headers["x-death"]]
    return [seen, properties.expiration, properties.headers | {"x-death": deaths}]


def delivery_limit(scene):
    def requeue():
        method, properties = scene.take()
        scene.c.basic_reject(method.delivery_tag)
        return method.redelivered, properties.headers

    return dead_letter(scene, QUORUM | {"x-delivery-limit": 2}, lambda: [requeue() for _ in range(3)])


def shares(scene, queue_arguments, *consumers, prefetch=0, whole_channel=False):
    """Which consumer gets each of four messages."""
    scene.queue(queue_arguments)
    scene.c.confirm_delivery()
    scene.c.basic_qos(prefetch_count=prefetch, global_qos=whole_channel)
    tags = []
    for number, arguments in enumerate(consumers):
        receive = lambda _, method, *__: tags.append(method.consumer_tag)  # noqa: E731
        scene.c.basic_consume(scene.n, receive, consumer_tag=str(number), arguments=arguments)
    for _ in range(4):
        scene.publish()
    eventually(lambda: scene.c.connection.process_data_events(0) or len(tags) + scene.queue(queue_arguments) == 4)
    return tags


def direct_reply(scene):
    replies = []
    scene.queue()
    scene.c.basic_consume(REPLY_TO, lambda *delivery: replies.append(delivery[3]), auto_ack=True)
    scene.publish(reply_to=REPLY_TO)
    address = scene.take()[1].reply_to
    responder = scene.other()
    found = responder.queue_declare(address, passive=True).method
    responder.basic_publish("", address, "answer")
    eventually(lambda: scene.c.connection.process_data_events(0.01) or replies)
    return [replies, found.message_count, found.consumer_count, address.startswith(f"{REPLY_TO}.")]


def unbound_in_a_transaction(scene):
    """How many messages arrive, of one published before the binding goes and one after."""
    scene.queue()
    scene.c.queue_bind(scene.n, "amq.direct", scene.n)
    scene.c.tx_select()
    scene.c.basic_publish("amq.direct", scene.n, "before")
    scene.queue()
    scene.other().queue_unbind(scene.n, "amq.direct", scene.n)
    scene.c.basic_publish("amq.direct", scene.n, "after")
    scene.c.tx_commit()
    return [scene.queue()]


def refusals(scene, arguments, *bodies):
    """Which messages a queue takes while a consumer waits."""
    scene.queue({"x-overflow": "reject-publish", **arguments})
    scene.other().basic_consume(scene.n, ignore)
    scene.c.confirm_delivery()
    taken = []
    for body in bodies:
        with contextlib.suppress(pika.exceptions.NackError):
            scene.c.basic_publish("", scene.n, body)
            taken.append(body)
    return taken


def outranked(scene):
    """Who gets what, as a consumer of higher priority joins a single active one that holds a message."""
    arguments = QUORUM | {"x-single-active-consumer": True}
    scene.queue(arguments)
    scene.c.confirm_delivery()
    tags = []
    for tag, priority in (("low", 0), ("high", 1)):
        receive = lambda _, method, *__: tags.append(method.consumer_tag)  # noqa: E731
        scene.c.basic_consume(scene.n, receive, consumer_tag=tag, arguments={"x-priority": priority})
        scene.publish()
        eventually(lambda: scene.c.connection.process_data_events(0.02) or tags)
    meanwhile = list(tags)
    scene.c.basic_ack(1)
    eventually(lambda: scene.c.connection.process_data_events(0.01) or len(tags) == 2)
    return [meanwhile, tags]


CASES = {
    "reserved queue name": lambda s: s.c.queue_declare("amq.mine"),
    "reserved exchange name": lambda s: s.c.exchange_declare("amq.mine"),
    "system exchange declared alike": lambda s: s.c.exchange_declare("amq.topic", "topic", durable=True),
    "system exchange declared otherwise": lambda s: s.c.exchange_declare("amq.topic", "topic"),
    "system exchange deleted": lambda s: s.c.exchange_delete("amq.topic"),
    "default exchange declared": lambda s: s.c.exchange_declare(""),
    "default exchange declared passively": lambda s: s.c.exchange_declare("", passive=True),
    "default exchange deleted": lambda s: s.c.exchange_delete(""),
    "default exchange bound": lambda s: (s.queue(), s.c.queue_bind(s.n, "", "key")),
    "missing things deleted": lambda s: (s.c.queue_delete(s.n), s.c.exchange_delete(s.n)),
    "missing things unbound": lambda s: s.c.queue_unbind(s.n, s.n, "key"),
    "no last queue": lambda s: s.c.basic_get(""),
    "last queue": lambda s: (s.queue(), s.c.queue_bind("", "amq.direct", ""), s.c.queue_purge("")),
    "bad x-match": lambda s: (s.queue(), s.c.queue_bind(s.n, "amq.headers", "", {"x-match": "most"})),
    "bad hash weight": lambda s: (
        s.c.exchange_declare(s.n, "x-consistent-hash"),
        s.queue(),
        s.c.queue_bind(s.n, s.n, "heavy"),
    ),
    "locked queue declared": lambda s: (s.other().queue_declare(s.n, exclusive=True), s.queue(passive=True)),
    "locked queue read": lambda s: (s.other().queue_declare(s.n, exclusive=True), s.c.basic_get(s.n)),
    "locked queue deleted": lambda s: (s.other().queue_declare(s.n, exclusive=True), s.c.queue_delete(s.n)),
    "locked queue bound": lambda s: (s.other().queue_declare(s.n, exclusive=True), s.c.queue_bind(s.n, "amq.topic")),
    "locked queue published to": lambda s: (s.other().queue_declare(s.n, exclusive=True), s.publish()),
    "queue made exclusive": lambda s: (s.queue(), s.queue(exclusive=True)),
    "exclusive queue declared again": lambda s: (s.queue(exclusive=True), s.queue(exclusive=True)),
    "after an exclusive consumer": lambda s: (
        s.queue(),
        s.other().basic_consume(s.n, ignore, exclusive=True),
        s.c.basic_consume(s.n, ignore),
    ),
    "exclusive consumer after another": lambda s: (
        s.queue(),
        s.other().basic_consume(s.n, ignore),
        s.c.basic_consume(s.n, ignore, exclusive=True),
    ),
    "exclusive single active consumer": lambda s: (
        s.queue({"x-single-active-consumer": True}),
        s.c.basic_consume(s.n, ignore, exclusive=True),
    ),
    "bad consumer priority": lambda s: (s.queue(), s.c.basic_consume(s.n, ignore, arguments={"x-priority": "high"})),
    "unknown queue type": lambda s: s.queue({"x-queue-type": "other"}),
    "unknown argument": lambda s: (s.queue({"x-other": 1}), s.queue({"x-other": 2})),
    "explicit classic": lambda s: (s.queue(), s.queue({"x-queue-type": "classic"})),
    "lazy": lambda s: (s.queue({"x-queue-mode": "lazy"}), s.queue()),
    "bad mode": lambda s: s.queue({"x-queue-mode": "eager"}),
    "negative ttl": lambda s: s.queue({"x-message-ttl": -1}),
    "ttl as text": lambda s: s.queue({"x-message-ttl": "1"}),
    "ttl of a century": lambda s: s.queue({"x-message-ttl": 3 * 10**12}),
    "priority 256": lambda s: s.queue({"x-max-priority": 256}),
    "priority 0": lambda s: s.queue({"x-max-priority": 0}),
    "delivery limit on classic": lambda s: s.queue({"x-delivery-limit": 1}),
    "transient quorum": lambda s: s.queue(QUORUM, durable=False),
    "exclusive quorum": lambda s: s.queue(QUORUM, exclusive=True),
    "nameless quorum": lambda s: s.c.queue_declare("", durable=True, arguments=QUORUM),
    "quorum with priorities": lambda s: s.queue(QUORUM | {"x-max-priority": 2}),
    "negative expiration": lambda s: s.publish(expiration="-1"),
    "empty expiration": lambda s: s.publish(expiration=""),
    "own user id": lambda s: s.publish(user_id="guest"),
    "CC of numbers": lambda s: s.publish(headers={"CC": [1]}),
    "confirms in a transaction": lambda s: (s.c.tx_select(), s.c.confirm_delivery()),
    "transaction with confirms": lambda s: (s.c.confirm_delivery(), s.c.tx_select()),
    "prefetch size": lambda s: s.c.basic_qos(prefetch_size=1),
    "recover without requeue": lambda s: s.c.basic_recover(requeue=False),
    "flow off": lambda s: s.c.flow(False),
    "flow on": lambda s: s.c.flow(True),
    "ack of everything": lambda s: s.c.basic_ack(0, multiple=True),
    "ack of 0": lambda s: s.c.basic_ack(0),
    "second ack": lambda s: (s.queue(), s.publish(), s.take(), s.c.basic_ack(1), s.c.basic_ack(1)),
    "acknowledged replies": lambda s: s.c.basic_consume(REPLY_TO, ignore),
    "two reply consumers": lambda s: [s.c.basic_consume(REPLY_TO, ignore, auto_ack=True) for _ in range(2)],
    "no reply consumer": lambda s: s.publish(reply_to=REPLY_TO),
    "direct reply": direct_reply,
    "round robin": lambda s: shares(s, {}, {}, {}),
    "consumer priorities": lambda s: shares(s, {}, {"x-priority": -1}, {"x-priority": 3}, prefetch=3),
    "single active consumer": lambda s: shares(s, {"x-single-active-consumer": True}, {}, {}, prefetch=3),
    "channel prefetch": lambda s: shares(s, {}, {}, {}, prefetch=3, whole_channel=True),
    "zero ttl with a consumer": lambda s: shares(s, {"x-message-ttl": 0}, {}),
    "expired in the queue": lambda s: dead_letter(s, {"x-message-ttl": 1}, list),
    "expired by itself": lambda s: dead_letter(s, {}, list, expiration="1"),
    "forged history": lambda s: dead_letter(s, {"x-max-length": 0}, list, headers={"x-death": [{"count": 9}]}),
    "delivery limit": delivery_limit,
    "unbound in a transaction": unbound_in_a_transaction,
    "no room with a consumer": lambda s: refusals(s, {"x-max-length": 0}, "a"),
    "too large with a consumer": lambda s: refusals(s, {"x-max-length-bytes": 2}, "ab", "abc", "ab"),
    "single active consumer outranked": outranked,
}


@pytest.mark.parametrize("case", CASES)
def test_both_brokers_agree(broker, rabbitmq, name, case):
    outcomes = []
    for server in (broker, rabbitmq):
        with contextlib.closing(Scene(server, name)) as scene:
            outcomes.append(scene.outcome(CASES[case]))
    assert outcomes[0] == outcomes[1]
