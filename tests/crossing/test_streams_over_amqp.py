"""What AMQP 0-9-1 clients see of a stream. Tests on `either_broker` hold for RabbitMQ too."""

import asyncio
import contextlib
import datetime
import decimal

import pika
import pytest
import rstream
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from support.programs import eventually
from tailrace.protocol.amqp10.message import decode_message

STREAM = {"x-queue-type": "stream"}


class Session:
    def __init__(self, server, stream):
        self.server = server
        self.stream = stream
        self.connection = pika.BlockingConnection(pika.URLParameters(server.amqp_uri))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()
        self.channel.queue_declare(stream, durable=True, arguments=STREAM)

    def publish(self, *bodies, **properties):
        for body in bodies:
            self.channel.basic_publish("", self.stream, str(body), pika.BasicProperties(**properties))

    def consume(self, prefetch=100, **arguments):
        """Start a consumer with `x-stream-` arguments, and return its channel and a list that fills with deliveries."""
        channel, received = self.connection.channel(), []
        channel.basic_qos(prefetch_count=prefetch)
        arguments = {f"x-stream-{key.replace('_', '-')}": value for key, value in arguments.items()}
        channel.basic_consume(self.stream, lambda _, *delivery: received.append(delivery), arguments=arguments)
        return channel, received

    def bodies(self, received, last):
        """The bodies received, once `last` is among them."""
        eventually(lambda: self.connection.process_data_events(0.01) or last.encode() in [d[2] for d in received])
        return [body.decode() for _, _, body in received]

    def native(self, kind):
        return kind(self.server.host, self.server.stream_port, username="guest", password="guest")

    def close(self):
        if self.connection.is_open:
            self.connection.close()


@contextlib.contextmanager
def open_session(server, name):
    with contextlib.closing(Session(server, name)) as session:
        yield session
    with contextlib.closing(Session(server, name)) as session:
        session.channel.queue_delete(name)


@pytest.fixture
def both(either_broker, name):
    with open_session(either_broker, name) as session:
        yield session


@pytest.fixture
def ours(broker, name):
    with open_session(broker, name) as session:
        yield session


def test_where_a_consumer_starts(both):
    both.publish(0, 1, 2)
    everything = ["0", "1", "2", "end"]
    starts = [
        ({}, ["end"]),
        ({"offset": "next"}, ["end"]),
        ({"offset": "first"}, everything),
        ({"offset": "last"}, ["2", "end"]),
        ({"offset": 1}, ["1", "2", "end"]),
        ({"offset": -5}, everything),
        ({"offset": "1h"}, everything),
        ({"offset": datetime.datetime(2020, 1, 1)}, everything),
        ({"offset": datetime.datetime(2200, 1, 1)}, ["end"]),
    ]
    consumers = [both.consume(**arguments)[1] for arguments, _ in starts]
    both.publish("end")
    assert [both.bodies(received, "end") for received in consumers] == [expected for _, expected in starts]
    assert [properties.headers for _, properties, _ in consumers[4]] == [{"x-stream-offset": n} for n in (1, 2, 3)]


def test_every_kind_of_settlement_frees_prefetch_and_nothing_comes_again(both):
    both.publish(*range(5))
    channel, received = both.consume(prefetch=1, offset="first")
    for number, settle in enumerate([channel.basic_ack, channel.basic_nack, channel.basic_reject, channel.basic_ack]):
        assert len(both.bodies(received, str(number))) == number + 1
        settle(received[-1][0].delivery_tag)
    assert both.bodies(received, "4") == list("01234")


def test_filters(both):
    for body, value in [("a", "eu"), ("b", "us"), ("c", None), ("d", "asia"), ("end", "eu")]:
        both.publish(body, headers=value and {"x-stream-filter-value": value})
    for arguments, expected in [
        ({"filter": "eu"}, ["a", "end"]),
        ({"filter": ["eu", "asia"]}, ["a", "d", "end"]),
        ({"filter": "eu", "match_unfiltered": True}, ["a", "c", "end"]),
    ]:
        assert both.bodies(both.consume(prefetch=3, offset="first", **arguments)[1], "end") == expected


def test_a_message_routed_to_a_stream_is_read_over_both_protocols(both, name):
    both.channel.exchange_declare(name, "topic", auto_delete=True)
    both.channel.queue_bind(name, name, "order.*")
    sent = pika.BasicProperties(
        content_type="text/plain",
        headers={"text": "é", "number": 2**40, "yes": True, "x-nested": {"a": ["b"]}},
        delivery_mode=2,
        priority=4,
        correlation_id="c",
        reply_to="reply here",
        expiration="60000",
        message_id="m",
        timestamp=1_700_000_000,
        type="order",
        user_id="guest",
        app_id="shop",
    )
    both.channel.basic_publish(name, "order.new", "body", sent)

    _, received = both.consume(offset="first")
    both.bodies(received, "body")
    method, properties, _ = received[0]
    assert (method.exchange, method.routing_key, method.redelivered) == (name, "order.new", False)
    assert vars(properties) == vars(sent) | {"headers": sent.headers | {"x-stream-offset": 0}}

    async def read():
        entries = asyncio.Queue()
        async with both.native(rstream.Consumer) as consumer:
            await consumer.subscribe(name, lambda entry, _: entries.put_nowait(entry))
            return decode_message(await entries.get())

    message = asyncio.run(read())
    assert message.body == [b"body"]
    assert message.header.items() >= {"durable": True, "priority": 4, "ttl": 60000}.items()
    assert message.annotations.items() >= {"x-exchange": name, "x-routing-key": "order.new"}.items()
    assert (message.annotations["x-nested"], message.annotations["x-basic-type"]) == ({"a": ["b"]}, "order")
    assert message.application_properties == {"text": "é", "number": 2**40, "yes": True}
    assert message.properties == {
        "message_id": "m",
        "user_id": b"guest",
        "reply_to": "/queues/reply%20here",
        "correlation_id": "c",
        "content_type": "text/plain",
        "creation_time": 1_700_000_000_000,
        "group_id": "shop",
    }


def test_what_a_stream_refuses(both, name):
    def consume(channel, prefetch=1, **options):
        channel.basic_qos(prefetch_count=prefetch)
        channel.basic_consume(name, print, **options)

    def declare(channel, queue=name, durable=True, **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        channel.queue_declare(queue, durable=durable, arguments=STREAM | arguments)

    refusals = [
        (406, "prefetch count is not set", lambda channel: consume(channel, prefetch=0)),
        (540, "automatic acknowledgement", lambda channel: consume(channel, auto_ack=True)),
        (406, "invalid arg 'x-stream-offset'", lambda channel: consume(channel, arguments={"x-stream-offset": "5"})),
        (406, "invalid arg 'x-priority'", lambda channel: consume(channel, arguments={"x-priority": 1})),
        (540, "basic.get not supported", lambda channel: channel.basic_get(name)),
        (540, "queue.purge not supported", lambda channel: channel.queue_purge(name)),
        (406, "inequivalent arg 'x-queue-type'", lambda channel: channel.queue_declare(name, durable=True)),
        (406, "inequivalent arg 'x-max-age'", lambda channel: declare(channel, max_age="1D")),
        (406, "invalid arg 'x-max-age'", lambda channel: declare(channel, f"{name}.new", max_age="1x")),
        (406, "invalid arg 'x-message-ttl'", lambda channel: declare(channel, f"{name}.new", message_ttl=1)),
        (406, "invalid property 'non-durable'", lambda channel: declare(channel, f"{name}.new", durable=False)),
    ]
    for code, text, request in refusals:
        with contextlib.closing(Session(both.server, name)) as session:
            with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker)) as refusal:
                request(session.connection.channel())
            assert refusal.value.reply_code == code
            assert text in refusal.value.reply_text


def test_deleting_a_stream_cancels_its_consumers(both):
    channel, _ = both.consume()
    cancelled = []
    channel.add_on_cancel_callback(cancelled.append)
    both.channel.queue_delete(both.stream)
    eventually(lambda: both.connection.process_data_events(0.01) or cancelled)
    assert len(cancelled) == 1


@pytest.mark.parametrize(
    "arguments",
    [{"offset": "junk"}, {"offset": True}, {"filter": 5}, {"filter": []}, {"group": ""}, {"group": 5}],
    ids=str,
)
def test_a_bad_consumer_argument_is_named(ours, arguments):
    with pytest.raises(ChannelClosedByBroker, match=f"406.*invalid arg .*x-stream-{next(iter(arguments))}"):
        ours.consume(**arguments)


def test_headers_that_rabbitmq_drops_come_back(ours):
    headers = {"nested": {"a": [1, {"b": None}]}, "price": decimal.Decimal("1.50"), "blob": b"\xff"}
    ours.publish("body", headers=headers, cluster_id="c")
    _, received = ours.consume(offset="first")
    ours.bodies(received, "body")
    assert vars(received[0][1]) == vars(pika.BasicProperties(headers=headers | {"x-stream-offset": 0}, cluster_id="c"))


def test_compressed_sub_batches_and_raw_entries_are_delivered(ours):
    async def write():
        async with ours.native(rstream.Producer) as producer:
            messages = [rstream.AMQPMessage(body=b"packed %d" % number) for number in range(3)]
            confirms = asyncio.Queue()
            await producer.send_sub_entry(
                ours.stream, messages, rstream.CompressionType.Gzip, on_publish_confirm=confirms.put_nowait
            )
            await confirms.get()
            await producer.send_wait(ours.stream, b"raw")

    asyncio.run(write())
    _, received = ours.consume(offset=1)
    assert ours.bodies(received, "raw") == ["packed 1", "packed 2", "raw"]
    assert [properties.headers["x-stream-offset"] for _, properties, _ in received] == [1, 2, 3]
    assert {(method.exchange, method.routing_key) for method, _, _ in received} == {("", ours.stream)}


def test_a_group_resumes_at_its_oldest_unacknowledged_message_after_a_crash(own_broker, name):
    with contextlib.closing(Session(own_broker, name)) as session:
        session.publish(*range(5))
        channel, received = session.consume(group="billing", offset="first")
        session.bodies(received, "4")
        for number in (0, 1, 3):
            channel.basic_ack(received[number][0].delivery_tag)
        channel.close()
        session.publish("end")
    own_broker.kill_and_restart()
    with contextlib.closing(Session(own_broker, name)) as session:
        assert session.bodies(session.consume(group="billing", offset="first")[1], "end") == ["2", "3", "4", "end"]


def test_a_second_member_of_a_group_waits_its_turn(ours):
    ours.publish(0, 1)
    first, held = ours.consume(group="g", offset="first")
    _, waiting = ours.consume(group="g", offset="first")
    ours.bodies(held, "1")
    first.basic_ack(held[0][0].delivery_tag)
    ours.publish(2)
    assert (ours.bodies(held, "2"), waiting) == (["0", "1", "2"], [])
    first.close()
    assert ours.bodies(waiting, "2") == ["1", "2"]


def test_a_group_gets_again_what_it_requeues_but_not_what_it_rejects(ours):
    ours.publish(0, 1, 2)
    channel, received = ours.consume(group="g", offset="first")
    ours.bodies(received, "2")
    channel.basic_reject(received[0][0].delivery_tag, requeue=False)
    channel.basic_nack(received[1][0].delivery_tag, requeue=True)
    ours.publish("end")
    assert ours.bodies(received, "end") == ["0", "1", "2", "1", "end"]
    assert [method.redelivered for method, _, _ in received] == [False, False, False, True, False]
    channel.close()
    assert ours.bodies(ours.consume(group="g")[1], "end") == ["1", "2", "end"]


def test_a_new_group_keeps_its_place_before_any_acknowledgement(ours):
    ours.publish("before")
    ours.consume(group="g")[0].close()
    ours.publish("after")
    assert ours.bodies(ours.consume(group="g")[1], "after") == ["after"]
