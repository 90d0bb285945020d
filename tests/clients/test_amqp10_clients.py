"""Three AMQP 1.0 clients, unchanged, against Tailrace and against RabbitMQ."""

import contextlib
from datetime import timedelta
from pathlib import Path

import proton
import pytest
import rabbitmq_amqp_python_client as rabbit
from proton.reactor import AtMostOnce, Filter
from proton.utils import BlockingConnection, LinkDetached

from support.amqp10 import Peer
from support.certificates import Authority

SCRIPT = Path(__file__).with_name("rhea_scenarios.js")


@pytest.fixture
def server(either_broker, name):
    yield either_broker
    with Peer(either_broker) as peer:
        for path in (f"/queues/{name}", f"/queues/{name}.dead", f"/exchanges/{name}"):
            peer.request("DELETE", path)


def url(server):
    return f"amqp://guest:guest@{server.host}:{server.amqp_port}/"


def declare(server, name, **arguments):
    with Peer(server) as peer:
        return peer.declare(name, **arguments)


# rabbitmq-amqp-python-client


@pytest.fixture
def connection(server):
    environment = rabbit.Environment(uri=url(server))
    opened = environment.connection()
    opened.dial()
    yield opened
    environment.close()


class DoneError(Exception):
    """The client's way out of `Consumer.run`."""


class Handler(rabbit.AMQPMessagingHandler):
    def __init__(self, *actions):
        super().__init__()
        self.actions, self.seen = list(actions), []

    def on_amqp_message(self, event):
        self.seen.append(event.message)
        self.actions.pop(0)(self.delivery_context, event)
        if not self.actions:
            raise DoneError


def accept(context, event):
    context.accept(event)


def consume(connection, address, *actions, **options):
    handler = Handler(*actions)
    consumer = connection.consumer(address, message_handler=handler, **options)
    with contextlib.suppress(DoneError):
        consumer.run()
    consumer.close()
    return handler.seen


def bodies(messages):
    return [bytes(message.body) for message in messages]


def test_rabbitmq_client_topology(connection, name):
    management = connection.management()
    management.declare_exchange(rabbit.ExchangeSpecification(name, exchange_type=rabbit.ExchangeType.topic))
    management.declare_queue(rabbit.ClassicQueueSpecification(name, max_len=2, overflow_behaviour="reject-publish"))
    binding = management.bind(rabbit.ExchangeToQueueBindingSpecification(name, name, "a.#"))
    with pytest.raises(rabbit.ValidationCodeException):
        management.declare_queue(rabbit.QuorumQueueSpecification(name))

    address = rabbit.AddressHelper.exchange_address(name, "a.b c")
    publisher = connection.publisher(address)
    assert publisher.publish(rabbit.Message(body=b"one")).remote_state == rabbit.OutcomeState.ACCEPTED
    connection.publisher().publish(rabbit.AddressHelper.message_to_address_helper(rabbit.Message(body=b"two"), address))
    with pytest.raises(rabbit.AmqpMessageRejectedException):
        publisher.publish(rabbit.Message(body=b"three"))
    info = management.queue_info(name)
    assert (info.name, info.message_count, info.is_durable, info.arguments["x-max-length"]) == (name, 2, True, 2)
    assert management.purge_queue(name) == 2

    management.unbind(binding)
    with pytest.raises(rabbit.qpid.proton.utils.SendException):
        publisher.publish(rabbit.Message(body=b"nowhere"))
    management.delete_exchange(name)
    management.delete_queue(name)


def test_rabbitmq_client_outcomes(connection, name):
    management, address = connection.management(), rabbit.AddressHelper.queue_address(name)
    management.declare_queue(rabbit.QuorumQueueSpecification(name + ".dead"))
    dead_letters = {"dead_letter_exchange": "", "dead_letter_routing_key": name + ".dead"}
    management.declare_queue(rabbit.QuorumQueueSpecification(name, **dead_letters))
    connection.publisher(address).publish(rabbit.Message(body=b"work"))
    seen = consume(
        connection,
        address,
        lambda context, event: context.requeue(event),
        lambda context, event: context.requeue_with_annotations(event, {rabbit.symbol("x-opt-try"): 2}),
        lambda context, event: context.discard_with_annotations(event, {rabbit.symbol("x-opt-why"): "bad"}),
    )
    assert bodies(seen) == [b"work"] * 3
    [dead] = consume(connection, address + ".dead", accept)
    assert [dead.annotations[key] for key in ("x-opt-try", "x-opt-why", "x-first-death-queue")] == [2, "bad", name]


def test_rabbitmq_client_streams(connection, name):
    connection.management().declare_queue(rabbit.StreamSpecification(name))
    publisher = connection.publisher(address := rabbit.AddressHelper.queue_address(name))
    for number, colour in enumerate(["red", "blue", "red", "blue"]):
        fields = {"subject": f"s{number}", "application_properties": {"n": number}}
        publisher.publish(rabbit.Message(body=b"%d" % number, annotations={"x-stream-filter-value": colour}, **fields))

    def read(count, offset=rabbit.OffsetSpecification.first, **filters):
        options = rabbit.StreamConsumerOptions(offset, rabbit.StreamFilterOptions(**filters))
        return bodies(consume(connection, address, *[accept] * count, consumer_options=options))

    assert read(2, 2) == [b"2", b"3"]
    assert read(2, values=["blue"]) == [b"1", b"3"]
    assert read(1, message_properties=rabbit.MessageProperties(subject="s2")) == [b"2"]
    assert read(1, application_properties={"n": 3}) == [b"3"]


def test_rabbitmq_client_direct_reply_to(server, connection, name):
    handler = Handler(lambda context, event: None)
    options = rabbit.ConsumerOptions(rabbit.ConsumerSettleStrategy.DirectReplyTo)
    consumer = connection.consumer(message_handler=handler, consumer_options=options, credit=10)
    connection.management().delete_queue(name)  # A round trip, after which the broker has the consumer's credit.
    with Peer(server) as responder:
        responder.publish(consumer.address, "reply")
    with contextlib.suppress(DoneError):
        consumer.run()
    assert bodies(handler.seen) == [b"reply"]


def test_rabbitmq_client_comes_back_after_a_restart(own_broker):
    recovery = rabbit.RecoveryConfiguration(back_off_reconnect_interval=timedelta(seconds=1))
    with contextlib.closing(rabbit.Environment(uri=url(own_broker), recovery_configuration=recovery)) as environment:
        connection = environment.connection()
        connection.dial()
        publisher = connection.publisher(declare(own_broker, "jobs"))
        publisher.publish(rabbit.Message(body=b"before"))
        own_broker.restart()
        with pytest.raises(rabbit.ConnectionClosed, match="amqp:connection:forced"):
            publisher.publish(rabbit.Message(body=b"lost"))
        publisher.publish(rabbit.Message(body=b"after"))
        assert bodies(consume(connection, "/queues/jobs", accept, accept)) == [b"before", b"after"]


# python-qpid-proton


@pytest.fixture
def qpid(server):
    with contextlib.closing(
        BlockingConnection(url(server), timeout=30, allowed_mechs="PLAIN", allow_insecure_mechs=True)
    ) as opened:
        yield opened


def test_proton_bodies_and_outcomes(server, qpid, name):
    address = declare(server, name)
    sender = qpid.create_sender(address)
    sent = ["text", {"k": [1, 2.5, None]}, bytes(range(256)) * 2000]
    for body in sent:
        sender.send(proton.Message(body, id=7, subject="s", durable=True, properties={"n": proton.ubyte(1)}))
    receiver = qpid.create_receiver(address, credit=0)
    assert receiver.receive().first_acquirer
    receiver.release(delivered=False)
    received = []
    for _ in sent:
        received.append(receiver.receive())
        receiver.accept()
    assert all(body in [message.body for message in received] for body in sent)
    assert [message.first_acquirer for message in received].count(False) == 1
    assert {(message.id, message.subject, message.properties["n"]) for message in received} == {(7, "s", 1)}
    with pytest.raises(LinkDetached, match="amqp:not-found"):
        qpid.create_receiver("/queues/missing")


def test_proton_stream_sent_settled(server, qpid, name):
    address = declare(server, name, queue_type="stream")
    sender = qpid.create_sender(address, options=AtMostOnce())
    for number in range(20):
        sender.send(proton.Message(number))
    spec = proton.symbol("rabbitmq:stream-offset-spec")
    receiver = qpid.create_receiver(
        address, credit=5, options=[Filter({spec: proton.Described(spec, "first")}), AtMostOnce()]
    )
    received = [receiver.receive() for _ in range(20)]
    assert [(each.body, each.annotations["x-stream-offset"]) for each in received] == [(n, n) for n in range(20)]


# rhea


@pytest.mark.parametrize("scenario", ["manyMessages", "requestAndReply"])
def test_rhea(server, nodejs, name, scenario):
    assert nodejs(SCRIPT, scenario, server.amqp_port, declare(server, name)) == "passed\n"


def test_rhea_logs_in_with_a_certificate(start_broker, nodejs, tmp_path):
    authority = Authority(tmp_path)
    config = "listeners.ssl.1 = 127.0.0.1:0\nssl_options.verify = verify_peer\nssl_cert_login_from = common_name\n"
    broker = start_broker(config=config + "auth_mechanisms.1 = EXTERNAL\n" + authority.config)
    files = authority.cacertfile, *authority.issue("guest")
    assert nodejs(SCRIPT, "manyMessages", broker.ports["amqp+tls"], "made-on-attach", *files) == "passed\n"
